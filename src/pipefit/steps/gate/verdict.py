"""Decides whether a candidate may replace the baseline, and says why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipefit.detection.bootstrap import CONFIDENCE, BootstrapResult, compare_detectors
from pipefit.detection.metrics import ClassScores
from pipefit.scores import LABELS
from pipefit.steps.gate.held_out import HeldOutImages

Metrics = Mapping[str, Any]
MIN_COMPARED_IMAGES = 5  # After exclusions.
MAX_NAMED_CLASSES = 5


@dataclass(frozen=True)
class Check:
    passed: bool
    reason: str
    """Whole sentences."""


def format_verdict(checks: Sequence[Check]) -> tuple[bool, str]:
    """Whether to bless, and the reasons, failed checks first."""
    is_blessed = all(check.passed for check in checks)
    reasons = " ".join(check.reason for check in sorted(checks, key=lambda check: check.passed))
    return is_blessed, f"{'Blessed' if is_blessed else 'Not blessed'}: {reasons}"


def check_threshold(metrics: Metrics, metric: str, threshold: float, split: str) -> Check:
    """A NaN passes no comparison, and so is never blessed."""
    label, score = LABELS.get(metric, metric), metrics[metric]
    if score is None:
        return Check(False, f"The {split} split has nothing to measure {label} on.")
    passed = score >= threshold
    return Check(
        passed,
        f"{label} on the {split} split{_format_sample_size(metrics)} is {_format_apart(score, threshold)[0]}, "
        f"{'which meets' if passed else 'below'} the threshold of {threshold:g}.",
    )


def check_classes(candidate_classes: Sequence[str] | None, baseline_classes: Sequence[str] | None) -> list[Check]:
    """A class list of None is unknown."""
    if candidate_classes is None or not (missing := sorted(set(baseline_classes or ()) - set(candidate_classes))):
        return []
    return [Check(False, f"This model lacks classes of the served model: {_format_list(list(map(repr, missing)))}.")]


def check_against_baseline(candidate: Metrics, baseline: Metrics, metric: str, images: HeldOutImages) -> list[Check]:
    """`candidate` and `baseline` were measured on `images`."""
    metric = "map" if metric == "map50" and "map" in candidate else metric  # mAP@0.5 saturates.
    label, score, baseline_score = LABELS.get(metric, metric), candidate[metric], baseline[metric]
    too_few = images.excluded_count and candidate.get("images", MIN_COMPARED_IMAGES) < MIN_COMPARED_IMAGES
    if too_few or score is None or baseline_score is None:
        return [reject_too_few_images(images)]
    tables = candidate.get("classes"), baseline.get("classes")
    bootstrap = None
    if isinstance(tables[0], ClassScores) and isinstance(tables[1], ClassScores):
        bootstrap = compare_detectors(tables[0], tables[1])
    passed = not score < baseline_score
    score_text, baseline_text = _format_apart(score, baseline_score)
    reason = (
        f"{label} is {score_text}, {'no worse than' if passed else 'below'} the served model's {baseline_text}"
        f"{_format_sample_size(candidate)}{_format_interval(bootstrap) if metric == 'map' else ''}."
        f"{_describe_images(images)}"
    )
    return [Check(passed, reason), *_check_regressions(bootstrap)]


def reject_too_few_images(images: HeldOutImages) -> Check:
    return Check(
        False,
        "Too few labelled images are left to compare this model with the served one."
        f"{_describe_images(images)} Add new images to the eval split.",
    )


def _check_regressions(bootstrap: BootstrapResult | None) -> list[Check]:
    if not bootstrap or not bootstrap.regressions:
        return []
    drops = [
        f"{row.name!r} from {row.baseline_ap:.3f} to {row.candidate_ap:.3f} on {row.image_count:,} images"
        for row in bootstrap.regressions
    ]
    return [Check(False, f"AP clearly falls for {_format_list(drops)}.")]


def _format_apart(first: float, second: float) -> tuple[str, str]:
    """Three decimals, or as many as it takes to show that the numbers differ."""
    digits = next((count for count in range(3, 17) if f"{first:.{count}f}" != f"{second:.{count}f}"), 3)
    return f"{first:.{digits}f}", f"{second:.{digits}f}"


def _format_sample_size(metrics: Metrics) -> str:
    counts = [f"{metrics[key]:,} {key}" for key in ("images", "boxes") if isinstance(metrics.get(key), int)]
    return f" ({', '.join(counts)})" if counts else ""


def _format_interval(bootstrap: BootstrapResult | None) -> str:
    if not bootstrap:
        return ""
    low, high = bootstrap.interval
    return f"; the {CONFIDENCE:.0%} bootstrap interval of the difference is {low:+.3f} to {high:+.3f}"


def _describe_images(images: HeldOutImages) -> str:
    text = ""
    if images.excluded_count:
        text += f" The comparison excludes {images.excluded_count:,} images that one of the models trained on"
        text += ", and includes the test split." if images.includes_test else "."
    if images.is_unverified:
        text += " One of the models has no record of its training images, so it may have trained on some of these."
    return text


def _format_list(items: Sequence[str]) -> str:
    remainder = f" and {len(items) - MAX_NAMED_CLASSES:,} more" if len(items) > MAX_NAMED_CLASSES else ""
    return ", ".join(items[:MAX_NAMED_CLASSES]) + remainder
