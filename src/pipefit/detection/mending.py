"""Checks one detection record, and mends what is harmless."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any

from pipefit.detection import convention as keys
from pipefit.detection.classes import Classes, Label
from pipefit.detection.convention import BOX_KEYS, Box
from pipefit.detection.image_identity import digest_image
from pipefit.detection.images import ImageError, ImageSize, check_decodes
from pipefit.detection.label_frame import LABELLED_AS_STORED, UNKNOWN, infer_label_frame, resolve_label_frame
from pipefit.detection.normalization import normalize_image
from pipefit.detection.orientation import transpose_box
from pipefit.records.example import values
from pipefit.records.findings import Findings, Kind, Place

EDGE_TOLERANCE = 0.05  # Of the image's side. Rounding and a pointer dragged over the edge stay within it.

NO_IMAGE = Kind("Records without an image", f"Each record needs one image's bytes in {keys.ENCODED}.", fatal=True)
BAD_IMAGE = Kind("Images that cannot be used", "Replace or remove each, and write the records again.", fatal=True)
BAD_LISTS = Kind("Object lists that do not match", "Each list needs one value for each box.", fatal=True)
BAD_CLASS = Kind(
    "Boxes without a usable class",
    f"Each box needs a UTF-8 name in {keys.CLASS_TEXT}, a whole number in {keys.CLASS_LABEL}, or both.",
    fatal=True,
)
NOT_A_NUMBER = Kind(
    "Boxes that are not numbers", "A division by a width or height of 0 is the usual cause.", fatal=True
)
IN_PIXELS = Kind("Boxes that seem to be in pixels", "Divide x by the image's width and y by its height.", fatal=True)
OUTSIDE = Kind(
    "Boxes outside their image",
    "Edges are fractions from 0 to 1. Look for a wrong stored size, or a photo labelled with its EXIF rotation.",
    fatal=True,
)
INVERTED = Kind("Inverted boxes", "Exchange the two edges, and check that neither is a width or height.", fatal=True)
CLIPPED = Kind("Boxes slightly over the edge were clipped", "Nothing needs doing.")
DROPPED = Kind("Empty boxes were dropped", "They have no width or no height.")
TINY = Kind("Boxes under one pixel", "Check that they were not divided by the image's size twice.")
RESIZED = Kind("A missing or wrong width and height were replaced", "The image's own size is used.")
REENCODED = Kind("Images were re-encoded as PNG", "TensorFlow does not read their format reliably.")
STRETCHED = Kind(
    "16-bit images with a narrow range were converted to 8 bits",
    "Each image's own range was stretched over 0 to 255, as it is in serving.",
)


class Unusable(Exception):
    """The record has a fatal finding."""


def is_detection(example: Any) -> bool:
    """An image with no label of any kind counts: it is a background, or a record whose boxes were lost."""
    features = example.features.feature
    if keys.XMIN in features:
        return True
    others = (key for key in features if not key.startswith(keys.OBJECT_PREFIX))
    return keys.ENCODED in features and not any("label" in key or "class" in key for key in others)


class Mender:
    """Works on one parsed record. `changed` says whether it must be serialised again.

    `default_frame` applies to a rotated image whose stated size does not show which frame its boxes refer to.
    """

    def __init__(self, example: Any, place: Place, findings: Findings, default_frame: str = UNKNOWN) -> None:
        self.place = place._replace(image=keys.image_name(example))
        self.changed = False
        self.sound = True
        self.digest = b""  # Of the image as it came, without its metadata.
        self.boxes_read = len(values(example, keys.XMIN))
        self.frame_evidence: str | None = None  # None unless the image is rotated.
        self._example, self._findings, self._default_frame = example, findings, default_frame

    def mend(self, classes: Classes, *, decode: bool) -> list[Label]:
        """Returns the labels of the boxes that are kept, as the record gave them."""
        size, orientation = self._mend_image(decode)
        try:
            boxes = self._boxes()
            labels = self._labels(len(boxes))
        except Unusable:
            return []
        mended = [self._mend_box(number, box, size, orientation) for number, box in enumerate(boxes, 1)]
        kept = [index for index, box in enumerate(mended) if box]
        if len(kept) < len(boxes):
            self._keep_objects(kept, len(boxes))
            labels = [labels[index] for index in kept]
        for edge, key in enumerate(BOX_KEYS):
            self._put(key, "float_list", [box[edge] for box in mended if box])
        complete = [classes.complete(label) for label in labels]
        if all(label.name and label.id is not None for label in complete):
            self._put(keys.CLASS_TEXT, "bytes_list", [label.name.encode() for label in complete])
            self._put(keys.CLASS_LABEL, "int64_list", [label.id for label in complete])
        return labels

    def _note(self, kind: Kind, detail: str = "") -> None:
        self._findings.add(kind, self.place, detail)
        self.sound &= not kind.fatal

    def _refuse(self, kind: Kind, detail: str) -> Unusable:
        self._note(kind, detail)
        return Unusable()

    def _put(self, key: str, kind: str, wanted: Sequence[Any]) -> None:
        feature = self._example.features.feature[key]
        if feature.WhichOneof("kind") != kind or getattr(feature, kind).value[:] != wanted:
            feature.Clear()
            getattr(feature, kind).SetInParent()
            getattr(feature, kind).value.extend(wanted)
            self.changed = True

    def _mend_image(self, decode: bool) -> tuple[ImageSize | None, int]:
        """Returns the image's size, and the EXIF orientation that its boxes still need."""
        images = values(self._example, keys.ENCODED)
        if len(images) != 1 or not isinstance(images[0], bytes):
            found = ", ".join(sorted(self._example.features.feature))
            self._note(
                NO_IMAGE, f"{keys.ENCODED} has {len(images)} values" if images else f"it has {found or 'nothing'}"
            )
            return None, 1
        stated = (*values(self._example, keys.WIDTH), *values(self._example, keys.HEIGHT))
        try:
            encoded, size, source, is_stretched = normalize_image(images[0])
            if decode:
                check_decodes(encoded)
        except ImageError as error:
            self._note(BAD_IMAGE, f"the image {error}")
            return None, 1
        self.digest = digest_image(images[0])
        box_orientation = 1
        if source.is_rotated:
            is_valid_size = len(stated) == 2 and all(not isinstance(side, bytes) and side > 0 for side in stated)
            self.frame_evidence = infer_label_frame((stated[0], stated[1]) if is_valid_size else None, source)
            kind = resolve_label_frame(self.frame_evidence, self._default_frame, has_boxes=self.boxes_read > 0)
            self._note(kind)
            box_orientation = source.orientation if kind is LABELLED_AS_STORED else 1
        if encoded is not images[0]:
            if is_stretched or not source.is_rotated:
                self._note(STRETCHED if is_stretched else REENCODED)
            self._put(keys.ENCODED, "bytes_list", [encoded])
            self._put(keys.FORMAT, "bytes_list", [keys.detect_format(encoded)])
        if stated not in (source.stored, source.upright):
            said = "x".join(map(str, stated[:2])) or "nothing"
            self._note(RESIZED, f"it says {said} and is {source.upright.width}x{source.upright.height}")
        self._put(keys.WIDTH, "int64_list", [size.width])
        self._put(keys.HEIGHT, "int64_list", [size.height])
        return size, box_orientation

    def _boxes(self) -> list[Box]:
        edges = [values(self._example, key) for key in BOX_KEYS]
        others = (keys.CLASS_TEXT, keys.CLASS_LABEL, keys.DIFFICULT, keys.IS_CROWD)
        lengths = dict(zip(BOX_KEYS, map(len, edges), strict=True))
        lengths |= {key: length for key in others if (length := len(values(self._example, key)))}
        if len(set(lengths.values())) > 1:
            raise self._refuse(
                BAD_LISTS, ", ".join(f"{length} {key.rpartition('/')[2]}" for key, length in lengths.items())
            )
        if any(edge and isinstance(edge[0], bytes) for edge in edges):
            raise self._refuse(NOT_A_NUMBER, "their edges are stored as text, not in a float_list")
        return [Box(*box) for box in zip(*edges, strict=True)]

    def _labels(self, count: int) -> list[Label]:
        names = values(self._example, keys.CLASS_TEXT) or [b""] * count
        ids = values(self._example, keys.CLASS_LABEL) or [None] * count
        labels = []
        for number, (name, class_id) in enumerate(zip(names, ids, strict=True), 1):
            try:
                labels.append(Label(_class_name(name), _class_id(class_id)))
            except (ValueError, OverflowError):
                raise self._refuse(BAD_CLASS, f"box {number} has the name {name!r} and the id {class_id!r}") from None
            if labels[-1] == ("", None):
                raise self._refuse(BAD_CLASS, f"box {number} has neither a name nor an id")
        return labels

    def _mend_box(self, number: int, box: Box, size: ImageSize | None, orientation: int) -> Box | None:
        """None drops the box. One with a fatal fault stays, or the split might seem to lack boxes as well."""

        def note(kind: Kind) -> None:
            self._note(kind, f"box {number} has " + ", ".join(f"{edge} {at:.4g}" for edge, at in box._asdict().items()))

        mended = box
        if not (0 <= box.xmin < box.xmax <= 1 and 0 <= box.ymin < box.ymax <= 1):
            if fault := _fault_of(box):
                note(fault)
                return box
            mended = Box(*(min(1.0, max(0.0, edge)) for edge in box))
            if mended.xmin == mended.xmax or mended.ymin == mended.ymax:
                note(DROPPED)
                return None
            note(CLIPPED)
        mended = transpose_box(mended, orientation) if orientation > 1 else mended
        if size and max((mended.xmax - mended.xmin) * size.width, (mended.ymax - mended.ymin) * size.height) < 0.9:
            note(TINY)
        return mended

    def _keep_objects(self, kept: Sequence[int], count: int) -> None:
        """Every list of the objects loses the same entries, masks and keypoints included."""
        for key in list(self._example.features.feature):
            entries = values(self._example, key) if key.startswith(keys.OBJECT_PREFIX) else []
            if entries and len(entries) % count == 0:
                each = len(entries) // count
                kind = self._example.features.feature[key].WhichOneof("kind")
                self._put(key, kind, [entry for index in kept for entry in entries[index * each : (index + 1) * each]])


def _fault_of(box: Box) -> Kind | None:
    if not all(map(math.isfinite, box)):
        return NOT_A_NUMBER
    if max(box) > 2:
        return IN_PIXELS
    if box.xmin > box.xmax or box.ymin > box.ymax:
        return INVERTED
    return OUTSIDE if min(box) < -EDGE_TOLERANCE or max(box) > 1 + EDGE_TOLERANCE else None


def _class_name(value: bytes | float) -> str:
    name = unicodedata.normalize("NFC", value.decode("utf-8-sig")) if isinstance(value, bytes) else f"{value:g}"
    return name if name.strip() else ""


def _class_id(value: bytes | float | None) -> int | None:
    if value is None or isinstance(value, int):
        return value
    if int(value) != float(value) or abs(int(value)) >= 1 << 63:
        raise ValueError(value)
    return int(value)
