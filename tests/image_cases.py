"""Writes one picture in many encodings, each with the pixels and the box that every reader must get from it."""

import io
import struct
import zlib
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from pipefit.detection.convention import Box, LabelledImage

# From upright to stored pixels, by the EXIF standard's description of each orientation.
TO_STORED = {
    1: lambda pixels: pixels,
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels),
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}
MODES = {
    "JPEG": ["RGB", "L", "CMYK"],
    "PNG": ["RGB", "RGBA", "L", "LA", "P", "L;16", "LA;16", "RGB;16", "RGBA;16"],
    "WEBP": ["RGB", "RGBA"],
    "TIFF": ["RGB", "RGBA", "L", "P", "CMYK", "L;16", "RGB;16"],
}
METADATA_KINDS = {"PNG": ["exif", "xmp", "compressed xmp", "raw profile"]}


class ImageCase(NamedTuple):
    name: str
    encoded: bytes
    expected: Image.Image  # Upright, 8-bit RGB.


def build_exif(orientation, byte_order=">"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ExifTags.Base.Make], exif[ExifTags.Base.Orientation] = "camera", orientation
    return exif.tobytes()


def build_xmp(orientation):
    return f'<x:xmpmeta>\n<rdf:Description tiff:Make="é" tiff:Orientation="{orientation}"/>\n</x:xmpmeta>'.encode()


def encode_image(image, image_format, **options):
    image.save(output := io.BytesIO(), image_format, **options)
    return output.getvalue()


def insert_png_chunk(png, chunk_type, payload):
    return png[:33] + _build_png_chunk(chunk_type, payload) + png[33:]


def _build_png_chunk(chunk_type, payload):
    return len(payload).to_bytes(4) + chunk_type + payload + zlib.crc32(chunk_type + payload).to_bytes(4)


def encode_16_bit_png(samples):
    """Pillow writes 16 bits only for one channel."""
    height, width, channel_count = np.atleast_3d(samples).shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channel_count], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples), 1)
    chunks = ((b"IHDR", header), (b"IDAT", rows), (b"IEND", b""))
    return b"\x89PNG\r\n\x1a\n" + b"".join(_build_png_chunk(*chunk) for chunk in chunks)


def encode_16_bit_tiff(samples, orientation=1, byte_order="<", is_compressed=False):
    height, width, channel_count = np.atleast_3d(samples).shape
    strip = samples.astype(f"{byte_order}u2").tobytes()
    strip = zlib.compress(strip) if is_compressed else strip
    photometric = {1: 1, 3: 2, 4: 5}[channel_count]  # Grey, RGB or CMYK.
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_compressed else 1, 262: photometric, 273: 8}
    tags |= {274: orientation, 277: channel_count, 278: height, 279: len(strip)}
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(f"{byte_order}HI", 42, 8 + len(strip))
    entries = b"".join(struct.pack(f"{byte_order}HHII", tag, 4, 1, value) for tag, value in tags.items())
    return header + strip + struct.pack(f"{byte_order}H", len(tags)) + entries + bytes(4)


def _add_png_orientation(png, orientation, metadata_kind, byte_order):
    exif, xmp = build_exif(orientation, byte_order), build_xmp(orientation)
    profile = f"\nexif\n{len(exif):8}\n{exif.hex(chr(10), -36)}\n".encode()
    chunks = {
        "exif": (b"eXIf", exif[6:]),
        "xmp": (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp),
        "compressed xmp": (b"iTXt", b"XML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(xmp)),
        "raw profile": (b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile)),
    }
    return insert_png_chunk(png, *chunks[metadata_kind])


def build_case(rng, image_format, mode, orientation):
    # Whole JPEG blocks: decoding at a reduced scale rounds a partial block up, which shifts by part of a pixel.
    width, height = 8 * rng.integers(8, 13), 8 * rng.integers(5, 8)
    blocks = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8))
    picture = blocks.resize((width, height), Image.Resampling.BILINEAR)
    base_mode, is_16_bit = mode.removesuffix(";16"), mode.endswith(";16")
    picture = picture.quantize() if mode == "P" else picture.convert(base_mode)
    for corner, level in enumerate(("black", "white") * is_16_bit):  # So that a stretch restores these very levels.
        picture.paste(level, (corner, 0, corner + 1, 1))
    expected = picture.convert("RGB")
    if "A" in base_mode:
        picture.putalpha(Image.fromarray(rng.integers(0, 256, (height, width), np.uint8)))
    stored = TO_STORED[orientation](np.asarray(picture))
    metadata_kind = rng.choice(METADATA_KINDS.get(image_format, ["exif", "xmp"]))
    byte_order = rng.choice(["<", ">"])
    name = f"{image_format} {mode} orientation {orientation} in {metadata_kind}"
    if is_16_bit:
        offset, gain = [(0, 257), (0, 16), (6950, 1), (50_000, 40)][rng.integers(4)]
        samples, name = offset + gain * stored.astype(int), f"{name}, from {offset} in steps of {gain}"
        if image_format == "TIFF":
            return ImageCase(name, encode_16_bit_tiff(samples, orientation, byte_order, rng.integers(2)), expected)
        encoded = encode_16_bit_png(samples)
    else:
        image = Image.frombytes(mode, stored.shape[1::-1], stored.tobytes())
        if mode == "P":
            image.putpalette(picture.getpalette())
        options = {"exif": build_exif(orientation, byte_order)}
        if metadata_kind == "xmp":
            xmp = build_xmp(orientation)
            options = {"tiffinfo": {700: xmp}} if image_format == "TIFF" else {"xmp": xmp}
        options = {} if image_format == "PNG" else options
        options |= {"JPEG": {"quality": 98, "subsampling": 0}, "WEBP": {"lossless": True, "exact": True}}.get(
            image_format, {}
        )
        encoded = encode_image(image, image_format, **options)
    if image_format == "PNG":
        encoded = _add_png_orientation(encoded, orientation, metadata_kind, byte_order)
    return ImageCase(name, encoded, expected)


def build_cases(seed):
    """Every format in all eight orientations, and every mode of each format in three."""
    rng, cases = np.random.default_rng(seed), []
    for image_format, modes in MODES.items():
        for index in range(max(8, 3 * len(modes))):
            cases.append(build_case(rng, image_format, modes[index % len(modes)], 1 + index % 8))
    return cases


def build_rotated_record(name, orientation, label_frame, size=(80, 40), stated_size=None, image_format="JPEG"):
    """A white box on black, labelled on the "upright" or the "stored" pixels."""
    upright = np.zeros((size[1], size[0], 3), np.uint8)
    upright[4:20, 8:28] = 255
    stored = Image.fromarray(TO_STORED[orientation](upright))
    labelled = Image.fromarray(upright) if label_frame == "upright" else stored
    box = Box(*np.divide(labelled.getbbox(), labelled.size * 2).tolist())
    encoded = encode_image(stored, image_format, exif=build_exif(orientation))
    return LabelledImage(encoded, name, *(stated_size or labelled.size), (box,), ("cat",), (1,))
