"""Installs pipefit as a user does, with plain pip on this machine's own Python. These need a package index."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from pipeline.configs import PROJECT
from tests.serving.server.helpers import push, serving

pytestmark = [pytest.mark.services, pytest.mark.timeout(1800)]

ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith(("PIPEFIT_", "PYTHON", "VIRTUAL_ENV"))},
    "PATH": os.pathsep.join(entry for entry in os.get_exec_path() if Path(entry) != Path(sys.prefix, "bin")),
}
SHORT_RUN = {"PIPEFIT_TRAIN_STEPS": "2", "PIPEFIT_IMAGE_SIZE": "64", "PIPEFIT_MIN_MAP50": "0"}


def run(*command, cwd, code=0, **variables):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr if code else done.stdout


def files_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/RECORD")}


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree, so that what is not committed yet is tested too."""
    folder = tmp_path / "source"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=PROJECT).split("\0"):
        if (PROJECT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All", cwd=folder)
    return folder


@pytest.fixture
def tools(tmp_path):
    """The bin folder of a new environment."""
    run("python3", "-m", "venv", "tools", cwd=tmp_path)
    yield tmp_path / "tools" / "bin"
    shutil.rmtree(tmp_path)  # pytest would keep gigabytes.


def start_and_train(tools, project, **variables):
    run(tools / "pipefit", "init", project, cwd=project.parent)
    run("./run", "python", "local_runner.py", "--summary", "summary.json", cwd=project, **SHORT_RUN, **variables)
    pushed = Path(json.loads((project / "summary.json").read_text())["pushed_model"])
    assert pushed.is_relative_to(project) and (pushed / "saved_model.pb").exists()
    used = run("./run", "python", "-c", "import pipefit; print(pipefit.__file__)", cwd=project)
    assert used.startswith(str(project / ".venv"))
    return pushed


def test_from_a_wheel_built_from_the_sdist(source, tools, tmp_path):
    run(tools / "pip", "install", "build", cwd=tmp_path)
    run(tools / "python", "-m", "build", cwd=source)
    [wheel] = source.glob("dist/*.whl")
    built = files_of(wheel)
    run(tools / "pip", "install", wheel, cwd=tmp_path)
    shutil.rmtree(source)

    project = tmp_path / "my project"
    pushed = start_and_train(tools, project)
    assert files_of(project / "vendor" / wheel.name) == built
    assert "passed" in run("./run", "pytest", cwd=project)

    # These need no TFX, so they run on the newest Python too.
    assert "train" in run(tools / "pipefit", "inspect", "data/sample", cwd=project)
    assert "Trainer" in run(tools / "pipefit", "tune", "--for-data", "data/sample", cwd=project)
    assert ".html" in run(tools / "pipefit", "report", cwd=project)

    complaint = run(tools / "pipefit", "serve", pushed, cwd=tmp_path, code=1)
    assert "`serve` extra" in complaint and "Traceback" not in complaint


def test_the_latest_libraries_work_where_tfx_does_not_hold_them_back(source, tools, cluster):
    run(tools / "pip", "install", ".", "hypothesis", "pytest-timeout", "pytest-xdist", cwd=source)
    areas = (f"tests/{area}" for area in ("cluster", "diagnosis", "report", "resources"))
    run(tools / "pytest", f"--basetemp={source / 'scratch'}", *areas, cwd=source)
    cluster.add_node("roomy", cpu="8", memory="32Gi")
    assert "roomy" in run(tools / "pipefit", "plan", cwd=source, KUBECONFIG=str(cluster.kubeconfig))


def test_the_serve_extra_serves_without_tensorflow_on_the_repositorys_python(source, tmp_path):
    python = tmp_path / "serve/bin/python"
    run(f"python{(source / '.python-version').read_text().strip()}", "-m", "venv", tmp_path / "serve", cwd=source)
    run(python, "-m", "pip", "install", ".[serve]", cwd=source)
    installed = {each["name"] for each in json.loads(run(python, "-m", "pip", "list", "--format=json", cwd=tmp_path))}
    assert "onnxruntime" in installed and not installed & {"tensorflow", "tfx"}
    with serving(push(tmp_path / "1", ["first", "faint"]), python=python) as server:
        assert server.best_class() == "first"


def test_from_a_git_url_and_then_with_a_new_dependency(source, tools, tmp_path):
    run(tools / "pip", "install", f"git+{source.as_uri()}", cwd=tmp_path)
    shutil.rmtree(source)
    project = tmp_path / "project"
    start_and_train(tools, project, UV_COMPILE_BYTECODE="0")  # Saves a minute.

    settings, lock = project / "pyproject.toml", project / "requirements.lock"
    pins = set(lock.read_text().splitlines())
    settings.write_text(settings.read_text().replace("\ndependencies = []", '\ndependencies = ["humanize"]'))
    run("scripts/lock", cwd=project)
    [change] = pins ^ set(lock.read_text().splitlines())
    assert change.startswith("humanize==")
    run("./run", "python", "-c", "import humanize", cwd=project)
