import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tests.cluster.helpers import pipefit
from tests.serving.stream.helpers import push_model
from tests.versions.helpers import publish_model


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    push_model(Path("serving/7"))
    return lambda model="serving", *options: pipefit("export", "triton", model, "models", *options)


def contents():
    return {file: file.read_bytes() for file in Path("models").rglob("*") if file.is_file()}


def test_the_repository(export):
    assert export().exit_code == 0
    names = {"7/model.onnx", "7/model.py", "7/pipefit.zip", "config.pbtxt", "requirements.txt"}
    assert contents().keys() == {Path("models/detector", name) for name in names}
    config = text_format.Parse(Path("models/detector/config.pbtxt").read_text(), ModelConfig())
    assert (config.backend, config.input[0].name, config.output[0].dims) == ("python", "images", [-1, 100, 4])


def test_a_later_export_adds_its_version_and_keeps_edits(export):
    export()
    with Path("models/detector/config.pbtxt").open("a") as config:
        config.write("version_policy { all {} }\n")
    before = contents()
    assert "holds this model already" in export().output
    assert contents() == before
    push_model(Path("serving/8"), "newer")
    assert "config.pbtxt is edited" in export().output
    assert contents().items() > before.items()
    assert "serves the highest version, 8" in export("serving/7").output


def test_export_after_a_rollback_makes_the_served_model_the_highest_version(export):
    export()
    push_model(Path("serving/8"), "newer")
    export()
    Path("serving/8").rename("withdrawn")
    assert "Wrote models/detector/9" in export().output
    assert Path("models/detector/9/model.onnx").read_bytes() == Path("serving/7/model.onnx").read_bytes()
    assert "9 holds this model already" in export().output


@pytest.mark.parametrize("target", ["triton", "kserve"])
def test_export_rejects_a_damaged_version(export, target):
    Path(publish_model("serving/7", "serving"), "model.onnx").write_bytes(b"damaged")
    Path("resources.yaml").write_text("components: {Trainer: {cpu: 1, memory: 1Gi}}")
    options = ["--resources", "resources.yaml"] * (target == "kserve")
    assert "model.onnx does not match its checksum" in pipefit("export", target, "serving", "out", *options).stderr


def test_another_model_is_never_overwritten(export):
    export()
    push_model(Path("other/7"), "other")
    push_model(Path("models/mine/1"))
    before = contents()
    assert "holds another model" in export("other").output
    assert "did not export" in export("serving", "--name", "mine").output
    assert "cannot name a model" in export("serving", "--name", "../up").output
    assert contents() == before


def test_the_exported_model_imports_only_the_libraries_in_its_requirements(export):
    export()
    Path("triton_python_backend_utils.py").touch()
    script = """
import importlib.metadata, runpy, sys
before = set(sys.modules)
runpy.run_path("models/detector/7/model.py")
distributions = importlib.metadata.packages_distributions()
packages = {name.partition(".")[0] for name in sys.modules.keys() - before} - {"google", "pipefit"}
print(*{name.lower().replace("_", "-") for package in packages for name in distributions.get(package, ())})
"""
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    requirements = Path("models/detector/requirements.txt").read_text()
    assert "onnxruntime" in imported
    assert {name for name in imported if name not in requirements} <= {"defusedxml"}  # Pillow uses it if it is there.
