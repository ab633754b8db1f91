"""Rewrites a step for its pod, and refuses at compile time what could not work there."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from docker.utils.build import PatternMatcher

from pipefit.errors import UserError
from pipefit.kubeflow import CLUSTER_ROOT
from pipefit.kubeflow.job import APP, DESTINATION, with_destination, with_properties
from pipefit.kubeflow.leaks import secrets_in_script
from pipefit.redaction import redact_uri
from pipefit.steps.outside_files import PATH_PROPERTIES
from pipefit.steps.script import named_values, texts_in
from pipefit.steps.step import Step
from pipefit.storage import PROTOCOLS, scheme_of

LONGEST_SCRIPT = 48_000  # Linux takes 128 KiB in one argument, and the job has more to say.
BUCKETS = "a gs://, s3:// or minio:// address"
_RUNNERS_IN_THE_POD = ("direct", "fnapi", "prism")


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(os.path.normpath(path)).is_relative_to(folder) for folder in folders)


def _local_folders(project: Path) -> set[str]:
    return {str(project), os.path.expanduser("~")} - {"/", "/tmp"}


def is_in_image(path: Path, project: Path) -> bool:
    """The Dockerfile copies what .dockerignore lets through."""
    if not path.is_relative_to(project):
        return False
    relative, rules = path.relative_to(project).as_posix(), project / ".dockerignore"
    if not rules.exists():
        return True
    lines = map(str.strip, rules.read_text(encoding="utf-8-sig", errors="replace").splitlines())
    return not PatternMatcher([line for line in lines if line and not line.startswith("#")]).matches(relative)


def check_bucket(location: str, what: str) -> None:
    if scheme_of(location) not in PROTOCOLS or not re.fullmatch(r"\w+://[\w.-]+(/[^?]*)?", location):
        raise UserError(
            f"{what} is {redact_uri(location)}. Give {BUCKETS}, with a bucket and without a query or credentials."
        )


def check_root(root: Any) -> str | None:
    """Returns None for the cluster's default."""
    if not isinstance(root, str | None):
        raise UserError("The pipeline root is a parameter or a placeholder. Give a plain address.")
    if not root or root == CLUSTER_ROOT:
        return None
    if not scheme_of(root):
        raise UserError(
            f"The pipeline root is {root}, and Kubeflow keeps artifacts only in a bucket, not even on a volume. "
            f"Give {BUCKETS}, or pipefit.kubeflow.CLUSTER_ROOT for the cluster's own store. The template takes it "
            "from PIPEFIT_OUTPUT."
        )
    check_bucket(root, "The pipeline root")
    return root.rstrip("/")


@dataclass(frozen=True)
class PodFiles:
    """The files that a step's pod will see."""

    project: Path
    volumes: Sequence[str]
    """Where claims are mounted."""
    read_only_mounts: Sequence[str] = ()

    def translate(self, step: Step) -> Step:
        """`step`, with every path as its pod will know it."""
        values = {key: self._value(step, key, value) for key, value in step.properties.items()}
        parameters = {
            key: parameter.model_copy(update={"default": self._value(step, key, parameter.default)})
            for key, parameter in step.parameters.items()
        }
        return step.model_copy(update={"properties": values, "parameters": parameters})

    def _value(self, step: Step, key: str, value: Any) -> Any:
        what = f"{step.id}'s {key}"
        if key in PATH_PROPERTIES and value:
            return self._readable(value, what)
        if key == DESTINATION and (folder := (pusher := with_properties(step, **{key: value})).serving_folder):
            return with_destination(pusher, self._writable(folder, f"{step.id}'s serving folder")).properties[key]
        return self._nested(value, what)

    def _nested(self, value: Any, what: str) -> Any:
        """Any other text is taken for a path only if it points into the project or the user's home."""
        if isinstance(value, dict):
            return {key: self._nested(item, what) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._nested(item, what) for item in value]
        if not isinstance(value, str):
            return value
        with suppress(json.JSONDecodeError):
            if value.startswith(("{", "[")):  # As custom_config is.
                changed = self._nested(parsed := json.loads(value), what)
                return value if changed == parsed else json.dumps(changed, sort_keys=True)
        return self._readable(value, what) if _is_under(value, _local_folders(self.project)) else value

    def _readable(self, location: str, what: str) -> str:
        if scheme_of(location):
            check_bucket(location, what)
            return location
        if _is_under(location, [*self.volumes, *self.read_only_mounts]):
            return os.path.normpath(location)
        path = Path(location).resolve()
        if is_in_image(path, self.project):
            if not path.exists():
                raise UserError(f"{what} is {location}, which does not exist. Check the path.")
            return f"{APP}/{path.relative_to(self.project).as_posix()}"
        if _is_under(location, [APP]):
            return os.path.normpath(location)
        raise UserError(
            f"{what} is {location}, which its pod cannot see. Give {BUCKETS}, a path under a `volume` modifier, "
            f"or a path in the project, {self.project}, that no .dockerignore keeps out of the image."
        )

    def _writable(self, location: str, what: str) -> str:
        if not scheme_of(location) and not _is_under(location, self.volumes):
            raise UserError(
                f"{what} is {location}, which would vanish with its pod. "
                f"Give {BUCKETS}, a path under a `volume` modifier, or {CLUSTER_ROOT}/serving for the cluster's own "
                "store. The template takes it from PIPEFIT_SERVING_DIR."
            )
        if scheme_of(location) and not location.startswith(f"{CLUSTER_ROOT}/"):
            check_bucket(location, what)
        return location


def check_code(step: Step, project: Path) -> None:
    """Refuses a module of the project that the pod could not import."""
    named = {path: path.rpartition(".")[0] for path in step.code_paths}
    named |= {module: module for module in sorted(texts_in(step.script) & sys.modules.keys())}
    for what, module in named.items():
        path = project.joinpath(*module.split("."))
        for file in (path.with_suffix(".py"), path / "__init__.py"):
            if file.is_relative_to(project) and file.is_file() and not is_in_image(file, project):
                name = file.relative_to(project)
                raise UserError(f"{step.id} uses {what}, which is not in the image. Add `!{name}` to .dockerignore.")


def check_script(step: Step, project: Path) -> None:
    """What a component takes along from the runner script is in the package, as it was on this machine."""
    values = [(name, value) for name, value in named_values(step.code_paths) if not name.startswith("__")]
    problems = [f"{what}, which would put a secret into the package" for what in secrets_in_script(step, values)]
    for name, value in values:
        if isinstance(value, str | Path) and _is_under(str(value), _local_folders(project)):
            problems.append(f"{name}, a path on this machine")
    if len(step.script) > LONGEST_SCRIPT:
        problems.append("more data than a pod's command can hold")
    if problems:
        raise UserError(
            f"{step.id} is defined in the runner script, and takes along {problems[0]}. Pass a path as a Parameter, "
            "read anything else inside the component, or move the component to a module in the image."
        )


def check_beam(step: Step) -> None:
    options = step.beam_options
    runner = options.get("runner", "direct")
    in_the_pod = any(name in runner.lower() for name in _RUNNERS_IN_THE_POD)
    through_bucket = step.executor.startswith("pipefit.") and scheme_of(options.get("temp_location", ""))
    if not in_the_pod and not through_bucket and options.get("environment_type", "").upper() != "LOOPBACK":
        raise UserError(
            f"{step.id} has --runner={runner}. Kubeflow copies artifacts onto the pod's own disk, which that "
            "runner's workers cannot read. Remove the argument and give the step more cpu, or add "
            "--environment_type=LOOPBACK so that the work stays in the pod. pipefit's own steps can also reach "
            "their workers through a bucket: give one as --temp_location."
        )
