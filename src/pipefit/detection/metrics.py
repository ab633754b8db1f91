"""COCO's mean average precision. Each image is matched as it comes, and only nine bytes a detection are kept."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipefit.detection.convention import BOX_KEYS, CLASS_TEXT, IS_CROWD
from pipefit.records.example import values

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)
MAX_DETECTIONS = 100  # For each class in each image.
IMAGE_GROUPS = 256  # The bootstrap draws groups of images, so that one byte identifies a detection's group.

_THRESHOLD_BITS = 1 << np.arange(len(IOU_THRESHOLDS))


class Objects(NamedTuple):
    """The truth about one image. Boxes are (xmin, ymin, xmax, ymax); `is_crowd` may be empty when none is."""

    boxes: ArrayLike
    class_names: Sequence[str]
    is_crowd: Sequence[int] = ()

    def crowds(self) -> NDArray[np.bool_]:
        count = len(self.class_names)
        return np.array([*self.is_crowd, *[False] * count][:count], bool)


def labelled_objects(example: Any) -> Objects:
    return Objects(
        boxes=list(zip(*(values(example, key) for key in BOX_KEYS), strict=True)),
        class_names=[name.decode(errors="replace") for name in values(example, CLASS_TEXT)],
        is_crowd=values(example, IS_CROWD),
    )


class Detections(NamedTuple):
    """What a model found in one image."""

    boxes: NDArray[np.floating]
    class_names: Sequence[str]
    scores: NDArray[np.floating]


class Matches(NamedTuple):
    """For each of an image's detections, at an IoU of 0.5."""

    objects: NDArray[np.integer]
    """The number of the object that it found, or -1."""
    ignored: NDArray[np.bool_]
    """It counts neither way: it lies in a crowd, or past the most that COCO takes."""


@dataclass
class ClassMatches:
    """One class so far. `hits` and `ignored` hold, for each detection, one bit for each IoU threshold."""

    objects: int = 0
    images: int = 0
    scores: array = field(default_factory=lambda: array("f"))
    hits: array = field(default_factory=lambda: array("H"))
    ignored: array = field(default_factory=lambda: array("H"))
    groups: array = field(default_factory=lambda: array("B"))
    object_groups: array = field(default_factory=lambda: array("B"))

    def curves(self) -> NDArray:
        """The precision for each IoU threshold and recall level."""
        order = np.argsort(-np.asarray(self.scores), kind="stable")
        hits, ignored = np.asarray(self.hits)[order], np.asarray(self.ignored)[order]
        return np.array([_curve(hits[ignored & bit == 0] & bit, self.objects) for bit in _THRESHOLD_BITS.tolist()])


class ClassScores(dict[str, dict[str, Any]]):
    """The `classes` table of a result. To JSON it is a plain dict; Evaluator resamples the matches behind it."""

    def __init__(self, matches: dict[str, ClassMatches], image_count: int) -> None:
        super().__init__()
        self.matches = matches
        self.image_count = image_count


class CocoMetrics:
    """Classes are compared by name, so a model may know more or fewer than the images show."""

    def __init__(self, model_classes: Sequence[str] | None = None) -> None:
        self.images = 0
        self._known = None if model_classes is None else set(model_classes)
        self._tallies = defaultdict(ClassMatches, {name: ClassMatches() for name in model_classes or ()})

    def add_image(self, objects: Objects, detections: Detections) -> Matches:
        group = self.images % IMAGE_GROUPS
        self.images += 1
        true_boxes = np.asarray(objects.boxes, float).reshape(-1, 4)
        boxes = np.asarray(detections.boxes, float).reshape(-1, 4)
        is_crowd, scores = objects.crowds(), np.asarray(detections.scores, np.float32)
        matches = Matches(np.full(len(scores), -1), np.ones(len(scores), bool))
        true_rows, found_rows = defaultdict(list), defaultdict(list)
        for row, name in enumerate(objects.class_names):
            true_rows[name].append(row)
        for row in np.argsort(-scores, kind="stable").tolist():
            found_rows[detections.class_names[row]].append(row)
        for name in true_rows.keys() | found_rows.keys():
            true, found = true_rows[name], found_rows[name][:MAX_DETECTIONS]
            hits, ignored, taken = _match(boxes[found], true_boxes[true], is_crowd[true])
            matches.objects[found], matches.ignored[found] = np.array([*true, -1])[taken], ignored & 1
            tally, count = self._tallies[name], int((~is_crowd[true]).sum())
            tally.objects += count
            tally.images += count > 0
            tally.scores.extend(scores[found].tolist())
            tally.hits.extend(hits.tolist())
            tally.ignored.extend(ignored.tolist())
            tally.groups.extend([group] * len(found))
            tally.object_groups.extend([group] * count)
        return matches

    def curves(self) -> dict[str, list[float]]:
        """Each class's precision at an IoU of 0.5, for each recall level."""
        present = ((name, tally) for name, tally in sorted(self._tallies.items()) if tally.objects)
        return {name: tally.curves()[0].round(4).tolist() for name, tally in present}

    def result(self) -> dict[str, Any]:
        """A class with no object is absent. With no object at all, `map50` and `map` are None."""
        classes = ClassScores(self._tallies, self.images)
        absent = {}
        for name, tally in sorted(self._tallies.items()):
            counts = {"boxes": tally.objects, "images": tally.images, "detections": len(tally.scores)}
            if tally.objects:
                precisions = tally.curves().mean(axis=1)
                classes[name] = {"ap50": float(precisions[0]), "ap": float(precisions.mean()), **counts}
            else:
                absent[name] = counts

        def mean(key: str) -> float | None:
            return float(np.mean([entry[key] for entry in classes.values()])) if classes else None

        return {
            "map50": mean("ap50"),
            "map": mean("ap"),
            "images": self.images,
            "boxes": sum(entry["boxes"] for entry in classes.values()),
            "classes": classes,
            "absent_classes": absent,
            "unknown_classes": None if self._known is None else sorted(classes.keys() - self._known),
        }


def overlaps(boxes: NDArray, true_boxes: NDArray, is_crowd: NDArray) -> NDArray:
    """IoU of every pair. Against a crowd it is the share of the detection that lies inside."""
    low = np.maximum(boxes[:, None, :2], true_boxes[:, :2])
    high = np.minimum(boxes[:, None, 2:], true_boxes[:, 2:])
    shared = np.maximum(high - low, 0).prod(axis=2)
    areas, true_areas = ((some[:, 2:] - some[:, :2]).prod(axis=1) for some in (boxes, true_boxes))
    whole = np.where(is_crowd, areas[:, None], areas[:, None] + true_areas - shared)
    return np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0)


def _match(boxes: NDArray, true_boxes: NDArray, is_crowd: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """In order of score, each detection takes the free object that it overlaps most, or else is ignored in a crowd.

    Returns the hits, the ignored, and which object each took at the lowest threshold, or -1.
    """
    hits, taken = np.zeros(len(boxes), int), np.full(len(boxes), -1)
    if not len(boxes) or not len(true_boxes):
        return hits, hits, taken
    ious = overlaps(boxes, true_boxes, is_crowd)
    in_crowd = (ious[:, is_crowd].max(axis=1, initial=0)[:, None] >= IOU_THRESHOLDS) @ _THRESHOLD_BITS
    columns = np.flatnonzero(~is_crowd)[::-1]  # Of equal overlaps, COCO takes the last.
    ious = ious[:, columns]
    free = np.ones((len(IOU_THRESHOLDS), ious.shape[1]), bool)
    for row in np.flatnonzero(ious.max(axis=1, initial=0) >= IOU_THRESHOLDS[0]):
        candidates = ious[row] * free
        matched = candidates.max(axis=1) >= IOU_THRESHOLDS
        free[matched, candidates.argmax(axis=1)[matched]] = False
        hits[row] = matched @ _THRESHOLD_BITS
        taken[row] = columns[candidates[0].argmax()] if matched[0] else -1
    return hits, in_crowd & ~hits, taken


def _curve(hits: NDArray, objects: int) -> NDArray:
    """For each recall level, the best precision at that recall or more."""
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    best_from_here = np.maximum.accumulate((found / ranks)[::-1])[::-1]
    return np.append(best_from_here, 0)[np.searchsorted(found / objects, RECALL_LEVELS)]
