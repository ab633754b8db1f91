"""Reads and applies an image's orientation with TensorFlow ops alone, by the rules of `detection.orientation`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from PIL import ExifTags

from pipefit.detection.orientation import (
    EXIF_PREFIX,
    IFD_ENTRY_BYTES,
    TIFF_LONG,
    TIFF_SHORT,
    XMP_ORIENTATION_PATTERN,
    XMP_PREFIX,
)

JPEG_SIGNATURE, PNG_SIGNATURE, WEBP_SIGNATURE = b"\xff\xd8", b"\x89PNG\r\n\x1a\n", b"RIFF"

_MAX_SEGMENTS = 10_000  # Bounds the time that a corrupt file takes.
_JPEG_APP1, _JPEG_SCAN = 0xE1, 0xDA
_WEBP_EXIF_FLAG, _WEBP_XMP_FLAG = 8, 4
_ABSENT = -1
_EXIF, _XMP, _RAW_PROFILE = range(3)

# From a segment's offset to the next segment's offset, and this one's EXIF, XMP and ImageMagick profile.
_SegmentReader = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def has_prefix(data: tf.Tensor, prefix: bytes) -> tf.Tensor:
    return tf.strings.substr(data, 0, len(prefix)) == prefix


def read_orientation(encoded: tf.Tensor) -> tf.Tensor:
    """An int32 from 1 to 8. It is 1 for anything but a JPEG, PNG or WebP with a valid orientation."""
    readers = (
        (JPEG_SIGNATURE, lambda: _collect_metadata(encoded, 2, lambda offset: _read_jpeg_segment(encoded, offset))),
        (PNG_SIGNATURE, lambda: _collect_metadata(encoded, 8, lambda offset: _read_png_chunk(encoded, offset))),
        (WEBP_SIGNATURE, lambda: _collect_metadata(encoded, 12, lambda offset: _read_webp_chunk(encoded, offset))),
    )
    metadata = tf.case([(has_prefix(encoded, signature), read) for signature, read in readers], _create_no_metadata)
    return tf.cond(tf.reduce_all(metadata == b""), lambda: tf.constant(1), lambda: _parse_orientation(metadata))


def transpose_image(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Maps stored pixels, of shape (height, width, channels), to upright pixels."""
    image = tf.transpose(image, tf.where(orientation > 4, [1, 0, 2], [0, 1, 2]))
    flipped_axes = tf.gather([[0, 0], [0, 1], [1, 1], [1, 0]], (orientation - 1) % 4)
    return tf.reverse(image, tf.where(flipped_axes)[:, 0])


def _create_no_metadata() -> tf.Tensor:
    return tf.constant([b""] * 3)


def _collect_metadata(encoded: tf.Tensor, start: int, read_segment: _SegmentReader) -> tf.Tensor:
    def append_segment(offset: tf.Tensor, metadata: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        next_offset, segment_metadata = read_segment(offset)
        return tf.ensure_shape(next_offset, []), tf.ensure_shape(metadata + segment_metadata, [3])

    end = _get_length(encoded)
    initial = (tf.constant(start, tf.int64), _create_no_metadata())
    return tf.while_loop(lambda offset, _: offset < end, append_segment, initial, maximum_iterations=_MAX_SEGMENTS)[1]


def _read_jpeg_segment(encoded: tf.Tensor, offset: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    first_byte, marker, length_high, length_low = tf.unstack(_read_bytes(encoded, offset, 4), 4)
    is_marker = (first_byte == 0xFF) & (marker != 0) & (marker != 0xFF) & (marker // 8 != 0xD0 // 8)
    length = 256 * length_high + length_low
    payload = _read_substring(encoded, offset + 4, tf.where(is_marker & (marker == _JPEG_APP1), length - 2, 0))
    exif = tf.where(has_prefix(payload, EXIF_PREFIX), _read_substring(payload, len(EXIF_PREFIX), length), b"")
    xmp = tf.where(has_prefix(payload, XMP_PREFIX), payload, b"")
    segment_end = tf.where(marker == _JPEG_SCAN, _get_length(encoded), offset + 2 + length)
    return tf.where(is_marker, segment_end, offset + 1), tf.stack([exif, xmp, b""])


def _read_png_chunk(encoded: tf.Tensor, offset: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    length = _to_integer(_read_bytes(encoded, offset, 4), is_little_endian=False)
    chunk_type = _read_substring(encoded, offset + 4, 4)
    is_pixel_data = chunk_type == b"IDAT"
    payload = _read_substring(encoded, offset + 8, tf.where(is_pixel_data, tf.zeros_like(length), length))
    is_text = tf.reduce_any(chunk_type == [b"tEXt", b"zTXt", b"iTXt"])
    keywords = (b"exif\0", b"XML:com.adobe.xmp\0", b"Raw profile type exif\0")
    has_keyword = is_text & tf.stack([has_prefix(payload, keyword) for keyword in keywords])
    has_keyword &= tf.stack([chunk_type == b"tEXt", True, True])  # Pillow once wrote EXIF as a tEXt chunk.
    content = tf.cond(tf.reduce_any(has_keyword), lambda: _decode_png_text(chunk_type, payload), lambda: payload)
    metadata = tf.where(has_keyword | ((chunk_type == b"eXIf") & [True, False, False]), content, b"")
    return tf.where(is_pixel_data, _get_length(encoded), offset + 12 + length), metadata


def _decode_png_text(chunk_type: tf.Tensor, payload: tf.Tensor) -> tf.Tensor:
    # In RE2, \C matches any byte, where `.` matches only valid UTF-8.
    text = tf.strings.regex_replace(payload, r"^\C*?\x00", "")
    is_international = chunk_type == b"iTXt"
    is_compressed = (chunk_type == b"zTXt") | (is_international & has_prefix(text, b"\1"))
    text = tf.where(is_international, tf.strings.regex_replace(text, r"^\C\C\C*?\x00\C*?\x00", ""), text)
    text = tf.where(chunk_type == b"zTXt", tf.strings.regex_replace(text, r"^\C", ""), text)
    return tf.cond(is_compressed, lambda: tf.io.decode_compressed(text, "ZLIB"), lambda: text)


def _read_webp_chunk(encoded: tf.Tensor, offset: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    length = _to_integer(_read_bytes(encoded, offset + 4, 4), is_little_endian=True)
    flags = tf.where(_read_substring(encoded, 12, 4) == b"VP8X", _read_bytes(encoded, 20, 1), 0)
    is_declared = tf.bitwise.bitwise_and(flags, [_WEBP_EXIF_FLAG, _WEBP_XMP_FLAG, 0]) != 0
    is_match = is_declared & (_read_substring(encoded, offset, 4) == [b"EXIF", b"XMP ", b""])
    payload = _read_substring(encoded, offset + 8, tf.where(tf.reduce_any(is_match), length, 0))
    return offset + 8 + length + length % 2, tf.where(is_match, payload, b"")


def _parse_orientation(metadata: tf.Tensor) -> tf.Tensor:
    exif = tf.cond(
        metadata[_EXIF] == b"",
        lambda: _decode_raw_profile(metadata[_RAW_PROFILE]),
        lambda: tf.io.decode_raw(metadata[_EXIF], tf.uint8),
    )
    orientation = _parse_exif_orientation(exif)
    xmp_digit = tf.strings.regex_replace(metadata[_XMP], rf"^(?:\C*?{XMP_ORIENTATION_PATTERN})?\C*", r"\1", False)
    orientation = tf.where(orientation == _ABSENT, _read_bytes(xmp_digit, 0, 1)[0] - ord("0"), orientation)
    return tf.cast(tf.where((orientation >= 1) & (orientation <= 8), orientation, 1), tf.int32)


def _decode_raw_profile(profile: tf.Tensor) -> tf.Tensor:
    """ImageMagick's form of EXIF: three header lines, then hexadecimal."""
    digits = tf.io.decode_raw(tf.strings.regex_replace(profile, r"^(?:\C*?\n){3}|\s", ""), tf.uint8)
    nibbles = tf.cast(digits, tf.int32) % 16 + 9 * tf.cast(digits > ord("9"), tf.int32)
    pairs = tf.reshape(nibbles[: tf.size(nibbles) // 2 * 2], [-1, 2])
    return tf.cast(16 * pairs[:, 0] + pairs[:, 1], tf.uint8)


def _parse_exif_orientation(exif: tf.Tensor) -> tf.Tensor:
    """`exif` is a uint8 vector. Returns _ABSENT if its first IFD has no orientation."""
    tiff = tf.cast(exif, tf.int64)
    for _ in range(2):
        is_prefixed = tf.reduce_all(_slice_padded(tiff, 0, len(EXIF_PREFIX)) == list(EXIF_PREFIX))
        tiff = tiff[tf.where(is_prefixed, len(EXIF_PREFIX), 0) :]
    is_little_endian, is_big_endian = (tf.reduce_all(_slice_padded(tiff, 0, 2) == ord(mark)) for mark in "IM")
    ifd_offset = _to_integer(_slice_padded(tiff, 4, 4), is_little_endian)
    entry_count = _to_integer(_slice_padded(tiff, ifd_offset, 2), is_little_endian)
    table = tiff[ifd_offset + 2 : ifd_offset + 2 + entry_count * IFD_ENTRY_BYTES]
    entries = tf.reshape(table[: tf.size(table) // IFD_ENTRY_BYTES * IFD_ENTRY_BYTES], [-1, IFD_ENTRY_BYTES])
    tags, types, shorts, longs = (
        _to_integer(entries[:, start:end], is_little_endian) for start, end in ((0, 2), (2, 4), (8, 10), (8, 12))
    )
    is_match = (tags == int(ExifTags.Base.Orientation)) & ((types == TIFF_SHORT) | (types == TIFF_LONG))
    matches = tf.where(types == TIFF_SHORT, shorts, longs)[is_match & (is_little_endian | is_big_endian)]
    return tf.concat([matches, [_ABSENT]], axis=0)[0]


def _get_length(data: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(data), tf.int64)


def _read_substring(data: tf.Tensor, offset: Any, length: Any) -> tf.Tensor:
    """Unlike `tf.strings.substr`, accepts an `offset` past the end, and reads nothing for a negative `length`."""
    offset = tf.minimum(tf.cast(offset, tf.int64), _get_length(data))
    return tf.strings.substr(data, offset, tf.maximum(tf.cast(length, tf.int64), 0))


def _read_bytes(data: tf.Tensor, offset: Any, count: int) -> tf.Tensor:
    """`count` int64 values. Those past the end of `data` are 0."""
    padded = tf.strings.substr(_read_substring(data, offset, count) + bytes(count), 0, count)
    return tf.ensure_shape(tf.cast(tf.io.decode_raw(padded, tf.uint8), tf.int64), [count])


def _slice_padded(vector: tf.Tensor, offset: Any, count: int) -> tf.Tensor:
    return tf.pad(vector[offset : offset + count], [[0, count]])[:count]


def _to_integer(byte_values: tf.Tensor, is_little_endian: Any) -> tf.Tensor:
    """Combines the last axis into unsigned integers."""
    weights = 256 ** tf.range(tf.shape(byte_values, tf.int64)[-1])
    return tf.reduce_sum(byte_values * tf.where(is_little_endian, weights, weights[::-1]), axis=-1)
