"""Writes small labelled folders as the labelling tools do."""

import hashlib
import io
import json
import os
from xml.sax.saxutils import escape

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw

from pipefit.detection.convention import LabelledImage
from pipefit.detection.convert import convert
from pipefit.errors import UserError
from pipefit.records import read_records

SIZE = (80, 40)
BOX = (8, 4, 32, 20)
FRACTIONS = (0.1, 0.1, 0.4, 0.5)
ROW = "0.25 0.3 0.3 0.4"


def picture(size=SIZE, box=BOX):
    """A white box on black, so that a test can see whether a record's box still covers it."""
    image = Image.new("RGB", size)
    ImageDraw.Draw(image).rectangle((box[0], box[1], box[2] - 1, box[3] - 1), "white")
    return image


def encoded(image=None, format="JPEG", orientation=None):
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    content = io.BytesIO()
    (image or picture()).save(content, format, **({"exif": exif} if orientation else {}))
    return content.getvalue()


JPEG = encoded()


def voc(*objects, size=SIZE, filename="", path=""):
    """Each object is (name, box) or (name, box, more XML)."""
    items = "".join(
        f"\t<object>\n\t\t<name>{escape(name)}</name>{''.join(more)}\n\t\t<bndbox>"
        + "".join(f"<{edge}>{at}</{edge}>" for edge, at in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        + "</bndbox>\n\t</object>\n"
        for name, box, *more in objects
    )
    return (
        f"<annotation>\n\t<filename>{filename}</filename>\n\t<path>{path}</path>\n"
        f"\t<size><width>{size[0]}</width><height>{size[1]}</height><depth>3</depth></size>\n{items}</annotation>\n"
    )


CAT = voc(("cat", BOX))


def cats(*stems):
    return {f"{stem}{suffix}": content for stem in stems for suffix, content in ((".jpg", JPEG), (".xml", CAT))}


def coco(*names, **sections):
    """One cat in each image, unless a section is given."""
    content = {
        "images": [{"id": i, "file_name": name, "width": 80, "height": 40} for i, name in enumerate(names)],
        "annotations": [{"id": i, "image_id": i, "category_id": 1, "bbox": [8, 4, 24, 16]} for i in range(len(names))],
        "categories": [{"id": 1, "name": "cat"}],
    }
    return json.dumps(content | sections, indent=1, ensure_ascii=False)


def draw_distinct_jpeg(name):
    """`picture()` on a dark texture that is seeded by `name`."""
    texture = Image.frombytes("L", (8, 4), bytes(level // 3 for level in hashlib.sha256(os.fsencode(name)).digest()))
    return encoded(ImageChops.lighter(picture(), texture.resize(SIZE).convert("RGB")))


def write(folder, files):
    """Where `JPEG` is given for several files, each gets a distinct image, because copies cannot cross splits."""
    is_repeated = sum(content is JPEG for content in files.values()) > 1
    for name, content in files.items():
        content = draw_distinct_jpeg(name) if is_repeated and content is JPEG else content
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


class Result:
    def __init__(self, tmp_path, files, source="", **options):
        self.folder = tmp_path / "out"
        self.report = convert(write(tmp_path / "in", files) / source, self.folder, **options)
        self.warnings = "\n".join(self.report.warnings)
        self.payloads, self.images, self.splits = [], [], {}
        for file in sorted(self.folder.glob("*.tfrecord")):
            for payload in read_records(file):
                self.payloads.append(payload)
                self.images.append(LabelledImage.parse(payload))
                self.splits.setdefault(file.name.split("-")[0], []).append(self.images[-1].filename.rpartition(".")[0])
        self.classes = {image.filename: image.class_names for image in self.images}


def refusal(tmp_path, files, source="", **options):
    with pytest.raises(UserError) as caught:
        convert(write(tmp_path / "in", files) / source, tmp_path / "out", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    return str(caught.value)


def assert_box_covers_the_white(record):
    with Image.open(io.BytesIO(record.encoded)) as image:
        assert image.getexif().get(0x0112, 1) == 1
        assert image.size == (record.width, record.height)
        white = image.convert("L").point(lambda level: 255 * (level > 128)).getbbox()
    assert np.allclose(np.multiply(record.boxes[0], image.size * 2), white, atol=1)
