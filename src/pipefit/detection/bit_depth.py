"""Maps 16-bit samples to 8 bits. `serving.image_ops` does the same in TensorFlow.

An image that spans at least a quarter of the 16-bit range keeps its high bytes. A narrower one, such as any from a
14-bit sensor, has its own range of values, the window, stretched over 0 to 255.

Dead and hot pixels do not count towards the range. They are few, too thin to fill a block of 4x4 pixels, and far from
the other values.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, TiffImagePlugin

from pipefit.detection.images import ImageError, open_image

LEVEL_COUNT = 1 << 16
MIN_HIGH_BYTE_RANGE = 64
MIN_WINDOW_WIDTH = 256  # One 8-bit level for each 16-bit level. More would only amplify noise.
MAX_OUTLIER_LINES = 2  # At each end of the range, outliers total at most this many rows plus this many columns,
MIN_PIXELS_PER_OUTLIER = 8  # and at most one pixel in this many.
WINDOW_KEY = "pipefit:window"  # In `Image.info`, and a PNG text chunk: the window's start and width.

_STRIP_PIXELS = 1 << 15
_BLOCK_STEPS = (1, 2)  # Each step doubles the side of a block, to 4 pixels.
_J2K_SIZE_MARKER, _J2K_DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42
# Pillow keeps only the high bytes of a colour image. The opposite byte order makes it keep the low bytes.
_LOW_BYTE_RAW_MODES = {
    f"{mode};16{order}": f"{mode};16{opposite}"
    for mode in ("RGB", "RGBA", "RGBX")
    for order, opposite in (("B", "L"), ("L", "B"), ("N", "B" if np.little_endian else "L"))
} | {"LA;16B": "ARGB"}  # It moves the second byte into the red channel.


class Window(NamedTuple):
    start: int
    width: int


FULL_WINDOW = Window(0, LEVEL_COUNT)


def get_bit_depth(image: Image.Image, encoded: bytes) -> int:
    """Bits per sample in `encoded`, which `image` has opened and not yet loaded. Any depth under 8 counts as 8."""
    depth = 8
    if image.format == "PNG":
        depth = encoded[24]
    elif isinstance(image, TiffImagePlugin.TiffImageFile):
        depth = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
    elif image.format == "JPEG2000" and (offset := encoded.find(_J2K_SIZE_MARKER)) >= 0:
        depth = (encoded[offset + _J2K_DEPTH_OFFSET] & 0x7F) + 1
    elif image.format == "PPM" and image.mode != "1":
        arguments = _get_tile_arguments(image)[0]
        has_max_value = isinstance(arguments, tuple) and len(arguments) == 2
        depth = arguments[1].bit_length() if has_max_value else {"I": 16, "F": 32}.get(image.mode, 8)
    return max(8, int(depth))


def load_8_bit(image: Image.Image, encoded: bytes, *, stretch_contrast: bool = True) -> Image.Image:
    """Loads `image`, which may be modified and returned. A result that was stretched has WINDOW_KEY in its `info`.

    `stretch_contrast=False` gives the high bytes, also of an image that an import has stretched already.
    """
    depth = get_bit_depth(image, encoded)
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        raise ImageError(
            f"is a {image.format} of {'signed ' * (depth < 32)}{depth}-bit values, which have no set range: "
            "save it as PNG or JPEG"
        )
    if depth == 8:
        image.load()
        return image if stretch_contrast or WINDOW_KEY not in image.info else _undo_stretch(image)
    if image.mode.startswith("I"):
        window = _find_window(image) if stretch_contrast else FULL_WINDOW
        return _apply_window(window, Image.new("L", image.size), image)
    if not stretch_contrast or not _has_narrow_range(*_find_range(image)):
        image.load()
        return image
    with open_image(encoded) as low_bytes, closing(low_bytes):
        is_gray = _get_tile_arguments(low_bytes)[0] == "LA;16B"
        _select_low_bytes(low_bytes, depth)
        return _apply_window(_find_window(image, low_bytes, is_gray), image, image, low_bytes, is_gray)


def reduce_blocks(samples: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """The minimum or maximum, by `combine`, of the 4x4 block at every offset of an array or tensor."""
    for step in _BLOCK_STEPS:
        samples = combine(samples[:-step], samples[step:])
        samples = combine(samples[:, :-step], samples[:, step:])
    return samples


def _get_tile_arguments(image: Any) -> list[Any]:
    return [tile.args for tile in image.tile]


def _select_low_bytes(image: Any, depth: int) -> None:
    is_planar = image.format == "TIFF" and image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    tiles = []
    for tile in image.tile:
        raw_mode, *others = (tile.args,) if isinstance(tile.args, str) else tile.args
        if is_planar or raw_mode not in _LOW_BYTE_RAW_MODES:
            raise ImageError(
                f"is a {depth}-bit {image.mode} {image.format} whose values span under a quarter of their range, "
                "and would lose its contrast at 8 bits: save it as a 16-bit PNG"
            )
        tiles.append(tile._replace(args=(_LOW_BYTE_RAW_MODES[raw_mode], *others)))
    image.tile = tiles


def _iter_strips(
    image: Image.Image, low_bytes: Image.Image | None, is_gray: bool, overlap: int = 0
) -> Iterator[tuple[int, Any]]:
    """Yields the first row's index and the 16-bit samples of each strip, without alpha, plus `overlap` more rows."""
    row_count = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        box = (0, top, image.width, min(top + row_count + overlap, image.height))
        samples = np.asarray(image.crop(box), np.int32)
        if not image.mode.startswith("I"):  # It has only the high bytes.
            samples = np.atleast_3d(samples)[..., : 1 if image.mode == "LA" else 3] << 8
        if low_bytes is not None:
            samples |= np.asarray(low_bytes.crop(box))[..., : 1 if is_gray else 3]
        yield top, samples


def _find_range(image: Image.Image, low_bytes: Image.Image | None = None, is_gray: bool = False) -> tuple[int, int]:
    """The lowest and highest value, without outliers. Whether they are a narrow range depends only on high bytes."""
    histogram = np.zeros(LEVEL_COUNT, np.int64)
    for _, samples in _iter_strips(image, low_bytes, is_gray):
        histogram += np.bincount(samples.ravel(), minlength=LEVEL_COUNT)
    cumulative, pixel_count = histogram.cumsum(), image.width * image.height
    outlier_count = min(MAX_OUTLIER_LINES * sum(image.size), pixel_count // MIN_PIXELS_PER_OUTLIER)
    outlier_count *= cumulative[-1] // pixel_count
    low, high = int((cumulative <= outlier_count).sum()), int((cumulative < cumulative[-1] - outlier_count).sum())
    # Sparse ink on a scan has many shades, unlike dead pixels.
    if histogram.reshape(256, 256)[: low >> 8].any(axis=1).sum() >= MIN_HIGH_BYTE_RANGE:
        low = 0
    if not _has_narrow_range(low, high):
        return low, high
    for _, samples in _iter_strips(image, low_bytes, is_gray, overlap=sum(_BLOCK_STEPS)):
        low = int(reduce_blocks(samples, np.maximum).min(initial=low))
        high = int(reduce_blocks(samples, np.minimum).max(initial=high))
    margin, levels = (high >> 8) - (low >> 8) + 1, np.flatnonzero(histogram)
    levels = levels[(levels >> 8 >= (low >> 8) - margin) & (levels >> 8 <= (high >> 8) + margin)]
    return int(levels[0]), int(levels[-1])


def _has_narrow_range(low: int, high: int) -> bool:
    return (high >> 8) - (low >> 8) < MIN_HIGH_BYTE_RANGE


def _find_window(image: Image.Image, low_bytes: Image.Image | None = None, is_gray: bool = False) -> Window:
    low, high = _find_range(image, low_bytes, is_gray)
    if not _has_narrow_range(low, high):
        return FULL_WINDOW
    width = max(high - low + 1, MIN_WINDOW_WIDTH)
    return Window(min(max(0, (low + high + 1 - width) // 2), LEVEL_COUNT - width), width)


def _apply_window(
    window: Window, output: Image.Image, image: Image.Image, low_bytes: Image.Image | None = None, is_gray: bool = False
) -> Image.Image:
    table = ((np.arange(LEVEL_COUNT) - window.start) * 256 // window.width).clip(0, 255).astype(np.uint8)
    for top, samples in _iter_strips(image, low_bytes, is_gray):
        output.paste(Image.fromarray(table[samples]), (0, top))
    if window != FULL_WINDOW:
        output.info[WINDOW_KEY] = f"{window.start} {window.width}"
    return output


def _undo_stretch(image: Image.Image) -> Image.Image:
    start, width = map(int, image.info[WINDOW_KEY].split())
    return image.point(lambda level: (start + (2 * level + 1) * width // 512) >> 8)
