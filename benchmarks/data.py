"""The records that every side reads. The boxes are random, so there is nothing to learn."""

import io
import itertools
import os
import random
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from pipefit.detection import convention as keys
from pipefit.records import Example, RecordWriter


@dataclass(frozen=True)
class Data:
    amount: int
    """Megabytes or, for a table, records."""
    shape: Literal["images", "table", "photos", "shards", "gzip", "s3"] = "images"

    @property
    def name(self) -> str:
        return str(self.amount) if self.shape == "images" else f"{self.shape}-{self.amount}"


def folder_of(data: Data, parent: Path) -> Path:
    """Writes the records unless they are there. The folder appears whole or not at all."""
    folder = parent / (Data(data.amount) if data.shape == "s3" else data).name
    if not folder.exists():
        parent.mkdir(parents=True, exist_ok=True)
        partial = tempfile.mkdtemp(prefix=".partial-", dir=parent)
        try:
            _write(data, Path(partial))
            with suppress(OSError):  # Another process was first.
                os.rename(partial, folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


def _write(data: Data, folder: Path) -> None:
    size = (4000, 3000) if data.shape == "photos" else (1024, 768)
    records = _table(data.amount) if data.shape == "table" else _images(data.amount * 10**6, size)
    name = "data.tfrecord.gz" if data.shape == "gzip" else "data.tfrecord"
    files = ((f"{name}-{n:05d}", [record]) for n, record in enumerate(records)) if data.shape == "shards" else None
    for file, content in files or [(name, records)]:
        with (folder / file).open("wb") as out, RecordWriter(out, "gzip" if data.shape == "gzip" else "none") as writer:
            for record in content:
                writer.write(record)


def _serialize(features: dict[str, list]) -> bytes:
    kinds = {bytes: "bytes_list", int: "int64_list", float: "float_list"}
    fields = {key: {kinds[type(values[0])]: {"value": values}} for key, values in features.items()}
    return Example(features={"feature": fields}).SerializeToString(deterministic=True)


def _table(count: int) -> Iterator[bytes]:
    chance = random.Random(0)
    for number in range(count):
        yield _serialize(
            {
                "id": [number],
                "count": [chance.randrange(1000)],
                "price": [chance.lognormvariate(0, 1)],
                "weight": [chance.random()],
                "colour": [chance.choice([b"red", b"green", b"blue"])],
                "town": [b"town %d" % chance.randrange(500)],
            }
        )


def _photo(chance: np.random.Generator, size: tuple[int, int]) -> bytes:
    """Smooth colour with fine noise, which compresses as a photograph does: 140 kB at 1024x768."""
    coarse = Image.fromarray(chance.integers(0, 255, (48, 64, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize(size, Image.Resampling.BICUBIC), dtype=np.int16)
    pixels = (smooth + chance.integers(-8, 8, smooth.shape, dtype=np.int16)).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=80, restart_marker_rows=1)
    return buffer.getvalue()


def _shuffle_rows(photo: bytes, rng: np.random.Generator) -> bytes:
    """A distinct image without encoding one: the rows between a JPEG's restart markers decode independently."""
    scan_start = photo.index(b"\xff\xda") + 14  # The length of a scan header with three components.
    rows = re.split(rb"\xff[\xd0-\xd7]", photo[scan_start:-2])
    scan = b"".join(bytes([0xFF, 0xD0 + (i - 1) % 8]) + rows[row] for i, row in enumerate(rng.permutation(len(rows))))
    return photo[:scan_start] + scan[2:] + photo[-2:]


def _images(total_bytes: int, size: tuple[int, int]) -> Iterator[bytes]:
    chance = np.random.default_rng(0)
    photos = [_photo(chance, size) for _ in range(40 if size[0] < 2000 else 3)]
    for number, photo in enumerate(itertools.cycle(photos)):
        x, y = chance.random((2, chance.integers(1, 6))) / 2
        labels = chance.integers(1, 4, len(x)).tolist()
        record = _serialize(
            {
                keys.ENCODED: [_shuffle_rows(photo, chance)],
                keys.FORMAT: [b"jpeg"],
                keys.FILENAME: [b"%d.jpg" % number],
                keys.WIDTH: [size[0]],
                keys.HEIGHT: [size[1]],
                **{key: edges.tolist() for key, edges in zip(keys.BOX_KEYS, (x, y, x + 0.3, y + 0.3), strict=True)},
                keys.CLASS_LABEL: labels,
                keys.CLASS_TEXT: [b"c%d" % label for label in labels],
            }
        )
        yield record
        if (total_bytes := total_bytes - len(record)) <= 0:
            return
