import json
from pathlib import Path

import pytest

from pipefit.detection.details import Details
from pipefit.errors import UserError
from pipefit.steps.evaluator import Executor
from pipefit.steps.messages import get_fact
from pipefit.steps.results import scores_of
from tests.components.helpers import artifact, examples_artifact


def read_scores(model_dir, files):
    """Here a model is a file that holds its score on each split."""
    return {"map50": json.loads(Path(model_dir, "scores").read_text())[Path(files[0]).parent.name]}


def many_classes(model_dir, files):
    scores, names = read_scores(model_dir, files), [f"class {number}" for number in range(2000)]
    details = Details(curves=dict.fromkeys(names, (scores["map50"],) * 101))
    return scores | {"classes": {name: {"ap50": 0.5} for name in names}, "details": details}


def evaluate(
    folder, candidate, baseline=None, *, splits=("train", "eval"), labels=None, metric="map50", by=read_scores
):
    inputs = {"examples": [examples_artifact(folder / "examples", dict.fromkeys(splits, ()), labels)]}
    for number, (key, scores) in enumerate({"model": candidate, "baseline_model": baseline}.items(), 7):
        if scores:
            inputs[key] = [artifact("Model", folder / key, number)]
            (folder / key / "Format-Serving").mkdir()
            (folder / key / "Format-Serving" / "scores").write_text(json.dumps(scores))
    blessing = artifact("ModelBlessing", folder / "blessing")
    outputs = {"evaluation": [artifact("ModelEvaluation", folder / "evaluation")], "blessing": [blessing]}
    Executor().Do(inputs, outputs, {"evaluate_fn": f"{__name__}.{by.__name__}", "metric": metric, "threshold": 0.5})
    return blessing


@pytest.mark.parametrize(
    ("score", "baseline", "blessed", "reason"),
    [
        (0.5, None, True, "is 0.500, which meets the threshold of 0.5. There was no other model"),
        (0.7, 0.7, True, "is 0.700, no worse than the served model's 0.700."),
        (0.4, 0.3, False, "is 0.400, below the threshold of 0.5."),
        (0.6, 0.7, False, "is 0.600, below the served model's 0.700."),
        (0.4, 0.7, False, "below the threshold of 0.5. mAP@0.5 is 0.400, below the served model's 0.700."),
        (0.70001, 0.70002, False, "is 0.70001, below the served model's 0.70002."),
        (0.49996, None, False, "is 0.49996, below the threshold of 0.5."),
        (float("nan"), None, False, "is nan"),
        (None, None, False, "The val split has nothing to measure mAP@0.5 on."),
    ],
)
def test_the_verdict_gives_its_reason(tmp_path, score, baseline, blessed, reason):
    blessing = evaluate(tmp_path, {"Split-eval": score}, baseline and {"Split-eval": baseline}, labels={"eval": "val"})
    assert blessing.get_int_custom_property("blessed") == blessed
    assert get_fact(blessing, "verdict").startswith("Blessed: " if blessed else "Not blessed: ")
    assert reason in get_fact(blessing, "verdict")


def test_a_worse_model_is_recorded_as_stock_evaluator_would(tmp_path):
    blessing = evaluate(tmp_path, {"Split-eval": 0.6}, {"Split-eval": 0.8}, labels={"eval": "test"})
    assert [path.name for path in Path(blessing.uri).glob("*BLESSED")] == ["NOT_BLESSED"]
    numbers = [blessing.get_int_custom_property(name) for name in ("blessed", "current_model_id", "baseline_model_id")]
    assert numbers == [0, 7, 8]
    assert blessing.get_string_custom_property("current_model") == str(tmp_path / "model")
    assert blessing.get_string_custom_property("baseline_model") == str(tmp_path / "baseline_model")
    facts = {
        "metrics": {"map50": 0.6},
        "test_metrics": None,
        "baseline_metrics": {"map50": 0.8},
        "compared_metrics": None,
        "verdict": "Not blessed: mAP@0.5 is 0.600, below the served model's 0.800. "
        "mAP@0.5 on the test split is 0.600, which meets the threshold of 0.5.",
    }
    assert {name: get_fact(blessing, name, "missing") for name in facts} == facts
    assert json.loads((tmp_path / "evaluation" / "metrics.json").read_text()) == facts


def test_the_test_split_is_reported_and_never_decides(tmp_path):
    candidate, baseline = {"Split-eval": 0.9, "Split-test": 0.1}, {"Split-eval": 0.8}
    blessing = evaluate(tmp_path, candidate, baseline, splits=("train", "eval", "test"))
    assert Path(blessing.uri, "BLESSED").exists()
    assert blessing.get_int_custom_property("blessed") == 1
    assert get_fact(blessing, "test_metrics") == {"map50": 0.1}


def test_tables_and_curves_go_into_files_and_not_into_metadata(tmp_path):
    blessing = evaluate(tmp_path, {"Split-eval": 0.9}, {"Split-eval": 0.8}, by=many_classes)
    assert blessing.mlmd_artifact.ByteSize() < 2000
    assert get_fact(blessing, "metrics") == {"map50": 0.9}
    for metrics in map(scores_of(blessing).get, ("metrics", "baseline_metrics")):
        assert list(metrics) == ["map50", "classes"] and len(metrics["classes"]) == 2000
    for name, precision in (("details.json", 0.9), ("baseline_details.json", 0.8)):
        details = Details.model_validate_json((tmp_path / "evaluation" / name).read_bytes())
        assert details.curves["class 1999"] == [precision] * 101


def test_an_unknown_metric_is_named(tmp_path):
    with pytest.raises(UserError, match=r"metric is recall, but .* gives: map50"):
        evaluate(tmp_path, {"Split-eval": 0.9}, metric="recall")


def test_a_missing_split_is_named(tmp_path):
    with pytest.raises(UserError, match="needs a split named eval, and the examples have: train, holdout"):
        evaluate(tmp_path, {"Split-eval": 0.9}, splits=("train", "holdout"))
