"""The push gate under the local runner. A toy model's score is the number in its data."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.cluster.helpers import pipefit
from tests.local.helpers import STEPS, wait_until


def train_on(project, score, **options):
    project.write("data/score.txt", str(score))
    return project.ran(**options)


def get_served_version(project):
    return max(project.output.glob("serving/[0-9]*"))


def run_promote_hint(project):
    result = pipefit(*shlex.split(project.printed.partition("To push it anyway: pipefit ")[2].splitlines()[0]))
    assert result.exit_code == 0, result.output


def test_withdrawn_model_stays_out_until_it_is_promoted(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    train_on(project, 5)
    train_on(project, 6)
    get_served_version(project).rename(project.folder / "withdrawn")
    for options in ({}, {"cache": False}):
        project.ran(**options)
        assert project.pushed() == ["5"]
        assert "withdrawn, so it stays out" in project.printed
        assert project.summary["pushed_model"] is None
        assert f"In service: {get_served_version(project)}" in project.printed
    run_promote_hint(project)
    project.ran()
    assert project.pushed() == ["5", "6"]
    assert f"Already pushed: {get_served_version(project)}" in project.printed


def test_promote_pushes_a_model_that_was_not_blessed(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    train_on(project, 5)
    first_version = get_served_version(project)
    train_on(project, 4)
    run_promote_hint(project)
    assert project.pushed() == ["5", "4"]
    assert json.loads((get_served_version(project) / "pipefit.json").read_text())["run"] == project.summary["run_id"]
    for expected in ("Pushed: ", "Already in service: "):
        assert pipefit("models", "promote", first_version.parent, first_version.name).output.startswith(expected)
    assert project.pushed() == ["5", "4", "5"]
    assert "holds no saved_model.pb" in pipefit("models", "promote", first_version.parent, "7").stderr


def test_earlier_model_that_wins_again_is_served_again(project):
    project.write("steps.py", STEPS.replace(">= (baseline or 0)", ">= 0"))  # As with two data sets.
    for score in "5656":
        train_on(project, score)
        assert project.summary["pushed_model"] == project.summary["served_model"] == str(get_served_version(project))
    assert project.pushed() == list("5656")


def test_model_pushed_during_training_is_the_baseline(project):
    project.write("data/score.txt", "7")
    wait = "pathlib.Path('started').touch()\nwhile not os.path.exists('resume'): time.sleep(0.05)"
    process = project.start(train=wait)
    wait_until((project.folder / "started").exists)
    project.write("out put/serving/1/saved_model.pb", "9")
    project.write("resume", "")
    project.finish(process)
    assert (project.summary["verdict"], project.pushed()) == ("7 against 9", ["9"])


def test_blessing_does_not_cover_a_model_pushed_after_the_comparison(project):
    push = "os.makedirs('out put/serving/1', exist_ok=True); open('out put/serving/1/saved_model.pb', 'w').write('6')"
    project.write("steps.py", f"{STEPS}    {push}\n")
    train_on(project, 7)
    assert project.pushed() == ["6"]
    assert "was not compared with" in project.printed
    project.ran()
    assert (project.summary["verdict"], project.pushed()) == ("7 against 6", ["6", "7"])


def test_served_version_without_a_description_is_the_baseline(project):
    project.write("out put/serving/0001/saved_model.pb", "9")
    train_on(project, 7)
    assert (project.summary["verdict"], project.pushed()) == ("7 against 9", ["9"])


def test_rejection_is_not_reused_once_the_baseline_is_gone(project):
    train_on(project, 5)
    train_on(project, 4)
    shutil.rmtree(project.output / "serving")
    project.ran()
    assert (project.summary["verdict"], project.pushed()) == ("4 against None", ["4"])


@pytest.mark.parametrize("name", ["saved_model.pb", "pipefit.json"])
def test_rerun_repairs_the_served_version(project, name):
    project.ran()
    file = get_served_version(project) / name
    file.write_text("")
    assert "Pusher" in project.ran()
    assert project.pushed() == ["5"]
    assert list(json.loads(file.with_name("pipefit.json").read_text())["checksums"]) == ["saved_model.pb"]
    assert file.name in project.printed


def test_damaged_served_version_blocks_another_model_by_name(project):
    project.ran()
    (get_served_version(project) / "saved_model.pb").write_text("1")
    project.write("data/score.txt", "4")
    assert project.run()["Pusher"] == "failed"
    assert f"{get_served_version(project)}, is damaged: saved_model.pb does not match" in project.summary["error"]


def test_damage_to_an_older_version_stops_nothing(project):
    train_on(project, 5)
    older_description = Path(project.summary["pushed_model"], "pipefit.json")
    train_on(project, 6)
    older_description.write_text("")
    train_on(project, 7)
    assert project.pushed() == ["5", "6", "7"]
