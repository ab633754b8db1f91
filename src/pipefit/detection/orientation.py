"""Reads the orientation that EXIF or XMP gives an image. `serving.orientation_ops` does the same in TensorFlow."""

import re
import struct
from contextlib import suppress
from typing import NamedTuple

from PIL import ExifTags, Image

from pipefit.detection.convention import Box
from pipefit.detection.image_structure import iter_jpeg_app1_segments
from pipefit.detection.images import ImageSize, open_image

EXIF_PREFIX = b"Exif\0\0"
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
XMP_ORIENTATION_PATTERN = 'tiff:Orientation(?:="|>)([0-9])'
TIFF_SHORT, TIFF_LONG = 3, 4
IFD_ENTRY_BYTES = 12

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_XMP_ORIENTATION = re.compile(XMP_ORIENTATION_PATTERN.encode())


class Header(NamedTuple):
    stored: ImageSize
    upright: ImageSize
    orientation: int  # 1 is upright. 5 to 8 exchange width and height.

    @property
    def is_rotated(self) -> bool:
        """True for a mirrored image too."""
        return self.orientation != 1


def parse_header(encoded: bytes) -> Header:
    with open_image(encoded) as image:
        return get_header(image, encoded)


def get_header(image: Image.Image, encoded: bytes) -> Header:
    """`image` is `encoded`, opened and not yet loaded."""
    size, orientation = ImageSize(*image.size), _read_orientation(image, encoded)
    if image.format == "TIFF":  # Pillow reports the upright size, and transposes the pixels as it loads them.
        return Header(transpose_size(size, orientation), size, orientation)
    return Header(size, transpose_size(size, orientation), orientation)


def get_pending_orientation(image: Image.Image, encoded: bytes) -> int:
    """The orientation that remains to be applied after `image.load()`."""
    return 1 if image.format == "TIFF" else _read_orientation(image, encoded)


def transpose_size(size: ImageSize, orientation: int) -> ImageSize:
    return ImageSize(size.height, size.width) if orientation > 4 else size


def transpose_image(image: Image.Image, orientation: int) -> Image.Image:
    """Maps stored pixels to upright pixels."""
    return image if orientation == 1 else image.transpose(_TO_UPRIGHT[orientation])


def transpose_box(box: Box, orientation: int) -> Box:
    """Maps a box on the stored pixels to the upright pixels."""
    left, top, right, bottom = (box.ymin, box.xmin, box.ymax, box.xmax) if orientation > 4 else box
    if orientation in (2, 3, 6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (3, 4, 7, 8):
        top, bottom = 1 - bottom, 1 - top
    return Box(left, top, right, bottom)


def read_jpeg_orientation(encoded: bytes) -> int:
    """Runs on every imported JPEG, where opening it with Pillow would cost more than the rest of the import."""
    exif = xmp = b""
    for segment in iter_jpeg_app1_segments(encoded):
        if segment.startswith(EXIF_PREFIX):
            exif += segment.removeprefix(EXIF_PREFIX)
        elif segment.startswith(XMP_PREFIX):
            xmp += segment
    return _parse_orientation(exif, xmp)


def _read_orientation(image: Image.Image, encoded: bytes) -> int:
    if image.format in ("JPEG", "MPO"):
        return read_jpeg_orientation(encoded)
    if image.format == "TIFF":
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(orientation) if orientation in _TO_UPRIGHT else 1
    # Of a PNG, `info` holds the chunks before the pixel data. Browsers ignore a later eXIf chunk too.
    exif = image.info.get("exif")
    if not isinstance(exif, bytes):
        exif = b""
        with suppress(ValueError):  # ImageMagick's form: three header lines, then hexadecimal.
            exif = bytes.fromhex("".join(image.info.get("Raw profile type exif", "").split("\n")[3:]))
    xmp = image.info.get("XML:com.adobe.xmp") or image.info.get("xmp") or b""
    return _parse_orientation(exif, xmp.encode() if isinstance(xmp, str) else xmp)


def _parse_orientation(exif: bytes, xmp: bytes) -> int:
    """EXIF takes precedence over XMP. Corrupt metadata counts as absent, as in image viewers."""
    orientation = _parse_exif_orientation(exif) if exif else None
    if orientation is None and (match := _XMP_ORIENTATION.search(xmp)):
        orientation = int(match[1])
    return orientation if orientation in _TO_UPRIGHT else 1


def _parse_exif_orientation(exif: bytes) -> int | None:
    tiff = exif.removeprefix(EXIF_PREFIX).removeprefix(EXIF_PREFIX)
    if byte_order := {b"II": "<", b"MM": ">"}.get(tiff[:2]):
        with suppress(struct.error):
            (ifd_offset,) = struct.unpack_from(f"{byte_order}I", tiff, 4)
            (entry_count,) = struct.unpack_from(f"{byte_order}H", tiff, ifd_offset)
            for index in range(entry_count):
                offset = ifd_offset + 2 + index * IFD_ENTRY_BYTES
                tag, value_type, _, value = struct.unpack_from(f"{byte_order}HHI4s", tiff, offset)
                if tag == ExifTags.Base.Orientation and value_type in (TIFF_SHORT, TIFF_LONG):
                    return int(struct.unpack_from(byte_order + ("H" if value_type == TIFF_SHORT else "I"), value)[0])
    return None
