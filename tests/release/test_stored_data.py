"""Today's commands read what release 0.2.0 stored. These tests use only commands and released names."""

import json
import re

import pytest

from tests.release.helpers import DISCS_VERSION, RUN_IDS, SAMPLE_VERSION, run_command


def run_pipefit(project, *arguments):
    result = run_command(project, "pipefit", *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def read_report(project, run_id):
    run_pipefit(project, "report", "--run", run_id, "--to", "report.html")
    return " ".join(re.sub(r"<[^>]*>", " ", (project / "report.html").read_text()).split())


def edit_summary(project, run_id, old_text, new_text):
    path = project / "output/runs" / run_id / "summary.json"
    path.write_text(path.read_text().replace(old_text, new_text))
    return str(path.relative_to(project))


def test_tune_uses_every_run(project):
    printed = " ".join(run_pipefit(project, "tune").split())
    assert "From 5 runs, for 2.2 MB of data" in printed
    assert "Excluded" not in printed
    for expected_row in (
        "ImportExampleGen 512Mi 151Mi 320Mi 1 - 1",
        "StatisticsGen 1280Mi 759Mi 928Mi 1 - 1",
        "SchemaGen 1Gi 743Mi 928Mi 500m - 500m",
        "ExampleValidator 1280Mi 747Mi 928Mi 1 - 1",
        "Transform 1280Mi 808Mi 992Mi 1 - 1",
        "Trainer 3Gi 1002Mi 1216Mi 1500m 1.3 1500m",
        "Evaluator 1280Mi 116Mi 288Mi 1500m - 1500m",
        "Pusher 512Mi 65Mi 256Mi 250m - 250m",
    ):
        assert expected_row in printed


@pytest.mark.parametrize(
    ("run_index", "expected_texts"),
    [
        (0, ["failed", "it reached 667Mi against a limit of 200Mi", "train 400 eval 100"]),
        (2, ["0.670 0.471 100 244", "circle 0.456 0.369 82 63 3,223", f"serving/{SAMPLE_VERSION}"]),
        (3, ["Not blessed: mAP@0.5 on the eval split is 0.012", "0.012 0.002 100 244", "0.670 0.471 100 244"]),
        (4, ["31.2 s", "Trainer 1002Mi of 3Gi", "red_disc 1.000 0.920 12 12 1,054", "All classes 1.000"]),
    ],
)
def test_report_shows_the_stored_values(project, run_index, expected_texts):
    report = read_report(project, RUN_IDS[run_index])
    assert [text for text in expected_texts if text not in report] == []


@pytest.mark.parametrize(
    ("model_directory", "class_name", "score", "box"),
    [
        ("output/serving", "red_disc", 0.83, [54, 29, 94, 68]),
        (f"output/serving/{DISCS_VERSION}", "red_disc", 0.83, [54, 29, 94, 68]),
        (f"output/serving/{SAMPLE_VERSION}", "rectangle", 0.46, [55, 31, 91, 71]),
    ],
)
def test_predict_finds_the_same_boxes(project, model_directory, class_name, score, box):
    (result,) = json.loads(run_pipefit(project, "predict", model_directory, "images/red_disc.jpg", "--json"))
    best = result["detections"][0]
    assert best["class_name"] == class_name
    assert best["score"] == pytest.approx(score, abs=0.01)
    assert best["box"] == pytest.approx(box, abs=0.6)


@pytest.mark.parametrize("command", ["tune", "report"])
def test_a_newer_format_is_an_error(project, command):
    path = edit_summary(project, RUN_IDS[1], '"format": 1,', '"format": 99, "steps": 0,')
    result = run_command(project, "pipefit", command)
    assert result.returncode == 1
    assert f"{path} has format 99" in result.stderr


def test_a_renamed_field_does_not_read_as_zero(project):
    path = edit_summary(project, RUN_IDS[1], '"peak_memory_bytes"', '"peak_bytes"')
    result = run_command(project, "pipefit", "tune")
    assert path in result.stderr
    assert "peak_memory_bytes" in result.stderr
    assert "From 4 runs" in result.stdout


def test_tune_names_the_runs_that_it_excludes_for_a_moved_executor(project):
    edit_summary(project, RUN_IDS[4], "pipefit.steps.trainer.Executor", "moved.Executor")
    assert "Excluded 3 runs with the executor pipefit.steps.trainer.Executor." in run_pipefit(project, "tune")
