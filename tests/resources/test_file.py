import unicodedata
from pathlib import Path

import pytest

from pipefit.errors import UserError
from pipefit.resources import GI, HELPER_RESOURCES, MI, Source, StepResources, Toleration, load_resources

SHIPPED = Path(__file__).parents[2] / "pipeline/resources.yaml"
FILE = """\
# Entraînement
components:
  Gen: {cpu: 0.5, memory: 512Mi}
  Trainer:
    cpu: 2
    memory: 1.5Gi
    node_selector: {zone: a}
profiles:
  gpu:
    Trainer:
      gpu: 1
      memory: 6Gi
      tolerations:
        - key: dedicated
          value: ml
      node_selector: {pool: gpu}
  éco:
    Trainer: {tolerations: [{key: spot, operator: Exists}], node_selector: {zone: b}}
  anywhere:
    Trainer: {tolerations: [], node_selector: {}, gpu: 0}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, profile=None):
        path = tmp_path / "resources.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_resources(path, profile)

    return load


def trainer(keys):
    return f"components:\n  Trainer:\n    cpu: 1\n    memory: 1Gi\n    {keys}\n"


def refusal(load, *arguments):
    with pytest.raises(UserError) as error:
        load(*arguments)
    return str(error.value)


def test_every_key(load):
    keys = """gpu: 2
    gpu_type: amd.com/gpu
    tolerations: [{key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]
    node_affinity: {required: [{key: zone, values: [a, b]}], preferred: [{key: spot, operator: Exists, weight: 9}]}
    scratch: 20Gi
    shared_memory: 256Mi
    retries: 3
    timeout: 2h"""
    step = load(trainer(keys)).of("Trainer")

    assert (step.scratch_bytes, step.shared_memory_bytes) == (20 * GI, 256 * MI)
    assert (step.gpu, step.retries, step.timeout_seconds) == (2, 3, 7200)
    assert [toleration.to_kubernetes() for toleration in step.all_tolerations] == [
        {"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0},
        {"key": "amd.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
    ]
    assert step.node_affinity.to_kubernetes() == {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "b"]}]}]
        },
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 9, "preference": {"matchExpressions": [{"key": "spot", "operator": "Exists", "values": []}]}}
        ],
    }


def test_the_gpu_toleration_comes_once_and_only_with_a_gpu(load):
    own = "tolerations: [{key: nvidia.com/gpu, operator: Exists}]"
    assert len(load(trainer(f"gpu: 1\n    {own}")).of("Trainer").all_tolerations) == 1
    assert load(trainer("gpu: 0")).of("Trainer").all_tolerations == ()


def test_profiles_combine_in_order_and_an_empty_value_clears(load):
    assert load(FILE, "gpu, éco").of("Trainer") == StepResources(
        cpu_millis=2000,
        memory_bytes=6 * GI,
        gpu=1,
        tolerations=(Toleration(key="dedicated", value="ml"), Toleration(key="spot", operator="Exists")),
        node_selector={"zone": "b", "pool": "gpu"},
    )
    assert load(FILE, "gpu,anywhere").of("Trainer") == StepResources(2000, 6 * GI)


def test_the_source_is_the_line_in_effect(load):
    resources = load(FILE, "gpu")

    assert resources.source("Trainer", "memory") == Source("profiles.gpu.Trainer.memory", "resources.yaml", 12)
    assert resources.source("Trainer", "cpu") == Source("components.Trainer.cpu", "resources.yaml", 5)
    assert resources.source("Trainer", "timeout") == Source("components.Trainer.timeout", "resources.yaml", 4)
    assert resources.source("Probe", "memory") == Source("components.Probe.memory", "resources.yaml", 2)


def test_components_are_checked_against_the_pipeline(load):
    resources = load(FILE)
    resources.check_components(["Trainer"], optional=["Gen", "Probe"])
    assert resources.of("Probe") == HELPER_RESOURCES

    with pytest.raises(UserError) as error:
        resources.check_components(["Gen", "Trainer2"])
    assert "resources.yaml:2: components: Trainer2 is in the pipeline and has no entry" in str(error.value)
    assert "yaml:10: profiles.gpu.Trainer: the pipeline has no component 'Trainer'. Did you mean 'Trainer2'?" in str(
        error.value
    )


def test_all_problems_come_at_once_including_those_of_other_profiles(load):
    text = FILE.replace("512Mi", "512m").replace("cpu: 2", "cpus: 2").replace("Exists", "exists")

    assert refusal(load, text, "gup").splitlines() == [
        "resources.yaml:3: components.Gen.memory: '512m' counts thousandths of a byte in Kubernetes. Write 512Mi.",
        "resources.yaml:4: components.Trainer: cpu is missing. Add it, as in `cpu: 1`.",
        "resources.yaml:5: components.Trainer.cpus: unknown key. Did you mean 'cpu'?",
        "resources.yaml:8: profiles: there is no profile 'gup'. Did you mean 'gpu'?",
        "resources.yaml:18: profiles.éco.Trainer.tolerations[0].operator: 'exists' is not allowed here. "
        "Did you mean 'Exists'?",
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("memory: 2Gi", "'memory' is already given on line 4"),
        ("gpu: true", "not a whole number"),
        ("gpu:", "gpu has no value"),
        ("gpu: -1", "out of range"),
        ("gpu_type: NVIDIA_TESLA_T4", "use node_selector"),
        ("limits: {memory: 1Gi}", "directly under the component"),
        ("nodeSelector: {a: b}", "Did you mean 'node_selector'"),
        ("node_selector: pool=gpu", "node_selector: {pool: gpu}"),
        ("node_selector: {équipe: a}", "not a Kubernetes key"),
        ("node_selector: {a: b c}", "not a Kubernetes label value"),
        ("tolerations: {key: a}", "expected a list"),
        ("tolerations: [{key: a, operator: Exists, value: b}]", "takes no value"),
        ("tolerations: [{value: b}]", "the key is missing"),
        ("tolerations: [{key: a, effect: Nope}]", "NoSchedule, PreferNoSchedule, NoExecute"),
        ("tolerations: [{key: a, tolerationSeconds: 5}]", "only with effect NoExecute"),
        ("tolerations: [{key: a, effect: NoExecute, tolerationSeconds: 5, toleration_seconds: 6}]", "two spellings"),
        ("node_affinity: {required: [{key: a}]}", "needs values"),
        ("node_affinity: {required: [{key: a, operator: Gt, values: [x]}]}", "one whole number"),
        ("node_affinity: {required: [{key: a, values: [x], weight: 1}]}", "unknown key"),
        ("shared_memory: 1Gi", "counts as memory"),
        ("<<: 3", "merges mappings only"),
        ("gpu: *nothing", "not valid YAML"),
        ("gpu: &loop [*loop]", "refers to itself"),
        ("<<: &loop {<<: *loop}", "refers to itself"),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, keys, message):
    problem = refusal(load, trainer(keys))
    assert problem.startswith("resources.yaml:5: ")
    assert message in problem


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "expected `components:`"),
        ("components:\n", "no component is listed"),
        ("components:\n  - Trainer: {cpu: 1, memory: 1Gi}\n", "Remove any leading '-'"),
        ("components:\n  Trainer: 2Gi\n", "expected keys with values"),
        ("components:\n  Trainer:\n\t\tcpu: 1\n", "yaml:3: the indentation mixes tabs and spaces"),
        (FILE + "---\n" + FILE, "not valid YAML"),
        (b"\x89PNG\x00\x01\x02", "not YAML text"),
        ("[" * 600, "not YAML text"),
        ("#" * 300_000, "over 256 KiB"),
        ("x-0: &0 [a]\n" + "".join(f"x-{n + 1}: &{n + 1} [{f'*{n},' * 9}]\n" for n in range(12)), "expands to over"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_of_the_wrong_shape(load, content, message):
    assert message in refusal(load, content)


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"No such file.*--resources"):
        load_resources(tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("\n", "\r\n"),
        FILE.replace("\n", "\r"),
        FILE.replace("\n", " \t\n"),
        FILE.replace(": ", ":\t"),
        FILE.replace("  ", "\t"),
        FILE.replace(" ", "\N{NO-BREAK SPACE}"),
        FILE.replace(": ", " :   "),
        FILE.rstrip(),
        unicodedata.normalize("NFD", FILE),
    ],
    ids=["bom", "utf16", "crlf", "cr", "trailing", "tab", "tab-indent", "nbsp", "spacing", "no-newline", "nfd"],
)
def test_the_way_a_file_is_saved_makes_no_difference(load, saved):
    clean, other = load(FILE, "gpu,éco"), load(saved, "gpu,éco")
    assert other.components == clean.components
    assert other.source("Trainer", "memory") == clean.source("Trainer", "memory")


def test_a_comment_in_a_legacy_encoding_does_no_harm(load):
    assert load(FILE.encode("cp1252"), "gpu").components == load(FILE, "gpu").components


def test_labels_stay_as_they_were_typed(load):
    keys = "tolerations: [{key: spot, value: true}]\n    node_selector: {a: no, b: 1.10, c: 007, d: 1e3, on: True}"
    step = load(trainer(keys)).of("Trainer")

    assert step.tolerations[0].value == "true"
    assert step.node_selector == {"a": "no", "b": "1.10", "c": "007", "d": "1e3", "on": "True"}


def test_anchors_and_merge_keys(load):
    resources = load("x-small: &small {cpu: 1, memory: 1Gi}\ncomponents:\n  A: *small\n  B: {memory: 2Gi, <<: *small}")

    assert resources.components == {"A": StepResources(1000, GI), "B": StepResources(1000, 2 * GI)}
    assert [resources.source("B", field).line for field in ("cpu", "memory")] == [1, 4]


def test_the_shipped_profiles():
    steps = load_resources(SHIPPED, "gpu,spot").components

    assert [step_id for step_id, step in steps.items() if step.gpu] == ["Trainer"]
    assert steps["Trainer"].tolerations
    assert not steps["Pusher"].tolerations
