"""The geometry of the page's charts, in percent of each chart's box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pipefit.history import StepRecord

HEADROOM = 1.08
_ROUND_SECONDS = (0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)


@dataclass(frozen=True)
class MemoryChart:
    line: str
    """An SVG path, with y = 0 at the top."""
    limit_y: float


def share(part: float, whole: float) -> float:
    return round(min(100, max(0, 100 * part / whole)), 2) if whole else 0


def memory_chart(record: StepRecord) -> MemoryChart:
    """Drawn as stairs, because each sample is the most held until the next."""
    top = HEADROOM * max(record.memory_limit_bytes, record.peak_memory_bytes)
    stairs = "".join(
        f"H{share(seconds, record.wall_seconds):g}V{100 - share(held, top):g}"
        for seconds, held in record.memory_samples
    )
    return MemoryChart(f"M0 100{stairs}H100", round(100 - share(record.memory_limit_bytes, top), 2))


def precision_line(precisions: Sequence[float]) -> str:
    """An SVG path. Each precision holds from the recall level before it up to its own."""
    heights = [100 - share(precision, 1) for precision in precisions]
    changes = ((index, after) for index, (before, after) in enumerate(pairwise(heights)) if before != after)
    return f"M0 {heights[0]:g}" + "".join(f"H{share(index, len(heights) - 1):g}V{y:g}" for index, y in changes) + "H100"


def time_ticks(total_seconds: float, most: int = 7) -> Sequence[float]:
    least = total_seconds / most
    gap = next((each for each in _ROUND_SECONDS if each >= least), 3600 * math.ceil(least / 3600))
    return [index * gap for index in range(int(total_seconds / gap) + 1)]


def format_duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{round(seconds, 1):g} s"
    whole = round(seconds)
    large, small = divmod(whole if whole < 3600 else round(whole / 60), 60)
    names = ("min", "s") if whole < 3600 else ("h", "min")
    return f"{large} {names[0]}" + (f" {small} {names[1]}" if small else "")
