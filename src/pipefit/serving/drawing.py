"""Draws boxes on images."""

import zlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from pipefit.errors import UserError
from pipefit.serving.wire import Found


def drawing_paths(images: Sequence[str], folder: str) -> dict[str, Path]:
    """A file for each image's drawing. None replaces another, or one of the images."""
    taken, paths = {Path(image).resolve() for image in images}, {}
    for image in dict.fromkeys(images):
        names = (Path(folder, f"{Path(image).stem}_boxes{number if number > 1 else ''}.jpg") for number in count(1))
        paths[image] = next(name for name in names if name.resolve() not in taken)
        taken.add(paths[image].resolve())
    return paths


def save_drawing(canvas: Image.Image, found: Sequence[Found], path: Path) -> None:
    pen, side = ImageDraw.Draw(canvas), max(canvas.size)
    font = ImageFont.load_default(max(10, side // 50))
    for name, score, box in reversed(found):  # The best end up on top.
        colour = f"hsv({zlib.crc32(name.encode()) % 360},70%,100%)"
        pen.rectangle(box, outline=colour, width=max(1, side // 300))
        label = f"{' '.join(name.split())} {score:.2f}"
        _, _, width, height = pen.textbbox((0, 0), label, font)
        left, top = max(0, min(box[0], canvas.width - width - 2)), max(0, box[1] - height - 1)
        pen.rectangle((left, top, left + width + 2, top + height + 1), fill=colour)
        pen.text((left + 1, top), label, "black", font)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        canvas.save(path, quality=90)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}. Give --draw another folder.") from None
