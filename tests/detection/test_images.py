import io
import random
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from pipefit.detection.images import ImageError, check_decodes, open_image
from pipefit.detection.normalization import normalize_image
from tests.data_cases import encode

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")

PHOTO = Image.fromarray(np.random.RandomState(0).randint(0, 255, (6, 8, 3), np.uint8)).resize((41, 30))
FRAMES = {"save_all": True, "append_images": [PHOTO.rotate(180)]}


def png_chunk(name, data):
    return len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)


def png(width, height, rows, interlaced=False):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(rows, 1)) + png_chunk(b"IEND", b"")


def interlaced_png():
    passes = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
    rows = (row for x, y, across, down in passes for row in np.asarray(PHOTO)[y::down, x::across])
    return png(*PHOTO.size, b"".join(b"\0" + row.tobytes() for row in rows), interlaced=True)


KEPT = {
    **{f"JPEG {mode}": encode(PHOTO.convert(mode)) for mode in ("L", "RGB", "CMYK")},
    **{f"PNG {mode}": encode(PHOTO.convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    "progressive JPEG": encode(PHOTO, progressive=True),
    "JPEG with restarts": encode(PHOTO, restart_marker_blocks=1),
    "JPEG with a trailer": encode(PHOTO) + b"\xff\x01 a phone's video",
    "two-picture JPEG": encode(PHOTO, "MPO", **FRAMES),
    "interlaced PNG": interlaced_png(),
    "animated PNG": encode(PHOTO, "PNG", **FRAMES),
    "BMP": encode(PHOTO, "BMP"),
    "WebP": encode(PHOTO, "WEBP"),
    "WebP with alpha": encode(PHOTO.convert("LA").convert("RGBA"), "WEBP", lossless=True),
}
REENCODED = {
    **{f"TIFF {mode}": encode(PHOTO.convert(mode), "TIFF") for mode in ("L", "RGB", "CMYK")},
    **{f"BMP {mode}": encode(PHOTO.convert(mode), "BMP") for mode in ("1", "P")},
    "BMP with a trailer": encode(PHOTO, "BMP") + b"\0" * 9,
    "GIF": encode(PHOTO, "GIF", **FRAMES),
    "animated WebP": encode(PHOTO, "WEBP", **FRAMES),
}
IMAGES = KEPT | REENCODED


@pytest.fixture(scope="module")
def decode():
    import tensorflow as tf

    return lambda encoded: tf.io.decode_image(encoded, channels=3, expand_animations=False).numpy()


@pytest.mark.parametrize("name", IMAGES)
def test_tensorflow_gets_the_pixels_that_a_viewer_shows(decode, name):
    encoded, size, *_ = normalize_image(IMAGES[name])
    check_decodes(encoded)
    assert (encoded == IMAGES[name], size) == (name in KEPT, PHOTO.size)
    shown = np.asarray(Image.open(io.BytesIO(IMAGES[name])).convert("RGB"), int)
    assert np.abs(decode(encoded) - shown).max() <= (8 if "JPEG" in name else 0)  # Two ways to round a DCT.


def with_true_checksums(content):
    chunks, at = [], 8
    while at + 12 + (length := int.from_bytes(content[at : at + 4])) <= len(content):
        chunks.append(png_chunk(content[at + 4 : at + 8], content[at + 8 : at + 8 + length]))
        at += 12 + length
    return content[:8] + b"".join(chunks) + content[at:]


def damaged(content, rng):
    at = rng.randrange(min(len(content), rng.choice([60, 700, len(content)])))
    flipped = content[:at] + bytes([rng.choice([255, rng.randrange(256)])]) + content[at + 1 :]
    result = rng.choice([flipped, flipped, content[: -rng.randrange(1, 20)], content[:at] + content[at + 9 :]])
    return with_true_checksums(result) if content[1:4] == b"PNG" and rng.random() < 0.7 else result


@pytest.mark.parametrize("name", IMAGES)
def test_whatever_passes_decodes_in_tensorflow(decode, name):
    rng, refused = random.Random(name), 0
    for _ in range(120):
        content = damaged(IMAGES[name], rng)
        try:
            with open_image(content) as image:
                if np.prod(image.size) > 200_000:  # Sound, but slow.
                    continue
            encoded, size, *_ = normalize_image(content)
            check_decodes(encoded)
        except ImageError:
            refused += 1
        else:
            assert decode(encoded).shape == (size.height, size.width, 3)
    assert refused


def test_a_large_png_is_checked_without_room_for_its_pixels():
    encoded = png(4000, 3000, bytes(3000 * (1 + 3 * 4000)))
    tracemalloc.start()
    try:
        check_decodes(encoded)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
    with pytest.raises(ImageError, match="truncated"):
        check_decodes(png(4000, 3000, bytes(2999 * (1 + 3 * 4000))))


def jpeg_claiming(width, height):
    at = KEPT["JPEG RGB"].index(b"\xff\xc0") + 5
    return KEPT["JPEG RGB"][:at] + struct.pack(">HH", height, width) + KEPT["JPEG RGB"][at + 4 :]


@pytest.mark.parametrize(
    ("encoded", "cause"),
    [
        (png(12_000, 12_000, b""), "12000x12000 pixels, over the limit of 130 megapixels"),
        (png(10**6, 10**6, b""), "over the limit of 130 megapixels"),
        (png(70_000, 1, b""), "a side"),
        (jpeg_claiming(12_000, 12_000), "over the limit of 130 megapixels"),
        (encode(Image.new("1", (5000, 4000)), "TIFF"), "TIFF .* save it as PNG or JPEG"),
        (encode(PHOTO.convert("F"), "TIFF"), "32-bit"),
        (b"images/cat.jpg", "no known format, starting b'images/c'"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_from_the_header(encoded, cause):
    with pytest.raises(ImageError, match=cause):
        normalize_image(encoded)
