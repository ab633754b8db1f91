"""The exported InferenceService on a real API server that holds KServe's full CRD. KServe itself does not run."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cluster.helpers import DEDICATED, pipefit
from tests.services.kubernetes import GPU_TAINT
from tests.serving.exports.test_kserve import RESOURCES
from tests.serving.stream.helpers import wait_for

pytestmark = pytest.mark.services
KSERVE = "github.com/kserve/kserve@v0.20.0"
CRD = "config/crd/full/serving.kserve.io_inferenceservices.yaml"


@pytest.fixture(scope="module")
def kubectl(running_cluster, tmp_path_factory):
    def kubectl(*words):
        cache = f"--cache-dir={folder / 'cache'}"
        command = ["kubectl", f"--kubeconfig={running_cluster.kubeconfig}", cache, *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True)

    assert shutil.which("go"), "go is not on PATH; it fetches KServe's source"
    folder = tmp_path_factory.mktemp("kserve")
    source = subprocess.run(["go", "mod", "download", "-json", KSERVE], cwd=folder, check=True, capture_output=True)
    kubectl("create", "-f", Path(json.loads(source.stdout)["Dir"], CRD)).check_returncode()
    wait_for(lambda: kubectl("get", "inferenceservices").returncode == 0, "the CRD")
    return kubectl


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("resources.yaml").write_text(RESOURCES)

    def export(model, *options):
        assert pipefit("export", "kserve", model, "out.yaml", "--resources", "resources.yaml", *options).exit_code == 0
        return Path("out.yaml")

    return export


def validate(kubectl, file):
    return kubectl("apply", "--validate=strict", "--dry-run=server", "-o", "json", "-f", file)


def test_strict_validation(kubectl, export):
    everything = "--profile gpu --name cells -n default --secret aws --service-account reader --pull-secret registry"
    for words in (["pvc://models/serving"], ["s3://ml/serving", *everything.split()]):
        result = validate(kubectl, file := export(*words))
        assert result.returncode == 0, result.stderr
    for right, wrong in (("startupProbe", "startProbe"), ('"1536Mi"', "4GB")):
        Path("wrong.yaml").write_text(file.read_text().replace(right, wrong))
        assert wrong in validate(kubectl, "wrong.yaml").stderr


def test_its_pod_lands_where_the_plan_says(kubectl, export, cluster):
    """KServe copies the predictor's fields into a pod, which the API server checks more closely than the CRD does."""
    spec = json.loads(validate(kubectl, export("gs://ml/serving", "--profile", "gpu")).stdout)["spec"]["predictor"]
    labels = {"on": "yes", "rack": "1_0", "zone": "n"}
    plan = "plan", "--resources", "resources.yaml", "--profile", "gpu", "--nodes", "nodes.json"

    def verdicts():
        Path("nodes.json").write_text(kubectl("get", "nodes", "-o", "json").stdout)
        row = next(line for line in pipefit(*plan).output.splitlines() if line.startswith("serving "))
        return row.split()[4], cluster.submit({"spec": spec}).node

    cluster.add_node("no-gpu", cpu=4, labels=labels)
    cluster.add_node("elsewhere", cpu=4, gpu=1, taints=[GPU_TAINT])
    assert verdicts() == ("never", None)
    cluster.add_node("t4", cpu=4, gpu=1, labels=labels, taints=[GPU_TAINT, DEDICATED])
    assert verdicts() == ("fits", "t4")
