"""Settles the name and the id of every class, from the records and from the label maps beside them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipefit.detection.label_map import read_label_map
from pipefit.errors import UserError
from pipefit.records.findings import Findings, Kind, Place
from pipefit.records.tfrecord import open_file

MAX_CLASSES = 50_000  # ImageNet-21k and Open Images have under half as many.

CONFLICT = Kind(
    "Class names and ids that contradict each other",
    "Each id needs one name and each name one id. Correct the records, or drop one of the two class features.",
    fatal=True,
)
NAMELESS = Kind("Class ids with no name", "Add them to label_map.pbtxt, or correct the records.", fatal=True)
NEEDED_MAP = Kind("Label maps that cannot be used", "The records have ids alone, so correct these.", fatal=True)
UNUSED_MAP = Kind("Label maps that cannot be used were passed over", "The records name their own classes.")
STALE_MAP = Kind("Classes that the label map has otherwise", "The records' own names are used.")
RESPELLED = Kind("Class names were respelled to match their id", "Correct the records to keep them apart.")
LOOKALIKE = Kind("Class names that differ only by case or spaces", "They are trained as separate classes.")
BACKGROUND_ID = Kind(
    "Classes with an id under 1, which is often what a misspelt name gets", "They are trained as ordinary classes."
)


class Label(NamedTuple):
    """What a record says of one object's class. Either part may be missing."""

    name: str
    id: int | None


@dataclass
class Use:
    """How often one split uses one label, and where it first does."""

    label: Label
    split: str
    first: Place
    boxes: int = 0
    small_boxes: int = 0
    small_side_sum: float = 0  # Of those boxes, in pixels of the model's input.


@dataclass
class LabelMaps:
    names: dict[int, str] = field(default_factory=dict)
    faults: list[tuple[str, str]] = field(default_factory=list)  # A file, and what is wrong with it.


@dataclass(frozen=True)
class Classes:
    names: dict[int, str] = field(default_factory=dict)
    ids: dict[str, int] = field(default_factory=dict)

    def complete(self, label: Label) -> Label:
        """Fills in what it knows of a label."""
        if label.id is None:
            return Label(label.name, self.ids.get(label.name))
        name = self.names.get(label.id, label.name)
        return Label(name, label.id) if not label.name or folded(name) == folded(label.name) else label


def folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", name).casefold()


def read_label_maps(candidates: Iterable[str]) -> LabelMaps:
    maps = LabelMaps()
    for location in candidates:
        try:
            names = read_label_map(location)
        except (UserError, OSError) as error:
            if _is_meant_as_label_map(location):
                maps.faults.append((location, str(error).replace(f" {location}", "").rstrip(".")))
            continue
        for class_id, name in names.items():
            if (other := maps.names.setdefault(class_id, name)) != name:
                maps.faults.append((location, f"id {class_id} is {name!r} here and {other!r} in another label map"))
                break
    return maps


def _is_meant_as_label_map(location: str) -> bool:
    """A graph or a schema is a .pbtxt file too."""
    if re.search("label|class", location.rpartition("/")[2], re.IGNORECASE):
        return True
    with open_file(location) as file:
        return bool(re.search(rb"\bitem\s*:?\s*[{<]", file.read(4096)))


def settle(uses: Sequence[Use], maps: LabelMaps, findings: Findings) -> Classes:
    """A record's own pair of name and id comes first, then the label map, then the order of the names."""
    firsts: dict[Label, Place] = {}
    counts: dict[Label, int] = defaultdict(int)
    for use in uses:
        firsts.setdefault(use.label, use.first)
        counts[use.label] += use.boxes
    names = _paired_names(sorted(counts, key=lambda label: -counts[label]), firsts, findings)
    for class_id, name in names.items():
        if maps.names and not maps.faults and folded(listed := maps.names.get(class_id, "")) != folded(name):
            detail = f"id {class_id} is {name!r} here and {repr(listed) if listed else 'absent'} there"
            findings.add(STALE_MAP, firsts[Label(name, class_id)], detail)
    bare_ids = [label.id for label in firsts if label.id is not None and not label.name and label.id not in names]
    for location, fault in maps.faults:
        findings.add(NEEDED_MAP if bare_ids else UNUSED_MAP, Place(location), fault)
    taken = set(names.values())
    for class_id, name in maps.names.items() if not maps.faults else ():
        if class_id not in names and name not in taken:
            names[class_id] = name
    ids_are_names = not names and not any(label.name for label in firsts)
    for class_id in bare_ids:
        if class_id not in names:
            if not ids_are_names and not maps.faults:
                findings.add(NAMELESS, firsts[Label("", class_id)], f"id {class_id} is named nowhere")
            names[class_id] = str(class_id)
    ids = {name: class_id for class_id, name in sorted(names.items(), reverse=True)}
    first_ids: dict[str, int] = {}
    for class_id in bare_ids:
        if (other := first_ids.setdefault(names[class_id], class_id)) != class_id:
            detail = f"ids {other} and {class_id} are both {names[class_id]!r} in the label map"
            findings.add(NEEDED_MAP, firsts[Label("", class_id)], detail)
    unnumbered = sorted({label.name for label in firsts if label.id is None} - ids.keys())
    for class_id, name in enumerate(unnumbered, max([0, *names]) + 1):
        names[class_id], ids[name] = name, class_id
    classes = Classes(names, ids)
    _point_out_lookalikes({classes.complete(label).name: place for label, place in firsts.items()}, findings)
    return classes


def _paired_names(labels: Sequence[Label], firsts: dict[Label, Place], findings: Findings) -> dict[int, str]:
    """`labels` has the most used first, so that the odd one out takes the blame."""
    names: dict[int, str] = {}
    ids: dict[str, int] = {}
    for label in labels:
        name, class_id = label
        if not name or class_id is None:
            continue
        usual_name, usual_id = names.setdefault(class_id, name), ids.setdefault(name, class_id)
        if folded(usual_name) != folded(name):
            findings.add(CONFLICT, firsts[label], f"id {class_id} is {name!r} here and {usual_name!r} elsewhere")
        elif usual_id != class_id:
            findings.add(CONFLICT, firsts[label], f"{name!r} has id {class_id} here and {usual_id} elsewhere")
        elif usual_name != name:
            findings.add(RESPELLED, firsts[label], f"{name!r} became {usual_name!r}")
        elif class_id < 1:
            findings.add(BACKGROUND_ID, firsts[label], f"{name!r} has id {class_id}")
    return names


def _point_out_lookalikes(places: dict[str, Place], findings: Findings) -> None:
    seen: dict[str, str] = {}
    for name, place in places.items():
        if (other := seen.setdefault(folded(name), name)) != name:
            findings.add(LOOKALIKE, place, f"{name!r} and {other!r}")
