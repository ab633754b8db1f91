"""pipefit report"""

from pathlib import Path

import click

from pipefit.cli._options import output_option
from pipefit.errors import UserError


@click.command()
@output_option
@click.option(
    "--run", "run_id", metavar="ID", help="A folder name under DIR/runs, or its start.  [default: the newest]"
)
@click.option(
    "--to",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Where to write the page.  [default: DIR/runs/ID/report.html]",
)
def command(output: Path, run_id: str | None, to: Path | None) -> None:
    """Write a run's report, as one HTML file that works offline."""
    from pipefit.history import RUNS
    from pipefit.report.page import render, runs_up_to

    runs = runs_up_to(output, run_id)
    page, file = render(runs, output.expanduser()), (to or output / RUNS / runs[-1].run_id / "report.html").expanduser()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}. Name another file with --to.") from None
    click.echo(f"Wrote {file}")
