"""Reports objects that the template's detector cannot find: too many in an image, or too small at its input size."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pipefit.detection.classes import Classes, Use
from pipefit.detection.convention import BOX_KEYS
from pipefit.detection.input_size import MOST_SIDE, MULTIPLE
from pipefit.detection.metrics import MAX_DETECTIONS
from pipefit.records.example import values
from pipefit.records.findings import Findings, Kind, Place

MIN_OBJECT_PIXELS = 8
MIN_REPORTED_FRACTION = 0.25  # Of a class's boxes. Most real data sets have a few distant objects.

TOO_MANY_OBJECTS = Kind(
    f"Images with more than {MAX_DETECTIONS} objects",
    f"The detector returns at most {MAX_DETECTIONS} boxes an image, and Evaluator scores at most {MAX_DETECTIONS} of "
    "each class, which caps recall. Cut such images into tiles.",
)
SMALL_OBJECTS = Kind(
    "Classes whose objects are too small at the model's input size",
    f"By default, images are scaled to at most {MOST_SIDE} pixels a side, where an object under {MIN_OBJECT_PIXELS} "
    "pixels is learnt slowly or never. Cut the images into tiles, or raise PIPEFIT_IMAGE_SIZE and Trainer's memory.",
)


def check_object_count(object_count: int, place: Place, findings: Findings) -> None:
    if object_count > MAX_DETECTIONS:
        findings.add(TOO_MANY_OBJECTS, place, f"it has {object_count:,}")


def count_small_boxes(example: Any, uses: Sequence[Use]) -> None:
    """`uses` has one entry for each box of `example`, which must be a sound record."""
    for use, left, top, right, bottom in zip(uses, *(values(example, key) for key in BOX_KEYS), strict=True):
        if (side := math.sqrt((right - left) * (bottom - top)) * MOST_SIDE) < MIN_OBJECT_PIXELS:
            use.small_boxes += 1
            use.small_side_sum += side


def report_small_objects(uses: Sequence[Use], classes: Classes, findings: Findings) -> None:
    box_counts: Counter[str] = Counter()
    small_uses: dict[str, list[Use]] = {}
    for use in uses:
        name = classes.complete(use.label).name
        box_counts[name] += use.boxes
        if use.small_boxes:
            small_uses.setdefault(name, []).append(use)
    for name, class_uses in sorted(small_uses.items()):
        small_count = sum(use.small_boxes for use in class_uses)
        if small_count >= MIN_REPORTED_FRACTION * box_counts[name]:
            side = max(sum(use.small_side_sum for use in class_uses) / small_count, 1e-3)
            image_size = MULTIPLE * math.ceil(MOST_SIDE * MIN_OBJECT_PIXELS / side / MULTIPLE)
            detail = (
                f"{small_count:,} of {box_counts[name]:,} boxes of {name!r} average {side:.1f} pixels, "
                f"and would reach {MIN_OBJECT_PIXELS} at an image size of {image_size}"
            )
            findings.add(SMALL_OBJECTS, Place(class_uses[0].first.file), detail)
