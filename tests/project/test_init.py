"""`pipefit init` from this checkout. tests/services/test_install.py installs and trains."""

import errno
import os
import tomllib
import zipfile

import pytest
from click.testing import CliRunner

from pipefit.cli import main
from pipefit.project.contents import FROM_THE_REPOSITORY, TEMPLATE
from pipeline.configs import PROJECT
from scripts import set_up


def init(folder):
    return CliRunner().invoke(main, ["init", str(folder)], catch_exceptions=False)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("init") / "not yet" / "größe"
    done = init(folder)
    assert done.exit_code == 0 and f"cd '{folder}'" in done.output
    return folder


@pytest.mark.parametrize("pattern", FROM_THE_REPOSITORY)
def test_the_project_has_the_repositorys_files(project, pattern):
    assert list(PROJECT.glob(pattern))
    for file in PROJECT.glob(pattern):
        copy = project / file.relative_to(PROJECT)
        assert copy.read_bytes() == file.read_bytes()
        assert os.access(copy, os.X_OK) == os.access(file, os.X_OK)


def test_no_file_of_the_template_is_left_behind(project):
    for folder in ("components", "examples", "notebooks", "pipeline"):
        files = {
            file.name for file in (PROJECT / folder).rglob("[!.]*.*") if not file.parent.name.startswith(("__", "."))
        }
        assert {file.name for file in (project / folder).rglob("*.*")} == files


def test_the_wheel_is_this_pipefit_under_one_top_level_name(project):
    [wheel] = project.glob("vendor/pipefit-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist()}
        assert tops == {"pipefit", "pipefit.pth", wheel.name.replace("-py3-none-any.whl", ".dist-info")}
        assert archive.read("pipefit/errors.py") == (PROJECT / "src/pipefit/errors.py").read_bytes()
        assert f"{TEMPLATE}/local_runner.py" in archive.namelist()


def test_the_project_resolves_as_the_repository_does_and_asks_no_index_for_pipefit(project):
    ours, theirs = (tomllib.loads((each / "pyproject.toml").read_text()) for each in (PROJECT, project))
    assert theirs["tool"]["uv"]["override-dependencies"] == ours["tool"]["uv"]["override-dependencies"]
    assert theirs["project"]["requires-python"] == f"=={set_up.PYTHON}.*"
    assert set(theirs["dependency-groups"]["dev"]) <= set(ours["dependency-groups"]["dev"])
    assert "pipefit" not in str(theirs["project"]) + "".join(lock.read_text() for lock in project.glob("*.lock"))


@pytest.mark.parametrize(
    "mine", ["README.md", "pipeline/configs.py", "pipeline", "run/notes", ".venv/x", "vendor/pipefit-0.0.1.whl"]
)
def test_nothing_is_written_if_anything_is_in_the_way(tmp_path, mine):
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).write_text("mine")
    before, done = contents(tmp_path), init(tmp_path)
    assert done.exit_code == 1 and f"already has {mine.partition('/')[0]}" in done.output
    assert contents(tmp_path) == before


def test_a_dangling_link_and_a_file_are_refused(tmp_path):
    (tmp_path / "run").symlink_to(tmp_path / "elsewhere")
    assert "already has run" in init(tmp_path).output
    assert "is not a folder" in init(tmp_path / "run").output
    assert list(tmp_path.iterdir()) == [tmp_path / "run"]


def test_other_files_may_be_there(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/mine").write_text("mine")
    assert init(tmp_path).exit_code == 0
    assert (tmp_path / "data/mine").read_text() == "mine" and (tmp_path / "run").exists()


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    def full_at_the_last_file(path, *arguments, real=os.open):
        if path.suffix == ".whl":
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        return real(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", full_at_the_last_file)
        done = init(tmp_path / "a" / "b")
    assert done.exit_code == 1 and "No space left" in done.output
    assert not list(tmp_path.iterdir())
