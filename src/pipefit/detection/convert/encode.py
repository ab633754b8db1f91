"""The second pass: checks one image and its boxes, and makes its record."""

import posixpath
from dataclasses import dataclass, replace
from operator import truediv
from typing import Any, NamedTuple

from pipefit.detection import mending
from pipefit.detection.classes import Classes
from pipefit.detection.convention import IS_CROWD, Box, LabelledImage
from pipefit.detection.convert import kinds
from pipefit.detection.convert.annotation import Shape
from pipefit.detection.convert.exif import MAX_IMAGE_BYTES
from pipefit.detection.convert.frames import RESHAPED
from pipefit.detection.convert.survey import Item, image_fault
from pipefit.detection.convert.tree import Tree, Unreadable
from pipefit.detection.images import MAX_PIXELS, ImageError, ImageSize
from pipefit.detection.label_frame import LABELLED_AS_STORED, UNKNOWN, resolve_label_frame
from pipefit.detection.normalization import normalize_image
from pipefit.detection.orientation import transpose_box
from pipefit.records.findings import Findings, Place

# The checks of records advise on fractions, which someone who labelled in pixels has never seen.
_FOR_PIXELS = {mending.IN_PIXELS: kinds.OUTSIDE, mending.OUTSIDE: kinds.OUTSIDE, mending.TINY: kinds.TINY}


class Encoded(NamedTuple):
    split: str
    payload: bytes  # Of no use if a finding is fatal.
    class_names: tuple[str, ...]
    findings: Findings


@dataclass(frozen=True)
class Encoder:
    """The last three fields are the answers for images that give no evidence of their own. Safe in several threads."""

    tree: Tree
    class_ids: dict[str, int]
    exif: str
    size: str
    reshaped_size: str

    def encode(self, item: Item) -> Encoded:
        findings = Findings()
        is_stored_frame = self._is_labelled_as_stored(item, findings)
        frame = self._frame(item, item.header.stored if is_stored_frame else item.header.upright, findings)
        for number, shape in enumerate(item.annotation.shapes, 1):
            if not shape.name:
                findings.add(kinds.NO_CLASS, item.annotation.place, f"box {number}")
        try:
            encoded = self.tree.read(item.image, MAX_IMAGE_BYTES)
            if item.header.is_rotated:  # Mender would scale a large photo down, to fit ImportExampleGen's memory.
                encoded = normalize_image(encoded, MAX_PIXELS).encoded
        except (ImageError, Unreadable) as error:
            findings.add(mending.BAD_IMAGE, Place(item.image), image_fault(error))
            return Encoded(item.split, b"", (), findings)

        # Boxes cannot be judged until the questions above are settled, but the image still can.
        shapes = [] if findings.fatal else item.annotation.shapes
        box_orientation = item.header.orientation if is_stored_frame else 1
        boxes = tuple(transpose_box(Box(*map(truediv, shape.edges, frame * 2)), box_orientation) for shape in shapes)
        example = self._example(encoded, posixpath.basename(item.image), item.header.upright, shapes, boxes)
        checks = Findings()
        labels = mending.Mender(example, Place(item.annotation.file), checks).mend(Classes(), decode=True)
        for group in checks.groups.values():
            kind = group.kind if item.annotation.in_fractions else _FOR_PIXELS.get(group.kind, group.kind)
            findings.merge(Findings({kind.title: replace(group, kind=kind)}))
        names = tuple(label.name for label in labels)
        return Encoded(item.split, example.SerializeToString(deterministic=True), names, findings)

    def _example(self, encoded: bytes, name: str, size: ImageSize, shapes: list[Shape], boxes: tuple[Box, ...]) -> Any:
        example = LabelledImage(
            encoded,
            name,
            *size,
            boxes=boxes,
            class_names=tuple(shape.name for shape in shapes),
            class_ids=tuple(self.class_ids[shape.name] for shape in shapes),
            difficult=tuple(shape.difficult for shape in shapes),
        ).to_example()
        example.features.feature[IS_CROWD].int64_list.value.extend([int(shape.crowd) for shape in shapes])
        return example

    def _is_labelled_as_stored(self, item: Item, findings: Findings) -> bool:
        if not item.header.is_rotated:
            return False
        kind = resolve_label_frame(item.evidence.exif, self.exif, has_boxes=bool(item.annotation.shapes))
        findings.add(kind, Place(item.image))
        return kind is LABELLED_AS_STORED

    def _frame(self, item: Item, size: ImageSize, findings: Findings) -> tuple[float, float]:
        """The width and height of the image in the annotation's units."""
        annotation = item.annotation
        if annotation.in_fractions:
            return 1, 1
        if item.evidence.size is None or annotation.size is None:
            return size
        answer = {UNKNOWN: self.size, RESHAPED: self.reshaped_size}.get(item.evidence.size, item.evidence.size)
        kind = {"stated": kinds.SCALED, "actual": kinds.SIZE_IGNORED, UNKNOWN: kinds.SIZE_UNKNOWN}[answer]
        findings.add(kind, annotation.place, "it says {:g}x{:g}, the image is {}x{}".format(*annotation.size, *size))
        return annotation.size if answer == "stated" else size
