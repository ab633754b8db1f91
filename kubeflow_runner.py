"""Compiles the pipeline into pipeline.yaml for Kubeflow Pipelines. The `tfx` command runs this file too."""

from dataclasses import replace
from typing import Any

import click

from pipefit.errors import exit_on_mistake
from pipefit.kubeflow import CLUSTER_ROOT, KubeflowRunner, modifiers
from pipeline.configs import PROJECT, Settings
from pipeline.pipeline import create_pipeline


def op_modifiers(settings: Settings) -> list[modifiers.Modifier]:
    """Each changes every pod, in this order, after pipeline/resources.yaml has. docs/op-modifiers.md lists them."""
    chosen = [
        modifiers.labels({"app.kubernetes.io/part-of": settings.pipeline_name}),
        modifiers.for_steps(
            "Trainer", modifiers.annotations({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})
        ),
    ]
    if settings.volume:
        chosen.append(modifiers.volume(settings.volume, at=f"/mnt/{settings.volume}"))
    if settings.pull_secret:
        chosen.append(modifiers.pull_secrets(settings.pull_secret))
    if settings.s3_secret or settings.s3_endpoint:
        chosen.append(modifiers.s3_access(settings.s3_secret, endpoint=settings.s3_endpoint))
    return chosen


@click.command(help=__doc__, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--data", metavar="PATH", help="In a bucket, on a volume or in the image.  [default: data/sample]")
@click.option("--output", metavar="URL", help="The bucket for artifacts and pushed models.  [default: the cluster's]")
@click.option("--resources", metavar="FILE", help="What each step needs.  [default: pipeline/resources.yaml]")
@click.option("--profile", metavar="NAME", help="A profile of the resources file, or several with commas.")
@click.option("--train-steps", type=click.IntRange(min=1), metavar="N", help="How many batches to train on.")
@click.option("--image", metavar="NAME", help="The pipeline's image, as the cluster pulls it.")
@click.option("--no-cache", is_flag=True, help="Run finished steps again.")
def main(no_cache: bool, **overrides: Any) -> None:
    with exit_on_mistake():
        settings = Settings.load(**overrides, cache=False if no_cache else None)
        if settings.output == Settings.output:  # That default is a folder on this machine.
            settings = replace(settings, output=CLUSTER_ROOT)
        runner = KubeflowRunner(
            resources=settings.resources,
            profile=settings.profile,
            image=settings.image,
            modifiers=op_modifiers(settings),
            project=PROJECT,
        )
        print(f"Wrote {runner.run(create_pipeline(settings))}.")


if __name__ == "__main__":
    main()
