"""Evaluator's executor: scores the candidate and the baseline, and passes the results to the gate."""

import gc
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.types import Artifact

from pipefit.detection.details import BASELINE_DETAILS_FILE, DETAILS_FILE, Details
from pipefit.errors import UserError
from pipefit.steps.artifacts import BASELINE, Artifacts, get_saved_model_path
from pipefit.steps.examples import split_files, split_label, split_names
from pipefit.steps.gate.baseline import SERVED_VERSION, is_own_baseline, record_baseline
from pipefit.steps.gate.held_out import select_held_out_images
from pipefit.steps.gate.verdict import (
    Check,
    check_against_baseline,
    check_classes,
    check_threshold,
    format_verdict,
    reject_too_few_images,
)
from pipefit.steps.messages import set_fact
from pipefit.steps.results import METRICS_FILE, SCORES
from pipefit.steps.step import load
from pipefit.versions import model_classes, read_description
from pipefit.versions.checksums import find_damage
from pipefit.versions.sample import is_sample_evaluation


@dataclass
class _Evaluation:
    evaluate_fn: str
    metric: str
    candidate: Path
    eval_files: list[str]
    test_files: list[str]
    output_directory: Path
    scores: dict[str, Any] = field(default_factory=lambda: dict.fromkeys(SCORES))

    def score_candidate(self) -> None:
        self.scores["metrics"] = self._score_model(self.candidate, self.eval_files, DETAILS_FILE)
        if self.test_files:
            self.scores["test_metrics"] = self._score_model(self.candidate, self.test_files)

    def compare_with(self, artifact: Artifact) -> list[Check]:
        baseline = get_saved_model_path(artifact)
        location = artifact.get_string_custom_property(SERVED_VERSION) or artifact.uri
        description = read_description(baseline)
        is_sample = is_sample_evaluation(self.scores["metrics"])
        is_baseline_sample = is_sample_evaluation(description.metrics)
        if is_baseline_sample and not is_sample:
            return [Check(True, "The served model is of the bundled sample, so it is not compared.")]
        if damage := find_damage(baseline, description):
            return [Check(False, f"The served model {location} is damaged: {damage}.")]
        if is_sample and description.metrics and not is_baseline_sample:
            return [Check(False, "This model is of the bundled sample, and the served one is not. Set --data.")]
        checks = check_classes(model_classes(self.candidate), model_classes(baseline) or description.classes)
        with tempfile.TemporaryDirectory() as scratch:
            models = [self.candidate, baseline]
            images = select_held_out_images(models, self.eval_files, self.test_files, Path(scratch))
            if not images.files:
                return [*checks, reject_too_few_images(images)]
            # The baseline's curves are drawn beside the candidate's, which cover the whole split.
            details_file = None if images.excluded_count else BASELINE_DETAILS_FILE
            try:
                self.scores["baseline_metrics"] = self._score_model(baseline, images.files, details_file)
            except (MemoryError, OSError):  # Not the model's fault, so the verdict must not reach the cache.
                raise
            except Exception as error:
                cause = str(error).strip().partition("\n")[0].rstrip(".").replace(str(baseline), location)
                return [*checks, Check(False, f"The served model {location} cannot be scored: {cause[:500]}.")]
            if images.excluded_count:
                self.scores["compared_metrics"] = self._score_model(self.candidate, images.files)
        compared = self.scores["compared_metrics"] or self.scores["metrics"]
        return checks + check_against_baseline(compared, self.scores["baseline_metrics"], self.metric, images)

    def _score_model(self, model: Path, files: list[str], details_file: str | None = None) -> dict[str, Any]:
        gc.collect()  # A loaded model is full of reference cycles, and two must not be held at once.
        metrics = load(self.evaluate_fn)(str(model), files)
        if self.metric not in metrics:
            names = ", ".join(metrics)
            raise UserError(f"Evaluator's metric is {self.metric}, but {self.evaluate_fn} gives: {names}.")
        for value in metrics.values():
            if details_file and isinstance(value, Details):
                (self.output_directory / details_file).write_text(value.model_dump_json(), encoding="utf-8")
        return {name: value for name, value in metrics.items() if not isinstance(value, Details)}


def _select_single_values(metrics: dict[str, Any] | None) -> dict[str, Any] | None:
    """Kubeflow passes an artifact's properties on a command line, which is too short for a table of every class."""
    return metrics and {name: value for name, value in metrics.items() if isinstance(value, int | float | str | None)}


class Executor(BaseExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        examples, (model,), baselines = input_dict["examples"], input_dict["model"], input_dict.get(BASELINE, [])
        (evaluation_artifact,), (blessing,) = output_dict["evaluation"], output_dict["blessing"]
        evaluation = _Evaluation(
            evaluate_fn=exec_properties["evaluate_fn"],
            metric=exec_properties["metric"],
            candidate=get_saved_model_path(model),
            eval_files=split_files(examples, "eval"),
            test_files=split_files(examples, "test") if "test" in split_names(examples) else [],
            output_directory=Path(evaluation_artifact.uri),
        )
        evaluation.score_candidate()
        threshold, split = float(exec_properties["threshold"]), split_label(examples, "eval")
        checks = [check_threshold(evaluation.scores["metrics"], evaluation.metric, threshold, split)]
        if baselines and not is_own_baseline(input_dict):
            checks += evaluation.compare_with(baselines[0])
        else:
            checks.append(Check(True, "There was no other model to compare with."))
        is_blessed, verdict = format_verdict(checks)

        results = json.dumps(evaluation.scores | {"verdict": verdict}, indent=2, ensure_ascii=False)
        for output in (evaluation_artifact, blessing):  # Pusher gets only the blessing.
            Path(output.uri, METRICS_FILE).write_text(results, encoding="utf-8")
        Path(blessing.uri, "BLESSED" if is_blessed else "NOT_BLESSED").touch()
        blessing.set_int_custom_property("blessed", int(is_blessed))
        for name, artifacts in (("current_model", [model]), ("baseline_model", baselines)):
            for artifact in artifacts[:1]:
                blessing.set_string_custom_property(name, artifact.uri)
                blessing.set_int_custom_property(f"{name}_id", artifact.id)
        for name, metrics in evaluation.scores.items():
            set_fact(blessing, name, _select_single_values(metrics))
        set_fact(blessing, "verdict", verdict)
        if BASELINE in input_dict:  # For TFX's own runners. pipefit's do this for any evaluator.
            record_baseline(blessing, baselines)
