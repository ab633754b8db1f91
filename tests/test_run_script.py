"""`./run` and its set-up, short of installing anything. `.ci/run` itself starts with a real set-up."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from pipefit import TELEMETRY_OPT_OUTS
from pipefit.errors import NEWEST_PYTHON
from scripts import set_up

ROOT = Path(__file__).parent.parent
COUNTING_SET_UP = """
import pathlib, sys
root = pathlib.Path(__file__).parent.parent
(root / ".venv").mkdir(exist_ok=True)
(root / ".venv/stamp").write_text(sys.argv[1])
print("setting up")
"""


def test_run_sets_up_once_and_again_after_a_change_or_a_move(tmp_path):
    project = tmp_path / "my project"
    (project / "scripts").mkdir(parents=True)
    for name in ("run", "pyproject.toml", "requirements.lock"):
        shutil.copy(ROOT / name, project)
    (project / "scripts/set_up.py").write_text(COUNTING_SET_UP)

    def run(folder):
        command = [folder / "run", "sh", "-c", 'echo "$1 in ${PATH%%:*}"', "-", "two words"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    assert run(project) == ["setting up", f"two words in {project}/.venv/bin"]
    assert "setting up" not in run(project)
    (project / "requirements.lock").write_text("other==1\n")
    assert "setting up" in run(project)
    (project / "vendor").mkdir()
    for content in ("one pipefit", "another of the same version"):
        (project / "vendor/pipefit-1-py3-none-any.whl").write_text(content)
        assert "setting up" in run(project)
    assert "setting up" in run(project.rename(tmp_path / "moved"))


@pytest.mark.parametrize(("glibc", "needed"), [("2.36", True), ("2.9", True), ("2.39", False), ("2.41", False)])
def test_an_old_glibc_is_recognised(monkeypatch, glibc, needed):
    for name, value in {"system": "Linux", "machine": "x86_64", "libc_ver": ("glibc", glibc)}.items():
        monkeypatch.setattr(platform, name, lambda value=value: value)
    assert set_up.needs_own_glibc() is needed


def test_without_conda_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(set_up, "BASE", tmp_path / "base")
    monkeypatch.setitem(os.environ, "PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="Install micromamba, mamba or conda"):
        set_up.python_with_own_glibc()


@pytest.mark.parametrize(("made_for", "kept"), [(f" {set_up.PYTHON}", True), (" 3.12", False), ("", False)])
def test_packages_of_another_python_are_not_kept(monkeypatch, tmp_path, made_for, kept):
    monkeypatch.setattr(set_up, "VENV", tmp_path)
    monkeypatch.setattr(set_up, "STAMP", tmp_path / "stamp")
    (tmp_path / "lib").mkdir()
    (tmp_path / "made-for").write_text(f"{tmp_path}{made_for}")
    set_up.forget_unfinished_packages()
    assert (tmp_path / "lib").exists() is kept


def test_the_environment_the_image_and_the_locks_are_for_one_python():
    assert "{}.{}".format(*NEWEST_PYTHON["pipeline"]) == set_up.PYTHON
    assert f"python:{set_up.PYTHON}-" in (ROOT / "Dockerfile").read_text()
    assert f"--python-version {set_up.PYTHON} " in (ROOT / "scripts/lock").read_text()


@pytest.mark.parametrize("count", [0, 2])
def test_a_project_needs_exactly_one_wheel(monkeypatch, tmp_path, count):
    monkeypatch.setattr(set_up, "ROOT", tmp_path)
    (tmp_path / "vendor").mkdir()
    for version in range(count):
        (tmp_path / f"vendor/pipefit-{version}-py3-none-any.whl").touch()
    with pytest.raises(SystemExit, match=f"must hold one pipefit wheel, and has {count}"):
        set_up.pipefit_source()


def test_the_locks_name_no_host():
    assert not any("://" in lock.read_text() for lock in ROOT.glob("requirements*.lock"))


def test_run_sets_the_telemetry_opt_outs(tmp_path):
    (tmp_path / "scripts").mkdir()
    for name in ("run", "pyproject.toml", "requirements.lock"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "scripts/set_up.py").write_text(COUNTING_SET_UP)
    output = subprocess.check_output([tmp_path / "run", "env"], env={"PATH": os.environ["PATH"]}, text=True)
    assert {f"{name}=1" for name in TELEMETRY_OPT_OUTS} <= set(output.splitlines())
