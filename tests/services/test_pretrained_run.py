"""The default backbone from the real hub, through the command that users type."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.data_cases import make_record, write_records

pytestmark = pytest.mark.services
RUNNER = Path(__file__).parents[2] / "local_runner.py"


def test_a_killed_run_goes_on_from_its_checkpoint_and_pushes_both_forms(tmp_path):
    records = [make_record(index) for index in range(100, 180)]
    write_records(tmp_path / "data", {"train.record": records[:64], "val.record": records[64:]})
    command = [
        sys.executable,
        RUNNER,
        "--data",
        "data",
        "--output",
        "out",
        "--train-steps",
        "120",
        "--summary",
        "s.json",
    ]
    environment = os.environ | {"PIPEFIT_BACKBONE": "", "PIPEFIT_IMAGE_SIZE": "96"}

    with subprocess.Popen(command, cwd=tmp_path, env=environment) as first:
        while not list(tmp_path.glob("out/checkpoints/Trainer/*/*.npz")):
            assert first.poll() is None
            time.sleep(0.1)
        first.kill()

    offline = environment | {"HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output(command, cwd=tmp_path, env=offline, text=True, stderr=subprocess.STDOUT)
    assert "from hf://timm/" in printed and "goes on from the checkpoint at step" in printed
    summary = json.loads((tmp_path / "s.json").read_text())
    assert summary["metrics"]["map50"] > 0.7
    assert {"saved_model.pb", "model.onnx"} <= set(os.listdir(summary["pushed_model"]))
    assert not list(tmp_path.glob("out/checkpoints/Trainer/*"))
