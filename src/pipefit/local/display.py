"""What a local run shows: live progress on a terminal, plain lines in a log, and the closing table."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich import box
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from pipefit.history import RunSummary, StepRecord
from pipefit.progress import Progress, published
from pipefit.resources import format_cpu, format_memory
from pipefit.scores import UNKNOWN, ClassRow, class_rows, figure

PLAIN_PROGRESS_SECONDS = 20
MOST_CLASSES = 15
SHORTEST_RATED_SECONDS = 0.5  # CPU time comes in ticks, which in a shorter step would show cores that are not there.
STYLES = {"succeeded": "green", "cached": "cyan", "failed": "red", "out_of_memory": "red", "skipped": "dim"}


class Display:
    def __init__(self, summary: RunSummary, console: Console | None = None) -> None:
        self._summary = summary
        self._console = console or Console(markup=False, highlight=False, emoji=False)
        self._doing: dict[str, str] = {}
        self._printed_at: dict[str, float] = {}
        self._said: list[str] = []
        self._spinner = Spinner("dots")

    @contextmanager
    def live(self) -> Iterator[None]:
        live = Live(console=self._console, get_renderable=self._steps_under_way, transient=True, refresh_per_second=6)
        with published(self._progress), live if self._console.is_interactive else nullcontext():
            yield

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Text(text, style), soft_wrap=True)

    def notify(self, text: str) -> None:
        if text not in self._said:
            self._said.append(text)
            self.say(text, "yellow")

    def waiting(self, step_id: str) -> None:
        self._doing[step_id] = "getting ready"

    def started(self, step_id: str) -> None:
        self._doing[step_id], self._printed_at[step_id] = "", time.monotonic()
        if not self._console.is_interactive:
            self.say(f"{step_id}: started")

    def progress(self, step_id: str, text: str) -> None:
        self._doing[step_id] = text
        if not self._console.is_interactive and time.monotonic() - self._printed_at[step_id] > PLAIN_PROGRESS_SECONDS:
            self._printed_at[step_id] = time.monotonic()
            self.say(f"{step_id}: {text}")

    def finished(self, step_id: str) -> None:
        self._doing.pop(step_id, None)
        record = self._summary.steps[step_id]
        took = f" after {record.wall_seconds:.1f} s" if record.peak_memory_bytes else ""
        if record.status != "skipped":
            self.say(f"{step_id}: {_status(record)}{took}", STYLES[record.status])

    def conclude(self) -> None:
        summary = self._summary
        for warning in summary.warnings:
            self.notify(f"Warning: {warning}")
        self._console.print(_resource_table(summary), crop=False)
        rows = class_rows(summary)
        if scored := [row for row in rows if row.ap50 is not None]:
            self._console.print(_class_table(scored[:MOST_CLASSES]))
        if len(scored) > MOST_CLASSES:
            self.say(f"These are the weakest {MOST_CLASSES} of {len(scored):,} classes. `pipefit report` shows all.")
        if absent := [_one_line(row.name) for row in rows if row.is_absent]:
            more = f" and {len(absent) - MOST_CLASSES:,} more" if absent[MOST_CLASSES:] else ""
            split = summary.split_labels.get("eval", "eval")
            source = "compared images" if summary.compared_metrics else f"{split} split"
            self.say(f"Absent from the {source}, and so not scored: {', '.join(absent[:MOST_CLASSES])}{more}")
        for line in _results(summary):
            self.say(line)

    def _progress(self) -> Progress:
        return Progress(steps=self._summary.steps, doing=self._doing.copy(), notices=self._said.copy())

    def _steps_under_way(self) -> Table:
        grid = Table.grid(padding=(0, 2))
        for step_id, text in list(self._doing.items()):
            record = self._summary.steps[step_id]
            used = f"{format_memory(record.peak_memory_bytes)} of {format_memory(record.memory_limit_bytes)}"
            measured = f"{record.wall_seconds:.0f} s  {used}" if record.peak_memory_bytes else ""
            grid.add_row(self._spinner, Text(step_id), Text(measured), Text(text, "dim"))
        return grid


def _status(record: StepRecord) -> str:
    return record.status.replace("_", " ")


def _resource_table(summary: RunSummary) -> Table:
    table = Table("Step", "Status", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    with_gpus = any(record.gpu for record in summary.steps.values())
    for heading in ("Time", "CPU\nasked", "CPU\nused", "Memory\nasked", "Memory\npeak", *["GPU\nasked"] * with_gpus):
        table.add_column(heading, justify="right", no_wrap=True)
    for step_id, record in summary.steps.items():
        ran = record.peak_memory_bytes > 0
        table.add_row(
            Text(step_id),
            Text(_status(record), STYLES[record.status]),
            f"{record.wall_seconds:.1f} s" if ran else "",
            format_cpu(record.cpu_millis),
            f"{record.cpu_seconds / record.wall_seconds:.1f}" if record.wall_seconds >= SHORTEST_RATED_SECONDS else "",
            format_memory(record.memory_limit_bytes),
            format_memory(record.peak_memory_bytes) if ran else "",
            *[str(record.gpu)] * with_gpus,
        )
    return table


def _one_line(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _class_table(rows: list[ClassRow]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Class", overflow="fold")
    with_baseline = any(row.baseline for row in rows)
    for heading in ("Boxes", "Images", "AP@0.5", "AP", *["Baseline\nAP@0.5", "Baseline\nAP"] * with_baseline):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        cells = [figure(row.figures.get(key)) for key in ("boxes", "images")]
        for scores, is_unknown in [(row.figures, row.is_unknown), (row.baseline, row.is_unknown_to_baseline)]:
            cells += [UNKNOWN, ""] if is_unknown else [figure(scores.get(key)) for key in ("ap50", "ap")]
        table.add_row(Text(_one_line(row.name)), *cells[: len(table.columns) - 1])
    return table


def _results(summary: RunSummary) -> Iterator[str]:
    if summary.splits:
        yield "Data: " + ", ".join(f"{count:,} {name}" for name, count in summary.splits.items())
    for label, metrics in (("Score", summary.metrics), ("Test score", summary.test_metrics)):
        if metrics and metrics.get("map50") is not None:
            yield f"{label}: mAP@0.5 {metrics['map50']:.3f}, mAP {metrics['map']:.3f}"
    if summary.verdict:
        yield summary.verdict
    if summary.pushed_model:
        yield f"{'Already pushed' if summary.already_pushed else 'Pushed'}: {summary.pushed_model}"
    elif summary.blessed is False or summary.push_note:
        yield "Nothing was pushed."
    if summary.push_note:
        yield summary.push_note
    if summary.served_model and summary.served_model != summary.pushed_model:
        yield f"In service: {summary.served_model}"
