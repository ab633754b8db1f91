"""Tells a step whose memory is flat from one whose memory grows with the data, or says that the runs cannot."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from pipefit.resources import MI, format_memory
from pipefit.sizing.measurements import SAME_SIZE, Measurement, noise

LEAST_SPAN = 64 * 10**6  # Over less, a step could hold all its data and that would pass for noise.
FURTHEST_REACH = 20  # Times the most data measured.
OWN_BUFFER_BYTES = 64 * MI  # The largest buffer in pipefit's executors, Trainer's for shuffling.


class Trend(Enum):
    MEASURED = auto()
    FLAT = auto()
    GROWING = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Forecast:
    """With an unknown trend, `peak` is the highest seen."""

    trend: Trend
    peak: int
    reason: str
    doubt: int = 0


class Point(NamedTuple):
    size: int
    peak: int


def format_data(size: float) -> str:
    """In decimal units, as data sets are usually described."""
    rounded = float(f"{size:.2g}" if size < 1e8 else f"{size:.3g}")
    power = min(4, (len(f"{rounded:.0f}") - 1) // 3)
    return f"{rounded / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def forecast(finished: Sequence[Measurement], data_bytes: int) -> Forecast:
    highest, points = max(each.peak for each in finished), _points(finished)
    largest = points[-1].size if points else 0
    trend, reason = _trend(points, is_ours=finished[-1].record.executor.startswith("pipefit."))
    is_beyond = data_bytes > largest * SAME_SIZE
    if trend != Trend.UNKNOWN and data_bytes > largest * FURTHEST_REACH:
        trend = Trend.UNKNOWN
        reason = f"the largest run had {format_data(largest)}. Run on {format_data(data_bytes / 10)} first."
    if trend == Trend.GROWING:
        peak = _on_line(points, data_bytes)
        reason += f" Expect {format_memory(peak)} on {format_data(data_bytes)}."
        return Forecast(trend, peak, reason, doubt=noise(highest) + (peak - highest) // 10 if is_beyond else 0)
    if not is_beyond:
        return Forecast(Trend.MEASURED, highest, reason if trend == Trend.FLAT else "")
    if trend == Trend.FLAT:
        return Forecast(trend, highest, reason, doubt=noise(highest))
    return Forecast(trend, highest, f"Not enough data: {reason}")


def _points(finished: Sequence[Measurement]) -> list[Point]:
    """The highest peak at each size, smallest first."""
    points: list[Point] = []
    for each in sorted((each for each in finished if each.data_bytes), key=lambda each: -each.data_bytes):
        if points and each.covers(points[-1].size):
            points[-1] = Point(points[-1].size, max(points[-1].peak, each.peak))
        else:
            points.append(Point(each.data_bytes, each.peak))
    return points[::-1]


def _trend(points: Sequence[Point], is_ours: bool) -> tuple[Trend, str]:
    if not points or points[-1].size - points[0].size < LEAST_SPAN:
        return Trend.UNKNOWN, "run it on three sizes of data, such as 10, 50 and 100 MB."
    first, last = points[0], points[-1]
    span = f"from {format_data(first.size)} to {format_data(last.size)}"
    rise, blur = max(point.peak for point in points) - first.peak, noise(last.peak)
    if rise <= blur:
        return Trend.FLAT, f"Flat {span}."
    # Buffers and caches fill on small data and then stay full, so the largest runs decide.
    knee = next((point for point in points[-2::-1] if last.size - point.size >= last.size / 3), first)
    late_rise, late_span = last.peak - knee.peak, last.size - knee.size
    if knee != first and late_rise <= blur and late_rise / late_span <= min(0.25, rise / (last.size - first.size) / 2):
        return Trend.FLAT, f"Flat from {format_data(knee.size)} to {format_data(last.size)}, after a warm-up."
    if is_ours and rise <= OWN_BUFFER_BYTES + blur:
        return Trend.FLAT, f"Flat {span}, apart from {format_memory(rise)} for filling its buffers."
    rose = f"it rose by {format_memory(rise)} {span}"
    if len(points) < 3:
        return Trend.UNKNOWN, f"{rose}, which may be a warm-up. Run it on a third size."
    slope, intercept = statistics.linear_regression(*zip(*points, strict=True))
    if slope <= 0 or any(abs(intercept + slope * size - peak) > max(blur, rise / 10) for size, peak in points):
        return Trend.UNKNOWN, f"{rose}, and not along a line. Run it on {format_data(3 * last.size)} or more."
    return Trend.GROWING, f"Grows by {slope:.1f} bytes for each byte of data, {span}."


def _on_line(points: Sequence[Point], size: int) -> int:
    """The fitted line, raised until no run lies above it."""
    slope, _ = statistics.linear_regression(*zip(*points, strict=True))
    return round(max(point.peak + slope * (size - point.size) for point in points))
