import itertools
import re
from pathlib import Path

import pytest

from pipefit.steps.results import scores_of
from tests.steps.gate.helpers import GateRun, make_splits, read_sample_splits


@pytest.fixture
def run_gate(tmp_path):
    indices = itertools.count()

    def run(splits=None, **errors):
        directory = tmp_path / f"run{next(indices)}"
        return GateRun(directory, tmp_path / "serving", splits or make_splits(), **errors).evaluate().push()

    return run


def test_comparison_uses_coco_map_when_map50_ties(run_gate):
    run_gate(error=0.05)
    worse = run_gate(error=0.07)
    scores = scores_of(worse.blessing)
    assert scores["metrics"]["map50"] == scores["baseline_metrics"]["map50"] == 1
    assert worse.version is None
    assert f"mAP is {scores['metrics']['map']:.3f}, below the served model's" in worse.verdict
    assert run_gate(error=0.02).version


def test_verdict_gives_the_sample_size_and_an_interval(run_gate):
    run_gate(error=0.2)
    better = run_gate(error=0.1)
    scores = scores_of(better.blessing)
    pattern = r"\(12 images, 24 boxes\); the 95% bootstrap interval of the difference is (\S+) to (\S+)\."
    low, high = map(float, re.search(pattern, better.verdict).groups())
    assert 0 < low < scores["metrics"]["map"] - scores["baseline_metrics"]["map"] < high


def test_class_that_regresses_blocks_a_model_with_a_higher_map(run_gate):
    run_gate(cat=0.3, dog=0.05)
    mixed = run_gate(cat=0.01, dog=0.2)
    assert mixed.version is None
    assert re.match(r"Not blessed: AP clearly falls for 'dog' from .* on 12 images\. .* no worse than", mixed.verdict)


def test_model_that_lacks_a_served_class_is_not_pushed(run_gate):
    run_gate(error=0.3)
    other = run_gate(make_splits(classes=("cat", "owl")), error=0.01)
    assert other.version is None
    assert "lacks classes of the served model: 'dog'." in other.verdict
    assert run_gate(make_splits(classes=("cat", "dog", "owl")), error=0.01).version


@pytest.mark.parametrize("classes", [("cat", "dog"), ("circle", "rectangle", "triangle")])
def test_sample_model_neither_blocks_nor_replaces_a_real_one(run_gate, classes):
    assert run_gate(read_sample_splits(), error=0.01).version
    assert run_gate(make_splits(classes=classes), error=0.3).version
    forgotten_data = run_gate(read_sample_splits(), error=0.02)
    assert forgotten_data.version is None
    assert "is of the bundled sample" in forgotten_data.verdict


@pytest.mark.parametrize("comment", [b"", b"edited metadata"])
def test_comparison_excludes_images_that_the_baseline_trained_on(run_gate, comment):
    run_gate(make_splits(train=range(30)), error=0.2)
    better = run_gate(make_splits(comment=comment, train=range(50, 60), eval=range(37)), error=0.1)
    scores = scores_of(better.blessing)
    assert better.version
    assert "excludes 30 images that one of the models trained on." in better.verdict
    assert [scores[name]["images"] for name in ("metrics", "compared_metrics", "baseline_metrics")] == [37, 7, 7]


@pytest.mark.parametrize("eval_count", [30, 32])
def test_too_few_held_out_images_block_unless_a_test_split_adds_some(run_gate, eval_count):
    run_gate(make_splits(train=range(30)), error=0.2)
    ranges = {"train": range(50, 60), "eval": range(eval_count)}
    assert run_gate(make_splits(**ranges), error=0.1).verdict.startswith("Not blessed: Too few labelled images")
    with_test = run_gate(make_splits(**ranges, test=range(70, 80)), error=0.1)
    assert with_test.version
    assert "includes the test split" in with_test.verdict


def test_withdrawn_model_stays_out_when_it_is_exported_with_other_bytes(run_gate, tmp_path):
    run_gate(error=0.3)
    Path(run_gate(error=0.1).version).rename(tmp_path / "withdrawn")
    retrained = GateRun(tmp_path / "retrained", tmp_path / "serving", make_splits(), error=0.1)
    with (retrained.saved_model / "saved_model.pb").open("a") as file:
        file.write("\n")
    assert retrained.evaluate().push().version is None
    assert retrained.verdict.startswith("Blessed")


def test_served_version_that_cannot_be_scored_blocks_by_name(run_gate, tmp_path):
    (version := tmp_path / "serving/7").mkdir(parents=True)
    Path(version, "saved_model.pb").write_text("not a detector")
    blocked = run_gate()
    assert blocked.version is None
    assert f"The served model {version} cannot be scored" in blocked.verdict
