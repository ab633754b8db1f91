"""Small detection data sets, ordinary and damaged, each with the outcome that a user would want.

`make_record`, `write_records` and `write_shapes` are for any test that needs records. `python -m tests.data_cases
OUT_DIR` writes every case. A fault in one record is always in FAULTY.
"""

import gzip
import io
import json
import struct
import sys
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pipefit.detection.convention import BOX_KEYS, ENCODED, FILENAME, FORMAT, HEIGHT, WIDTH, XMAX, XMIN, YMAX
from pipefit.detection.convention import CLASS_LABEL as LABEL
from pipefit.detection.convention import CLASS_TEXT as TEXT
from pipefit.records import Example, RecordWriter

DATA, FAULTY, FAULTY_INDEX = "data.tfrecord", "img_007.jpg", 7
CLASSES = {1: "circle", 2: "square"}
OBJECTS = [*BOX_KEYS, TEXT, LABEL]
LABEL_MAP = "".join(f"item {{\n  id: {i}\n  name: '{n}'\n}}\n" for i, n in CLASSES.items()).encode()


def encode(image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **({"quality": 90} if image_format == "JPEG" else {}) | options)
    return buffer.getvalue()


def make_record(index, width=96, height=96, only=0):
    """A dict of feature lists for one to three shapes: red circles and blue squares, or `only` one class."""
    rng = np.random.RandomState(index)  # Its stream is stable across NumPy releases.
    image = Image.new("RGB", (width, height), tuple(rng.randint(190, 256, 3).tolist()))
    draw = ImageDraw.Draw(image)
    record = {key: [] for key in OBJECTS}
    for quadrant in rng.permutation(4)[: 1 + index % 3].tolist():
        side = int(rng.uniform(0.2, 0.45) * min(width, height))
        x = quadrant % 2 * width // 2 + int(rng.randint(width // 2 - side))
        y = quadrant // 2 * height // 2 + int(rng.randint(height // 2 - side))
        label = only or int(rng.randint(1, 3))
        paint, colour = (draw.ellipse, "red") if label == 1 else (draw.rectangle, "blue")
        paint((x, y, x + side - 1, y + side - 1), fill=colour)
        box = (x / width, y / height, (x + side) / width, (y + side) / height)
        for key, value in zip(OBJECTS, (*box, CLASSES[label].encode(), label), strict=True):
            record[key].append(value)
    record |= {WIDTH: [width], HEIGHT: [height], FORMAT: [b"jpeg"]}
    return record | {ENCODED: [encode(image)], FILENAME: [b"img_%03d.jpg" % index]}


def example(record):
    """Serialises a dict of lists. The values give the type; an empty list has none."""
    message = Example()
    for key, values in record.items():
        feature = message.features.feature[key]
        if values:
            kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
            getattr(feature, kind).value.extend(values)
    return message.SerializeToString(deterministic=True)


def tfrecord(records, serialize=example):
    """The bytes of a plain TFRecord file."""
    buffer = io.BytesIO()
    with RecordWriter(buffer) as writer:
        for record in records:
            writer.write(serialize(record))
    return buffer.getvalue()


def write_records(folder, files):
    """`files` maps relative paths to lists of records, or to raw bytes."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for relative, content in files.items():
        path = Path(folder, relative)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else tfrecord(content))
    return Path(folder)


def write_shapes(folder, **counts):
    """Clean data: `write_shapes(folder, train=24, eval=6)` writes train.tfrecord and eval.tfrecord."""
    records = map(make_record, range(sum(counts.values())))
    return write_records(folder, {f"{name}.tfrecord": [next(records) for _ in range(n)] for name, n in counts.items()})


def without(records, *keys):
    return [{k: v for k, v in record.items() if k not in keys} for record in records]


GOOD = [make_record(index) for index in range(30)]
ONE = GOOD[FAULTY_INDEX]


def changed(change):
    """The good file, with `change` applied to the record named FAULTY."""
    return {DATA: [record | change if record is ONE else record for record in GOOD]}


@dataclass(frozen=True)
class Case:
    files: dict
    mentions: tuple = ()  # Words that the errors, or else the warnings, must hold, in any case.
    ok: bool = True
    splits: dict | None = None
    input: str = ""

    @property
    def records(self):
        """As written. Raw bytes alone stand for the good records."""
        listed = [record for content in self.files.values() if not isinstance(content, bytes) for record in content]
        return listed or GOOD

    @property
    def boxes(self):
        return sum(len(record.get(XMIN, [])) for record in self.records)

    def write(self, folder):
        """Returns the location to take in."""
        return write_records(folder, self.files) / self.input


def ok(files, *mentions, **fields):
    return Case(files, mentions, **fields)


def error(files, *mentions, **fields):
    return Case(files, mentions, ok=False, **fields)


def _layouts():
    yield "clean", ok({DATA: GOOD})
    for kind, name in {"record": "a.record", "tfrecords": "a.tfrecords", "none": "a", "upper": "A.TFRECORD"}.items():
        yield f"ext_{kind}", ok({name: GOOD})
    shards = {f"data.tfrecord-{i:05d}-of-00003": GOOD[i::3] for i in range(3)}
    yield "sharded", ok(shards)
    zero = "data.tfrecord-00001-of-00003"
    yield "zero_byte_shard", ok({**shards, zero: b""}, zero)
    packed = gzip.compress(tfrecord(GOOD), mtime=0)
    yield "gzip", ok({f"{DATA}.gz": packed})
    yield "gzip_no_suffix", ok({DATA: packed})
    yield "plain_named_gz", ok({f"{DATA}.gz": GOOD})
    yield "zlib", ok({DATA: zlib.compress(tfrecord(GOOD))})
    strays = {
        "label_map": {"label_map.pbtxt": LABEL_MAP},
        "readme": {"README.txt": b"Circles and squares, exported for training.\n"},
        "ds_store": {".DS_Store": b"\0\0\0\1Bud1".ljust(6148, b"\0")},
        "appledouble": {f"._{DATA}": b"\0\5\26\7\0\2\0\0Mac OS X        ".ljust(4096, b"\0")},
        "success": {"_SUCCESS": b""},
        "checkpoints": {".ipynb_checkpoints/data-checkpoint.tfrecord": tfrecord(GOOD)},
    }
    for kind, stray in strays.items():
        yield f"stray_{kind}", ok({DATA: GOOD, **stray})
    yield "train_test_files", ok({"train.record": GOOD[:24], "test.record": GOOD[24:]}, splits={"train": 24, "test": 6})
    parts = {"train": GOOD[:20], "valid": GOOD[20:26], "test": GOOD[26:]}
    export = {f"{split}/shapes.tfrecord": part for split, part in parts.items()}
    export |= {f"{split}/shapes_label_map.pbtxt": LABEL_MAP for split in parts}
    yield "roboflow", ok(export, splits={split: len(part) for split, part in parts.items()})
    for kind, folder in {"spaces": "my data (1)", "brackets": "shapes [v2]", "accents": "données été"}.items():
        yield f"path_{kind}", ok({f"{folder}/{DATA}": GOOD}, input=folder)
    yield "single_file", ok({DATA: GOOD}, input=DATA)
    yield "empty_folder", error({}, "empty_folder")
    yield "missing_folder", error({}, "absent", "exist", input="absent")
    yield "one_record", error({DATA: GOOD[:1]}, "split")
    yield "two_records", ok({DATA: GOOD[:2]}, splits={"train": 1, "eval": 1})


def _sequence_example(record):
    """Field 2 of a SequenceExample holds its feature lists. These are empty, which is enough to tell it by."""
    return example(without([record], *OBJECTS)[0]) + b"\x12\x00"


def _damaged_files():
    raw, start = tfrecord(GOOD), len(tfrecord(GOOD[:FAULTY_INDEX]))
    yield "truncated_record", error({DATA: raw[:-500]}, DATA, "truncated", "record 30")
    flipped = raw[: start + 900] + bytes([raw[start + 900] ^ 0xFF]) + raw[start + 901 :]
    yield "flipped_byte", error({DATA: flipped}, DATA, "corrupt", "record 8")
    length = raw[:start] + struct.pack("<Q", 1 << 40) + raw[start + 8 :]
    yield "corrupt_length", error({DATA: length}, DATA, "corrupt", "record 8")
    rows = tfrecord(GOOD, lambda record: json.dumps({key: record[key] for key in BOX_KEYS}).encode())
    yield "not_examples", error({DATA: rows}, DATA, "Example")
    yield "sequence_examples", error({DATA: tfrecord(GOOD, _sequence_example)}, DATA, "SequenceExample")


def _images():
    jpeg = ONE[ENCODED][0]
    image = Image.open(io.BytesIO(jpeg))
    for kind in ("PNG", "BMP", "WebP"):
        yield f"{kind.lower()}_marked_jpeg", ok(changed({ENCODED: [encode(image, kind)]}))
    modes = {
        "greyscale": encode(image.convert("L")),
        "cmyk": encode(image.convert("CMYK")),
        "rgba": encode(image.convert("RGBA"), "PNG"),
        "png_16_bit": encode(Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257), "PNG"),
    }
    for kind, data in modes.items():
        yield kind, ok(changed({ENCODED: [data], FORMAT: [b"png" if data[1:4] == b"PNG" else b"jpeg"]}))
    yield "truncated_jpeg", error(changed({ENCODED: [jpeg[: len(jpeg) * 2 // 3]]}), DATA, FAULTY)
    yield "zero_size", ok({DATA: [record | {WIDTH: [0], HEIGHT: [0]} for record in GOOD]}, "width")
    yield "huge_image", ok(changed(make_record(FAULTY_INDEX, 8000, 6000)))


def _annotations():
    blank = [r | {ENCODED: [encode(Image.new("RGB", (96, 96), (200 + i,) * 3))]} for i, r in enumerate(GOOD[:6])]
    blank = [record | {key: [] for key in OBJECTS} for record in blank[:3]] + without(blank[3:], *OBJECTS)
    yield "some_without_boxes", ok({DATA: blank + GOOD[6:]})
    yield "all_without_boxes", error({DATA: without(GOOD, *OBJECTS)}, "box")
    pixels = [record | {key: [float(round(v * 96)) for v in record[key]] for key in BOX_KEYS} for record in GOOD]
    yield "pixel_boxes", error({DATA: pixels}, DATA, "pixel")
    yield "box_slightly_over", ok(changed({XMAX: [1.004, *ONE[XMAX][1:]]}), "clipped", FAULTY)
    yield "box_inverted", error(changed({XMIN: ONE[XMAX], XMAX: ONE[XMIN]}), DATA, FAULTY, "xmin")
    yield "box_nan", error(changed({XMIN: [np.nan, *ONE[XMIN][1:]]}), DATA, FAULTY, "nan")
    yield "box_lists_unequal", error(changed({YMAX: ONE[YMAX][:-1]}), DATA, FAULTY, "ymax")
    yield "text_labels_only", ok({DATA: without(GOOD, LABEL)})
    yield "int_labels_only", ok({DATA: without(GOOD, TEXT)})
    yield "int_labels_with_map", ok({DATA: without(GOOD, TEXT), "label_map.pbtxt": LABEL_MAP})
    names = {1: "círculo".encode(), 2: "正方形".encode()}
    yield "non_ascii_classes", ok({DATA: [record | {TEXT: [names[i] for i in record[LABEL]]} for record in GOOD]})
    unseen = {"train.record": [make_record(i, only=1) for i in range(24)], "eval.record": GOOD[24:]}
    yield "class_only_in_eval", ok(unseen, "square", splits={"train": 24, "eval": 6})
    leaky = {"train.record": GOOD[:24], "test.record": [ONE, *GOOD[25:]]}
    yield "image_in_both_splits", ok(leaky, FAULTY, splits={"train": 23, "test": 6})


@cache
def cases():
    """By name."""
    return dict(pair for group in (_layouts, _damaged_files, _images, _annotations) for pair in group())


if __name__ == "__main__":
    for name, case in cases().items():
        case.write(Path(sys.argv[1], name))
