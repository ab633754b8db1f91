"""What an evaluation keeps beside its figures: curves and pictures. These go into a file, never into metadata."""

from typing import Literal

from pydantic import BaseModel

DETAILS_FILE, BASELINE_DETAILS_FILE = "details.json", "baseline_details.json"

Outcome = Literal["labelled", "missed", "right", "wrong"]
"""The first two are true boxes, and the last two predicted ones."""


class Mark(BaseModel):
    outcome: Outcome
    class_name: str
    box: tuple[float, float, float, float]
    """xmin, ymin, xmax and ymax, as fractions."""
    score: float | None = None


class Picture(BaseModel):
    """A thumbnail. The boxes are drawn when it is shown, so they stay sharp and names can be in any script."""

    name: str
    width: int
    height: int
    jpeg: str
    """In base64."""
    marks: list[Mark]

    def count(self, outcome: Outcome) -> int:
        return sum(mark.outcome == outcome for mark in self.marks)


class Details(BaseModel):
    curves: dict[str, list[float]] = {}
    """By class, the precision at an IoU of 0.5 for each recall 0, 0.01, ..., 1. Their mean is the class's AP@0.5."""
    worst_images: list[Picture] | None = None
    """The worst first. Empty if no image has a mistake."""
    min_score: float = 0
    """The pictures leave out detections that score less."""
