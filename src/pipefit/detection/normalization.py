"""Rewrites an image for a record: upright, with 8-bit contrast, in a format that TensorFlow reads.

Any decoder then gives the pixels that a server gives the model, whether or not it knows EXIF or 16-bit samples.
"""

import io
from contextlib import nullcontext
from typing import NamedTuple

from PIL import Image, JpegImagePlugin, PngImagePlugin

from pipefit.detection.bit_depth import WINDOW_KEY, get_bit_depth, load_8_bit
from pipefit.detection.image_structure import ordinary_jpeg_size
from pipefit.detection.images import (
    LARGE_IMAGE_LOCK,
    MAX_PIXELS,
    MAX_SIDE,
    ImageError,
    ImageSize,
    is_tensorflow_readable,
    open_image,
)
from pipefit.detection.orientation import (
    Header,
    get_header,
    get_pending_orientation,
    read_jpeg_orientation,
    transpose_image,
)

MAX_REENCODED_PIXELS = 16_000_000  # Re-encoding holds all the pixels, inside a step that is sized for none.
JPEG_QUALITY = 95

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_SUBSAMPLING_444, _SUBSAMPLING_420 = 0, 2


class NormalizedImage(NamedTuple):
    encoded: bytes  # The same object as the input, if that needed no change.
    size: ImageSize
    source: Header
    is_stretched: bool = False


def normalize_image(encoded: bytes, max_rotated_pixels: int = MAX_REENCODED_PIXELS) -> NormalizedImage:
    """A rotated JPEG over `max_rotated_pixels` is scaled down. Any other rotated image over it is an ImageError."""
    jpeg_size = ordinary_jpeg_size(encoded)  # The usual case, at a tenth of Pillow's cost.
    is_within_limits = jpeg_size and 0 < jpeg_size[0] * jpeg_size[1] <= MAX_PIXELS and max(jpeg_size) <= MAX_SIDE
    if jpeg_size and is_within_limits and read_jpeg_orientation(encoded) == 1:
        size = ImageSize(*jpeg_size)
        return NormalizedImage(encoded, size, Header(size, size, 1))
    with open_image(encoded) as image:
        header, pixel_count = get_header(image, encoded), image.width * image.height
        unchanged = NormalizedImage(encoded, header.stored, header)
        is_usable = not header.is_rotated and is_tensorflow_readable(image, encoded)
        # A 16-bit PNG that is too large to re-encode here is stretched by `decode_image` during training.
        if is_usable and (get_bit_depth(image, encoded) == 8 or pixel_count > MAX_REENCODED_PIXELS):
            return unchanged
        max_pixels = max_rotated_pixels if header.is_rotated else MAX_REENCODED_PIXELS
        if pixel_count > max_pixels and jpeg_size:
            scale = 2 if pixel_count <= 4 * max_pixels else 4
            image.draft(None, (max(1, image.width // scale), max(1, image.height // scale)))
        elif pixel_count > max_pixels:
            reason = "with an EXIF rotation" if header.is_rotated else "that TensorFlow cannot read"
            raise ImageError(
                f"is a kind of {image.format} {reason}, and over the limit of {max_pixels // 10**6} megapixels for "
                f"re-encoding: save it {'upright ' * header.is_rotated}as PNG or JPEG"
            )
        orientation = get_pending_orientation(image, encoded)
        with LARGE_IMAGE_LOCK if pixel_count > max_pixels // 4 else nullcontext():
            pixels = load_8_bit(image, encoded)
            window = pixels.info.get(WINDOW_KEY)
            if is_usable and not window:
                return unchanged
            pixels = transpose_image(pixels, orientation)
            result = _encode_jpeg(pixels, image) if jpeg_size else _encode_png(pixels, window)
            size = ImageSize(*pixels.size)
            pixels.close()  # Frees the memory before another thread takes the lock.
            image.close()
        return NormalizedImage(result, size, header, bool(window))


def _encode_jpeg(pixels: Image.Image, source: Image.Image) -> bytes:
    is_subsampled = JpegImagePlugin.get_sampling(source) == _SUBSAMPLING_420
    subsampling = _SUBSAMPLING_420 if is_subsampled else _SUBSAMPLING_444
    pixels.save(output := io.BytesIO(), "JPEG", quality=JPEG_QUALITY, subsampling=subsampling, xmp=b"")
    return output.getvalue()


def _encode_png(pixels: Image.Image, window: str | None) -> bytes:
    text_chunks = PngImagePlugin.PngInfo()
    if window:
        text_chunks.add_text(WINDOW_KEY, window)
    pixels = pixels if pixels.mode in _PNG_MODES else pixels.convert("RGB")
    pixels.save(output := io.BytesIO(), "PNG", compress_level=1, pnginfo=text_chunks)
    return output.getvalue()
