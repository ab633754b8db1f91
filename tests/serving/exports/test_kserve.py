from pathlib import Path

import pytest
import yaml

from pipefit import TELEMETRY_OPT_OUTS
from tests.cluster.helpers import pipefit
from tests.serving.stream.helpers import push_model

RESOURCES = """\
components:
  Trainer: {cpu: 1, memory: 1Gi}
serving: {cpu: 2, memory: 1.5Gi}
profiles:
  gpu:
    serving:
      gpu: 1
      scratch: 1Gi
      shared_memory: 64Mi
      tolerations: [{key: dedicated, value: ml}]
      node_selector: {on: yes, rack: 1_0}
      node_affinity: {required: [{key: zone, values: [n]}], preferred: [{key: spot, operator: Exists}]}
"""


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("resources.yaml").write_text(RESOURCES)
    return lambda *words: pipefit("export", "kserve", "--resources", "resources.yaml", "--image", "a/b:1", *words)


def predictor(result):
    return yaml.safe_load(result.stdout)["spec"]["predictor"]  # YAML 1.1, as kubectl reads it.


def test_a_claim_is_mounted_and_the_cpu_has_a_limit(export):
    result = export("pvc://models/serving", "-", "--name", "cells")
    (server,) = predictor(result)["containers"]
    assert " ".join(server["args"]) == "serve /mnt/models --host 0.0.0.0 --port 8080 --name cells"
    assert {"name": "STORAGE_URI", "value": "pvc://models/serving"} in server["env"]
    assert server["resources"] == {side: {"cpu": "2", "memory": "1536Mi"} for side in ("requests", "limits")}
    assert server["startupProbe"]["periodSeconds"] * server["startupProbe"]["failureThreshold"] == 600
    assert not result.stderr


def test_a_bucket_is_read_by_the_server(export):
    pod = predictor(export("s3://ml/a: $(HOME)", "-", "--secret", "aws", "--service-account", "reader"))
    (server,) = pod["containers"]
    assert server["args"][1] == "s3://ml/a: $$(HOME)"
    variables = {variable["name"]: variable["value"] for variable in server["env"]}
    assert variables == {"PROTOCOL": "v2", **TELEMETRY_OPT_OUTS}
    assert (server["envFrom"], pod["serviceAccountName"]) == ([{"secretRef": {"name": "aws"}}], "reader")


def test_a_gpu_brings_its_toleration_and_a_word_on_the_image(export):
    result = export("gs://ml/serving", "-", "--profile", "gpu")
    pod = predictor(result)
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert [toleration["key"] for toleration in pod["tolerations"]] == ["dedicated", "nvidia.com/gpu"]
    assert pod["nodeSelector"] == {"on": "yes", "rack": "1_0"}
    assert '- "n"' in result.stdout
    assert "onnxruntime-gpu" in result.stderr


def test_a_local_folder_and_an_older_resources_file(export):
    Path("resources.yaml").write_text(RESOURCES.partition("serving")[0])
    version = push_model(Path("serving/1"))
    result = export("serving", "-")
    assert predictor(result)["containers"][0]["resources"]["limits"] == {"cpu": "1", "memory": "512Mi"}
    assert "claim named detector-models" in result.stderr
    assert "has no `serving` entry" in result.stderr
    (version / "model.onnx").unlink()
    assert "has no model.onnx" in export("serving", "-").stderr


def test_only_an_unedited_export_is_replaced(export):
    file = Path("new/detector.yaml")
    assert export("gs://ml/one", "new/").exit_code == export("gs://ml/two", file).exit_code == 0
    assert "gs://ml/two" in file.read_text()
    for text in (file.read_text() + "    minReplicas: 2\n", "mine"):
        file.write_text(text)
        assert export("gs://ml/three", file).exit_code == 1
        assert file.read_text() == text
    assert list(Path("new").iterdir()) == [file]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gs://ml", "-", "--name", "My_Model"], "does not take the name"),
        (["gs://ml", "-", "--secret", "Hunter2/="], "--secret takes a name"),
        (["s3://me:Hunter2@ml/serving", "-"], "Credentials belong"),
        (["https://ml/serving", "-"], "cannot read the model"),
        (["minio://ml/serving", "-"], "needs --secret"),
        (["absent", "-"], "does not exist"),
        (["gs://ml", "gs://ml/out.yaml"], "local path"),
        (["gs://ml", "resources.yaml/out.yaml"], "Cannot export to"),
    ],
)
def test_mistakes(export, words, message):
    result = export(*words)
    assert result.exit_code == 1
    assert message in result.output
    assert "Hunter2" not in result.output
