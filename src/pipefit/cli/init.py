"""pipefit init"""

import os
import shlex
from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Start a new project from the template.

    The project keeps this pipefit, as a wheel in DIR/vendor. Nothing that exists is overwritten.
    """
    from pipefit.project.create import create_project

    folder = Path(os.path.expanduser(folder))
    create_project(folder)
    shown = click.format_filename(folder.absolute())
    click.echo(f"Wrote a new project in {shown}. To train on its sample:\n")
    click.echo(f"  cd {shlex.quote(shown)}\n  ./run python local_runner.py")
