"""Shows advice in a terminal."""

from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pipefit.history import RunSummary
from pipefit.resources import format_cpu, format_memory
from pipefit.sizing.advice import Advice, Choice
from pipefit.sizing.growth import format_data


def _measured_memory(advice: Advice) -> str:
    peak = advice.memory.measured
    return f"{'>' * advice.only_lower_bound}{format_memory(peak)}" if peak else "-"


def _measured_cpu(advice: Advice) -> str:
    return "-" if advice.cpu.measured is None else f"{advice.cpu.measured / 1000:.1f}"


def reasons(advice: Advice) -> str:
    exclusions = (f"Excluded {_format_run_count(n)} with {cause}." for cause, n in advice.excluded_counts.items())
    return " ".join(filter(None, (advice.memory.reason, advice.cpu.reason, *exclusions)))


def _format_run_count(run_count: int) -> str:
    return f"{run_count} run{'s' * (run_count > 1)}"


def print_advice(advice: Sequence[Advice], runs: Sequence[RunSummary], data_bytes: int | None) -> None:
    size = data_bytes or max(run.input_bytes or 0 for run in runs)
    print(f"From {_format_run_count(len(runs))}{f', for {format_data(size)} of data' if size else ''}:")
    table = Table("Step", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("Memory\nnow", "Memory\npeak", "Memory\nadvised", "CPU\nnow", "CPU\nused", "CPU\nadvised"):
        table.add_column(heading, justify="right", no_wrap=True)
    why = Table.grid(padding=(0, 2))
    why.add_column(style="bold", no_wrap=True)
    for each in advice:
        memory = _cells(each.memory, _measured_memory(each), format_memory)
        table.add_row(Text(each.step_id), *memory, *_cells(each.cpu, _measured_cpu(each), format_cpu))
        why.add_row(Text(each.step_id), Text(reasons(each)))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400  # A line for each step, for grep and logs.
    for part in (table, why):
        with console.capture() as captured:
            console.print(part, crop=False)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cells(choice: Choice, measured: str, written: Callable[[int], str]) -> list[Text]:
    current, advised = (written(value) if value else "-" for value in (choice.current, choice.advised))
    return [Text(current), Text(measured), Text(advised, "bold yellow" if choice.changes else "dim")]
