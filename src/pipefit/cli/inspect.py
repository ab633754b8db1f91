"""pipefit inspect"""

import json
from typing import TYPE_CHECKING, Any

import click

from pipefit.cli._options import json_option
from pipefit.errors import UserError

if TYPE_CHECKING:
    from pipefit.detection.intake import Verdict

_THREADS = 4  # Hashing and decoding release the GIL. Beyond a few threads, the rest holds them up.


@click.command()
@click.argument("data")
@json_option
def command(data: str, as_json: bool) -> None:
    """Show what the pipeline would read, and what is wrong with it.

    DATA is a folder, a record file, a quoted pattern or a bucket address. Exits with 1 if there are errors.
    """
    verdict = _verdict(data)
    summary = _summary(verdict)
    click.echo(json.dumps(summary, indent=2) if as_json else "\n".join(_lines(summary)))
    if verdict.errors:
        raise SystemExit(1)


def _verdict(data: str) -> "Verdict":
    from concurrent.futures import ThreadPoolExecutor
    from itertools import repeat

    from pipefit.detection.intake import Request, Verdict, take_in
    from pipefit.detection.scan import scan

    request = Request(data, threads=_THREADS)
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return take_in(request, lambda tasks, job: (pool.map if job.detection else map)(scan, tasks, repeat(job)))
    except UserError as error:
        return Verdict(errors=[str(error)])
    finally:
        pool.shutdown(cancel_futures=True)


def _summary(verdict: "Verdict") -> dict[str, Any]:
    return {
        "records": verdict.records,
        "boxes": verdict.boxes,
        "splits": {verdict.split_labels[name]: count for name, count in verdict.split_counts.items()},
        "classes": list(verdict.classes or ()),
        "boxes_by_class": verdict.classes or {},
        "features": {
            key: {"type": kind.removesuffix("_list"), "records": count}
            for key, (kind, count) in verdict.features.items()
        },
        "warnings": verdict.warnings,
        "errors": verdict.errors,
    }


def _lines(summary: dict[str, Any]) -> list[str]:
    lines = []
    if summary["records"]:
        kind = " (not detection data)" if summary["features"] else f", {summary['boxes']:,} boxes"
        lines.append(f"{summary['records']:,} records{kind}")
        lines += _table("Split", "records", summary["splits"])
        lines += _table("Class", "boxes", summary["boxes_by_class"])
        features = {
            f"{key} ({about['type'] or 'empty'})": about["records"] for key, about in summary["features"].items()
        }
        lines += _table("Feature", "records", features)
    for word, colour in (("Warning", "yellow"), ("Error", "red")):
        for text in summary[f"{word.lower()}s"]:
            lines += ["", f"{click.style(word, fg=colour, bold=True)}: {text}"]
    if not summary["errors"]:
        lines += ["", "The pipeline can import this data."]
    return lines if lines[0] else lines[1:]


def _table(heading: str, unit: str, counts: dict[str, int]) -> list[str]:
    from pipefit.records.findings import printable

    rows = [(heading, unit), *((printable(name), f"{count:,}") for name, count in counts.items())]
    width = max(len(name) for name, _ in rows)
    return ["", *(f"{name:<{width}}  {count:>10}" for name, count in rows)] if counts else []
