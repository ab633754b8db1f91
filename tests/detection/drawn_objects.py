"""Seeded data sets whose classes differ in exactly one property."""

import random

import numpy as np
from PIL import Image, ImageDraw

from pipefit.detection.metrics import Objects

IMAGE_SIZE = 96
CLASS_NAMES = ["first", "second"]
ARROW = [(0, 0.5), (0.5, 0), (0.5, 0.35), (1, 0.35), (1, 0.65), (0.5, 0.65), (0.5, 1)]
LETTER_B = [(0, 0), (0.25, 0), (0.25, 0.45), (1, 0.45), (1, 1), (0, 1)]
SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
TRIANGLE = [(0, 1), (0.5, 0), (1, 1)]
DISC = [(0.5 + np.cos(angle) / 2, 0.5 + np.sin(angle) / 2) for angle in np.linspace(0, 2 * np.pi, 32, endpoint=False)]


def choose_outline(difference, class_index, rng):
    if difference == "shape":
        return np.array([SQUARE, TRIANGLE][class_index], float)
    if difference not in ("arrow", "letter", "rotated letter", "direction ignored"):
        return np.array(DISC)
    outline = np.array(LETTER_B if "letter" in difference else ARROW)
    if rng.random() < 0.5 if difference == "direction ignored" else class_index:
        outline *= [-1, 1]
    if difference == "rotated letter":
        angle = rng.uniform(0, 2 * np.pi)
        outline = outline @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    return (outline - outline.min(axis=0)) / np.ptp(outline, axis=0)


def draw_images(difference, image_count=120, seed=0, labelled_classes=CLASS_NAMES):
    """Yields (pixels, objects), with two objects per image. Objects outside `labelled_classes` get no box."""
    rng = random.Random(seed)
    for _ in range(image_count):
        level = rng.randint(30, 90)
        background = bytes(level + rng.randint(-20, 20) for _ in range(6 * 6 * 3))
        image = Image.frombytes("RGB", (6, 6), background).resize((4 * IMAGE_SIZE,) * 2, Image.Resampling.BILINEAR)
        boxes, class_names = [], []
        for row in range(2):
            class_index = rng.randrange(2)
            side = 0.24 * 1.25**class_index if difference == "size" else rng.uniform(0.2, 0.32)
            size = side * np.array([1.1, 1 / 1.1]) ** (class_index if difference == "aspect" else 0)
            x_range = [(0.18, 0.47), (0.53, 0.82)][class_index] if difference == "side" else (0.18, 0.82)
            corner = np.array([rng.uniform(*x_range), row / 2 + rng.uniform(0.18, 0.32)]) - size / 2
            color = {
                "brightness": [(160, 160, 160), (190, 190, 190)],
                "tint": [(200, 190, 180), (185, 190, 195)],
                "hue": [(230, 40, 40), (40, 230, 40)],
            }.get(difference, [tuple(rng.randint(140, 255) for _ in "RGB")] * 2)[class_index]
            points = (corner + choose_outline(difference, class_index, rng) * size) * image.size
            ImageDraw.Draw(image).polygon(points.ravel().tolist(), color)
            if CLASS_NAMES[class_index] in labelled_classes:
                boxes.append([*corner, *(corner + size)])
                class_names.append(CLASS_NAMES[class_index])
        yield np.asarray(image.reduce(4)), Objects(boxes, class_names)
