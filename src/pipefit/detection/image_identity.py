"""What identifies an image without decoding it: a digest that ignores metadata, and the source name in an export."""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

# What libjpeg writes by default. With this prefix, a JPEG that has no other metadata hashes as its own bytes do.
_JPEG_PREFIX = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_JPEG_METADATA_MARKERS = {0xFE, *range(0xE0, 0xF0)}
_JPEG_SCAN_MARKER = 0xDA
_JPEG_END = re.compile(rb"\xff\xd9")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_WEBP_METADATA_CHUNKS = (b"VP8X", b"ICCP", b"EXIF", b"XMP ")

# An export that was uploaded and exported again has several suffixes. The first one ends the source name.
_ROBOFLOW_NAME = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?|avif|heic))*[._]rf[._][0-9a-z]{16,}", re.IGNORECASE)
_GENERIC_WORDS = re.compile(
    r"(images?|img|im|photos?|pictures?|pic|frames?|dsc[fn]?|dji|gopr|p|download|untitled|unnamed|screenshot|capture"
    r"|snapshot|file|sample|scan|copy|maxres|hq|default)*"
)
_MAX_COUNTER_DIGITS = 7  # A longer number is a timestamp or an identifier.


class SourceName(NamedTuple):
    name: str
    is_counter: bool  # Such as `0001` or `IMG_0042`, which unrelated photos can share.


def parse_source_name(filename: str) -> SourceName | None:
    """The NAME of Roboflow's `NAME_jpg.rf.HASH.jpg`. None for other files, and for a NAME such as `image`."""
    match = _ROBOFLOW_NAME.match(re.split(r"[/\\]", filename[-1024:])[-1])
    if not match:
        return None
    name = match[1]
    if not _GENERIC_WORDS.fullmatch(re.sub(r"[\W\d_]", "", name.lower())):
        return SourceName(name, is_counter=False)
    digit_count = sum(map(str.isdigit, name))
    return SourceName(name, is_counter=digit_count <= _MAX_COUNTER_DIGITS) if digit_count else None


def digest_image(encoded: bytes) -> bytes:
    """The SHA-256 of a JPEG, PNG or WebP file without its metadata, or of any other file as it is."""
    digest = hashlib.sha256()
    view = memoryview(encoded)
    if encoded.startswith(b"\xff\xd8\xff"):
        parts = _strip_jpeg_metadata(view)
    elif encoded.startswith(_PNG_SIGNATURE):
        parts = _strip_png_metadata(view)
    elif encoded.startswith(b"RIFF") and encoded[8:12] == b"WEBP":
        parts = _strip_webp_metadata(view)
    else:
        parts = iter([view])
    for part in parts:
        digest.update(part)
    return digest.digest()


def _strip_jpeg_metadata(view: memoryview) -> Iterator[bytes | memoryview]:
    yield _JPEG_PREFIX
    start = 2
    while start + 4 <= len(view) and view[start] == 0xFF and view[start + 1] != _JPEG_SCAN_MARKER:
        if view[start + 1] == 0xFF:  # A fill byte.
            start += 1
            continue
        end = start + 2 + int.from_bytes(view[start + 2 : start + 4])
        if view[start + 1] not in _JPEG_METADATA_MARKERS:
            yield view[start:end]
        start = end
    end_marker = _JPEG_END.search(view, start)  # Phones append metadata and previews after it.
    yield view[start : end_marker.end() if end_marker else None]


def _strip_png_metadata(view: memoryview) -> Iterator[bytes | memoryview]:
    yield _PNG_SIGNATURE
    start, chunk_type = len(_PNG_SIGNATURE), b""
    while start < len(view) and chunk_type != b"IEND":
        end = start + 12 + int.from_bytes(view[start : start + 4])
        if (chunk_type := bytes(view[start + 4 : start + 8])) in _PNG_PIXEL_CHUNKS:
            yield view[start:end]
        start = end


def _strip_webp_metadata(view: memoryview) -> Iterator[bytes | memoryview]:
    start, chunks = 12, []
    while start + 8 <= len(view):
        size = int.from_bytes(view[start + 4 : start + 8], "little")
        end = start + 8 + size + size % 2
        if bytes(view[start : start + 4]) not in _WEBP_METADATA_CHUNKS:
            chunks.append(view[start:end])
        start = end
    yield b"RIFF" + (4 + sum(map(len, chunks))).to_bytes(4, "little") + b"WEBP"
    yield from chunks
