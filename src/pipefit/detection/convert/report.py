"""What a conversion tells its caller."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

Progress = Callable[[str, int, int | None], None]  # The stage, how many images are done, and of how many.


@dataclass
class ConversionReport:
    format: str
    splits: Counter[str] = field(default_factory=Counter)  # Images in each split.
    classes: dict[str, int] = field(default_factory=dict)  # Boxes of each class, in the label map's order.
    empty_boxes: int = 0  # Dropped, and so not among those.
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def images(self) -> int:
        return self.splits.total()

    @property
    def boxes(self) -> int:
        return sum(self.classes.values())
