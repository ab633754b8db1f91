"""What every front end sends and receives: the Open Inference tensors, and the JSON for one image."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipefit.detection.images import ImageSize
from pipefit.detection.metrics import Detections

PORT = 8080
LIVE_PATH, READY_PATH, METRICS_PATH = "/v2/health/live", "/v2/health/ready", "/metrics"
MAX_DETECTIONS = 100
MAX_IMAGES = 64  # In one request.
MIN_SCORE = 0.3  # The default for JSON. The tensors hold every detection.


class Tensor(NamedTuple):
    name: str
    datatype: str
    shape: tuple[int, ...]  # For one image. The number of images comes before it.


INPUT = Tensor("images", "BYTES", ())
OUTPUTS = (
    Tensor("boxes", "FP32", (MAX_DETECTIONS, 4)),
    Tensor("class_names", "BYTES", (MAX_DETECTIONS,)),
    Tensor("scores", "FP32", (MAX_DETECTIONS,)),
    Tensor("count", "INT32", ()),
    Tensor("image_size", "INT32", (2,)),
)
_TYPES: dict[str, Any] = {"FP32": "<f4", "INT32": "<i4", "BYTES": object}


class Result(NamedTuple):
    """What a model found in a photo. The size, and the boxes as fractions of it, are those of the upright image."""

    size: ImageSize
    detections: Detections


class Found(NamedTuple):
    class_name: str
    score: float
    box: list[float]  # xmin, ymin, xmax and ymax, in pixels.


def to_arrays(results: Sequence[Result]) -> dict[str, NDArray[Any]]:
    """The OUTPUTS by name, padded with zeros and empty names. Names are UTF-8 bytes."""
    arrays = {name: np.zeros((len(results), *shape), _TYPES[datatype]) for name, datatype, shape in OUTPUTS}
    arrays["class_names"].fill(b"")
    for row, (size, (boxes, class_names, scores)) in enumerate(results):
        count = min(len(scores), MAX_DETECTIONS)
        arrays["boxes"][row, :count] = boxes[:count]
        arrays["class_names"][row, :count] = [name.encode() for name in class_names[:count]]
        arrays["scores"][row, :count] = scores[:count]
        arrays["count"][row], arrays["image_size"][row] = count, size
    return arrays


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> list[Result]:
    """Undoes `to_arrays`. Names may be bytes or, as JSON gives them, text."""
    results = []
    for boxes, names, scores, count, size in zip(*(arrays[tensor.name] for tensor in OUTPUTS), strict=True):
        texts = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names[:count]]
        results.append(Result(ImageSize(*size.tolist()), Detections(boxes[:count], texts, scores[:count])))
    return results


def in_pixels(result: Result, min_score: float = MIN_SCORE) -> list[Found]:
    boxes, class_names, scores = result.detections
    pixels = (boxes.astype(float) * (result.size * 2)).round(1).tolist()
    return [
        Found(name, round(score, 4), box)
        for name, score, box in zip(class_names, scores.tolist(), pixels, strict=True)
        if score >= min_score
    ]


def as_json(result: Result, min_score: float = MIN_SCORE) -> dict[str, Any]:
    """`width`, `height` and `detections`, each of which has a `class_name`, a `score` and a `box` in pixels."""
    return {**result.size._asdict(), "detections": [found._asdict() for found in in_pixels(result, min_score)]}
