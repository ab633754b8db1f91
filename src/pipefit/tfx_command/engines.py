"""Chooses the handler for a `tfx` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import click

from pipefit.errors import UserError

ENGINES = ("auto", "kubeflow", "local", "airflow", "beam", "vertex")


def handler_for(flags: dict[str, Any]) -> Any:
    """None leaves the command to TFX: its other engines, its own local runner, and `auto` beside Airflow."""
    if flags["engine"] not in ENGINES:
        raise UserError(f"There is no engine '{flags['engine']}'. Give --engine one of: {', '.join(ENGINES)}.")
    if flags["engine"] == "auto" and find_spec("kfp") and not find_spec("airflow"):
        flags["engine"] = "kubeflow"
    names = [pair.partition("=")[0] for pair in click.get_current_context().params.get("runtime_parameter", ())]
    if repeated_names := [name for name in names if names.count(name) > 1]:
        raise click.UsageError(f"--runtime-parameter sets {repeated_names[0]} more than once.")
    file = flags.get("pipeline_dsl_path")
    if file is not None and not Path(file).is_file():
        raise UserError(f"There is no file {file}. Check --pipeline-path.")
    if flags["engine"] == "local" and (not file or _names_our_local_runner(file)):
        from pipefit.tfx_command.local import LocalHandler

        if flags.get("runtime_parameter"):
            raise UserError("The tfx command has no --runtime-parameter for local runs. Set PIPEFIT_* variables.")
        return LocalHandler(flags)
    if flags["engine"] != "kubeflow":
        return _leave_to_tfx(file)

    from pipefit.kubeflow.command.handler import KubeflowHandler

    _forbid_local_runs(file)
    return KubeflowHandler(flags)


def _names_our_local_runner(file: str) -> bool:
    return b"LocalRunner" in (text := Path(file).read_bytes()) and b"LocalDagRunner(" not in text


def _leave_to_tfx(file: str | None) -> None:
    import tfx.dsl.io.fileio  # noqa: F401  First, so that a plain TFX pipeline keeps TensorFlow's file systems.

    _forbid_local_runs(file)


def _forbid_local_runs(file: str | None) -> None:
    """Executing the wrong runner file would train a model when the user asked only to compile."""
    if file:
        from pipefit.local import LocalRunner

        mistake = UserError(
            f"{file} would run the pipeline on this machine. "
            "Use --engine=local with the file that names LocalRunner, or use kubeflow_runner.py."
        )
        click.get_current_context().with_resource(mock.patch.object(LocalRunner, "run", side_effect=mistake))
