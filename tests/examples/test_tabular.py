"""The tabular example, copied over the template as its page says, on both runners."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from pipefit.resources import load_resources
from pipefit.sizing.advice import LAUNCHER_BYTES
from tests.kubeflow.helpers import BY_DIGEST, REPOSITORY
from tests.kubeflow.launcher import Kubeflow
from tests.kubeflow.package import Package

pytestmark = [pytest.mark.services, pytest.mark.timeout(1500)]

EXAMPLE = REPOSITORY / "examples/tabular"
CLASSIFY = """
import sys, tensorflow as tf
from pipefit.records import Example
def parcel(kilograms, packing):
    columns = {"kilograms": {"float_list": {"value": [kilograms]}}, "packing": {"bytes_list": {"value": [packing]}}}
    return Example(features={"feature": columns}).SerializeToString()
model = tf.saved_model.load(sys.argv[1])
parcels = tf.constant([parcel(2, b"box"), parcel(25, b"tube"), parcel(2, b"crate")])
print(*(name.decode() for name in model.signatures["serving_default"](examples=parcels)["class"].numpy()))
"""


def python(project, *arguments, **settings):
    environment = os.environ | {f"PIPEFIT_{name.upper()}": str(value) for name, value in settings.items()}
    done = subprocess.run([sys.executable, *arguments], cwd=project, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "project"
    for source in (REPOSITORY, EXAMPLE):
        for folder in ("components", "pipeline"):
            shutil.copytree(source / folder, project / folder, dirs_exist_ok=True)
    for runner in ("local_runner.py", "kubeflow_runner.py"):
        shutil.copy(REPOSITORY / runner, project)
    python(project, EXAMPLE / "draw_records.py", "parcels")
    return project


def test_locally_a_model_is_pushed_and_a_worse_one_is_refused(project):
    def run(**settings):
        python(project, "local_runner.py", "--data", "parcels", "--summary", "summary.json", **settings)
        return json.loads((project / "summary.json").read_text())

    first = run()
    assert first["splits"] == {"train": 400, "eval": 100} and first["blessed"]
    assert python(project, "-c", CLASSIFY, first["pushed_model"]) == "bike van lorry\n"
    for step in ("Transform", "Trainer", "Evaluator"):  # Room for records that are more than this toy's.
        limit = load_resources(project / "pipeline/resources.yaml").of(step).memory_bytes
        assert first["steps"][step]["peak_memory_bytes"] * 1.5 < limit, step

    evaluation = project / "components/evaluation.py"  # So that only the baseline can refuse it.
    evaluation.write_text(evaluation.read_text().replace("MIN_ACCURACY = 0.6", "MIN_ACCURACY = 0.0"))
    second = run(train_steps=1)
    assert second["blessed"] is False and second["pushed_model"] is None


def test_drawing_parcels_overwrites_nothing(project):
    (project / "parcels/train.tfrecord").write_text("mine")
    done = subprocess.run([sys.executable, EXAMPLE / "draw_records.py", "parcels"], cwd=project, capture_output=True)
    assert done.returncode == 1 and (project / "parcels/train.tfrecord").read_text() == "mine"


def test_under_the_launcher_a_model_is_pushed_with_every_pod_inside_its_memory(tmp_path, project):
    python(
        project, "kubeflow_runner.py", image=BY_DIGEST, data="parcels", volume="work", serving_dir="/mnt/work/served"
    )
    kubeflow = Kubeflow(tmp_path, project)
    run = kubeflow.run(Package(project / "pipeline.yaml")).succeeded()

    assert run["Evaluator"].metadata("pipefit_scores")["blessed"] == 1
    assert len(list(kubeflow.claim("work").glob("served/*/saved_model.pb"))) == 1
    for step, execution in run.items():
        usage = execution.metadata("pipefit_usage")
        assert usage["peak_memory_bytes"] + LAUNCHER_BYTES < usage["memory_limit_bytes"], step
