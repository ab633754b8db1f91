"""The `serving` entry, through everything that reads or writes the file."""

from pathlib import Path

import pytest

from pipefit.errors import UserError
from pipefit.resources import GI, MI, load_resources
from pipefit.sizing.write_resources import write_values
from tests.cluster.helpers import pipefit, save
from tests.services.kubernetes import GPU_TAINT, node

STEPS = "components:\n  Trainer: &size {cpu: 1, memory: 1Gi}\n"
SERVER = "serving: {cpu: 2, memory: 1Gi, node_selector: {zone: a}}  # mine\n"
PROFILES = "profiles:\n  gpu:\n    serving: {gpu: 1, node_selector: {pool: gpu}}\n"
FILE = Path("resources.yaml")


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, profile=None):
        FILE.write_text(text)
        resources = load_resources(FILE, profile)
        resources.check_components(["Trainer"])
        return resources

    return load


def test_profiles_lay_over_it_and_it_is_no_step(load):
    resources = load(STEPS + SERVER + PROFILES, "gpu")
    server = resources.serving
    assert (server.cpu_millis, server.gpu, server.node_selector) == (2000, 1, {"zone": "a", "pool": "gpu"})
    assert (list(resources.components), resources.profiles) == (["Trainer"], ["gpu"])
    assert resources.source("serving", "cpu").key == "serving.cpu"
    assert resources.source("serving", "gpu").key == "profiles.gpu.serving.gpu"


def test_a_file_may_leave_it_out(load):
    assert load(STEPS + PROFILES).serving is None
    assert load(STEPS + PROFILES, "gpu").serving.memory_bytes == 512 * MI


def test_a_step_of_that_name_stays_a_step(load):
    FILE.write_text(STEPS + "  serving: {cpu: 1, memory: 2Gi, retries: 1}\n" + PROFILES)
    resources = load_resources(FILE, "gpu")
    assert (resources.serving, resources.components["serving"].gpu) == (None, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("serving: {cpu: 1}", ":3: serving: memory is missing"),
        ("serving:", ":3: serving: cpu is missing"),
        ("serving: {cpu: 1, memory: 512m}", ":3: serving.memory: '512m'"),
        ("serving: {cpu: 1, memory: 1Gi, shared_memory: 1Gi}", "raise serving.memory"),
        ("profiles: {spot: {serving: {retries: 2}}}", "profiles.spot.serving.retries: a server runs until"),
        ("Serving: *size", "Did you mean 'serving'"),
        ("  serving: *size", "beside `components`"),
        ("  serving: *size\nserving: *size", "Keep one of the two"),
    ],
)
def test_mistakes(load, text, message):
    with pytest.raises(UserError, match=message):
        load(f"{STEPS}{text}\n")


@pytest.mark.parametrize("server", [SERVER, "serving: *size\n"])
def test_tuning_leaves_it_whole(load, server):
    before = load(STEPS + server + PROFILES, "gpu").serving
    write_values(FILE, {("components", "Trainer", "memory"): "3Gi", ("profiles", "gpu", "Trainer", "cpu"): "2"})
    after = load_resources(FILE, "gpu")
    assert (after.serving, after.of("Trainer").memory_bytes) == (before, 3 * GI)
    assert (SERVER in FILE.read_text()) == (server == SERVER)


def test_the_plan_covers_it(load):
    load(STEPS + SERVER + PROFILES)
    gpu = node("t4", cpu=1, gpu=1, taints=[GPU_TAINT], labels={"zone": "a", "pool": "gpu"})
    result = pipefit("plan", "--resources", FILE, "--profile", "gpu", "--nodes", save(Path("n.json"), node("a"), gpu))
    assert result.exit_code == 1
    assert "serving never fits" in result.output
    assert "To fit: lower cpu to 1 (serving.cpu, resources.yaml:3)" in result.output
