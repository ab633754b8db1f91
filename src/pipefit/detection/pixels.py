"""From an encoded image to the model's input, with Pillow. `serving.image_ops` does it with TensorFlow."""

import io
from contextlib import closing

from PIL import Image

from pipefit.detection.bit_depth import get_bit_depth, load_8_bit
from pipefit.detection.image_structure import jpeg_coefficient_bytes, ordinary_jpeg_size
from pipefit.detection.images import ImageSize, open_image
from pipefit.detection.orientation import get_pending_orientation, transpose_image, transpose_size

_STRIP_PIXELS = 1 << 18
_DECODER_BYTES = 4 << 20  # Tables, a few rows, and the strips.
# What a decoder holds for each pixel beside Pillow's own image, from measurements of its hungriest variant.
_WORKING_BYTES = {"PNG": 12, "GIF": 8, "BMP": 4, "PPM": 12, "TIFF": 12, "WEBP": 17, "AVIF": 20, "JPEG2000": 28}


def sample_photo() -> bytes:
    """An image that any working model takes."""
    Image.linear_gradient("L").convert("RGB").save(photo := io.BytesIO(), "JPEG")
    return photo.getvalue()


def upright_pixels(encoded: bytes, size: ImageSize, *, stretch_contrast: bool = True) -> tuple[Image.Image, ImageSize]:
    """The upright image as 8-bit RGB, resized to `size`; and its own upright size. It is transposed once it is small.

    `stretch_contrast=False` is for a model that was trained on the high bytes of 16-bit images.
    """
    with open_image(encoded) as image, closing(image):  # Only closing frees the pixels for certain.
        orientation = get_pending_orientation(image, encoded)
        own_size, stored_size = transpose_size(ImageSize(*image.size), orientation), transpose_size(size, orientation)
        _decode_small(image, encoded, stored_size)
        small = _stretched(load_8_bit(image, encoded, stretch_contrast=stretch_contrast), stored_size)
    return transpose_image(small, orientation), own_size


def opening_bytes(encoded: bytes) -> int:
    """The most memory that `decoding_bytes` takes. A decoder may copy the file and the canvas."""
    canvas = 0  # Pillow paints an animation's background as it opens it.
    if encoded.startswith(b"GIF8"):
        canvas = int.from_bytes(encoded[6:8], "little") * int.from_bytes(encoded[8:10], "little")
    elif encoded.startswith(b"\x89PNG") and b"acTL" in encoded[: encoded.find(b"IDAT")]:
        canvas = 8 * int.from_bytes(encoded[16:20]) * int.from_bytes(encoded[20:24])
    return 2 * (len(encoded) + canvas)


def decoding_bytes(encoded: bytes, size: ImageSize) -> int:
    """The most memory that `upright_pixels` takes, from the header alone."""
    with open_image(encoded) as image:
        size = transpose_size(size, get_pending_orientation(image, encoded))
        _decode_small(image, encoded, size)
        pixels = image.width * image.height
        if image.format in ("JPEG", "MPO"):
            working = jpeg_coefficient_bytes(encoded)
        elif image.format == "PNG" and not getattr(image, "is_animated", False):
            working = 0
        else:
            working = len(encoded) + pixels * _WORKING_BYTES[str(image.format)]
        decoded = pixels * (1 if image.mode in ("1", "L", "P") else 4)
        if get_bit_depth(image, encoded) > 8:  # A colour image is decoded again for its low bytes.
            decoded += pixels * {"I": 1, "I;16": 0, "I;16B": 0}.get(image.mode, 4)
        # Resizing goes across and then down, and its result is copied as it is turned and handed on.
        resizing = 4 * size.width * (image.height + 4 * size.height)
        return working + decoded + resizing + _DECODER_BYTES


def _decode_small(image: Image.Image, encoded: bytes, size: ImageSize) -> None:
    """Has a large JPEG decoded at a half, a quarter or an eighth. The rare lossless kind cannot be."""
    if ordinary_jpeg_size(encoded):
        image.draft(None, size)


def _stretched(image: Image.Image, size: ImageSize) -> Image.Image:
    return (image if image.mode == "RGB" else _narrow_rgb(image, size.width)).resize(size, Image.Resampling.BILINEAR)


def _narrow_rgb(image: Image.Image, width: int) -> Image.Image:
    """Converts a strip at a time, so that a large image is never held twice."""
    narrow, rows = Image.new("RGB", (width, image.height)), max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        strip.info.pop("transparency", None)
        narrow.paste(strip.convert("RGB").resize((width, strip.height), Image.Resampling.BILINEAR), (0, top))
    return narrow
