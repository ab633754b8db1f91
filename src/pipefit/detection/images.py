"""Reads image headers, and makes sure that TensorFlow will be able to decode an image."""

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from PIL import Image, UnidentifiedImageError

from pipefit.detection.image_structure import check_jpeg, check_png, ordinary_jpeg_size

MAX_PIXELS = 130_000_000  # Above a 108-megapixel photo, and just under what TensorFlow's JPEG decoder takes.
MAX_SIDE = 65_500  # libjpeg's own limit.

# Named, because some of Pillow's other formats run outside programs or match almost any bytes.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "JPEG2000", "PPM")

_JPEG = ("JPEG", "MPO")

_LARGE_PIXELS = 8_000_000
LARGE_IMAGE_LOCK = threading.Lock()

# MAX_PIXELS takes the place of Pillow's lower warning, and its remarks on odd metadata do not concern the pixels.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.\w+ImagePlugin")


class ImageError(Exception):
    """The message completes a sentence that begins "the image ..."."""


class ImageSize(NamedTuple):
    width: int
    height: int


@contextmanager
def open_image(encoded: bytes) -> Iterator[Image.Image]:
    """Reads the header and holds the pixel limit. A failure to decode inside the block becomes an ImageError."""
    too_large = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with Image.open(io.BytesIO(encoded), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(f"is {image.width}x{image.height} pixels, {too_large}")
            if max(image.size) > MAX_SIDE:
                raise ImageError(f"is {image.width}x{image.height} pixels, over the limit of {MAX_SIDE:,} a side")
            yield image
    except Image.DecompressionBombError:
        raise ImageError(f"has too many pixels: it is {too_large}") from None
    except UnidentifiedImageError:
        cause = f"its {len(encoded):,} bytes are in no known format, starting {encoded[:8]!r}"
        raise ImageError(f"cannot be decoded: {cause if encoded else 'it is empty'}") from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, IndexError, RuntimeError, struct.error) as error:
        raise ImageError(f"cannot be decoded: {error}") from None


def is_tensorflow_readable(image: Image.Image, encoded: bytes) -> bool:
    if image.format in _JPEG:
        return ordinary_jpeg_size(encoded) is not None
    if image.format == "BMP" and len(encoded) > 54:
        # TensorFlow ignores palettes and bit masks, and wants the file to end with its last row.
        start, header, _, _, _, bits, packing = struct.unpack_from("<IIiiHHI", encoded, 10)
        length = start + (image.width * bits + 31) // 32 * 4 * image.height
        return header >= 40 and bits in (24, 32) and not packing and len(encoded) == length
    # Not GIF: TensorFlow decodes every frame, and takes its size from them instead of from the header.
    return image.format == "PNG" or (image.format == "WEBP" and _is_still(encoded))


def _is_still(webp: bytes) -> bool:
    return not (webp[12:16] == b"VP8X" and webp[20] & 2)


def check_decodes(encoded: bytes) -> None:
    """Raises ImageError unless the whole image decodes. Safe to call from several threads."""
    with open_image(encoded) as image:
        if image.format == "PNG":
            check_png(encoded)
            return
        if image.format == "BMP" and is_tensorflow_readable(image, encoded):
            return  # It has the right length, and any bytes are pixels.
        if image.format in _JPEG:
            check_jpeg(encoded)
        with LARGE_IMAGE_LOCK if image.width * image.height > _LARGE_PIXELS else nullcontext():
            image.draft(None, (1, 1))  # A JPEG is still read to its end, but at an eighth of its size.
            image.load()
