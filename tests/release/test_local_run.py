"""The template of release 0.2.0 runs on today's library, into the output directory that the release wrote."""

import json

import pytest

from tests.release.helpers import DISCS_VERSION, RUN_IDS, SAMPLE_VERSION, run_command


def run_template(project, *arguments):
    result = run_command(
        project, "python", "local_runner.py", "--data", "data/discs", "--summary", "s.json", *arguments
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads((project / "s.json").read_text())


def test_a_new_run_extends_the_released_history(project):
    released = json.loads((project / "output/runs" / RUN_IDS[4] / "summary.json").read_text())
    summary = run_template(project, "--until", "ImportExampleGen")
    assert summary["splits"] == {"train": 96, "eval": 24}
    assert summary.keys() >= released.keys()
    for step_id, released_record in released["steps"].items():
        assert summary["steps"][step_id].keys() >= released_record.keys()
        assert summary["steps"][step_id]["executor"] == released_record["executor"]
    digests = {run["steps"]["ImportExampleGen"]["settings_digest"] for run in (summary, released)}
    assert len(digests) == 1
    assert "From 6 runs" in run_command(project, "pipefit", "tune").stdout


@pytest.mark.services
def test_the_released_model_is_the_baseline_of_a_new_run(project):
    summary = run_template(project, "--train-steps", "2")
    assert summary["baseline_metrics"]["map50"] == pytest.approx(1.0)
    assert summary["baseline_metrics"]["map"] == pytest.approx(0.902, abs=0.01)
    assert (summary["blessed"], summary["pushed_model"]) == (False, None)
    versions = sorted(path.name for path in (project / "output/serving").glob("[0-9]*"))
    assert versions == [SAMPLE_VERSION, DISCS_VERSION]
