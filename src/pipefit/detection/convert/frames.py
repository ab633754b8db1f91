"""Works out which picture an annotation's boxes were drawn on: turned or not, and at what size.

Each image's own evidence comes first, then the user's option, then what the rest of the set agrees on.
"""

from typing import Literal, NamedTuple

from pipefit.detection.convert.annotation import Annotation
from pipefit.detection.label_frame import UNKNOWN, has_same_shape, infer_label_frame
from pipefit.detection.mending import EDGE_TOLERANCE
from pipefit.detection.orientation import Header

Size = Literal["stated", "actual"]
RESHAPED = "reshaped"  # Squashed, cropped or turned: other images cannot say which, so only the user can.


class Evidence(NamedTuple):
    """Each field is an answer, UNKNOWN, RESHAPED, or None when the question does not arise."""

    exif: str | None
    size: str | None


def evidence_of(annotation: Annotation, header: Header) -> Evidence:
    exif = _exif_evidence(annotation, header) if header.is_rotated else None
    return Evidence(exif, _size_evidence(annotation, header, header.upright if exif == "upright" else header.stored))


def _exif_evidence(annotation: Annotation, header: Header) -> str:
    # Boxes outrank the stated size: scripts often take the size from a library that ignores EXIF.
    stated = annotation.size
    if not annotation.in_fractions and stated in (None, header.upright, header.stored):
        fits_upright, fits_stored = (_fits(annotation, size) for size in (header.upright, header.stored))
        if fits_upright != fits_stored:
            return "upright" if fits_upright else "stored"
    return infer_label_frame(stated, header)


def _size_evidence(annotation: Annotation, header: Header, actual: tuple[int, int]) -> str | None:
    stated = annotation.size
    if not stated or not annotation.shapes or stated in (header.stored, header.upright):
        return None
    fits_actual, fits_stated = _fits(annotation, actual), _fits(annotation, stated)
    if fits_actual and not fits_stated:
        return "actual"
    if not has_same_shape(stated, actual):
        return RESHAPED
    return UNKNOWN if fits_actual else "stated"


def _fits(annotation: Annotation, size: tuple[float, float]) -> bool:
    width, height = (side * (1 + EDGE_TOLERANCE) for side in size)
    return all(shape.edges[2] <= width and shape.edges[3] <= height for shape in annotation.shapes)
