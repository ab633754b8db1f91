"""Decides whether an earlier execution may stand for a step.

The key covers what is known beforehand: settings, input artifacts and outside files. Which code a step runs, and which
files that code reads, is known only afterwards, so each execution keeps `Evidence`, which is checked again
before it is reused.
"""

import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from pipefit.history import StepRecord
from pipefit.steps.code_used import installed_packages, is_library
from pipefit.steps.execute import Artifacts
from pipefit.steps.file_states import FileStates, are_states_current
from pipefit.steps.gate.push import is_push_result_current
from pipefit.steps.outside_files import PATH_PROPERTIES, file_digest, files_under
from pipefit.steps.step import TRANSFORM_CACHE, Step
from pipefit.storage import locate, scheme_of

SETTLE_NANOSECONDS = 2 * 10**9  # The coarsest file system clocks tick every two seconds.
_STORED_DIGESTS = TypeAdapter(dict[str, tuple[list[int], str]])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def settings_digest(step: Step) -> str:
    definition = step.model_dump(mode="json", include={"id", "executor", "driver", "outputs", "beam_args"})
    definition |= step.model_dump(include={"script", "legacy_keras"}, exclude_defaults=True)
    return _digest([definition, {key: value for key, value in step.properties.items() if key not in PATH_PROPERTIES}])


def workload_digest(step: Step, upstream: Iterable[StepRecord]) -> str:
    lengthless = {key: re.sub(r'"num_steps": *\d+', "", str(value)) for key, value in step.properties.items()}
    own = settings_digest(step.model_copy(update={"properties": lengthless}))
    return _digest([own, sorted((record.workload_digest, record.code_digest) for record in upstream)])


def code_digest(files: Iterable[str], digest: Callable[[str], str]) -> str:
    return _digest(sorted(digest(path) for path in files if not is_library(path)))


def cache_key(step: Step, inputs: Artifacts, outside_fingerprint: str) -> str:
    deciding = [key for key, artifacts in inputs.items() if artifacts and step.inputs[key].type != TRANSFORM_CACHE]
    ids = {key: [artifact.id for artifact in inputs[key]] for key in deciding}
    return _digest([settings_digest(step), ids, outside_fingerprint])


class Digests:
    """Remembers files' digests, so that unchanged data is not read again.

    It goes by change time, which every write moves and no program can set, as well as by size and modification time.
    """

    def __init__(self, memory: Path) -> None:
        self._memory = memory
        self._known: dict[str, tuple[list[int], str]] = {}
        try:
            self._known = _STORED_DIGESTS.validate_python(json.loads(memory.read_bytes()))
        except FileNotFoundError:
            pass
        except (OSError, ValueError):
            print(f"{memory} is damaged or unreadable, so the files' digests are computed again.", file=sys.stderr)

    def __call__(self, path: str) -> str:
        status = os.stat(path)
        stamp = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if path in self._known and self._known[path][0] == stamp:
            return self._known[path][1]
        is_settled = time.time_ns() - status.st_ctime_ns > SETTLE_NANOSECONDS
        digest = file_digest(path)
        if is_settled:
            self._known[path] = (stamp, digest)
        return digest

    def save(self) -> None:
        existing = {path: known for path, known in self._known.items() if os.path.exists(path)}
        with suppress(OSError):  # The file only saves time.
            self._memory.write_text(json.dumps(existing))


def _sizes(outputs: Artifacts) -> dict[str, list[int]]:
    """The number and total size of the files of each output."""
    sizes = {}
    for key, (artifact,) in outputs.items():
        store, path = locate(artifact.uri)
        files = store.find(path, detail=True).values()
        sizes[key] = [len(files), sum(file["size"] for file in files)]
    return sizes


def _hash_outputs(outputs: Artifacts, digest: Callable[[str], str]) -> str:
    """Finds damage that keeps a file's size. Examples are left out: they are large, and have their own checksums."""
    uris = [artifact.uri for (artifact,) in outputs.values() if artifact.type_name != "Examples"]
    return _digest(sorted(digest(path) for uri in uris if not scheme_of(uri) for path in files_under(uri)))


def _import_folders(files: Iterable[str]) -> set[str]:
    """The entries of this run's module search path that are nearest above the files."""
    folders = [os.path.join(os.path.abspath(folder), "") for folder in sys.path]
    return {max(filter(file.startswith, folders), key=len, default="") for file in files}


class Evidence(BaseModel):
    code: dict[str, str]
    import_folders: set[str] = set()
    """Tell this copy of the project from another, whose unchanged files say nothing about this one's."""
    file_states: FileStates = []
    packages: list[str]
    sizes: dict[str, list[int]]
    output_digest: str = ""
    peak_memory_bytes: int

    @classmethod
    def gather(
        cls, code_files: list[str], file_states: FileStates, outputs: Artifacts, peak_bytes: int, since_ns: int
    ) -> "Evidence | None":
        """None if the code was edited during the run, since either version may have been the one that ran."""
        try:
            code = {path: file_digest(path) for path in code_files}
            if any(os.stat(path).st_ctime_ns >= since_ns for path in code_files):
                return None
        except OSError:
            return None
        return cls(
            code=code,
            import_folders=_import_folders(code),
            file_states=file_states,
            packages=installed_packages(),
            sizes=_sizes(outputs),
            output_digest=_hash_outputs(outputs, file_digest),
            peak_memory_bytes=peak_bytes,
        )

    def still_holds(self, outputs: Artifacts, memory_limit: int, digest: Digests) -> bool:
        return (
            self.peak_memory_bytes <= memory_limit  # Otherwise the run would hide that this limit is too low.
            and set(self.packages) <= set(installed_packages())
            and self.import_folders == _import_folders(self.code)
            and all(os.path.exists(path) and digest(path) == known for path, known in self.code.items())
            and are_states_current(self.file_states, digest)
            and self.sizes == _sizes(outputs)
            and self.output_digest == _hash_outputs(outputs, digest)
            and all(is_push_result_current(artifact) for (artifact,) in outputs.values())
        )
