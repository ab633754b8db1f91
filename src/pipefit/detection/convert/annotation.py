"""What the reader of each format hands on."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from pipefit.detection.convert import kinds
from pipefit.detection.convert.tree import Tree, Unreadable
from pipefit.records.findings import Findings, Place
from pipefit.records.splits import Split

Edges = tuple[float, float, float, float]  # xmin, ymin, xmax, ymax

# "1,250" is left out: its comma could mark thousands.
_DECIMAL_COMMA = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}$)-?\d+,\d+$")


class Shape(NamedTuple):
    name: str
    edges: Edges
    difficult: bool = False
    crowd: bool = False


@dataclass
class Annotation:
    file: str
    image: str | None  # None if it is missing.
    shapes: list[Shape]
    image_name: str = ""  # Set when `file` describes many images.
    size: tuple[float, float] | None = None  # The image's size, as the annotation states it.
    in_fractions: bool = False  # Otherwise the edges are in pixels.
    split: Split | None = None

    @property
    def place(self) -> Place:
        return Place(self.file, image=self.image_name)


class Reader(ABC):
    """Reads one format. `chosen` is the file that the user named, if they did not name a folder."""

    title: ClassVar[str]

    def __init__(self, tree: Tree, chosen: str | None = None) -> None:
        self.tree = tree
        self.chosen = chosen
        self.findings = Findings()
        self.classes: list[str] = []  # In the data set's own order, if it has one.
        self.applies_exif = False  # Whether the format itself says that boxes refer to the upright image.

    @abstractmethod
    def is_present(self) -> bool: ...

    @abstractmethod
    def annotations(self) -> Iterator[Annotation]: ...

    def declared_splits(self) -> Iterator[tuple[str, Split]]:
        """The images that the format's own configuration file puts in a split."""
        return iter(())

    @contextmanager
    def reading(self, file: str, image: str = "") -> Iterator[None]:
        """Notes a fault and goes on, so that one run reports them all."""
        try:
            yield
        except Unreadable as fault:
            self.findings.add(kinds.UNREADABLE, Place(file, image=image), str(fault))


def number(value: Any, what: str) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        is_decimal = isinstance(value, str) and _DECIMAL_COMMA.match(value.strip())
        result = float(value.replace(",", ".")) if is_decimal else math.nan
    if not math.isfinite(result):
        raise Unreadable(f"{what} is missing" if value is None else f"{what} is {value!r:.40}, not a number")
    return result


def flag(value: Any) -> bool:
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """labelImg writes zeros when it fails to read the size. The image itself still knows."""
    try:
        size = number(width, "width"), number(height, "height")
    except Unreadable:
        return None
    return size if min(size) > 0 else None


def around(coordinates: list[float]) -> Edges:
    """The box around a polygon given as x, y, x, y, ..."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)
