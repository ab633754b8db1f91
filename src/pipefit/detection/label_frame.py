"""Decides whether boxes refer to an image's upright or stored pixels, for annotation files and TFRecords alike."""

from collections.abc import Iterable
from typing import Literal

from pipefit.detection.orientation import Header
from pipefit.records.findings import Kind

LabelFrame = Literal["upright", "stored"]
UNKNOWN = "unknown"

UNKNOWN_FRAME = Kind(
    "Photos with an EXIF rotation, where nothing shows which way up they were labelled",
    "Run `pipefit convert DATA OUT_DIR` with `--exif upright` if your tool showed them upright (labelImg since "
    "September 2020, and most others), or `--exif stored` if it showed them as stored.",
    fatal=True,
)
LABELLED_UPRIGHT = Kind("Photos labelled upright", "Their EXIF rotation was applied to the pixels.")
LABELLED_AS_STORED = Kind("Photos labelled as stored", "Their EXIF rotation was applied to the pixels and the boxes.")


def infer_label_frame(stated_size: tuple[float, float] | None, header: Header) -> str:
    """The frame whose shape matches `stated_size`, or UNKNOWN if both or neither do."""
    if not stated_size:
        return UNKNOWN
    is_upright, is_stored = (has_same_shape(stated_size, size) for size in (header.upright, header.stored))
    return UNKNOWN if is_upright == is_stored else "upright" if is_upright else "stored"


def resolve_label_frame(evidence: str | None, default_frame: str, *, has_boxes: bool) -> Kind:
    """The finding for a rotated image. Its own `evidence` takes precedence over `default_frame`."""
    frame = default_frame if evidence == UNKNOWN else evidence
    if frame == UNKNOWN and has_boxes:
        return UNKNOWN_FRAME
    return LABELLED_AS_STORED if frame == "stored" else LABELLED_UPRIGHT


def find_consensus(answers: Iterable[str | None], default: str = UNKNOWN) -> str:
    """The one answer that all images with evidence give. UNKNOWN if they differ, and `default` if there are none."""
    given = {answer for answer in answers if answer and answer != UNKNOWN} or {default}
    return given.pop() if len(given) == 1 else UNKNOWN


def has_same_shape(first: tuple[float, float], second: tuple[int, int]) -> bool:
    """Whether one could be the other resized, with its sides rounded."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second) and (
        (first[0] > first[1]) == (second[0] > second[1])
    )
