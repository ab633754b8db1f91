"""What goes into a package, and what is refused."""

import importlib
import json
import random
import re

import pytest
from kfp import kubernetes

from pipefit.errors import UserError
from pipefit.kubeflow import modifiers
from pipefit.kubeflow.job import inert_json
from pipefit.resources import load_resources, parse_quantity
from tests.kubeflow import toy
from tests.kubeflow.helpers import (
    BY_DIGEST,
    BY_TAG,
    REPOSITORY,
    compile_pipeline,
    compile_template,
    make_project,
    run_template,
)
from tests.kubeflow.package import Package
from tests.kubeflow.toy import artifacts, component, pipeline_of, toy_pipeline

from tfx.dsl.components.base.executor_spec import BeamExecutorSpec  # isort: skip
from tfx.dsl.components.common.resolver import Resolver, ResolverStrategy  # isort: skip
from tfx.orchestration.data_types import RuntimeParameter  # isort: skip
from tfx.proto.trainer_pb2 import TrainArgs  # isort: skip
from tfx.types import Channel  # isort: skip

GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
VOLUME = modifiers.volume("work", at="/mnt/work")


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "project")


def main_container(package, step):
    return package.pod(step)["spec"]["containers"][0]


def test_the_template_compiles_to_the_same_bytes_with_the_resources_file_on_every_pod(tmp_path):
    package = compile_template(tmp_path, profile="gpu")
    assert compile_template(tmp_path, profile="gpu").text == package.text
    assert str(REPOSITORY) not in package.text and "defaultPipelineRoot" not in package.spec
    assert package.job("ImportExampleGen")["step"]["properties"]["input_base"] == "/app/data/sample"
    resources = load_resources(REPOSITORY / "pipeline/resources.yaml", "gpu")
    assert set(package.steps) == {*resources.components, "DataProbe", "Baseline"}
    for step in package.steps:
        pod, given = package.pod(step), package.container(step)["resources"]
        assert parse_quantity(given["resourceMemoryLimit"]) == resources.of(step).memory_bytes
        assert given["resourceMemoryRequest"] == given["resourceMemoryLimit"]
        assert given["memoryLimit"] == given["memoryRequest"] == pytest.approx(resources.of(step).memory_bytes / 1e9)
        assert parse_quantity(given["resourceCpuRequest"]) * 1000 == resources.of(step).cpu_millis
        assert given["cpuRequest"] == resources.of(step).cpu_millis / 1000
        assert pod["spec"]["tolerations"] == ([GPU_TOLERATION] if step == "Trainer" else [])
        assert pod["metadata"]["labels"]["pipefit/step"] == pod["metadata"]["annotations"]["pipefit/step"] == step


def test_the_template_takes_the_local_runners_options(tmp_path):
    done = run_template(tmp_path, "--profile=gpu", f"--image={BY_DIGEST}", "--output=s3://mine/root", profile="spot")
    assert done.returncode == 0, done.stderr
    assert Package(tmp_path / "pipeline.yaml").pod("Trainer")["spec"]["tolerations"] == [GPU_TOLERATION]
    assert "defaultPipelineRoot: s3://mine/root" in (tmp_path / "pipeline.yaml").read_text()


def test_the_template_prints_a_mistake_as_one_line(tmp_path):
    done = run_template(tmp_path)
    assert done.returncode == 1 and re.fullmatch(r"No container image is named\. Set PIPEFIT_IMAGE.*\n", done.stderr)


def test_every_key_of_the_resources_file_reaches_the_pod(project):
    evicted = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
    zone = {"key": "zone", "operator": "In", "values": ["a"]}
    fast = {"key": "disk", "operator": "In", "values": ["ssd"]}
    needs = {
        "cpu": 0.5,
        "memory": "1.5Gi",
        "gpu": 2,
        "gpu_type": "amd.com/gpu",
        "tolerations": [evicted | {"tolerationSeconds": 0}],
        "node_selector": {"pool": "ml"},
        "node_affinity": {"required": [zone], "preferred": [fast | {"weight": 7}]},
        "scratch": "20Gi",
        "shared_memory": "0.5Gi",
        "retries": 3,
        "timeout": "2h",
    }
    package = compile_pipeline(project, toy_pipeline(), Train=needs, Read={"scratch": "1Gi"})

    assert package.container("Train")["resources"] == {
        "cpuRequest": 0.5,
        "memoryRequest": 1.610612736,
        "memoryLimit": 1.610612736,
        "resourceCpuRequest": "500m",
        "resourceMemoryRequest": "1536Mi",
        "resourceMemoryLimit": "1536Mi",
        "accelerator": {"type": "amd.com/gpu", "count": "2", "resourceType": "amd.com/gpu", "resourceCount": "2"},
    }
    scratch = {"volumeName": "scratch", "mountPath": "/scratch", "size": "20Gi", "accessModes": ["ReadWriteOnce"]}
    assert package.platform("Train") == {
        "activeDeadlineSeconds": "7200",
        "emptyDirMounts": [
            {"volumeName": "shared-memory", "mountPath": "/dev/shm", "medium": "Memory", "sizeLimit": "512Mi"}
        ],
        "genericEphemeralVolume": [scratch | {"defaultStorageClass": True}],
        "nodeAffinity": [{"matchExpressions": [zone]}, {"matchExpressions": [fast], "weight": 7}],
        "nodeSelector": {"labels": {"pool": "ml"}},
        "podMetadata": {"labels": {"pipefit/step": "Train"}, "annotations": {"pipefit/step": "Train"}},
        "tolerations": [evicted | {"tolerationSeconds": "0"}, GPU_TOLERATION | {"key": "amd.com/gpu"}],
    }
    retry = package.task("Train")["retryPolicy"]
    assert (retry["maxRetryCount"], retry["backoffMaxDuration"]) == (3, f"{30 * 86400}s")
    assert package.environment("Train")["TMPDIR"] == "/scratch"
    assert main_container(package, "Read")["resources"]["limits"]["ephemeral-storage"] == str(2**30)
    assert package.environment("Read")["PIPEFIT_GRANT_GPU"] == "0"


@pytest.mark.parametrize(("given", "written"), [("2G", "2G"), ("1.5G", "1500M"), ("1.3Gi", "1395864372")])
def test_memory_is_not_rounded_past_what_plan_has_checked(project, given, written):
    resources = compile_pipeline(project, toy_pipeline(), Train={"memory": given}).container("Train")["resources"]
    assert resources["resourceMemoryRequest"] == resources["resourceMemoryLimit"] == written
    assert resources["memoryLimit"] == pytest.approx(parse_quantity(given) / 1e9)


def test_a_root_with_a_slash_at_its_end_has_the_same_serving_folder(tmp_path):
    package = compile_template(tmp_path, output="s3://ml/detector/")
    assert '"s3://ml/detector/serving"' in package.job("Pusher")["step"]["properties"]["push_destination"]


def test_a_users_modifier_has_the_last_word_and_the_grant_follows_it(project):
    def larger(task, step):
        return task.set_memory_request("8Gi").set_memory_limit("8Gi").set_cpu_request("4").set_accelerator_limit(1)

    package = compile_pipeline(project, toy_pipeline(), modifiers.for_steps(["Train"], larger))

    assert main_container(package, "Train")["resources"]["limits"] == {"memory": "8Gi", "nvidia.com/gpu": "1"}
    assert package.pod("Train")["spec"]["tolerations"] == [GPU_TOLERATION]
    environment = package.environment("Train")
    assert (environment["PIPEFIT_GRANT_MEMORY"], environment["OMP_NUM_THREADS"]) == (str(8 * 2**30), "4")
    assert "CUDA_VISIBLE_DEVICES" not in environment
    assert main_container(package, "Read")["resources"]["limits"] == {"memory": "1Gi"}


def test_built_in_modifiers_reach_every_pod(project):
    package = compile_pipeline(
        project,
        toy_pipeline(),
        VOLUME,
        modifiers.labels({"team": "vision"}),
        modifiers.pull_secrets("registry"),
        modifiers.gcs_access("google"),
        modifiers.s3_access("amazon", region="eu-west-1"),
        modifiers.minio_access("ours", endpoint="https://store.example"),
        lambda task, step: kubernetes.add_node_selector(task, "pool", "ml"),
    )
    for step in package.steps:
        pod, main = package.pod(step), main_container(package, step)
        secrets = [
            (entry["name"], entry["valueFrom"]["secretKeyRef"]["name"]) for entry in main["env"] if "valueFrom" in entry
        ]
        assert secrets == [
            ("AWS_ACCESS_KEY_ID", "amazon"),
            ("AWS_SECRET_ACCESS_KEY", "amazon"),
            ("MINIO_ACCESS_KEY", "ours"),
            ("MINIO_SECRET_KEY", "ours"),
        ]
        assert [mount["mountPath"] for mount in main["volumeMounts"]] == ["/mnt/work", "/var/run/secrets/pipefit/gcs"]
        assert package.environment(step).items() >= {
            ("GOOGLE_APPLICATION_CREDENTIALS", "/var/run/secrets/pipefit/gcs/key.json"),
            ("AWS_DEFAULT_REGION", "eu-west-1"),
            ("MINIO_ENDPOINT_URL", "https://store.example"),
        }
        assert pod["metadata"]["labels"]["team"] == "vision"
        assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
        assert pod["spec"]["nodeSelector"] == {"pool": "ml"}


@pytest.mark.parametrize(
    ("data", "serving", "expected"),
    [
        ("/app/data/toy", "cluster://root/serving", {"DataProbe", "Baseline", "Pusher"}),
        ("minio://data/toy", "s3://models/toy", {"DataProbe", "Read"}),
        ("gs://data/toy", "gs://models/toy", set()),
    ],
)
def test_only_pods_that_open_kubeflows_store_get_its_key(project, data, serving, expected):
    package = compile_pipeline(project, toy_pipeline(data, serving))
    assert {step for step in package.steps if "secretAsVolume" in package.platform(step)} == expected


def test_secrets_are_written_as_kubeflow_2_14_can_read_them(project):
    package = compile_pipeline(
        project,
        toy_pipeline(serving="minio://models/serving"),
        modifiers.s3_access("amazon"),
        modifiers.for_steps("Pusher", modifiers.secret_as_files("mlpipeline-minio-artifact", at="/keys")),
        lambda task, step: kubernetes.use_config_map_as_env(task, "settings", {"level": "LEVEL"}),
    )
    for platform in map(package.platform, package.steps):
        assert not any("optional" in source for source in platform["secretAsEnv"] + platform["configMapAsEnv"])
    assert len(package.platform("Pusher")["secretAsVolume"]) == 1
    assert "MINIO_ACCESS_KEY" in str(package.platform("Pusher")["secretAsEnv"])


def test_a_tag_is_pulled_every_time_and_one_that_the_probe_does_not_run_is_not_cached(project):
    other = modifiers.for_steps("Train", modifiers.image("registry.example/detector:gpu"))
    package = compile_pipeline(project, toy_pipeline(), other, image=BY_TAG)
    assert {main_container(package, step)["imagePullPolicy"] for step in package.steps} == {"Always"}
    assert set(filter(package.is_cached, package.steps)) == {"Read", "Baseline", "Judge"}
    assert "imagePullPolicy" not in compile_pipeline(project, toy_pipeline()).platform("Train")


def test_names_are_ones_that_argo_and_kubernetes_take(project):
    ids = ["schema_importer", "schema.importer", "1st", "x-driver", "x", "root", "猫", "L" * 80]
    nodes = [component(toy.Add, {"total": artifacts.Integer}, more=1).with_id(name) for name in ids]
    package = compile_pipeline(project, pipeline_of(*nodes))
    assert set(package.steps) == {*ids, "DataProbe"}
    for step, key in package.keys.items():
        assert re.fullmatch(r"[a-z][a-z0-9-]*", key) and not key.endswith("-driver")
        assert re.fullmatch(
            r"(\w([\w.-]{0,61}\w)?)?", package.pod(step)["metadata"]["labels"]["pipefit/step"], re.ASCII
        )


def test_paths_in_the_project_become_paths_in_the_image(project, monkeypatch):
    monkeypatch.chdir(project)
    config = json.dumps({"weights": [str(project / "data/toy/score")], "route": "/v1/models"})
    package = compile_pipeline(project, toy_pipeline("data/toy/", train_with={"custom_config": config}))
    assert package.job("Read")["step"]["properties"] == {"input_base": "/app/data/toy"}
    config = json.loads(package.job("Train")["step"]["properties"]["custom_config"])
    assert config == {"weights": ["/app/data/toy/score"], "route": "/v1/models"}


def test_what_dockerignore_keeps_out_of_the_image_is_refused(project):
    (project / ".dockerignore").write_bytes("\ufeff*\r\n# Only the sample.\r\n!data/toy \r\n".encode())
    (project / "data/mine").mkdir()
    assert compile_pipeline(project, toy_pipeline(str(project / "data/toy")))
    with pytest.raises(UserError, match=r"data/mine, which its pod cannot see.*\.dockerignore"):
        compile_pipeline(project, toy_pipeline(str(project / "data/mine")))


def test_a_component_that_the_image_does_not_hold_is_refused(project, monkeypatch):
    (project / "beside_the_runner.py").write_text("from tests.kubeflow.toy import Add\nclass Mine(Add): pass")
    (project / ".dockerignore").write_text("*.py")
    monkeypatch.syspath_prepend(project)
    mine = component(importlib.import_module("beside_the_runner").Mine, {"total": artifacts.Integer}, more=1)
    with pytest.raises(UserError, match=r"Mine uses beside_the_runner\.Mine, which is not in the image"):
        compile_pipeline(project, pipeline_of(mine))


class Newest(ResolverStrategy):
    def resolve_artifacts(self, store, input_dict):
        return input_dict


def adder(more=1):
    return component(toy.Add, {"total": artifacts.Integer}, more=more)


def with_beam(*arguments):
    return pipeline_of(toy.components.ImportExampleGen(input_base="/app/data"), beam_pipeline_args=list(arguments))


def stock_with_beam(*arguments):
    pipeline = with_beam(*arguments)
    spec = pipeline.components[0].executor_spec = BeamExecutorSpec(toy.Read)
    spec.add_beam_pipeline_args(list(arguments))
    return pipeline


@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (with_beam, ("--runner=DataflowRunner", "--temp_location=gs://bucket/beam")),
        (with_beam, ("--runner", "FlinkRunner", "--temp_location", "s3://bucket/beam")),
        (stock_with_beam, ("--runner=PortableRunner", "--environment_type=LOOPBACK")),
        (stock_with_beam, ("--runner=PrismRunner",)),
    ],
)
def test_beams_workers_may_be_in_the_pod_or_behind_a_bucket(project, make, arguments):
    package = compile_pipeline(project, make(*arguments))
    assert package.job("ImportExampleGen")["step"]["beam_args"] == list(arguments)


REFUSALS = {
    "Read's input_base is /home/me/data, which its pod cannot see": lambda: [toy_pipeline("/home/me/data")],
    "/mnt/workshop, which its pod cannot see": lambda: [toy_pipeline("/mnt/workshop"), VOLUME],
    "/mnt/work/../x, which its pod cannot see": lambda: [toy_pipeline("/mnt/work/../x"), VOLUME],
    "data/typo, which does not exist": lambda: [toy_pipeline("data/typo")],
    "input_base is hdfs://data/toy": lambda: [toy_pipeline("hdfs://data/toy")],
    "input_base is s3://[hidden]@data/toy": lambda: [toy_pipeline("s3://key:hunter2@data/toy")],
    "Pusher's serving folder is /app/data/served, which would vanish": lambda: [
        toy_pipeline(serving="/app/data/served")
    ],
    "only in a bucket, not even on a volume": lambda: [toy_pipeline(root="/mnt/work/root"), VOLUME],
    "without a query": lambda: [toy_pipeline(root="s3://bucket?secret=hunter2")],
    'Add "DataProbe" to the steps': lambda: [toy_pipeline("/mnt/work/toy"), modifiers.for_steps("Read", VOLUME)],
    'Add "Baseline" to the steps': lambda: [
        toy_pipeline(serving="/mnt/work/serving"),
        modifiers.for_steps(["Pusher", "DataProbe"], VOLUME),
    ],
    "for_steps names Trian": lambda: [toy_pipeline(), modifiers.for_steps("Trian", VOLUME)],
    "must be a function of two arguments": lambda: [toy_pipeline(), lambda container_op: container_op],
    "requests 8Gi of memory and is limited to 1Gi": lambda: [
        pipeline_of(adder()),
        lambda task, step: task.set_memory_request("8Gi"),
    ],
    "AWS_SECRET_ACCESS_KEY would put a secret": lambda: [
        toy_pipeline(),
        modifiers.environment(AWS_SECRET_ACCESS_KEY="hunter2"),
    ],
    "database would put a secret": lambda: [toy_pipeline(train_with={"database": "mysql://me:hunter2@host/db"})],
    "custom_config would put a secret": lambda: [toy_pipeline(train_with={"custom_config": '{"api_key": "hunter2"}'})],
    "s3_secret_access_key would put a secret": lambda: [with_beam("--s3_secret_access_key", "hunter2")],
    "has --runner=DataflowRunner": lambda: [with_beam("--runner=DataflowRunner")],
    "has --runner=FlinkRunner": lambda: [with_beam("--runner", "FlinkRunner", "--temp_location=/tmp/beam")],
    "has --runner=SparkRunner": lambda: [stock_with_beam("--runner=SparkRunner", "--temp_location=gs://bucket/beam")],
    "gives a secret a name": lambda: [toy_pipeline(), modifiers.s3_access("wJalr/hunter2+K7")],
    "gives a pull secret a name": lambda: [toy_pipeline(), modifiers.pull_secrets("me:hunter2")],
    "gives a claim a name": lambda: [toy_pipeline(), modifiers.volume("/data", at="/mnt/data")],
    "as in my-pipeline": lambda: [toy_pipeline(name="My_Pipeline")],
    "Add has a platform config": lambda: [pipeline_of(adder().with_platform_config(TrainArgs(num_steps=1)))],
    "adds a step named DataProbe": lambda: [pipeline_of(adder().with_id("DataProbe"))],
    "newest resolves with Newest": lambda: [
        pipeline_of(Resolver(Newest, model=Channel(type=artifacts.Model)).with_id("newest"))
    ],
    "has 0 such steps": lambda: [pipeline_of(adder(), toy.components.last_blessed_model())],
    "different types or defaults": lambda: [
        pipeline_of(*(adder(RuntimeParameter("n", int, default=n)).with_id(f"Add{n}") for n in (1, 2)))
    ],
    "cannot name a parameter 'a.b'": lambda: [pipeline_of(adder(RuntimeParameter("a.b", int)))],
    "has no scheme": lambda: [toy_pipeline(), modifiers.s3_access(endpoint="me:hunter2@store:9000")],
    "Give an absolute path": lambda: [toy_pipeline(), modifiers.volume("work", at="work")],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_work_in_a_pod_is_refused_by_name(project, monkeypatch, message):
    monkeypatch.chdir(project)
    with pytest.raises(UserError, match=re.escape(message)) as refusal:
        compile_pipeline(project, *REFUSALS[message]())
    assert "hunter2" not in str(refusal.value)
    assert not (project.parent / "pipeline.yaml").exists()


def test_a_wrong_image_name_and_a_package_that_cannot_be_written(project):
    with pytest.raises(UserError, match="not an image name"):
        compile_pipeline(project, toy_pipeline(), image="https://registry.example/detector")
    (project.parent / "pipeline.yaml").mkdir()
    with pytest.raises(UserError, match=r"Cannot write .*pipeline\.yaml"):
        compile_pipeline(project, toy_pipeline())


def test_any_text_survives_as_json_with_nothing_to_substitute():
    seeded = random.Random(0)
    for _ in range(2000):
        text = "".join(seeded.choices(["{", "}", "$", "(", "\\", '"', "u0024", "é", "\n"], k=seeded.randrange(9)))
        written = inert_json({text: [{text: text}]})
        assert json.loads(written) == {text: [{text: text}]}
        assert "{{" not in written and "$" not in written
