"""Checks the structure of JPEG and PNG files as strictly as TensorFlow does. Pillow forgives more."""

import re
import struct
import zlib
from collections.abc import Iterator

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_ORDINARY_FRAMES = {0xC0, 0xC1, 0xC2}  # Baseline, extended and progressive.
_JPEG_TABLES_AND_NOTES = {0xC4, 0xCC, 0xDB, 0xDC, 0xDD, 0xFE, *range(0xE0, 0xF0)}
_JPEG_SCAN, _JPEG_END, _JPEG_APP1 = 0xDA, 0xD9, 0xE1

_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# The first column and row of each pass of an interlaced image, and the steps between its columns and rows.
_PNG_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_STEP_BYTES = 1 << 16


def _jpeg_markers(encoded: bytes) -> Iterator[tuple[int, int]]:
    """Each marker, and the position of the segment that follows it."""
    position = 2
    while match := _JPEG_MARKER.search(encoded, position):
        position = match.end()
        yield encoded[position - 1], position
        position += int.from_bytes(encoded[position : position + 2])


def ordinary_jpeg_size(encoded: bytes) -> tuple[int, int] | None:
    """None for anything else, such as the lossless and arithmetic kinds that not every build of libjpeg reads."""
    for marker, at in _jpeg_markers(encoded) if encoded.startswith(b"\xff\xd8\xff") else ():
        if marker in _JPEG_FRAMES:
            ordinary = marker in _JPEG_ORDINARY_FRAMES and encoded[at + 2 : at + 3] == b"\x08" and at + 7 < len(encoded)
            return struct.unpack_from(">HH", encoded, at + 3)[::-1] if ordinary else None
    return None


def iter_jpeg_app1_segments(encoded: bytes) -> Iterator[bytes]:
    """Yields the payload of each APP1 segment before the first scan. They hold the EXIF and XMP data."""
    for marker, offset in _jpeg_markers(encoded):
        if marker == _JPEG_SCAN:
            return
        if marker == _JPEG_APP1:
            yield encoded[offset + 2 : offset + int.from_bytes(encoded[offset : offset + 2])]


def jpeg_coefficient_bytes(encoded: bytes) -> int:
    """What libjpeg holds for the whole image, at any scale: nothing for one scan, and two bytes a sample for more."""
    frame, kind = b"", 0
    for marker, at in _jpeg_markers(encoded):
        if marker in _JPEG_FRAMES:
            frame, kind = encoded[at + 3 : at + int.from_bytes(encoded[at : at + 2])], marker
        elif marker == _JPEG_SCAN:
            if kind in (0xC0, 0xC1) and encoded[at + 2 : at + 3] == frame[4:5]:  # It has every component.
                return 0
            break
    height, width = struct.unpack_from(">HH", frame)
    across, down = zip(*(divmod(sampling, 16) for sampling in frame[6::3]), strict=True)
    samples = (width + 32) * (height + 32) * sum(x * y for x, y in zip(across, down, strict=True))
    return (2 if kind in _JPEG_ORDINARY_FRAMES else 4) * samples // max(1, max(across) * max(down))


def check_jpeg(encoded: bytes) -> None:
    """Raises ValueError. Pillow stops at the last row, but TensorFlow reads on to the end marker."""
    frames = 0
    for marker, _ in _jpeg_markers(encoded):
        if marker == _JPEG_END:
            return
        frames += marker in _JPEG_FRAMES
        if frames > 1 or not (marker in _JPEG_FRAMES or marker == _JPEG_SCAN or marker in _JPEG_TABLES_AND_NOTES):
            raise ValueError("the JPEG data is corrupt")
    raise ValueError("the JPEG data is truncated")


def check_png(encoded: bytes) -> None:
    """Raises ValueError. It inflates every row and keeps none, so it needs no room for the pixels."""
    rows = _png_row_lengths(encoded)
    to_next_row = 0
    for data in _png_inflated(encoded):
        while to_next_row < len(data):
            length = next(rows, None)
            if length is None or data[to_next_row] > 4:  # A row begins with the number of its filter.
                raise ValueError("the PNG data is corrupt")
            to_next_row += length
        to_next_row -= len(data)
    if to_next_row or next(rows, None):
        raise ValueError("the PNG data is truncated")


def _png_row_lengths(encoded: bytes) -> Iterator[int]:
    width, height, depth, colour, _, _, interlaced = struct.unpack_from(">IIBBBBB", encoded, 16)
    for x, y, x_step, y_step in _PNG_PASSES if interlaced else ((0, 0, 1, 1),):
        if columns := len(range(x, width, x_step)):
            yield from (1 + (columns * _PNG_CHANNELS[colour] * depth + 7) // 8 for _ in range(y, height, y_step))


def _png_inflated(encoded: bytes) -> Iterator[bytes]:
    stream = zlib.decompressobj(0)
    try:
        for chunk in _png_data_chunks(encoded):
            for start in range(0, len(chunk), _STEP_BYTES):
                yield stream.decompress(chunk[start : start + _STEP_BYTES], _STEP_BYTES)
                while stream.unconsumed_tail and not stream.eof:
                    yield stream.decompress(stream.unconsumed_tail, _STEP_BYTES)
        yield stream.flush()
    except zlib.error:
        raise ValueError("the PNG data is corrupt") from None
    if not stream.eof:
        raise ValueError("the PNG data is truncated")


def _png_data_chunks(encoded: bytes) -> list[memoryview]:
    view, position = memoryview(encoded), 8
    order, chunks = b"", []
    while not order.endswith(b"IEND"):
        name = encoded[position + 4 : position + 8]
        end = position + 8 + int.from_bytes(encoded[position : position + 4])
        if end + 4 > len(encoded):
            raise ValueError("the PNG data is truncated")
        critical = name[:1].isupper()
        sound = not critical or zlib.crc32(view[position + 4 : end]) == int.from_bytes(encoded[end : end + 4])
        if not (sound and name.isalpha() and name[2:3].isupper()):
            raise ValueError("the PNG data is corrupt")
        if name == b"IDAT":
            chunks.append(view[position + 8 : end])
        seen = name if critical else b"-"
        order += b"" if order.endswith(seen) and seen in (b"IDAT", b"-") else seen
        position = end + 4
    palette = b"PLTE-?" if encoded[25] == 3 else b"(PLTE-?)?"
    known_methods = encoded[26:29] in (b"\0\0\0", b"\0\0\1") and encoded[8:12] == b"\0\0\0\x0d"
    if not (known_methods and re.fullmatch(b"IHDR-?" + palette + b"IDAT-?IEND", order)):
        raise ValueError("the PNG data is corrupt")
    return chunks
