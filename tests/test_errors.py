import importlib
import platform
import shlex
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from pipefit.errors import UserError, needing_extra
from pipeline.configs import PROJECT

EXTRAS = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def advice(extra):
    with pytest.raises(UserError) as raised, needing_extra(extra):
        importlib.import_module("not_installed")
    assert f"`{extra}` extra: not_installed is not installed" in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_command_installs_the_extras_libraries_and_never_pipefit_by_name(extra):
    command = shlex.split(advice(extra).splitlines()[-1])
    assert command[:4] == [sys.executable, "-m", "pip", "install"]
    assert set(map(Requirement, command[4:])) == set(map(Requirement, EXTRAS[extra]))


def test_pip_is_not_advised_where_it_cannot_install_tfx(monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    assert "./run" in advice("pipeline") and "pip install" not in advice("pipeline")
    assert "pip install" in advice("serve")


@pytest.mark.parametrize(
    ("extra", "minor", "expected"),
    [
        ("pipeline", 14, "on Python 3.13"),
        ("serve", 14, "pip install"),
        ("serve", 15, "on Python 3.14"),
        ("kafka", 15, "on Python 3.14"),
        ("notebook", 15, "pip install"),
    ],
)
def test_pip_is_not_advised_on_a_python_that_the_extra_has_no_wheels_for(monkeypatch, extra, minor, expected):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.41"))
    monkeypatch.setattr(sys, "version_info", (3, minor, 1))
    assert expected in advice(extra)


@pytest.mark.parametrize("runner", ["local_runner.py", "kubeflow_runner.py"])
def test_a_runner_without_tfx_gives_advice_and_no_traceback(runner):
    script = f"import runpy, sys; sys.modules.update(tfx=None, kfp=None); runpy.run_path('{runner}')"
    done = subprocess.run([sys.executable, "-c", script], cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("This needs pipefit's `pipeline` extra")


def test_a_fault_of_our_own_is_not_blamed_on_an_extra():
    with pytest.raises(ModuleNotFoundError), needing_extra("serve"):
        importlib.import_module("pipefit.not_there")
