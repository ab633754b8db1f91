"""Damaged files, a full disk and unexpected exceptions give a message and a truthful summary."""

import os
import shutil

import pytest

from pipefit.local.cache import Digests
from pipefit.steps.outside_files import file_digest
from tests.local.helpers import RUNNER


def assert_failed_cleanly(project, expected_text):
    assert (project.exit_code, project.summary["status"]) == (1, "failed")
    assert "Traceback" not in project.printed
    assert expected_text in project.printed
    assert expected_text in project.summary["error"]


def zero_tail(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def test_a_damaged_database_is_named_and_damaged_files_of_an_old_run_stop_nothing(project):
    project.ran()
    shutil.copy(project.output / "metadata.db", project.folder / "backup.db")
    zero_tail(project.output / "metadata.db")
    assert set(project.run().values()) == {"skipped"}
    assert_failed_cleanly(project, str(project.output / "metadata.db"))

    shutil.copy(project.folder / "backup.db", project.output / "metadata.db")
    for path in [*project.output.glob("runs/*/summary.json"), *project.output.glob("artifacts/Train/**/*.pb")]:
        zero_tail(path)
    (project.output / ".digests.json").write_text("[]")
    assert project.ran() == {"Train", "Judge", "Pusher"}
    assert ".digests.json is damaged" in project.printed
    assert project.pushed() == ["5"]


@pytest.mark.parametrize("content", ["", "null", "[1]", '{"PATH": 1}', '{"PATH": []}', "\0"])
def test_damaged_digests_are_computed_again(tmp_path, content):
    (tmp_path / "digests.json").write_text(content.replace("PATH", __file__))
    digests = Digests(tmp_path / "digests.json")
    assert digests(__file__) == file_digest(__file__)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_step_that_can_write_neither_its_output_nor_its_log_names_the_output_directory(project):
    project.run(aside="os.dup2(os.open('/dev/full', os.O_WRONLY), 2); os.write(2, b'x')", until="Aside")
    assert_failed_cleanly(project, f"A disk is full. The run writes to {project.output}:")


@pytest.mark.services
def test_a_database_that_cannot_grow_is_named(project):
    project.write("runner.py", f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))\n{RUNNER}")
    project.run()
    assert_failed_cleanly(project, str(project.output / "metadata.db"))


@pytest.mark.services
def test_an_unexpected_exception_in_the_runner_goes_to_a_log(project):
    project.write("runner.py", f"import pipefit.local.run as run; run.settings_digest = lambda step: 1 / 0\n{RUNNER}")
    project.run()
    (log,) = project.output.glob("runs/*/runner.log")
    assert_failed_cleanly(project, str(log))
    assert "ZeroDivisionError" in project.summary["error"]
    assert "Traceback" in log.read_text()


@pytest.mark.services
def test_an_exception_before_the_run_replaces_an_earlier_summary(project):
    project.write("summary.json", '{"status": "succeeded", "error": null, "steps": {}}')
    project.write("runner.py", RUNNER.replace(".run(pipeline)", ".run(undefined_name)"))
    project.run()
    assert project.summary["status"] == "failed"
    assert "undefined_name" in project.summary["error"]
