"""A trial is one side's work on one data set. Rows that need the same trial share it."""

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.data import Data
from benchmarks.measure import MI, Bench, Reading
from benchmarks.pods import run_pods
from benchmarks.rows import CHECK, HELP, RERUN, RUN, SETTINGS, STEPS, Row
from benchmarks.stock import steps as stock
from benchmarks.table import key

COMMANDS = {
    HELP: ["pipefit", "--help"],
    CHECK: ["python", "-c", "from pipefit.resources import load_resources; load_resources('pipeline/resources.yaml')"],
}


@dataclass(frozen=True)
class Trial:
    side: str
    data: Data
    kind: str
    """`steps`, `run`, or one of COMMANDS."""


def plan(rows: Iterable[Row], sides: Iterable[str]) -> dict[Trial, set[str]]:
    """Each trial, in the order of the rows, with the keys of the readings that it is to give."""
    trials: dict[Trial, set[str]] = {}
    for row in rows:
        for side, data, work in ((s, d, w) for d in row.data for s in row.sides if s in sides for w in row.works):
            kind = RUN if work == RERUN or side == "reported" else "steps" if work in STEPS else work
            trial = Trial("pipefit" if side == "reported" else side, data, kind)
            trials.setdefault(trial, set()).add(key(side, data, work))
    return trials


def run_trial(trial: Trial, keys: set[str], bench: Bench, records: Path) -> Iterator[tuple[str, Reading]]:
    """Yields readings by key, until one shows a problem. Then it says of the rest that they were not reached."""
    side, works, left = trial.side, {each.rpartition("/")[2] for each in keys}, set(keys)
    if trial.kind in COMMANDS:
        readings: Iterable[tuple[str, Reading]] = [(trial.kind, bench.measure("command", COMMANDS[trial.kind]))]
    elif trial.kind == RUN:
        readings = _whole_runs(bench, side, records, RERUN in works)
    elif side in ("stock", "tuned"):
        readings = stock.run_executors(bench, records, works, side)
    else:
        cpu = {"cpu1": 1, "cpu2": 2}.get(side)
        readings = run_pods(bench, records, works, cpu=cpu, on_s3=trial.data.shape == "s3")
    for work, reading in readings:
        name = key("reported" if trial.kind == RUN and work in STEPS else side, trial.data, work)
        left.discard(name)
        yield name, reading
        if reading.problem:
            yield from ((each, Reading(problem=f"not reached: {work} {reading.problem}")) for each in left)
            return


def _whole_runs(bench: Bench, side: str, records: Path, again: bool) -> Iterator[tuple[str, Reading]]:
    output, summary = bench.folder / "output", bench.folder / "summary.json"
    ours = [sys.executable, "local_runner.py", f"--data={records}", f"--output={output}", f"--summary={summary}"]
    command = ours if side == "pipefit" else stock.command("run", side, records, output)
    reading = bench.measure(RUN, command, SETTINGS)
    if reading.problem and (begun := [step for step in STEPS if (output / "artifacts" / step).exists()]):
        reading = replace(reading, problem=f"{reading.problem} in {begun[-1]}")
    yield RUN, reading
    for step, record in json.loads(summary.read_text())["steps"].items() if side == "pipefit" else ():
        yield step, Reading(record["wall_seconds"], record["cpu_seconds"], round(record["peak_memory_bytes"] / MI))
    if again:
        yield RERUN, bench.measure(RERUN, command, SETTINGS)
