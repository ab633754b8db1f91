"""Telemetry is disabled before onnxruntime is imported. A stub module stands in for it, so nothing can be sent."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pipefit.serving.stream.settings import kafka_settings
from tests.cluster.helpers import pipefit
from tests.serving.stream.helpers import push_model

ROOT = Path(__file__).parent.parent
OPT_OUTS = ("GCSFS_NO_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY", "PIP_DISABLE_PIP_VERSION_CHECK")
STUB = 'import os\nprint("ORT_DISABLE_TELEMETRY", os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)\nos._exit(0)'
CLI = "-c", "from pipefit.cli import main; main()"


@pytest.fixture
def run_with_stub(tmp_path, monkeypatch):
    """Runs a command without the opt-out variables, and returns its standard output."""
    monkeypatch.chdir(tmp_path)
    push_model(Path("serving/7"))
    Path("stubs").mkdir()
    Path("stubs/onnxruntime.py").write_text(STUB)
    Path("stubs/triton_python_backend_utils.py").touch()

    def run_command(*command, **variables):
        environment = {name: value for name, value in os.environ.items() if name not in OPT_OUTS}
        environment |= {"PYTHONPATH": str(tmp_path / "stubs"), **variables}
        return subprocess.check_output(command, env=environment, text=True).strip()

    return run_command


@pytest.mark.parametrize(
    "arguments",
    [
        (*CLI, "serve", "serving"),
        (*CLI, "predict", "serving", "stubs"),
        (*CLI, "stream", "serving", "--input=images", "--output=detections"),
        ("-c", "import pipefit.serving.onnx_export"),
    ],
    ids=["serve", "predict", "stream", "onnx_export"],
)
def test_telemetry_is_disabled_before_onnxruntime_is_imported(run_with_stub, arguments):
    Path("stubs/image.jpg").touch()
    assert run_with_stub(sys.executable, *arguments) == "ORT_DISABLE_TELEMETRY 1"


def test_the_triton_export_disables_telemetry_without_an_installed_pipefit(run_with_stub):
    assert pipefit("export", "triton", "serving", "models").exit_code == 0
    assert run_with_stub(sys.executable, "-S", "models/detector/7/model.py") == "ORT_DISABLE_TELEMETRY 1"


@pytest.mark.parametrize(("value", "expected"), [("", "1"), ("0", "0")])
def test_only_an_explicit_value_overrides_the_opt_out(run_with_stub, value, expected):
    output = run_with_stub(sys.executable, "-c", "import pipefit, onnxruntime", ORT_DISABLE_TELEMETRY=value)
    assert output == f"ORT_DISABLE_TELEMETRY {expected}"


def test_child_processes_inherit_every_opt_out(run_with_stub):
    expected = {f"{name}=1" for name in OPT_OUTS}
    assert expected <= set(run_with_stub(sys.executable, "-c", "import os, pipefit; os.system('env')").splitlines())


def test_the_base_stage_of_both_images_sets_every_opt_out():
    _, base_stage, *other_stages = re.split(r"^FROM ", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    variables = " ".join(re.findall(r"^ENV (.*)", base_stage, re.MULTILINE)).split()
    assert {f"{name}=1" for name in OPT_OUTS} <= set(variables)
    assert all(stage.startswith("base ") for stage in other_stages)


def test_kafka_clients_push_no_metrics():
    settings = kafka_settings(None, {}, "127.0.0.1:9", None, "group")
    assert settings.consumer["enable.metrics.push"] == settings.producer["enable.metrics.push"] == "false"
