"""Runs the pipeline on this machine, each step inside its own resources."""

from typing import Any

import click

from pipefit.local import LocalRunner, command_line
from pipeline.configs import Settings
from pipeline.pipeline import create_pipeline


@click.command(help=__doc__, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--data", metavar="PATH", help="TFRecords, or a folder of labelled images.  [default: data/sample]")
@click.option("--output", metavar="DIR", help="Where artifacts, logs and pushed models go.  [default: output]")
@click.option("--resources", metavar="FILE", help="What each step needs.  [default: pipeline/resources.yaml]")
@click.option("--profile", metavar="NAME", help="A profile of the resources file, or several with commas.")
@click.option("--train-steps", type=click.IntRange(min=1), metavar="N", help="How many batches to train on.")
@click.option("--until", metavar="STEP", help="Run only this step and those that it needs.")
@click.option("--no-cache", is_flag=True, help="Run finished steps again.")
@click.option("--retry-memory-up-to", metavar="Q", help="Retry a step that runs out of memory with more, up to Q.")
@click.option("--summary", metavar="FILE", envvar="PIPEFIT_SUMMARY", help="Write the outcome as JSON, on failure too.")
def main(summary: str | None, no_cache: bool, **overrides: Any) -> None:
    with command_line(summary):
        settings = Settings.load(**overrides, cache=False if no_cache else None)
        runner = LocalRunner(
            resources=settings.resources,
            profile=settings.profile,
            until=settings.until,
            retry_memory_up_to=settings.retry_memory_up_to,
            summary_file=summary,
        )
        runner.run(create_pipeline(settings))


if __name__ == "__main__":
    main()
