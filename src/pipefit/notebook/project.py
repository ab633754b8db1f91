"""A project's folder, with the settings that a notebook gives it."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipefit.errors import UserError
from pipefit.history import RUNS, SUMMARY, UNFINISHED, RunSummary
from pipefit.kubeflow.command.client import Client
from pipefit.notebook.child import run_python
from pipefit.notebook.kubeflow_run import KubeflowRun
from pipefit.notebook.resource_edits import set_step
from pipefit.notebook.result import Result, RunFailed
from pipefit.notebook.view import Interrupted, LiveOutput, View, in_notebook, view
from pipefit.progress import FILE_VARIABLE, Progress
from pipefit.resources import load_resources
from pipefit.settings import variable

LOCAL_RUNNER = "local_runner.py"
Location = str | os.PathLike[str]


class Project:
    """`settings` are those of pipeline/configs.py, and beat the PIPEFIT_* variables. Most methods take more of them.

    Relative paths start from the project's folder, which by default is the nearest one at or above the notebook.
    """

    def __init__(self, folder: Location | None = None, **settings: Any) -> None:
        start = Path(folder or ".").expanduser().resolve()
        found = [each for each in ([start] if folder else [start, *start.parents]) if (each / LOCAL_RUNNER).is_file()]
        if not found:
            where = f"in {start}" if folder else f"in {start} or above it"
            raise UserError(f"There is no {LOCAL_RUNNER} {where}. Name a folder that `pipefit init` made.")
        self.folder, self.settings = found[0], settings
        self._in_effect({})

    def __repr__(self) -> str:
        return f"Project({', '.join([repr(str(self.folder)), *(f'{k}={v!r}' for k, v in self.settings.items())])})"

    def run(self, until: str | None = None, **settings: Any) -> Result:
        """Runs the pipeline, or `until` and the steps that it needs. Raises RunFailed if a step fails."""
        settings |= {"until": until} if until else {}
        output, live, printed = self._path(self._in_effect(settings)["output"]), LiveOutput(), list[str]()
        with tempfile.TemporaryDirectory() as scratch:
            summary_file, progress_file = Path(scratch, "summary.json"), Path(scratch, "progress.json")

            def follow(text: str) -> None:
                printed.append(text)
                if not in_notebook():
                    _echo(text)
                elif progress_file.exists():
                    progress = Progress.model_validate_json(progress_file.read_bytes())
                    live.show(view("progress", progress, text=progress.as_text()))
                else:
                    live.show(view("starting", "".join(printed), text="Starting."))

            arguments = [LOCAL_RUNNER, "--summary", str(summary_file)]
            status = self._python(arguments, settings, follow, {FILE_VARIABLE: str(progress_file)})
            summary = RunSummary()
            with suppress(FileNotFoundError):
                summary = RunSummary.model_validate_json(summary_file.read_bytes())
        if summary.warnings and in_notebook():  # The runner prints them last, and a cell shows only its progress.
            LiveOutput().show(view("warnings", summary.warnings, text="\n".join(summary.warnings)))
        result = Result(output, summary.run_id) if (output / RUNS / summary.run_id / SUMMARY).exists() else None
        if status or not result:
            crash = f"{LOCAL_RUNNER} ended with status {status}. Its last lines:\n"
            error = None if summary.error == UNFINISHED else summary.error
            raise RunFailed(error or crash + "\n".join("".join(printed).splitlines()[-30:]), result)
        return result

    def last_run(self, **settings: Any) -> Result:
        """The newest run in the output folder, wherever it was started and however it ended."""
        return Result(self._path(self._in_effect(settings)["output"]))

    def resources(self, **settings: Any) -> View:
        """What each step asks for."""
        chosen = self._in_effect(settings)
        resources = load_resources(self._path(chosen["resources"]), chosen["profile"])
        return view("asked", resources, chosen["resources"].removeprefix(f"{self.folder}/"), text=str(resources.path))

    def set_resources(self, step: str, *, profile: str | None = None, **values: Any) -> View:
        """Writes keys such as memory="3Gi" into the resources file: under the profile in use, if there is one."""
        settings = {"profile": profile} if profile else {}
        chosen = self._in_effect(settings)
        set_step(self._path(chosen["resources"]), chosen["profile"], step, values)
        return self.resources(**settings)

    def tune(
        self,
        *,
        write: bool = False,
        for_data: Location | None = None,
        last: int | None = None,
        endpoint: str | None = None,
        namespace: str | None = None,
        **settings: Any,
    ) -> None:
        """As `pipefit tune`."""
        chosen = self._in_effect(settings)
        flags = {name: chosen[name] for name in ("output", "resources", "profile")}
        flags |= {"for-data": for_data, "last": last, "endpoint": endpoint, "namespace": namespace}
        self._task("command", settings, "tune", _arguments(flags) + ["--write"] * write)

    def plan(self, *nodes: Location, namespace: str | None = None, context: str | None = None, **settings: Any) -> None:
        """As `pipefit plan`, for saved `nodes` files or else the live cluster. Raises if a step can never fit."""
        chosen = self._in_effect(settings)
        flags = {"resources": chosen["resources"], "profile": chosen["profile"], "namespace": namespace}
        arguments = _arguments(flags | {"context": context}) + [f"--nodes={file}" for file in nodes]
        if self._task("command", settings, "plan", arguments):
            raise UserError("A step can never fit this cluster. The lines above say what to change.")

    def compile(self, **settings: Any) -> Path:
        """Runs kubeflow_runner.py, and returns the package that it wrote."""
        self._in_effect(settings)
        return Path(self._task("compile_pipeline", settings))

    def submit(
        self,
        endpoint: str | None = None,
        *,
        namespace: str | None = None,
        build_image: bool = False,
        parameters: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> KubeflowRun:
        """Compiles, uploads a new pipeline or a new version of it, and starts a run with these runtime parameters."""
        name, client = self._in_effect(settings)["pipeline_name"], Client(endpoint, namespace)
        flags = {
            "endpoint": client.endpoint,
            "namespace": namespace,
            "build_image": build_image,
            "pipeline_name": name,
            "runtime_parameter": {key: _as_text(value) for key, value in (parameters or {}).items()},
        }
        run_id = self._task("submit", settings, flags, bool(client.find_pipeline(name)))
        return KubeflowRun(run_id, client.endpoint, namespace)

    def _path(self, location: str) -> Path:
        return self.folder / os.path.expanduser(location)

    def _in_effect(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Every setting, as the project's code has it now. This refuses a misspelt name and a bad value."""
        return self._task("settings", settings, self.settings | settings)

    def _task(self, task: str, settings: dict[str, Any], *arguments: Any) -> Any:
        with tempfile.NamedTemporaryFile() as file:
            given = json.dumps(arguments, default=str)
            self._python(["-m", "pipefit.notebook.tasks", file.name, task, given], settings, _echo)
            answer = json.loads(file.read() or "{}")
        if "value" not in answer:
            raise UserError(answer.get("error", "The project's code failed. Its output is above."))
        return answer["value"]

    def _python(
        self,
        arguments: list[str],
        settings: dict[str, Any],
        on_output: Callable[[str], None],
        more_variables: Mapping[str, str] | None = None,
    ) -> int:
        given = (self.settings | settings).items()
        variables = {variable(name): None if value is None else _as_text(value) for name, value in given}
        try:
            return run_python(arguments, self.folder, {**variables, **(more_variables or {})}, on_output)
        except KeyboardInterrupt:
            raise Interrupted("Interrupted. What had finished is kept: run the cell again to go on.") from None


def _as_text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, list | tuple | dict) else str(value)


def _arguments(flags: Mapping[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in flags.items() if value is not None]


def _echo(text: str) -> None:
    if text:
        sys.stdout.write(text)
        sys.stdout.flush()
