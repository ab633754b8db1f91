"""Gets a step's files to Beam workers that are not in its process, and their errors back.

Artifacts are always on the step's own disk. Remote workers either have that disk at the same path, which is checked
before any work, or exchange copies through the bucket that `--temp_location` names.
"""

import hashlib
import os
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
from tfx.types import Artifact

from pipefit.errors import UserError
from pipefit.records.shards import remove_folder
from pipefit.steps.beam import has_remote_workers, make_pipeline, read_options, runner_name
from pipefit.steps.code_used import loaded_code
from pipefit.steps.step import Step
from pipefit.storage import download, locate, scheme_of

# What the workers of our own steps read and write. The step's process does the rest.
_READ, _WRITTEN = ("Examples",), ("Examples", "ExampleStatistics")
_OUR_TRANSFORM = "pipefit.steps.transform.Executor"
_CODE_OPTIONS = ("sdk_container_image", "environment_config", "environment_options", "setup_file", "extra_packages")
_STAGE = r" \[while running '.*"
_SENT_BACK = re.compile(rf"UserError: ((?:(?!UserError: ).)*?){_STAGE}", re.DOTALL)


@dataclass(frozen=True)
class Workers:
    make_pipeline: Callable[[], beam.Pipeline]
    shared_folder: str | None = None
    """Where temporary files must go, if workers are to see them."""


@contextmanager
def beam_workers(step: Step, inputs: list[Artifact], outputs: list[Artifact]) -> Iterator[Workers]:
    """Inside the block, an artifact's address is the one that the workers use."""
    arguments = step.beam_args or ()
    options = read_options(arguments)
    given = options.get_all_options()
    temporary = given["temp_location"] or ""
    if step.executor == _OUR_TRANSFORM and scheme_of(temporary) not in ("", "gs"):
        raise UserError(f"TensorFlow cannot open {temporary}. Give {step.id} a gs:// or shared --temp_location.")
    with _plain_errors(), ExitStack() as stack:
        if not has_remote_workers(options):
            yield Workers(partial(make_pipeline, arguments))
            return
        if given["environment_type"] in (None, "DOCKER") and not any(map(given.get, _CODE_OPTIONS)):
            raise UserError(
                f"{step.id}'s workers would start in Beam's own image, which lacks TFX and this project. "
                "Name the workers' image with --sdk_container_image: see docs/beam.md."
            )
        data = [location for location in [step.properties.get("input_base")] if location and not scheme_of(location)]
        if scheme_of(temporary) and step.executor.startswith("pipefit.") and not data:
            stack.enter_context(_through_bucket(f"{temporary.rstrip('/')}/pipefit-{uuid.uuid4()}", inputs, outputs))
            yield Workers(lambda: _with_check(make_pipeline(arguments), []))
            return
        if "dataflow" in runner_name(options):
            raise UserError(
                f"Dataflow's workers cannot read {(data or [outputs[0].uri])[0]}, which is on this machine. pipefit's "
                f"own steps run there if the data and --temp_location are in a bucket. Otherwise give {step.id} "
                "--runner=DirectRunner."
            )
        shared = stack.enter_context(tempfile.TemporaryDirectory(prefix=".workers-", dir=_folder(outputs[0])))
        places = [shared, *map(os.path.abspath, data), *(artifact.uri for artifact in inputs)]
        if temporary and not scheme_of(temporary):
            os.makedirs(temporary, exist_ok=True)
            places.append(stack.enter_context(tempfile.TemporaryDirectory(prefix="pipefit-", dir=temporary)))
        in_shared = () if temporary else (f"--temp_location={shared}",)
        yield Workers(_checked_first([*arguments, *in_shared], list(filter(os.path.exists, places))), shared)


def _folder(artifact: Artifact) -> str:
    return artifact.uri if os.path.isdir(artifact.uri) else os.path.dirname(artifact.uri)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """A user's mistake comes back from another process as a traceback inside some other exception."""
    try:
        yield
    except UserError as error:
        raise UserError(re.sub(_STAGE, "", str(error))) from None
    except Exception as error:
        if found := _SENT_BACK.search(str(error)):
            raise UserError(found[1]) from None
        raise


@contextmanager
def _through_bucket(prefix: str, inputs: list[Artifact], outputs: list[Artifact]) -> Iterator[None]:
    read = [artifact for artifact in inputs if artifact.type_name in _READ and not scheme_of(artifact.uri)]
    written = [artifact for artifact in outputs if artifact.type_name in _WRITTEN]
    folders = [artifact.uri for artifact in (*read, *written)]
    try:
        for number, (artifact, folder) in enumerate(zip((*read, *written), folders, strict=True)):
            artifact.uri = f"{prefix}/{number}"
            store, path = locate(artifact.uri)
            for file in filter(Path.is_file, Path(folder).rglob("*")):
                store.put_file(str(file), f"{path}/{file.relative_to(folder)}")
        yield
        for artifact, folder in zip(written, folders[len(read) :], strict=True):
            if not download(artifact.uri, folder):
                raise UserError(f"Beam's workers left nothing in {artifact.uri}. Do they use the same store?")
    finally:
        for artifact, folder in zip((*read, *written), folders, strict=True):
            artifact.uri = folder
        remove_folder(prefix)


def _checked_first(arguments: list[str], paths: list[str]) -> Callable[[], beam.Pipeline]:
    """The check is a job of its own, so that no worker has written to its own disk by the time it fails."""
    is_checked = False

    def checked_pipeline() -> beam.Pipeline:
        nonlocal is_checked
        if not is_checked:
            with make_pipeline(arguments) as check:
                _with_check(check, paths)
            is_checked = True
        return make_pipeline(arguments)

    return checked_pipeline


def _with_check(pipeline: beam.Pipeline, paths: list[str]) -> beam.Pipeline:
    """Makes the job fail unless a worker sees `paths`, and has the code for which the result will be cached."""
    files = set(loaded_code())
    digests = {
        name: hashlib.sha256(Path(file).read_bytes()).hexdigest()
        for name, module in list(sys.modules.items())
        if (file := getattr(module, "__dict__", {}).get("__file__")) in files and _is_for_workers(name)
    }

    # Nested, so that it is sent whole, and runs on a worker that has no pipefit.
    def check(_: Any) -> None:
        from importlib.util import find_spec

        class UserError(Exception):
            pass

        for path in paths:
            if not os.path.exists(path):
                raise UserError(
                    f"Beam's workers cannot see {path}. Mount it on them at the same path, or put the data and "
                    "--temp_location in a bucket, or keep the work here with --environment_type=LOOPBACK."
                )
        for name, digest in sorted(digests.items()):
            found = find_spec(name)
            if not found or hashlib.sha256(Path(str(found.origin)).read_bytes()).hexdigest() != digest:
                state = "another version of" if found else "no module"
                raise UserError(f"Beam's workers have {state} {name}. Build their image again from this project.")

    _ = pipeline | "Once" >> beam.Impulse() | "CheckWorkers" >> beam.Map(check)
    return pipeline


def _is_for_workers(module: str) -> bool:
    return not module.startswith(("__", "pipefit.local", "pipefit.kubeflow"))
