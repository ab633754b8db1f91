"""pipefit plan"""

from pathlib import Path

import click

from pipefit.cli._options import context_option, namespace_option, profile_option, resources_option


@click.command()
@resources_option
@profile_option
@click.option(
    "--nodes",
    type=click.Path(path_type=Path),
    metavar="FILE",
    multiple=True,
    help="Saved `kubectl get nodes -o json`, in place of the live cluster. It may also hold pods, DaemonSets, "
    "LimitRanges and ResourceQuotas, and may be given several times.",
)
@namespace_option
@context_option
def command(
    resources_file: Path, profile: str | None, nodes: tuple[Path, ...], namespace: str | None, context: str | None
) -> None:
    """Say where on a cluster each step, and the server, can run.

    Only reads. Exits with 1 if one can never fit.
    """
    from pipefit.cluster.collect import LiveCluster
    from pipefit.cluster.fit import Verdict
    from pipefit.cluster.fit_text import render_plan
    from pipefit.cluster.plan import live_cluster, make_plan, saved_cluster
    from pipefit.resources import load_resources

    resources = load_resources(resources_file, profile)
    plan = make_plan(
        resources, saved_cluster(nodes, namespace) if nodes else live_cluster(LiveCluster(context), namespace)
    )
    click.echo(render_plan(plan))
    if plan.verdict == Verdict.NEVER:
        raise SystemExit(1)
