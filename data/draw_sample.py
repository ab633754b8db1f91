"""Draws the bundled sample: circles, rectangles and triangles of any colour on mottled backgrounds.

./run python data/draw_sample.py [OUT_DIR]
"""

import io
import random
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageDraw

from pipefit.detection.convention import Box, LabelledImage
from pipefit.detection.label_map import format_label_map
from pipefit.records import RecordWriter

CLASSES = {1: "circle", 2: "rectangle", 3: "triangle"}
SPLIT_SIZES = {"train": 400, "eval": 100}
GAP = 4  # Pixels kept clear between shapes.

Edges = tuple[int, int, int, int]


def draw_background(chance: random.Random, width: int, height: int) -> Image.Image:
    tint = [chance.randint(20, 75) for _ in "RGB"]
    mottles = bytes(level + chance.randint(-18, 18) for _ in range(12 * 12) for level in tint)
    return Image.frombytes("RGB", (12, 12), mottles).resize((width, height), Image.Resampling.BICUBIC)


def find_room(chance: random.Random, image: Image.Image, stretch: float, taken: list[Edges]) -> Edges | None:
    for _ in range(50):
        side = chance.uniform(0.2, 0.42) * min(image.size)
        width, height = round(side * stretch), round(side / stretch)
        left, top = chance.randint(1, image.width - width - 1), chance.randint(1, image.height - height - 1)
        right, bottom = left + width, top + height
        if all(max(left - x1, x0 - right, top - y1, y0 - bottom) >= GAP for x0, y0, x1, y1 in taken):
            return left, top, right, bottom
    return None


def draw_shape(chance: random.Random, image: Image.Image, name: str, edges: Edges) -> None:
    colour = f"hsv({chance.randrange(360)},{chance.randint(20, 70)}%,{chance.randint(80, 100)}%)"
    left, top, right, bottom = edges[0], edges[1], edges[2] - 1, edges[3] - 1  # Pillow includes the far edges.
    pen = ImageDraw.Draw(image)
    if name == "circle":
        pen.ellipse((left, top, right, bottom), colour)
    elif name == "rectangle":
        pen.rectangle((left, top, right, bottom), colour)
    else:
        apex = round(left + chance.uniform(0.3, 0.7) * (right - left))
        pen.polygon([(left, bottom), (right, bottom), (apex, top)], colour)


def draw_split(split: str) -> Iterator[LabelledImage]:
    chance = random.Random(split)
    for number in range(SPLIT_SIZES[split]):
        width, height = chance.randint(160, 256), chance.randint(160, 256)
        image = draw_background(chance, width, height)
        taken: list[Edges] = []
        class_ids = []
        for class_id in chance.choices(list(CLASSES), k=chance.randint(1, 4)):
            stretch = 1 if CLASSES[class_id] == "circle" else chance.uniform(0.87, 1.15)
            if edges := find_room(chance, image, stretch, taken):
                draw_shape(chance, image, CLASSES[class_id], edges)
                taken.append(edges)
                class_ids.append(class_id)
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=80, optimize=True)
        yield LabelledImage(
            encoded=encoded.getvalue(),
            filename=f"{split}_{number:03}.jpg",
            width=width,
            height=height,
            boxes=tuple(Box(x0 / width, y0 / height, x1 / width, y1 / height) for x0, y0, x1, y1 in taken),
            class_names=tuple(CLASSES[class_id] for class_id in class_ids),
            class_ids=tuple(class_ids),
        )


def write_sample(out_dir: Path) -> None:
    out_dir.mkdir(parents=True, exist_ok=True)
    (out_dir / "label_map.pbtxt").write_text(format_label_map(CLASSES), encoding="utf-8")
    for split in SPLIT_SIZES:
        with (out_dir / f"{split}.tfrecord").open("wb") as file, RecordWriter(file) as writer:
            for image in draw_split(split):
                writer.write(image.serialize())


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "sample")
