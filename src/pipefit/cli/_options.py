"""Options that several commands share. One that is also a runner's setting has the same PIPEFIT_* variable."""

import math
from pathlib import Path
from typing import Any

import click


class NumberRange(click.FloatRange):
    """Also rejects NaN, which passes every range comparison."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


resources_option = click.option(
    "--resources",
    "resources_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    default="pipeline/resources.yaml",
    envvar="PIPEFIT_RESOURCES",
    show_default=True,
    show_envvar=True,
    help="What each step needs.",
)
profile_option = click.option(
    "--profile",
    metavar="NAME",
    envvar="PIPEFIT_PROFILE",
    show_envvar=True,
    help="A profile of the resources file, or several with commas.",
)
output_option = click.option(
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    default="output",
    envvar="PIPEFIT_OUTPUT",
    show_default=True,
    show_envvar=True,
    help="The output folder of the local runs.",
)
namespace_option = click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    envvar="PIPEFIT_NAMESPACE",
    show_envvar=True,
    help="Where the pipeline's pods run.  [default: the context's, or kubeflow]",
)
context_option = click.option("--context", metavar="NAME", help="A context of the kubeconfig other than the current.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
name_option = click.option(
    "--name", metavar="NAME", default="detector", show_default=True, help="The model's name in requests."
)
min_score_option = click.option(
    "--min-score",
    type=NumberRange(0, 1),
    default=0.3,
    show_default=True,
    metavar="S",
    help="Leave out weaker boxes.",
)
memory_option = click.option(
    "--memory", metavar="Q", help="The limit to keep to, such as 512Mi.  [default: the container's, or what is free]"
)
