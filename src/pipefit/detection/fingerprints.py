"""Computes a fixed-size fingerprint of each labelled image. `copies` compares them.

Pushed models store fingerprints, so `FINGERPRINT_DTYPE` and the meaning of its fields are a stored format.
"""

import hashlib
from collections.abc import Sequence
from contextlib import closing, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipefit.detection.convention import BOX_KEYS, CLASS_LABEL, CLASS_TEXT, ENCODED, image_name
from pipefit.detection.image_identity import digest_image, parse_source_name
from pipefit.detection.image_structure import check_jpeg, ordinary_jpeg_size
from pipefit.detection.images import LARGE_IMAGE_LOCK, ImageError, ImageSize, open_image
from pipefit.detection.letterbox import measure_letterbox
from pipefit.detection.pixels import decoding_bytes, upright_pixels
from pipefit.records.example import Example, values
from pipefit.records.shards import read_shard_fingerprints
from pipefit.records.tfrecord import read_records

_THUMBNAIL_SIDE = 32
_THUMBNAIL_SIZE = ImageSize(_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
_PREVIEW_SIZE = ImageSize(128, 128)  # What any other image than a JPEG is reduced to, before its letterbox is removed.
FREQUENCY_COUNT = 16
BOX_SCALE = 65535

FINGERPRINT_DTYPE = np.dtype(
    [
        ("digest", "<u8"),  # Of the file without its metadata. 0 if the record has no image.
        ("source_name", "<u8"),  # A hash of the NAME in Roboflow's file names, or 0.
        ("signs", "u1", FREQUENCY_COUNT**2 // 8),  # One sign bit for each low frequency of the luminance's DCT.
        ("boxes", "<u2", (3, 2)),  # The mean centre, mean size and spread of the boxes, each as x and y.
        ("size", "<u2", 2),  # The image's width and height. Like `signs` and `boxes`, it excludes a letterbox.
        ("labels", "<u2"),  # A hash of the sorted class names.
        ("colour", "u1", 3),  # The mean Y, Cb and Cr inside the boxes.
        ("flags", "u1"),
    ]
)
FINGERPRINT_BYTES: int = FINGERPRINT_DTYPE.itemsize

_MAX_DECODING_BYTES, _MAX_CONCURRENT_BYTES = 192 << 20, 32 << 20  # Within ImportExampleGen's default memory.
_MAX_PREVIEW_PIXELS = 1 << 18
_MAX_UNMEASURED_PIXELS = 4_000_000  # No JPEG of this size needs over `_MAX_CONCURRENT_BYTES`.

HAS_SIGNS, IS_TEXTURED, HAS_SEVERAL_BOXES, NAME_IS_COUNTER, _IS_VALID_JPEG = 1, 2, 4, 8, 16
_MIN_CONTRAST = 1.0  # The standard deviation of the thumbnail's luminance, below which the signs are noise.
_MIN_TEXTURE = 3.0  # The same for the background. Below it, the boxes alone determine the signs.

_FREQUENCIES = np.arange(FREQUENCY_COUNT)
_DCT = np.cos(np.pi * np.outer(_FREQUENCIES, np.arange(_THUMBNAIL_SIDE) + 0.5) / _THUMBNAIL_SIDE).astype(np.float32)
_RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_PLANE = np.array([(1, y, x) for y in range(_THUMBNAIL_SIDE) for x in range(_THUMBNAIL_SIDE)], float)
# Low frequencies come first, since their signs are the most stable.
BIT_ORDER = np.argsort(np.add.outer(_FREQUENCIES**2, _FREQUENCIES**2).ravel(), kind="stable")

Fingerprints = NDArray[np.uint8]
FingerprintRows = NDArray[np.void]
_Thumbnail = tuple[NDArray[np.float64], Image.Image, NDArray[np.float64]]  # The size, RGB pixels and letterbox margins.


def compute_fingerprint(example: Any, digest: bytes = b"") -> bytes:
    """`digest` is the image's `digest_image`, if the caller has it. An image that does not decode gets only that."""
    row = np.zeros((), FINGERPRINT_DTYPE)
    images = values(example, ENCODED)
    if len(images) != 1 or not isinstance(images[0], bytes):
        return row.tobytes()
    row["digest"] = int.from_bytes((digest or digest_image(images[0]))[:8])
    if source := parse_source_name(image_name(example)):
        row["source_name"] = hash_source_name(source.name)
        row["flags"] |= NAME_IS_COUNTER * source.is_counter
    try:
        row["size"], image, margins = _decode_thumbnail(images[0])
    except (ImageError, ValueError):
        return row.tobytes()
    row["flags"] |= _IS_VALID_JPEG * bool(ordinary_jpeg_size(images[0]))
    thumbnail = np.asarray(image, np.float32)
    luminance = thumbnail @ _RGB_TO_YCBCR[0]
    if luminance.std() < _MIN_CONTRAST:
        return row.tobytes()
    row["signs"] = np.packbits((_DCT @ luminance @ _DCT.T).ravel()[BIT_ORDER] > 0)
    corners = ((_read_corners(example) - margins) / (1 - 2 * margins)).clip(0, 1)
    is_textured = _measure_texture(luminance, corners) > _MIN_TEXTURE
    row["flags"] |= HAS_SIGNS | IS_TEXTURED * is_textured | HAS_SEVERAL_BOXES * (len(corners) > 1)
    row["labels"] = _hash_text(repr(sorted(values(example, CLASS_TEXT) or values(example, CLASS_LABEL))), 2)
    if len(corners):
        centres, sizes = corners.mean(axis=1), np.abs(corners[:, 1] - corners[:, 0])
        row["boxes"] = np.rint(np.array([centres.mean(axis=0), sizes.mean(axis=0), centres.std(axis=0)]) * BOX_SCALE)
    weights = _rasterise_boxes(corners) + 1e-12  # Without boxes, this averages the whole thumbnail.
    colour = weights @ thumbnail.reshape(-1, 3) / weights.sum()
    row["colour"] = np.clip(_RGB_TO_YCBCR @ colour + (0, 128, 128), 0, 255)
    return row.tobytes()


def read_fingerprints(files: Sequence[str]) -> Fingerprints:
    """One row for each record of these TFRecord files, in order. No rows if the first record has no image."""
    content = bytearray()
    for file in files:
        if (stored := read_shard_fingerprints(file)) is not None:
            content += stored
            continue
        for example in map(Example.FromString, read_records(file)):
            if not content and ENCODED not in example.features.feature:
                return np.empty((0, FINGERPRINT_BYTES), np.uint8)
            content += compute_fingerprint(example)
    return np.frombuffer(content, np.uint8).reshape(-1, FINGERPRINT_BYTES)


def are_valid_jpegs(fingerprints: bytes) -> bool:
    """Whether every image is a JPEG that decoded for its fingerprint, which makes `check_decodes` redundant."""
    return bool(has_flag(np.frombuffer(fingerprints, FINGERPRINT_DTYPE), _IS_VALID_JPEG).all())


def hash_source_name(name: str) -> int:
    return _hash_text(name, 8)


def _hash_text(text: str, byte_count: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:byte_count])


def _decode_thumbnail(encoded: bytes) -> _Thumbnail:
    """Raises ImageError if decoding would exceed `_MAX_DECODING_BYTES`."""
    jpeg_size = ordinary_jpeg_size(encoded)
    if jpeg_size:
        check_jpeg(encoded)
    is_small = jpeg_size and jpeg_size[0] * jpeg_size[1] <= _MAX_UNMEASURED_PIXELS
    required_bytes = 0 if is_small else decoding_bytes(encoded, _PREVIEW_SIZE)
    if required_bytes + 3 * len(encoded) > _MAX_DECODING_BYTES:  # The import holds a record three times.
        raise ImageError(f"needs {required_bytes:,} bytes to decode")
    with LARGE_IMAGE_LOCK if required_bytes > _MAX_CONCURRENT_BYTES else nullcontext():
        if not jpeg_size:
            preview, size = upright_pixels(encoded, _PREVIEW_SIZE)
            return _build_thumbnail(preview, preview.size, size)
        with open_image(encoded) as image, closing(image):
            # The draft's last row and column may be padding. `upright_pixels` keeps them, which would change the signs.
            draft = image.draft(None, (2 * _THUMBNAIL_SIDE, 2 * _THUMBNAIL_SIDE))
            return _build_thumbnail(image, draft[1][2:] if draft else image.size, jpeg_size)


def _build_thumbnail(image: Image.Image, bounds: tuple[float, float], size: tuple[int, int]) -> _Thumbnail:
    """`image` is reduced from `size`, and its pixels beyond `bounds` are padding."""
    if image.width * image.height > _MAX_PREVIEW_PIXELS:
        image, bounds = image.resize(_PREVIEW_SIZE, Image.Resampling.BOX, (0, 0, *bounds)), _PREVIEW_SIZE
    margins = np.rint(np.multiply(measure_letterbox(image, *bounds), size)) / size
    box = (*margins * bounds, *(1 - margins) * bounds)
    thumbnail = image.resize(_THUMBNAIL_SIZE, Image.Resampling.BILINEAR, box).convert("RGB")
    return np.rint((1 - 2 * margins) * size).clip(min=1), thumbnail, margins


def _read_corners(example: Any) -> NDArray[np.float64]:
    """The shape is (box, corner, axis). Boxes that the import would refuse count as none."""
    try:
        corners = np.array([values(example, key) for key in BOX_KEYS], float).T.reshape(-1, 2, 2)
    except ValueError:
        return np.empty((0, 2, 2))
    return corners[np.isfinite(corners).all(axis=(1, 2))]


def _rasterise_boxes(corners: NDArray[np.float64], margin: float = 0) -> NDArray[np.float64]:
    """How much of each thumbnail pixel the boxes cover, flattened. `margin` widens them by that many pixels."""
    edges = np.sort(corners, axis=1) * _THUMBNAIL_SIDE + [[-margin], [margin]]
    cells = (edges[..., None] - np.arange(_THUMBNAIL_SIDE)).clip(0, 1)
    coverage = cells[:, 1] - cells[:, 0]
    return (coverage[:, 1].T @ coverage[:, 0]).ravel()


def _measure_texture(luminance: NDArray[np.float32], corners: NDArray[np.float64]) -> float:
    """The standard deviation outside the boxes, less any linear gradient. Infinite if the boxes fill the image."""
    is_background = _rasterise_boxes(corners, margin=1) == 0
    if (count := np.count_nonzero(is_background)) < is_background.size / 8:
        return np.inf
    plane, background = _PLANE.compress(is_background, axis=0), luminance.ravel()[is_background]
    residuals = background - plane @ np.linalg.solve(plane.T @ plane, plane.T @ background)
    return float(residuals @ residuals / count) ** 0.5


def has_flag(rows: FingerprintRows, flag: int) -> NDArray[np.bool_]:
    return rows["flags"] & flag != 0
