import json
import os
import shutil

import pytest

from pipefit.local import cache
from pipefit.local.cache import Digests
from tests.local.helpers import RUNNER, Project
from tests.versions.helpers import publish_model

EVERYTHING = {"Read", "Aside", "Train", "Judge", "Pusher"}
FROM_TRAIN = {"Train", "Judge", "Pusher"}


def test_a_change_reruns_exactly_what_it_affects(project):
    assert project.ran() == EVERYTHING
    assert project.ran() == set()
    assert project.summary["already_pushed"]

    data = project.folder / "data/score.txt"
    before = data.stat()
    data.write_text("6")
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.ran() == EVERYTHING - {"Aside"}

    project.write("recipe.py", "BONUS = 1\n")  # Imported inside a function, by Train alone.
    assert project.ran() == FROM_TRAIN
    assert project.ran(aside="x = 1") == {"Aside"}

    data.write_text("6")
    project.grant(Train={"cpu": 1, "memory": "300Mi"})
    assert project.ran() == set()
    assert project.pushed() == ["5", "6", "7"]


def test_a_worse_model_is_not_pushed_and_the_same_one_never_twice(project):
    project.ran()
    assert project.ran(cache=False) == EVERYTHING
    assert project.summary["already_pushed"]
    project.write("data/score.txt", "4")
    project.ran()
    assert "4 against 5\nNothing was pushed." in project.printed
    assert (project.summary["status"], project.summary["pushed_model"]) == ("succeeded", None)
    assert project.pushed() == ["5"]


def test_another_copy_of_the_project_does_not_stand_on_this_ones_code(project, tmp_path_factory):
    other = Project(tmp_path_factory.mktemp("other"))
    other.write("recipe.py", "BONUS = 1\n")
    (other.folder / "runner.py").write_text(RUNNER.replace('"data"', repr(str(project.folder / "data"))))
    project.ran()
    other.ran(output=str(project.output))
    assert project.pushed() == ["5", "6"]


def test_a_deleted_baseline_stops_a_pipeline_without_a_pusher_before_training(project):
    project.write("runner.py", RUNNER.replace(", pusher]", "]"))
    project.write("resources.yaml", (project.folder / "resources.yaml").read_text().replace("Pusher", "Baseline"))
    project.ran()
    shutil.rmtree(project.output / "artifacts/Train")
    assert project.run()["Train"] == "skipped"
    assert "has been deleted" in project.summary["error"] and "Traceback" not in project.printed


@pytest.mark.parametrize("lost", ["metadata.db", "artifacts"])
def test_the_served_model_is_the_baseline_when_the_history_lacks_it(project, lost):
    project.ran()
    (project.output / lost).rename(project.folder / "lost")
    project.write("data/score.txt", "4")
    project.ran()
    assert (project.summary["verdict"], project.pushed()) == ("4 against 5", ["5"])
    assert project.ran() == set()


def test_a_model_that_another_run_pushed_meanwhile_is_the_baseline(project):
    project.ran()
    project.write("other/saved_model.pb", "9")
    publish_model(project.folder / "other", project.output / "serving")
    project.write("data/score.txt", "7")
    project.ran()
    assert (project.summary["verdict"], project.pushed()) == ("7 against 9", ["5", "9"])


def test_deleted_results_are_made_again(project):
    project.ran()
    next(project.output.glob("artifacts/Read/*/examples/text")).unlink()
    assert project.ran(until="Read") == {"Read"}
    project.ran()
    shutil.rmtree(project.output / "serving")
    assert project.ran() == {"Judge", "Pusher"}
    assert project.pushed() == ["5"]


def test_a_moved_output_folder_keeps_its_cache_and_its_baseline(project):
    project.ran()
    project.output.rename(project.folder / "moved")
    assert project.ran(output="moved") == {"Pusher"}
    project.write("data/score.txt", "4")
    project.ran(output="moved")
    assert project.summary["verdict"] == "4 against 5"


def test_code_or_data_edited_during_a_run_is_not_trusted(project):
    edit = "pathlib.Path('recipe.py').write_text('BONUS = 2')"
    project.ran(train=edit)
    project.ran(train=edit)
    assert project.pushed() == ["5", "7"]


def test_remembered_digests_notice_a_rewrite_that_keeps_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SETTLE_NANOSECONDS", -1)
    path = tmp_path / "file"
    path.write_text("a")
    before = path.stat()
    digests = Digests(tmp_path / "memory")
    first = digests(str(path))
    digests.save()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("b")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Digests(tmp_path / "memory")(str(path)) != first


def test_a_pushed_model_names_the_run_that_trained_it(project):
    project.ran(until="Train")
    trained = project.summary["run_id"]
    assert "Train" not in project.ran()
    (file,) = project.output.glob("serving/*/pipefit.json")
    described = json.loads(file.read_text())
    assert (described["run"], described["pushed_by_run"]) == (trained, project.summary["run_id"])
