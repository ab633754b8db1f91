"""pipefit tune"""

from functools import partial
from pathlib import Path

import click

from pipefit.cli._options import output_option, profile_option, resources_option
from pipefit.errors import UserError


@click.command()
@output_option
@resources_option
@profile_option
@click.option("--for-data", metavar="PATH", help="Advise for this data, from runs on less.")
@click.option("--write", is_flag=True, help="Put the advice into the resources file. Its comments are kept.")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help="Use only the newest N runs.  [default: all local runs, and 10 from Kubeflow]",
)
@click.option("--endpoint", metavar="URL", help="Also read the runs on this Kubeflow.")
@click.option(
    "--pipeline",
    metavar="NAME",
    envvar="PIPEFIT_PIPELINE_NAME",
    show_envvar=True,
    help="The pipeline whose runs to read.  [default: that of the newest local run]",
)
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    envvar="PIPEFIT_NAMESPACE",
    show_envvar=True,
    help="Your profile on a multi-user Kubeflow.",
)
def command(
    output: Path,
    resources_file: Path,
    profile: str | None,
    for_data: str | None,
    write: bool,
    last: int | None,
    endpoint: str | None,
    pipeline: str | None,
    namespace: str | None,
) -> None:
    """Advise each step's memory and CPU from measured runs."""
    from pipefit.history import past_runs, read_history
    from pipefit.sizing import tune
    from pipefit.sizing.advice_text import print_advice
    from pipefit.sizing.write_resources import write_values

    resources = tune.existing_resources(resources_file, profile)
    runs = past_runs(output) if endpoint is None else read_history(output.expanduser())
    name, remote = pipeline or (runs[-1].pipeline if runs else ""), []
    notify = partial(click.echo, err=True)
    if endpoint is not None:
        from pipefit.kubeflow.command.client import Client
        from pipefit.sizing.kubeflow_runs import read_kubeflow_runs

        step_ids = resources.components if resources else ()
        remote = read_kubeflow_runs(Client(endpoint, namespace), name, last, step_ids, notify)
        name = remote[0].pipeline
    runs = sorted(tune.select_runs(runs, name, notify) + remote, key=lambda run: run.run_id)
    if not runs:
        raise UserError(f"There are no runs of the pipeline {name} in {output}. Check --pipeline and --output.")
    runs = runs[-last:] if last else runs
    data_bytes = None if for_data is None else tune.size_of_data(for_data)
    advice = tune.advice_for(runs, resources, data_bytes)
    print_advice(advice, runs, data_bytes)

    values = tune.edits(advice, resources)
    count = f"{len(values)} value{'s' * (len(values) > 1)}"
    if not values:
        click.echo(f"\nNothing to change in {resources_file}.")
    elif write:
        write_values(resources_file, values)
        click.echo(f"\nWrote {count} to {resources_file}:")
        click.echo("\n".join(f"  {'.'.join(key)}: {value}" for key, value in values.items()))
    else:
        click.echo(f"\nAdd --write to {f'change {count} in' if resources else 'create'} {resources_file}.")
