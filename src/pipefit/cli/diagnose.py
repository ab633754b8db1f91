"""pipefit diagnose"""

from pathlib import Path

import click

from pipefit.cli._options import context_option, namespace_option, profile_option, resources_option
from pipefit.errors import UserError


@click.command()
@click.argument("pod", required=False)
@click.option(
    "--file",
    "files",
    type=click.Path(path_type=Path),
    metavar="FILE",
    multiple=True,
    help="Saved `kubectl get pod POD -o json`, in place of the live cluster. Give it again for events or nodes.",
)
@click.option("--logs", type=click.Path(path_type=Path), metavar="FILE", help="Saved `kubectl logs POD`, with --file.")
@namespace_option
@context_option
@resources_option
@profile_option
def command(
    pod: str | None,
    files: tuple[Path, ...],
    logs: Path | None,
    namespace: str | None,
    context: str | None,
    resources_file: Path,
    profile: str | None,
) -> None:
    """Say why a pod failed or is pending, and what to change.

    Only reads. POD may also name the Workflow, Job or ReplicaSet that could not create its pod.
    """
    from pipefit.cluster.collect import LiveCluster
    from pipefit.diagnosis.diagnose import diagnose, render_diagnosis, resources_of
    from pipefit.diagnosis.evidence import live_evidence, saved_evidence

    name = pod.rpartition("/")[2] if pod else None  # `kubectl get -o name` prints pod/NAME.
    if files:
        evidence = saved_evidence(files, name, namespace, logs)
    elif name and not logs:
        evidence = live_evidence(LiveCluster(context), name, namespace)
    else:
        raise click.UsageError("Name a pod, or give a saved one with --file. --logs goes with --file.")
    try:
        resources = resources_of(evidence, resources_file, profile)
    except UserError as error:  # The diagnosis is still worth having.
        click.echo(f"{error}\n", err=True)
        resources = None
    click.echo(render_diagnosis(evidence, diagnose(evidence), resources))
