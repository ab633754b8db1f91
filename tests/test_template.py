"""Quick checks of this pipeline. Every new project starts with them."""

import json
import os
import re
import subprocess
import sys

from pipefit.resources import load_resources
from pipeline.configs import PRETRAINED, PROJECT, SAMPLE, Settings


def run(script, *arguments, cwd, **settings):
    """With the default settings, whatever PIPEFIT_* variables this shell has."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PIPEFIT_")}
    subprocess.run([sys.executable, PROJECT / script, *arguments], cwd=cwd, env=environment | settings, check=True)


def test_the_sample_is_read(tmp_path):
    options = (f"--data={SAMPLE}", "--until=ImportExampleGen", "--output=output", "--summary=summary.json")
    run("local_runner.py", *options, cwd=tmp_path)
    splits = json.loads((tmp_path / "summary.json").read_text())["splits"]
    assert splits["train"] > 0 and splits["eval"] > 0


def test_the_pipeline_compiles_for_kubeflow(tmp_path):
    run("kubeflow_runner.py", cwd=tmp_path, PIPEFIT_IMAGE="registry.example.com/detector")
    assert "registry.example.com/detector" in (tmp_path / "pipeline.yaml").read_text()


def test_the_gpu_profile_gives_trainer_a_gpu():
    assert load_resources(Settings.resources, "gpu").of("Trainer").gpu > 0


def test_the_image_holds_the_default_backbone():
    assert re.findall(r"^ARG BACKBONE=(.*)", (PROJECT / "Dockerfile").read_text(), re.MULTILINE) == [PRETRAINED]
