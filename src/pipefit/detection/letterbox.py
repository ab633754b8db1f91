"""Measures the two equal bars of one colour that letterboxing adds on opposite sides of an image."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_MIN_EDGE_CONTRAST = 8  # Between the bar's luminance and most pixels of the first row of content.
_MAX_BAR_DEVIATION = 2  # The mean absolute deviation in a bar, from JPEG ringing.
_MAX_ASYMMETRY = 1.5  # In pixels.


def measure_letterbox(image: Image.Image, width: float, height: float) -> tuple[float, float]:
    """The fraction of `width` and of `height` that one bar covers. Pixels beyond those bounds are JPEG padding."""
    pixels = image.convert("L").tobytes()
    if abs(pixels[0] - pixels[-1]) > _MIN_EDGE_CONTRAST:
        return 0, 0
    deviations = np.abs(np.frombuffer(pixels, np.uint8).astype(np.int16) - pixels[0]).reshape(image.height, -1)
    return _measure_bars(deviations.T, width), _measure_bars(deviations, height)


def _measure_bars(deviations: NDArray[np.int16], height: float) -> float:
    first = _measure_top_bar(deviations)
    last = first and _measure_top_bar(deviations[::-1]) - (len(deviations) - height)
    return (first + last) / 2 / height if last > 0 and abs(first - last) <= _MAX_ASYMMETRY else 0


def _measure_top_bar(deviations: NDArray[np.int16]) -> float:
    """The bar's height in fractional rows. 0 unless it ends in an edge across most of the width."""
    if deviations[0].mean() > _MAX_BAR_DEVIATION:
        return 0
    is_content = (deviations > _MIN_EDGE_CONTRAST).mean(axis=1) > 0.6
    row = int(is_content.argmax())
    if not 2 <= row < 0.4 * len(deviations) or deviations[: row - 1].mean() > _MAX_BAR_DEVIATION:
        return 0
    before, edge, after = deviations[row - 1 : row + 2].mean(axis=1).tolist()
    return row + 1 - (before + edge) / max(edge, after)
