"""The `tfx` command's local engine, for pipefit's runner. TFX's own handler would run the pipeline to create it."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import click

from pipefit.errors import UserError
from pipefit.kubeflow.command.runner_file import execute

RECORD = "pipeline_args.json"


class LocalHandler:
    """Keeps its records where and how TFX does, so that each sees the other's pipelines."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._flags = flags
        self._home = Path(os.environ.get("LOCAL_HOME") or Path.home() / "tfx" / "local")

    def __getattr__(self, command: str) -> Any:
        from tfx.tools.cli.handler import local_handler

        return getattr(local_handler.LocalHandler(self._flags), command)

    def compile_pipeline(self) -> None:
        self._describe()
        click.echo("Pipeline compiled successfully.")

    def create_pipeline(self) -> None:
        described = self._describe()
        name = described["pipeline_name"]
        if name in self._records():
            raise UserError(f'Pipeline "{name}" already exists. Use `tfx pipeline update` to change it.')
        (self._home / name).mkdir(parents=True, exist_ok=True)
        (self._home / name / RECORD).write_text(json.dumps(described))
        click.echo(f'Pipeline "{name}" created successfully.')

    def update_pipeline(self) -> None:
        described = self._describe()
        self._record(described["pipeline_name"]).write_text(json.dumps(described))
        click.echo(f'Pipeline "{described["pipeline_name"]}" updated successfully.')

    def list_pipelines(self) -> None:
        click.echo("\n".join(sorted(self._records())) or "No pipelines to display.")

    def delete_pipeline(self) -> None:
        record = self._record(self._flags["pipeline_name"])
        record.unlink()
        if not any(record.parent.iterdir()):
            record.parent.rmdir()
        click.echo(f'Pipeline "{record.parent.name}" deleted successfully. Its outputs are kept.')

    def create_run(self) -> None:
        file = json.loads(self._record(self._flags["pipeline_name"]).read_text())["pipeline_dsl_path"]
        sys.stdout.flush()
        # In place of this process, so that Ctrl-C and the exit status are the runner's own.
        os.execv(sys.executable, [sys.executable, file])

    def _records(self) -> dict[str, Path]:
        return {record.parent.name: record for record in self._home.glob(f"*/{RECORD}")}

    def _record(self, name: str) -> Path:
        if record := self._records().get(name):
            return record
        raise UserError(f'There is no local pipeline "{name}". Add it with `tfx pipeline create --engine=local`.')

    def _describe(self) -> dict[str, str]:
        """Executes the runner file up to where it would run the pipeline, and checks what a run checks first."""
        from pipefit.local import LocalRunner
        from pipefit.resources import load_resources
        from pipefit.steps.describe import check_resources, describe

        file = Path(self._flags["pipeline_dsl_path"]).absolute()  # `tfx run create` may be called from elsewhere.
        described: dict[str, str] = {}

        def note_and_stop(runner: LocalRunner, pipeline: Any) -> NoReturn:
            resources = None if runner.resources is None else load_resources(runner.resources, runner.profile)
            check_resources(describe(pipeline), resources)
            name, root = pipeline.pipeline_info.pipeline_name, pipeline.pipeline_info.pipeline_root
            if Path(name).name != name or name == "..":
                raise UserError(f"The tfx command keeps a folder for each pipeline, and cannot name one {name!r}.")
            described.update(pipeline_name=name, pipeline_root=root, pipeline_dsl_path=str(file))
            raise SystemExit(0)  # The rest of the file may expect a finished run.

        with mock.patch.object(LocalRunner, "run", note_and_stop):
            execute(file)
        if not described:
            raise UserError(f"{file} never calls LocalRunner.run. Point --pipeline-path at local_runner.py.")
        return described
