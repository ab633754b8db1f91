"""Runs stock TFX and pipefit on the same records, and prints the tables for docs/performance.md."""

import dataclasses
import json
import shutil
import time
from pathlib import Path

import click
import psutil

from benchmarks.data import folder_of
from benchmarks.measure import MI, Bench, Reading
from benchmarks.rows import ROWS, SIDES, quick
from benchmarks.table import markdown
from benchmarks.trials import plan, run_trial

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--data", type=FOLDER, default="output/benchmark-data", help="Where records are written, and kept.")
@click.option("--output", type=FOLDER, default="output/benchmark", help="For results.json, logs and artifacts.")
@click.option("--only", multiple=True, type=click.Choice([row.name for row in ROWS]), help="A row. May be repeated.")
@click.option("--side", "sides", multiple=True, type=click.Choice(SIDES), help="Measure only this. May be repeated.")
@click.option("--quick", "is_quick", is_flag=True, help="Use very little data, to see that the rows work.")
@click.option("--resume", is_flag=True, help="Keep the saved readings, and measure only what is missing.")
@click.option("--limit", default=240.0, help="Seconds after which one command is stopped.")
@click.option("--memory", type=int, help="MiB at which one command is stopped.  [default: 70% of what is free]")
@click.option("--minutes", default=float("inf"), help="Begin nothing after this long. 0 only prints the tables.")
def main(
    data: Path,
    output: Path,
    only: tuple[str, ...],
    sides: tuple[str, ...],
    is_quick: bool,
    resume: bool,
    limit: float,
    memory: int | None,
    minutes: float,
) -> None:
    rows = [quick(row) if is_quick else row for row in ROWS if not only or row.name in only]
    file, work = output / ("quick.json" if is_quick else "results.json"), output / ".work"
    saved = json.loads(file.read_text()) if file.exists() else {}
    results = {name: Reading(**fields) for name, fields in saved.items()}
    memory_mib = memory or 0.7 * psutil.virtual_memory().available / MI
    deadline = time.monotonic() + 60 * minutes
    (output / "logs").mkdir(parents=True, exist_ok=True)
    for trial, keys in plan(rows, sides or SIDES).items():
        if time.monotonic() >= deadline or (resume and keys <= results.keys()):
            continue
        patience = max(row.patience for row in rows if trial.data in row.data) if trial.side == "pipefit" else 1
        bench = Bench(work, output / "logs" / f"{trial.side}-{trial.data.name}", limit * patience, memory_mib)
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        try:
            for name, reading in run_trial(trial, keys, bench, folder_of(trial.data, data)):
                click.echo(f"{name}: {reading}", err=True)
                results[name] = reading
                text = json.dumps({name: dataclasses.asdict(each) for name, each in results.items()}, indent=1)
                file.with_suffix(".partial").write_text(text)
                file.with_suffix(".partial").replace(file)
        finally:
            shutil.rmtree(work, ignore_errors=True)
    click.echo(markdown(rows, results))


if __name__ == "__main__":
    main()
