"""pipefit models"""

from pathlib import Path
from typing import Any

import click

from pipefit.cli._options import output_option
from pipefit.errors import UserError


@click.group("models")
def command() -> None:
    """Change which model is in service."""


@command.command()
@click.argument("model_dir")
@click.argument("source", metavar="VERSION_OR_RUN")
@output_option
def promote(model_dir: str, source: str, output: Path) -> None:
    """Put a model in service, whatever the gate decided.

    MODEL_DIR is the serving directory, local or in a bucket. VERSION_OR_RUN is the number of a version in it, the id
    of a run in --output, or the path or URI of a withdrawn version or of Trainer's `model` artifact.
    """
    from pipefit.storage import reading
    from pipefit.versions.promotion import promote_model

    location, details = _locate_model(model_dir, source, output.expanduser())
    with reading(model_dir, "promote a model in"):
        version, is_new = promote_model(model_dir, location, details)
    click.echo(f"Pushed: {version}" if is_new else f"Already in service: {version}")


def _locate_model(model_dir: str, source: str, output_directory: Path) -> tuple[str, dict[str, Any]]:
    """The model's location, and what its run adds to the description."""
    from pipefit.history import is_run_id, read_history

    if source.isascii() and source.isdigit():
        return f"{model_dir.rstrip('/')}/{source}", {}
    if not is_run_id(source):
        return source, {}
    runs = read_history(output_directory)
    if not (run := next((run for run in runs if run.run_id == source), None)):
        raise UserError(f"There is no run {source} in {output_directory}. Set --output.")
    if not (model := run.artifact("model", output_directory)):
        raise UserError(f"The run {source} has no model: Trainer did not finish, or its artifact has been deleted.")
    # Artifacts are at artifacts/STEP/RUN/KEY, and a cached one is under the run that trained it.
    return str(model), {"run": model.parent.name, "metrics": run.metrics, "test_metrics": run.test_metrics}
