import json
import os
import subprocess
import sys
from pathlib import Path

from pipefit.kubeflow import KubeflowRunner
from pipefit.resources import load_resources
from tests.kubeflow.package import Package

REPOSITORY = Path(__file__).parents[2]
BY_DIGEST = "registry.example/detector@sha256:" + "0" * 64
BY_TAG = "registry.example:5000/detector:latest"


def make_project(folder, score="0.5"):
    """A project with the toy pipeline's data. It also serves as the image's /app."""
    for name in ("data/toy", "pipeline", "components"):
        (folder / name).mkdir(parents=True)
    (folder / "data/toy/score").write_text(score)
    return folder


def compile_pipeline(project, pipeline, *modifiers, image=BY_DIGEST, **needs):
    """`needs` adds to a step's entry in the resources file."""
    entries = {node.id: {} for node in pipeline.components if node.id != "Baseline"} | needs
    file = project / "pipeline/resources.yaml"
    file.write_text(
        json.dumps({"components": {step: {"cpu": 1, "memory": "1Gi"} | own for step, own in entries.items()}})
    )
    runner = KubeflowRunner(
        resources=load_resources(file),
        image=image,
        modifiers=modifiers,
        project=project,
        output_file=project.parent / "pipeline.yaml",
    )
    return Package(runner.run(pipeline))


def run_template(folder, *arguments, **settings):
    """Runs kubeflow_runner.py as a user does."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PIPEFIT_")}
    environment |= {f"PIPEFIT_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, REPOSITORY / "kubeflow_runner.py", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def compile_template(folder, image=BY_DIGEST, **settings):
    done = run_template(folder, image=image, **settings)
    assert done.returncode == 0, done.stderr
    return Package(folder / "pipeline.yaml")
