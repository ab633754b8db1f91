"""A package that release 0.2.0 compiled, and the module paths that it stored, work with today's library."""

import json
import pkgutil
import re
import runpy
import sqlite3
import sys
from contextlib import closing

import pytest
import yaml

from tests.release.helpers import run_command

STEP_IDS = {
    "ImportExampleGen", "StatisticsGen", "SchemaGen", "ExampleValidator", "Transform", "Trainer", "Evaluator", "Pusher",
}  # fmt: skip


def read_containers(project):
    """Returns each pod's container, by step id."""
    specification = next(yaml.safe_load_all((project / "pipeline.yaml").read_text()))
    containers = [executor["container"] for executor in specification["deploymentSpec"]["executors"].values()]
    return {json.loads(container["args"][0])["step"]["id"]: container for container in containers}


def test_the_pod_command_parses_every_job(project, monkeypatch):
    def start_pod(job_text):
        """The pod parses the job, and then stops at the invalid executor input."""
        monkeypatch.setattr(sys, "argv", ["pod", job_text, "invalid executor input"])
        monkeypatch.delitem(sys.modules, "pipefit.kubeflow.pod.__main__", raising=False)
        runpy.run_module("pipefit.kubeflow.pod", run_name="__main__")

    containers = read_containers(project)
    assert containers.keys() > STEP_IDS
    for container in containers.values():
        assert container["command"] == ["python", "-m", "pipefit.kubeflow.pod"]
        with pytest.raises(json.JSONDecodeError):
            start_pod(container["args"][0])
    with pytest.raises((ValueError, SystemExit), match="renamed_executor"):
        start_pod(containers["Trainer"]["args"][0].replace('"executor": ', '"renamed_executor": '))


def test_every_stored_module_path_resolves(project):
    texts = [container["args"][0] for container in read_containers(project).values()]
    texts += [path.read_text() for path in project.glob("output/runs/*/summary.json")]
    with closing(sqlite3.connect(project / "output/metadata.db")) as database:
        texts += [json.dumps(row) for row in database.execute("SELECT name FROM Type")]
    module_paths = set(re.findall(r'"(pipefit(?:\.\w+){2,})"', "".join(texts)))
    assert len(module_paths) == 20  # Eight components, their executors, the probe, the strategy and two preloads.
    assert all(pkgutil.resolve_name(path) for path in module_paths)


def test_the_released_template_compiles(project):
    released = read_containers(project)
    (project / "pipeline.yaml").unlink()
    result = run_command(project, "python", "kubeflow_runner.py", "--image", "registry.example/pipefit:0.2.0")
    assert result.returncode == 0, result.stderr
    compiled = read_containers(project)
    for step_id in STEP_IDS:
        assert compiled[step_id]["resources"] == released[step_id]["resources"]
        compiled_step, released_step = (json.loads(each[step_id]["args"][0])["step"] for each in (compiled, released))
        assert compiled_step["executor"] == released_step["executor"]
        assert compiled_step["component"] == released_step["component"]
