"""Thumbnails with their boxes, and the few images on which a model does worst."""

import base64
import heapq
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipefit.detection.details import Mark, Outcome, Picture
from pipefit.detection.images import ImageSize
from pipefit.detection.metrics import Detections, Matches, Objects
from pipefit.detection.orientation import parse_header
from pipefit.detection.pixels import upright_pixels

THUMBNAIL_SIDE = 480


def mark(outcome: Outcome, class_name: str, box: Any, score: float | None = None) -> Mark:
    xmin, ymin, xmax, ymax = np.nan_to_num(np.asarray(box, float)).clip(0, 1).round(4).tolist()
    return Mark(outcome=outcome, class_name=class_name, box=(xmin, ymin, xmax, ymax), score=score)


def picture_of(encoded: bytes, name: str, marks: list[Mark]) -> Picture:
    """A thumbnail of the pixels that the model sees."""
    upright_size = parse_header(encoded).upright
    scale = min(1, THUMBNAIL_SIDE / max(upright_size))
    size = ImageSize(*(max(1, round(side * scale)) for side in upright_size))
    jpeg, (thumbnail, _) = io.BytesIO(), upright_pixels(encoded, size)
    thumbnail.info.clear()  # A photo's comment would come along.
    thumbnail.save(jpeg, "JPEG", quality=80)
    text = base64.b64encode(jpeg.getvalue()).decode()
    return Picture(name=name, width=size.width, height=size.height, jpeg=text, marks=marks)


class WorstImages:
    """Keeps the `count` images with the most missed objects and wrong detections, as thumbnails."""

    def __init__(self, count: int = 8, min_score: float = 0.3) -> None:
        self.min_score, self._count, self._seen = min_score, count, 0
        self._heap: list[tuple[tuple[int, int, int], Picture]] = []

    def add(self, encoded: bytes, name: str, objects: Objects, detections: Detections, matches: Matches) -> None:
        self._seen += 1
        is_shown = np.asarray(detections.scores) >= self.min_score
        is_right = is_shown & (matches.objects >= 0)
        is_wrong = is_shown & ~is_right & ~matches.ignored
        is_missed = ~objects.crowds()
        is_missed[matches.objects[is_right]] = False
        mistakes = int(is_wrong.sum() + is_missed.sum())
        badness = (mistakes, -int(is_right.sum()), -self._seen)
        if not mistakes or (len(self._heap) == self._count and all(badness < least for least, _ in self._heap[:1])):
            return
        marks = list(_marks(objects, is_missed, detections, is_right, is_wrong))
        heapq.heappush(self._heap, (badness, picture_of(encoded, name or f"image {self._seen}", marks)))
        if len(self._heap) > self._count:
            heapq.heappop(self._heap)

    def pictures(self) -> list[Picture]:
        return [picture for _, picture in sorted(self._heap, reverse=True)]


def _marks(objects: Objects, is_missed: Any, detections: Detections, is_right: Any, is_wrong: Any) -> Iterator[Mark]:
    for box, name, missed in zip(np.reshape(objects.boxes, (-1, 4)), objects.class_names, is_missed, strict=True):
        yield mark("missed" if missed else "labelled", name, box)
    for row in np.flatnonzero(is_right | is_wrong).tolist():
        score = round(float(detections.scores[row]), 3)
        yield mark("right" if is_right[row] else "wrong", detections.class_names[row], detections.boxes[row], score)
