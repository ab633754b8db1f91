"""The `tfx pipeline` and `tfx run` commands for Kubeflow. TFX's command line calls these methods by name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import click
from ruamel.yaml import YAML

from pipefit.errors import UserError
from pipefit.kubeflow.command.client import Client, Json, NotFound
from pipefit.kubeflow.command.image import build_and_push
from pipefit.kubeflow.command.login import Login
from pipefit.kubeflow.command.parameters import typed_parameters
from pipefit.kubeflow.command.runner_file import compile_package

UNSET_NAMESPACE = "kubeflow"  # The default of TFX's flag. It holds Kubeflow itself, and is nobody's profile.
FINISHED = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")


class KubeflowHandler:
    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._flags = flags

    @cached_property
    def _client(self) -> Client:
        namespace, iap = self._flags["namespace"], self._flags["iap_client_id"]
        login = Login.through_iap(iap) if iap else None
        return Client(self._flags["endpoint"], None if namespace == UNSET_NAMESPACE else namespace, login)

    def compile_pipeline(self) -> None:
        package = compile_package(Path(self._flags["pipeline_dsl_path"]))
        click.echo(f"Pipeline compiled successfully.\nPipeline package path: {package}")

    def create_pipeline(self) -> None:
        name, package = self._package(update=False)
        pipeline = self._client.upload_pipeline(name, package)
        click.echo(f'Pipeline "{name}" created successfully: {self._client.link("pipelines", pipeline["pipeline_id"])}')

    def update_pipeline(self) -> None:
        name, package = self._package(update=True)
        pipeline = self._pipeline(name)
        if not self._flags["build_image"]:
            self._tell_of_lost_cache(pipeline, _read_spec(package))
        self._client.upload_version(pipeline, package)
        click.echo(f'Pipeline "{name}" updated successfully: {self._client.link("pipelines", pipeline["pipeline_id"])}')

    def list_pipelines(self) -> None:
        rows = [(each["name"], each["pipeline_id"], each["created_at"]) for each in self._client.pipelines()]
        click.echo(_table(("pipeline_name", "pipeline_id", "created_at"), rows) if rows else "No pipelines to display.")

    def delete_pipeline(self) -> None:
        pipeline = self._pipeline(self._flags["pipeline_name"])
        self._client.delete_pipeline(pipeline)
        click.echo(f'Pipeline "{pipeline["name"]}" deleted successfully. Its runs are kept.')

    def get_schema(self) -> None:
        raise UserError("On Kubeflow, download SchemaGen's output from the run's page. Otherwise add --engine=local.")

    def create_run(self) -> Json:
        pipeline = self._pipeline(self._flags["pipeline_name"])
        version = self._client.newest_version(pipeline)
        spec = spec_of(version)
        parameters = typed_parameters(spec, self._flags["runtime_parameter"])
        # The backend ignores a package's own root: only a run's counts.
        run = self._client.create_run(pipeline["name"], version, parameters, spec.get("defaultPipelineRoot"))
        click.echo(f"Run created for pipeline: {pipeline['name']}")
        self._show([run])
        return run

    def list_runs(self) -> None:
        name = self._flags["pipeline_name"]
        experiment = self._client.find_experiment(name)
        if runs := list(self._client.runs(experiment)) if experiment else []:
            self._show(runs)
        else:
            self._pipeline(name)
            click.echo("No runs found.")

    def get_run(self) -> None:
        self._show([self._client.run(self._flags["run_id"])])

    def terminate_run(self) -> None:
        run = self._client.run(self._flags["run_id"])
        if run.get("state") in (*FINISHED, "CANCELING"):
            click.echo(f"There is nothing to terminate: the run's status is {run['state']}.")
            return
        self._client.terminate_run(run["run_id"])
        click.echo("Run terminated.")

    def delete_run(self) -> None:
        self._client.delete_run(self._client.run(self._flags["run_id"])["run_id"])
        click.echo("Run deleted.")

    def _package(self, update: bool) -> tuple[str, Path]:
        """Whatever the server or the compiler would refuse is found out before the build, which takes minutes."""
        next(self._client.pipelines(), None)  # Tries the endpoint, the login and the namespace.

        def image_for(runner: Any, package: Path) -> str:
            spec = _read_spec(package)
            name = spec["pipelineInfo"]["name"]
            if update:
                self._pipeline(name)
            elif self._client.find_pipeline(name):
                raise UserError(f'Pipeline "{name}" already exists. Use `tfx pipeline update` to add a version.')
            if not self._flags["build_image"]:
                return runner.image
            project, base = Path(runner.project).resolve(), self._flags.get("build_base_image")
            image = build_and_push(runner.image.strip(), project, base, gpu=_needs_cuda(spec))
            click.echo(f'New container image "{image}" was built.')
            return image

        package = compile_package(Path(self._flags["pipeline_dsl_path"]), image_for)
        return _read_spec(package)["pipelineInfo"]["name"], package

    def _tell_of_lost_cache(self, pipeline: Json, spec: Json) -> None:
        """The last build's digest is not kept unasked: someone may have pushed newer code behind the tag since."""
        with suppress(NotFound):
            dropped = _images(spec_of(self._client.newest_version(pipeline))) - _images(spec)
            by_tag = {re.sub(r":[^/]*$", "", image) for image in _images(spec) if "@" not in image}
            for image in sorted(dropped):
                if "@" in image and image.partition("@")[0] in by_tag:
                    click.echo(
                        "This version names its image by tag and the last did by digest, so every step will run again. "
                        f"To keep that image and the finished steps, repeat this command with PIPEFIT_IMAGE={image}"
                    )

    def _pipeline(self, name: str) -> Json:
        if found := self._client.find_pipeline(name):
            return found
        where = self._client.endpoint + (f" in namespace {self._client.namespace}" if self._client.namespace else "")
        raise UserError(f'There is no pipeline "{name}" at {where}. See `tfx pipeline list` and `tfx pipeline create`.')

    def _show(self, runs: Iterable[Json]) -> None:
        rows = [
            (run["run_id"], run.get("state", "PENDING"), run["created_at"], self._client.link("runs", run["run_id"]))
            for run in runs
        ]
        click.echo(_table(("run_id", "status", "created_at", "link"), rows))


def _read_spec(package: Path) -> Json:
    return next(YAML(typ="safe").load_all(package.read_bytes()))


def spec_of(version: Json) -> Json:
    """A package with pod settings is two documents, and the server then wraps the first."""
    return version["pipeline_spec"].get("pipeline_spec", version["pipeline_spec"])


def _containers(spec: Json) -> list[Json]:
    executors = spec.get("deploymentSpec", {}).get("executors", {}).values()
    return [executor["container"] for executor in executors if "container" in executor]


def _images(spec: Json) -> set[str]:
    return {container["image"] for container in _containers(spec)}


def _needs_cuda(spec: Json) -> bool:
    devices = (container.get("resources", {}).get("accelerator", {}) for container in _containers(spec))
    return any(device.get("resourceType", "").startswith("nvidia.com/") for device in devices)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """One line for each row however narrow the terminal, so that ids and links can be copied and piped."""
    lines = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
