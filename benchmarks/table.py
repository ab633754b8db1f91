"""Writes saved readings as Markdown."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from benchmarks.data import Data
from benchmarks.measure import Reading
from benchmarks.rows import IMPORT, Row

Results = Mapping[str, Reading]
MOST_GROWTH, MOST_DISAGREEMENT = 0.10, 0.15


def key(side: str, data: Data, work: str) -> str:
    return f"{side}/{data.name}/{work}"


def markdown(rows: Sequence[Row], results: Results) -> str:
    head = ["Work", "Stock", "Stock, tuned", "pipefit", "Speed against stock, tuned", "Goal", "Met"]
    compared = [_compare(row, results) for row in rows if row.table == "sides"]
    tables = [table_of([head, *compared])] if compared else []
    tables += [f"{row.title}:\n\n{table_of(_by_step(row, results))}" for row in rows if row.table != "sides"]
    return "\n\n".join(tables)


def table_of(lines: Iterable[Sequence[str]]) -> str:
    head, *body = lines
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *body))


def _total(row: Row, side: str, results: Results) -> Reading | None:
    keys = [key(side, row.data[0], work) for work in row.works]
    if not all(each in results for each in keys):
        return None
    parts = [results[each] for each in keys]
    return Reading(
        sum(part.wall_seconds for part in parts),
        sum(part.cpu_seconds for part in parts),
        max(part.peak_mib for part in parts),
        next((part.problem for part in parts if part.problem), ""),
    )


def _cell(reading: Reading | None) -> str:
    if not reading or not reading.wall_seconds:
        return reading.problem if reading else "not run"
    digits = 2 if reading.wall_seconds < 1 else 1 if reading.wall_seconds < 100 else 0
    figures = f"{reading.wall_seconds:.{digits}f} s ({reading.cpu_seconds:.{digits}f} CPU), {reading.peak_mib:,.0f} MiB"
    return f"{reading.problem}, at {figures}" if reading.problem else figures


def _speed(ours: Reading, theirs: Reading | None) -> str:
    if not theirs or not theirs.wall_seconds or theirs.problem.startswith("failed"):
        return "-"
    return f"{'over ' * bool(theirs.problem)}{theirs.wall_seconds / ours.wall_seconds:.1f}x"


def _compare(row: Row, results: Results) -> list[str]:
    readings = {side: _total(row, side, results) for side in row.sides}
    ours, stock = readings["pipefit"], readings.get("stock")
    cells = [_cell(readings[side]) if side in readings else "-" for side in ("stock", "tuned", "pipefit")]
    if stock and row.works == (IMPORT,):
        cells[1] = "nothing to tune"
    goals = [f"{row.faster:g}x", f"{row.most_mib:,} MiB", f"{row.most_seconds:g} s"]
    goal = ", ".join(text for text in goals if not text.startswith(("0x", "0 ")))
    if not ours or ours.problem:
        return [row.title, *cells, "-", goal, "no" if ours and goal else ""]
    speeds = ", ".join(_speed(ours, readings[side]) for side in row.sides if side != "pipefit")
    met = "yes" if goal else ""
    if row.faster and (not stock or "failed" in stock.problem):
        met = "unknown"
    elif stock and stock.wall_seconds < row.faster * ours.wall_seconds:
        # A side that ran out of time might have finished. One that ran out of memory would not.
        met = "yes" if "memory" in stock.problem else "unknown" if stock.problem else "no"
    if 0 < row.most_mib < ours.peak_mib or 0 < row.most_seconds < ours.wall_seconds:
        met = "no"
    return [row.title, *cells, speeds or "-", goal, met]


def _by_step(row: Row, results: Results) -> Iterator[list[str]]:
    columns = [(side, data) for side in row.sides for data in row.data]
    yield {
        "growth": ["Step", *(f"{data.amount:,} MB" for data in row.data), "Peak", "Time", "Within 10%, and linear"],
        "cores": ["Step", "`cpu: 1`", "`cpu: 2`", "Peak", "Time"],
        "reported": ["Step", "Started cold", "As the runner reports it", "Peak", "Within 15%"],
    }[row.table]
    for step in row.works:
        first, second = (results.get(key(side, data, step)) for side, data in columns)
        peak = time = met = "-"
        if first and second and not first.problem and not second.problem:
            growth, slowing = second.peak_mib / first.peak_mib - 1, second.wall_seconds / first.wall_seconds
            peak, time = f"{growth:+.0%}", f"{slowing:.2f}x"
            is_flat = growth <= MOST_GROWTH and slowing <= row.data[-1].amount / row.data[0].amount
            met = "yes" if (is_flat if row.table == "growth" else abs(growth) <= MOST_DISAGREEMENT) else "no"
        judged = {"growth": [peak, time, met], "cores": [peak, time], "reported": [peak, met]}[row.table]
        yield [step, _cell(first), _cell(second), *judged]
