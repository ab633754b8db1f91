"""What is wrong with a data set, grouped by kind. Memory does not grow with the number of problems."""

from dataclasses import dataclass, field
from typing import NamedTuple

SHOWN_ERRORS, SHOWN_WARNINGS = 10, 5
_MOST_SHOWN = 30


class Kind(NamedTuple):
    title: str
    advice: str
    fatal: bool = False


class Place(NamedTuple):
    """A file, or one record of it. Parts of a file are read apart, so `position` counts from the byte `start`."""

    file: str
    start: int = 0
    position: int | None = None
    image: str = ""


@dataclass
class Places:
    """Puts a place into the user's terms."""

    records_before: dict[str, dict[int, int]] = field(default_factory=dict)  # By file, then by `Place.start`.
    converted_from: str = ""  # The records are a temporary copy of this folder, and mean nothing to the user.

    def describe(self, place: Place) -> str:
        parts = [self.converted_from or place.file]
        if place.position is not None and not self.converted_from:
            parts.append(f"record {self.records_before.get(place.file, {}).get(place.start, 0) + place.position + 1}")
        if place.image:
            parts.append(f"image {place.image[-200:]}")
        return printable(", ".join(parts))


@dataclass
class Group:
    kind: Kind
    count: int = 0
    samples: list[tuple[Place, str]] = field(default_factory=list)

    def add(self, count: int, samples: list[tuple[Place, str]]) -> None:
        self.count += count
        for sample in samples:
            if len(self.samples) < (SHOWN_ERRORS if self.kind.fatal else SHOWN_WARNINGS) or self._wants(sample[0].file):
                self.samples.append(sample)

    def _wants(self, file: str) -> bool:
        """One badly damaged file must not hide the others."""
        return self.kind.fatal and len(self.samples) < _MOST_SHOWN and all(file != at.file for at, _ in self.samples)

    def describe(self, places: Places) -> str:
        """An error takes a line for each place. A warning is one line."""
        items = [": ".join(filter(None, [places.describe(place), printable(text)])) for place, text in self.samples]
        if self.count > len(items):
            items.append(f"and {self.count - len(items):,} more")
        heading = f"{self.kind.title} ({self.count:,}):"
        if self.kind.fatal:
            return "\n  ".join([heading, *items, self.kind.advice])
        return f"{heading} {'; '.join(items)}. {self.kind.advice}"


@dataclass
class Findings:
    groups: dict[str, Group] = field(default_factory=dict)

    def add(self, kind: Kind, place: Place, detail: str = "", count: int = 1) -> None:
        self._group(kind).add(count, [(place, detail[:300])])

    def merge(self, other: "Findings") -> None:
        for group in other.groups.values():
            self._group(group.kind).add(group.count, group.samples)

    @property
    def fatal(self) -> bool:
        return any(group.kind.fatal for group in self.groups.values())

    def errors(self, places: Places) -> list[str]:
        return [group.describe(places) for group in self.groups.values() if group.kind.fatal]

    def warnings(self, places: Places) -> list[str]:
        return [group.describe(places) for group in self.groups.values() if not group.kind.fatal]

    def _group(self, kind: Kind) -> Group:
        return self.groups.get(kind.title) or self.groups.setdefault(kind.title, Group(kind))


def printable(text: str) -> str:
    """Keeps a name from the data on one line, and from acting on a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
