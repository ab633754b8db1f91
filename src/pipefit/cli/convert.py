"""pipefit convert"""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from pipefit.errors import UserError
from pipefit.storage import scheme_of

MAX_THREADS = 4  # Each holds a decoded photo, and beyond this the disk is the limit.
SHOWN_CLASSES = 20
SECONDS_BETWEEN_LINES = 10


def _renames(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    renames = {old: new for old, _, new in (pair.rpartition("=") for pair in pairs)}
    if not all(name.strip() for pair in renames.items() for name in pair):
        raise click.BadParameter("write it as OLD=NEW, such as Cat=cat")
    for old, _, new in (pair.rpartition("=") for pair in pairs):
        if renames[old] != new:
            raise click.BadParameter(f"{old} is renamed to both {new} and {renames[old]}")
    return renames


@click.command()
@click.argument("source")
@click.argument("out_dir")
@click.option("--format", type=click.Choice(["voc", "coco", "yolo"]), help="The one to read, if SOURCE holds several.")
@click.option(
    "--rename", "renames", metavar="OLD=NEW", multiple=True, callback=_renames, help="Rename or merge a class."
)
@click.option(
    "--exif",
    type=click.Choice(["upright", "stored"]),
    help="How photos with an EXIF rotation were shown for labelling, where the annotations do not tell.",
)
@click.option(
    "--size",
    type=click.Choice(["stated", "actual"]),
    help="The size that the boxes refer to, where an annotation and its image disagree and the boxes do not tell.",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier conversion in OUT_DIR.")
def command(source: str, out_dir: str, **options: Any) -> None:
    """Convert labelImg/VOC, COCO or YOLO labels to TFRecords.

    SOURCE is a folder that holds the images and their annotations, one COCO .json file, or a YOLO data.yaml. It may
    also hold TFRecords, whose rotated photos need --exif.
    """
    from pipefit.detection.convert import convert
    from pipefit.records.findings import printable

    for location in filter(scheme_of, (source, out_dir)):
        raise UserError(f"{location} is not a local path. Convert on a local disk, then copy the records.")
    with _progress() as progress:
        report = convert(
            Path(source), Path(out_dir), progress, threads=min(os.process_cpu_count() or 1, MAX_THREADS), **options
        )
    for warning in report.warnings:
        click.echo(f"Warning: {warning}", err=True)
    splits = [f"{name} {count:,}" for name, count in report.splits.most_common()]
    classes = [f"{printable(name)} {count:,}" for name, count in report.classes.items()]
    if len(classes) > SHOWN_CLASSES:
        classes[SHOWN_CLASSES:] = [f"and {len(classes) - SHOWN_CLASSES:,} more"]
    click.echo(f"Converted {report.format} labels to TFRecords in {out_dir}.")
    click.echo(f"Images: {report.images:,} ({', '.join(splits)})")
    click.echo(f"Boxes:  {report.boxes:,} ({', '.join(classes)})")
    click.echo(f"Next:   python local_runner.py --data {shlex.quote(out_dir)}")


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Listing files", total=None)
            yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
        return
    last = time.monotonic()

    def log(stage: str, done: int, total: int | None) -> None:
        nonlocal last
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            click.echo(f"{stage}: {done:,}{f' of {total:,}' if total else ''} images", err=True)

    yield log
