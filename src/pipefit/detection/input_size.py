"""Chooses the model's input size from the images' shapes and the objects' sizes."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from pipefit.detection.images import ImageSize
from pipefit.detection.metrics import Objects
from pipefit.detection.orientation import parse_header

SURVEYED_IMAGES = 200
MULTIPLE = 32  # The backbone's coarsest stride.
# A "side" is that of a square with the same area. Training time grows with the area.
LEAST_SIDE, MOST_SIDE = 256, 384
SMALL_OBJECT_PIXELS = 22


def choose_input_size(images: Iterable[tuple[bytes, Objects]], side: float | None = None) -> ImageSize:
    """The images' usual shape, at the given side or else at one that makes each class's small objects visible."""
    shapes, sides_by_class = [], defaultdict(list)
    for encoded, objects in images:
        shapes.append(parse_header(encoded).upright)
        for (left, top, right, bottom), name in zip(np.asarray(objects.boxes), objects.class_names, strict=True):
            sides_by_class[name].append(math.sqrt((right - left) * (bottom - top)))
    widths, heights = np.array(shapes, float).T
    if side is None:
        # Among many classes, the one with the very smallest objects does not decide.
        quartiles = [float(np.quantile(each, 0.25)) for each in sides_by_class.values()]
        small = float(np.quantile(quartiles or [1], 0.1, method="lower"))
        native = float(np.median(np.sqrt(widths * heights)))
        side = max(LEAST_SIDE, min(SMALL_OBJECT_PIXELS / max(small, 1e-6), native, MOST_SIDE))
    return _shaped(side, math.exp(np.median(np.log(widths / heights))))


def _shaped(side: float, aspect: float) -> ImageSize:
    """A very thin image is stretched rather than given more pixels."""
    cells = side / MULTIPLE
    short = max(min(2, math.floor(cells)), round(cells / math.sqrt(max(aspect, 1 / aspect))))
    long = max(short, round(cells**2 / short))
    return ImageSize(*(MULTIPLE * count for count in ((long, short) if aspect > 1 else (short, long))))
