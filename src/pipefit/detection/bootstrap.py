"""Compares two detectors on the same images, with a paired bootstrap over those images."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipefit.detection.metrics import IMAGE_GROUPS, IOU_THRESHOLDS, RECALL_LEVELS, ClassMatches, ClassScores

RESAMPLE_COUNT = 1000
CONFIDENCE = 0.95
MAX_CURVE_POINTS = 200  # Bounds the work for a class with many boxes. With fewer, each resample's AP is exact.
# A class regresses if its AP falls by one of these amounts, and a one-sided test rejects chance at the false alarm
# rate beside it, over all classes together. A large drop does more harm, and so needs less evidence.
FALSE_ALARM_RATES = {0.05: 0.05, 0.15: 0.25}
MIN_TESTED_IMAGES = 3
# A class disappears if the baseline reaches this AP@0.5, and the candidate finds no box in that many images.
MIN_DISAPPEARING_AP50 = 0.5
MIN_DISAPPEARING_IMAGES = 2


class ClassRegression(NamedTuple):
    name: str
    baseline_ap: float
    candidate_ap: float
    image_count: int


@dataclass(frozen=True)
class BootstrapResult:
    interval: tuple[float, float]
    """Of the candidate's mAP minus the baseline's, at CONFIDENCE."""
    regressions: list[ClassRegression]
    """The largest drop first."""


def compare_detectors(candidate: ClassScores, baseline: ClassScores) -> BootstrapResult:
    """Both were scored on the same images in the same order, and these hold at least one box."""
    group_count = min(candidate.image_count, IMAGE_GROUPS)
    probabilities = np.full(group_count, 1 / group_count)
    weights = np.random.default_rng(0).multinomial(group_count, probabilities, RESAMPLE_COUNT).astype(float)
    difference_sums, class_counts = np.zeros(RESAMPLE_COUNT), np.zeros(RESAMPLE_COUNT)
    regressions = []
    for name, scores in candidate.items():
        differences = resample_ap(candidate.matches[name], weights) - resample_ap(baseline.matches[name], weights)
        is_present = ~np.isnan(differences)
        difference_sums[is_present] += differences[is_present]
        class_counts += is_present
        if _has_regressed(scores, baseline[name], differences[is_present].std(), len(candidate)):
            regressions.append(ClassRegression(name, baseline[name]["ap"], scores["ap"], scores["images"]))
    map_differences = difference_sums[class_counts > 0] / class_counts[class_counts > 0]
    low, high = np.quantile(map_differences, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return BootstrapResult((low, high), sorted(regressions, key=lambda row: row.candidate_ap - row.baseline_ap))


def _has_regressed(candidate: dict[str, float], baseline: dict[str, float], deviation: float, class_count: int) -> bool:
    image_count, drop = candidate["images"], baseline["ap"] - candidate["ap"]
    if image_count >= MIN_DISAPPEARING_IMAGES and candidate["ap50"] == 0 and baseline["ap50"] >= MIN_DISAPPEARING_AP50:
        return True
    false_alarm_rate = max((rate for min_drop, rate in FALSE_ALARM_RATES.items() if drop >= min_drop), default=0)
    if not false_alarm_rate or image_count < MIN_TESTED_IMAGES:
        return False
    from scipy.special import stdtrit

    # The bootstrap underestimates the deviation on few images. Bessel's correction and Student's t compensate.
    standard_error = deviation * (image_count / (image_count - 1)) ** 0.5
    return bool(drop > stdtrit(image_count - 1, 1 - false_alarm_rate / class_count) * standard_error)


def resample_ap(matches: ClassMatches, weights: NDArray) -> NDArray:
    """One class's AP for each row of `weights`, which says how often each image group is drawn. NaN with no box."""
    group_count = weights.shape[1]
    box_counts = weights @ np.bincount(matches.object_groups, minlength=group_count)
    order = np.argsort(-np.asarray(matches.scores), kind="stable")
    hits, ignored, groups = (np.asarray(column)[order] for column in (matches.hits, matches.ignored, matches.groups))
    ap_sums = np.zeros(len(weights))
    for bit in (1 << index for index in range(len(IOU_THRESHOLDS))):
        is_counted = ignored & bit == 0
        if (is_hit := hits[is_counted] & bit != 0).any():
            hit_counts, detection_counts = _count_by_group(is_hit, groups[is_counted], group_count)
            ap_sums += _integrate_precision(weights @ hit_counts, weights @ detection_counts, box_counts)
    return np.where(box_counts > 0, ap_sums / len(IOU_THRESHOLDS), np.nan)


def _count_by_group(is_hit: NDArray, groups: NDArray, group_count: int) -> tuple[NDArray, NDArray]:
    """The cumulative hits and detections of each image group (rows) at each point of the curve (columns)."""
    ranks = np.flatnonzero(is_hit)
    point_count = min(len(ranks), MAX_CURVE_POINTS)
    point_ranks = ranks[np.linspace(0, len(ranks) - 1, point_count).round().astype(int)]
    end = ranks[-1] + 1
    cells = groups[:end].astype(int) * point_count + np.searchsorted(point_ranks, np.arange(end))

    def accumulate_counts(selected_cells: NDArray) -> NDArray:
        counts = np.bincount(selected_cells, minlength=group_count * point_count)
        return counts.reshape(group_count, point_count).cumsum(axis=1, dtype=float)

    return accumulate_counts(cells[is_hit[:end]]), accumulate_counts(cells)


def _integrate_precision(hit_counts: NDArray, detection_counts: NDArray, box_counts: NDArray) -> NDArray:
    """COCO's interpolated AP of each row."""
    precisions = hit_counts / np.maximum(detection_counts, 1)
    envelope = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
    reached_levels = np.searchsorted(RECALL_LEVELS, hit_counts / np.maximum(box_counts, 1)[:, None], side="right")
    return (np.diff(reached_levels, axis=1, prepend=0) * envelope).sum(axis=1) / len(RECALL_LEVELS)
