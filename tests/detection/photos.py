"""Draws labelled photos, and makes the copies of them that real data sets contain."""

import hashlib
import io
import random

from PIL import Image, ImageDraw, ImageEnhance, PngImagePlugin

from pipefit.detection.convention import BOX_KEYS, ENCODED, FILENAME, HEIGHT, WIDTH
from tests.data_cases import LABEL, TEXT, encode

SIZE = (150, 110)


def draw_texture(seed, size=SIZE):
    levels = bytes(40 + level * 2 // 3 for level in random.Random(seed).randbytes(3 * 12 * 12))
    return Image.frombytes("RGB", (12, 12), levels).resize(size, Image.Resampling.BICUBIC)


def draw_photo(seed, background=None, diameter=24, corner=None, colour="red"):
    """A record with one disc. Without `background`, each seed has a texture of its own."""
    image, rng = (background or draw_texture(seed)).copy(), random.Random(seed)
    left, top = corner or (rng.randrange(side - diameter) for side in image.size)
    ImageDraw.Draw(image).ellipse((left, top, left + diameter - 1, top + diameter - 1), colour)
    box = [edge / side for edge, side in zip((left, top, left + diameter, top + diameter), image.size * 2, strict=True)]
    return build_record({TEXT: [b"disc"], LABEL: [1], FILENAME: [b"%d.jpg" % seed]}, image, box)


def build_record(record, image, box, image_format="JPEG", **options):
    edges = {key: [round(edge * side) / side] for key, edge, side in zip(BOX_KEYS, box, image.size * 2, strict=True)}
    return (
        record
        | edges
        | {ENCODED: [encode(image, image_format, **options)], WIDTH: [image.width], HEIGHT: [image.height]}
    )


def transform_photo(record, transform_image=lambda image: image, transform_box=lambda *box: box, **options):
    image = transform_image(Image.open(io.BytesIO(record[ENCODED][0])))
    return build_record(record, image, transform_box(*(record[key][0] for key in BOX_KEYS)), **options)


def add_metadata(record):
    """Changes the density, and adds EXIF, a comment and a trailer, as editors do without re-encoding a JPEG."""
    encoded, exif = record[ENCODED][0], Image.Exif()
    exif[0x013B] = "An artist"
    segments = [(b"\xff\xe1", exif.tobytes()), (b"\xff\xfe", b"A comment with an end marker: \xff\xd9")]
    metadata = b"".join(marker + (len(data) + 2).to_bytes(2) + data for marker, data in segments)
    return record | {ENCODED: [encoded[:13] + b"\x01\x00\x48\x00\x48\0\0" + metadata + encoded[20:] + b"trailer"]}


def add_png_text(record):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Author", "An artist")
    return transform_photo(record, image_format="PNG", pnginfo=chunks, dpi=(300, 300))


def augment_photo(record, variant):
    """Rotates and crops by more than a near-copy may differ."""
    rng = random.Random(record[ENCODED][0] + bytes([variant]))
    left, top, angle = rng.randrange(4, 12), rng.randrange(4, 9), rng.choice([-10, -7, 7, 10])
    return transform_photo(
        record, lambda image: image.rotate(angle).resize(SIZE, box=(left, top, SIZE[0] - 8, SIZE[1] - 8))
    )


def reframe_photo(record, x_margin, y_margin, colour="black", **options):
    """Adds margins of that many pixels on opposite sides. Negative margins crop."""
    size = (SIZE[0] + 2 * x_margin, SIZE[1] + 2 * y_margin)
    canvas, axes = Image.new("RGB", size, colour), list(zip(SIZE, (x_margin, y_margin), size, strict=True)) * 2
    canvas.paste(Image.open(io.BytesIO(record[ENCODED][0])), (x_margin, y_margin))
    edges = ((record[key][0] * old + margin) / new for key, (old, margin, new) in zip(BOX_KEYS, axes, strict=True))
    return build_record(record, canvas, [min(max(edge, 0), 1) for edge in edges], **options)


def name_as_roboflow(record, source_name):
    return record | {FILENAME: [f"{source_name}_jpg.rf.{hashlib.md5(record[ENCODED][0]).hexdigest()}.jpg".encode()]}


def relabel_photo(record):
    return record | {key: [record[key][0] * 0.95] for key in BOX_KEYS}


COPY_FUNCTIONS = {
    "identical": dict,
    "metadata": add_metadata,
    "relabelled": lambda record: relabel_photo(add_metadata(record)),
    "re-encoded": lambda record: transform_photo(record, quality=50),
    "re-encoded and relabelled": lambda record: relabel_photo(transform_photo(record, quality=70)),
    "PNG": add_png_text,
    "shrunk": lambda record: transform_photo(record, lambda image: image.resize((83, 61))),
    "stretched": lambda record: transform_photo(record, lambda image: image.resize((555, 555))),
    "brighter": lambda record: transform_photo(record, lambda image: ImageEnhance.Brightness(image).enhance(1.15)),
    "letterboxed": lambda record: reframe_photo(record, 0, 20),
    "pillarboxed PNG": lambda record: reframe_photo(record, 23, 0, "white", image_format="PNG"),
    "cropped": lambda record: reframe_photo(record, -2, -1),
    "mirrored": lambda record: transform_photo(
        record,
        lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda left, top, right, bottom: (1 - right, top, 1 - left, bottom),
    ),
    "quarter turn": lambda record: transform_photo(
        record,
        lambda image: image.transpose(Image.Transpose.ROTATE_90),
        lambda left, top, right, bottom: (top, 1 - right, bottom, 1 - left),
    ),
}
