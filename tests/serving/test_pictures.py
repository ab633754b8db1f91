import base64
import io
import random

import numpy as np
from PIL import Image

from pipefit.detection.metrics import CocoMetrics, Detections, Objects
from pipefit.serving.pictures import WorstImages, picture_of
from tests.components.helpers import encode

SMALL = encode(Image.new("RGB", (8, 8)))
LEFT, RIGHT, CORNER = [0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1], [0, 0.8, 0.2, 1]


def add(worst, name, objects, found=()):
    boxes, names, scores = zip(*found, strict=True) if found else ((), (), ())
    detections = Detections(np.array(boxes), names, np.array(scores))
    worst.add(SMALL, name, objects, detections, CocoMetrics().add_image(objects, detections))


def test_each_box_gets_its_outcome():
    worst = WorstImages(min_score=0.3)
    objects = Objects([LEFT, RIGHT, CORNER], ["ant", "bee", "ant"], [0, 0, 1])
    twice, too_unsure, in_crowd = (LEFT, "ant", 0.5), (RIGHT, "bee", 0.2), (CORNER, "ant", 0.7)
    add(worst, "a.jpg", objects, [twice, too_unsure, in_crowd, (LEFT, "ant", 0.9), (RIGHT, "ant", 0.6)])
    add(worst, "flawless.jpg", Objects([LEFT], ["ant"]), [(LEFT, "ant", 0.9)])
    add(worst, "empty.jpg", Objects([], []))
    (picture,) = worst.pictures()
    assert [(mark.outcome, mark.class_name, mark.score) for mark in picture.marks] == [
        ("labelled", "ant", None),
        ("missed", "bee", None),
        ("labelled", "ant", None),
        ("wrong", "ant", 0.5),
        ("right", "ant", 0.9),
        ("wrong", "ant", 0.6),
    ]


def test_only_the_worst_few_are_kept_and_the_earlier_of_equals():
    misses = random.Random(0).choices(range(30), k=200)
    worst = WorstImages(count=5)
    for number, count in enumerate(misses):
        add(worst, str(number), Objects([LEFT] * count, ["ant"] * count))
    assert [int(picture.name) for picture in worst.pictures()] == sorted(range(200), key=lambda n: -misses[n])[:5]


def test_a_thumbnail_is_small_and_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = picture_of(encode(Image.new("CMYK", (2400, 1200)), exif=exif, comment="private"), "a", [])
    jpeg = base64.b64decode(picture.jpeg)
    assert Image.open(io.BytesIO(jpeg)).size == (picture.width, picture.height) == (240, 480)
    assert b"private" not in jpeg and b"Exif" not in jpeg
