"""Compares the labels of TFRecords with those of the annotation files beside them."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, cycle
from sys import intern
from typing import NamedTuple

from pipefit.detection.convention import BOX_KEYS, CLASS_TEXT, HEIGHT, WIDTH, image_name
from pipefit.detection.convert.tree import image_key
from pipefit.records.example import Example, values
from pipefit.records.findings import printable
from pipefit.records.recognise import RecordFile
from pipefit.records.tfrecord import read_records

TOLERANCE_PIXELS = 1.5  # Converters differ by one pixel in how they read VOC's coordinates.


class _Labels(NamedTuple):
    name: str
    class_names: tuple[str, ...]
    coordinates: bytes  # xmin, ymin, xmax and ymax of each box, as float32.


def find_label_difference(record_files: Iterable[RecordFile], converted_files: Iterable[RecordFile]) -> str | None:
    """Describes one difference, or returns None. `converted_files` are the annotations, converted just now."""
    sizes: dict[str, dict[_Labels, list[int]]] = defaultdict(dict)  # Several images may share a name.
    for labels, size in _read_labels(converted_files):
        sizes[labels.name][labels] = size
    unmatched = set(chain.from_iterable(sizes.values()))
    for labels, _ in _read_labels(record_files):
        candidates = sizes.get(labels.name, {})
        matches = [labels] if labels in candidates else [c for c in candidates if _is_close(c, labels, candidates[c])]
        if not matches:
            problem = "has other labels in the records" if candidates else "is only in the records"
            return f"the image '{printable(labels.name)}' {problem}"
        unmatched.difference_update(matches)
    if unmatched:
        return f"the records lack {len(unmatched):,} labelled images, such as '{printable(min(unmatched).name)}'"
    return None


def _read_labels(files: Iterable[RecordFile]) -> Iterator[tuple[_Labels, list[int]]]:
    """Yields the labels and the width and height of each image that has a box."""
    for payload in chain.from_iterable(read_records(file.location) for file in files if file.size):
        example = Example.FromString(payload)
        boxes = zip(*(values(example, key) for key in BOX_KEYS), strict=True)
        if coordinates := array("f", chain.from_iterable(boxes)):
            class_names = tuple(intern(str(name)) for name in values(example, CLASS_TEXT))
            labels = _Labels(image_key(image_name(example)), class_names, coordinates.tobytes())
            yield labels, values(example, WIDTH) + values(example, HEIGHT)


def _is_close(first: _Labels, second: _Labels, size: list[int]) -> bool:
    if (first.class_names, len(first.coordinates)) != (second.class_names, len(second.coordinates)):
        return False
    edges = zip(array("f", first.coordinates), array("f", second.coordinates), cycle(size))
    return all(abs(one - other) * side <= TOLERANCE_PIXELS for one, other, side in edges)
