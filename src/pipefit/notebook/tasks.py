"""What a notebook has done in a child process, in the project's folder, where the project's code is read afresh."""

import dataclasses
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import click

from pipefit.errors import UserError, needing_extra

KUBEFLOW_RUNNER = Path("kubeflow_runner.py")


def settings(overrides: dict[str, Any]) -> dict[str, Any]:
    # By name, because the library does not stand on the template.
    return dataclasses.asdict(importlib.import_module("pipeline.configs").Settings.load(**overrides))


def command(name: str, arguments: list[str]) -> int | str:
    """Returns the exit status of `pipefit NAME ARGUMENTS`."""
    try:
        importlib.import_module(f"pipefit.cli.{name}").command.main(arguments, standalone_mode=False)
    except click.ClickException as error:
        raise UserError(error.format_message()) from None
    except SystemExit as stop:
        return stop.code or 0
    return 0


def compile_pipeline() -> str:
    with needing_extra("pipeline"):
        from pipefit.kubeflow.command.runner_file import compile_package

        return str(compile_package(KUBEFLOW_RUNNER))


def submit(flags: dict[str, Any], update: bool) -> str:
    """As `tfx pipeline create` or `update`, and then `tfx run create`. Returns the run's id."""
    with needing_extra("pipeline"):
        from pipefit.kubeflow.command.handler import KubeflowHandler

        handler = KubeflowHandler(flags | {"pipeline_dsl_path": KUBEFLOW_RUNNER, "iap_client_id": None})
        (handler.update_pipeline if update else handler.create_pipeline)()
    return handler.create_run()["run_id"]


def main(answer_file: str, task: str, arguments: str) -> None:
    try:
        answer = {"value": globals()[task](*json.loads(arguments))}
    except (UserError, SystemExit) as error:  # A runner file exits with its message.
        answer = {"error": str(error)}
    Path(answer_file).write_text(json.dumps(answer, default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
