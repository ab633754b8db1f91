"""Changes a serving directory atomically, and remembers every model that it has held.

Its `.pushes` directory holds these entries, where NAME is VERSION-DIGEST:

    staged-NAME   A version, or in a bucket its marker file, that is not yet visible to servers.
    commit-N      Holds the NAME of push number N. It is created exclusively, so of two pushes that read the same
                  state only one commits. If its process is killed after that, the next publisher completes it.
    pushed-NAME   A copy of the description. It outlives the version, and so identifies a withdrawn model.
    demoted-NAME  An empty file: a promotion took this version out of service, which withdraws it too.
"""

import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipefit.storage import address, download, locate, scheme_of
from pipefit.versions.checksums import compute_checksums, compute_digest, compute_metrics_digest, find_damage
from pipefit.versions.layout import (
    COMPLETE_MARKER,
    DESCRIPTION,
    FORMAT,
    PUSH_LOG,
    Description,
    find_served_version,
    is_complete,
    list_paths,
    list_version_names,
    parse_description,
    read_description,
)

_NAME = r"([0-9]+)-([0-9a-f]{64})"


class PushConflictError(Exception):
    """Another push committed after this publisher read the directory. Decide again with a new publisher."""


@dataclass(frozen=True)
class ServedModel:
    version: str
    """Its path or URI."""
    digest: str
    description: Description
    damage: str | None


@contextmanager
def open_local_copy(version: str) -> Iterator[Path]:
    if not scheme_of(version):
        yield Path(locate(version)[1])
        return
    with tempfile.TemporaryDirectory() as copy:
        download(version, copy)
        yield Path(copy)


def inspect_served_model(serving_directory: str) -> ServedModel | None:
    """Reads and verifies every file of the version in service."""
    if not (version := find_served_version(serving_directory)):
        return None
    description = read_description(version)
    with open_local_copy(version) as model:
        digest = description.digest or compute_digest(model)
        return ServedModel(version, digest, description, find_damage(model, description))


@contextmanager
def open_publisher(serving_directory: str) -> Iterator["Publisher"]:
    """A local directory stays locked until the block ends. In a bucket, `add_version` detects a concurrent push."""
    if scheme_of(serving_directory):
        yield Publisher(serving_directory)
        return
    log_directory = Path(locate(serving_directory)[1], PUSH_LOG)
    log_directory.mkdir(parents=True, exist_ok=True)
    with open(os.open(log_directory / "lock", os.O_RDWR | os.O_CREAT, 0o666)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield Publisher(serving_directory)


class Publisher:
    """The state of a serving directory at one moment, and the one change that is based on it."""

    def __init__(self, serving_directory: str) -> None:
        self._directory = serving_directory
        self._is_bucket = bool(scheme_of(serving_directory))
        self._filesystem, self._path = locate(serving_directory)
        self._log_path = f"{self._path}/{PUSH_LOG}"
        self._commit_count = max((int(match[1]) for match in self._match_entries(r"commit-([0-9]+)")), default=0)
        self._recover_killed_push()
        self._pushes = dict(self._list_names("pushed"))  # The digest of each version.
        self.served = inspect_served_model(serving_directory)
        if self.served:  # An earlier release or another tool may have pushed it.
            name = self.served.version.rpartition("/")[2]
            self.record_push(name, self.served.description.model_copy(update={"digest": self.served.digest}))
            if self.served.description.digest and not parse_description(f"{self.served.version}/{DESCRIPTION}"):
                self._replace_file(
                    f"{self._path}/{name}/{DESCRIPTION}", _serialize_description(self.served.description)
                )

    def find_withdrawn_version(self, digest: str, metrics: Mapping[str, Any] | None = None) -> str | None:
        """The number under which this model was last pushed, if that version has been removed or demoted since.

        A model with other bytes and exactly the same `metrics` counts as the same.
        """
        metrics_digest = compute_metrics_digest(metrics)
        for name in sorted(self._pushes, key=int, reverse=True):
            if self._pushes[name] == digest or (metrics_digest and metrics_digest == self._read_metrics_digest(name)):
                is_demoted = name in dict(self._list_names("demoted"))
                return name if is_demoted or not is_complete(self._build_location(name)) else None
        return None

    def record_push(self, version_name: str, description: Description) -> None:
        """Adds a version that is not in the log."""
        if version_name not in self._pushes:
            path = f"{self._log_path}/pushed-{version_name}-{description.digest}"
            self._write_file(path, _serialize_description(description))
            self._pushes[version_name] = description.digest

    def demote_versions(self, promoted_digest: str) -> None:
        """Withdraws the version in service, and all that were pushed after the model with `promoted_digest`."""
        if self.served:
            served_number = int(self.served.version.rpartition("/")[2])
            numbers = [int(name) for name, digest in self._pushes.items() if digest == promoted_digest]
            first_number = min(served_number, max(numbers, default=served_number))
            for name, digest in self._pushes.items():
                if int(name) >= first_number and digest != promoted_digest:
                    self._write_file(f"{self._log_path}/demoted-{name}-{digest}", b"")

    def add_version(self, model: Path, details: Mapping[str, Any]) -> str:
        """Puts `model` in service, with `details` in its description, and returns the new version's location."""
        description = _describe_model(model, details)
        # Above every earlier number, even within one second or after the clock was set back.
        used_names = [*list_version_names(self._directory), *self._pushes]
        version_name = str(max([int(time.time()), *(int(name) + 1 for name in used_names)]))
        name = f"{version_name}-{description.digest}"
        staged_path, version_path = f"{self._log_path}/staged-{name}", f"{self._path}/{version_name}"
        commit_path = f"{self._log_path}/commit-{self._commit_count + 1}"
        if self._is_bucket:
            self._upload_version(model, description, version_path, staged_path)
        else:
            _stage_version(model, description, Path(staged_path))
        if not self._create_exclusively(commit_path, name.encode()):
            for path in [*self._filesystem.find(staged_path), *self._filesystem.find(version_path)]:
                self._filesystem.rm_file(path)
            raise PushConflictError
        self._complete_push(name)
        return self._build_location(version_name)

    def repair_served(self, model: Path, details: Mapping[str, Any]) -> None:
        """Overwrites the version in service with an equal model, so that a server pinned to it recovers too."""
        assert self.served
        description, version_path = _describe_model(model, details), locate(self.served.version)[1]
        for name in description.checksums:
            self._replace_file(f"{version_path}/{name}", (model / name).read_bytes())
        log_entry = f"{self._log_path}/pushed-{version_path.rpartition('/')[2]}-{description.digest}"
        for path in (f"{version_path}/{DESCRIPTION}", log_entry):
            self._replace_file(path, _serialize_description(description))

    def _build_location(self, version_name: str) -> str:
        return address(f"{self._path}/{version_name}", like=self._directory)

    def _match_entries(self, pattern: str) -> list[re.Match[str]]:
        paths = list_paths(self._filesystem, self._log_path)
        return [match for path in paths if (match := re.fullmatch(pattern, path.rpartition("/")[2]))]

    def _list_names(self, entry_type: str) -> list[tuple[str, str]]:
        return [(match[1], match[2]) for match in self._match_entries(f"{entry_type}-{_NAME}")]

    def _read_metrics_digest(self, version_name: str) -> str | None:
        path = f"{self._log_path}/pushed-{version_name}-{self._pushes[version_name]}"
        description = parse_description(address(path, like=self._directory))
        return compute_metrics_digest(description.metrics) if description else None

    def _write_file(self, path: str, content: bytes, mode: str = "overwrite") -> None:
        self._filesystem.pipe_file(path, content, mode=mode)
        if not self._is_bucket:
            _sync_paths(Path(path), Path(path).parent)

    def _create_exclusively(self, path: str, content: bytes) -> bool:
        """False if another publisher created `path` first."""
        try:
            self._write_file(path, content, mode="create")
        except OSError:  # s3fs raises FileExistsError only for Amazon's wording of a failed precondition.
            if not self._is_bucket or not self._filesystem.exists(path):
                raise
            return self._filesystem.cat_file(path) == content  # A retried request conflicts with itself.
        return True

    def _replace_file(self, path: str, content: bytes) -> None:
        if self._is_bucket:
            self._write_file(path, content)
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self._write_file(temporary_path := f"{self._log_path}/repair", content)
        os.replace(temporary_path, path)

    def _upload_version(self, model: Path, description: Description, version_path: str, staged_path: str) -> None:
        # The description reserves the version number.
        if not self._create_exclusively(f"{version_path}/{DESCRIPTION}", _serialize_description(description)):
            raise PushConflictError
        for name in description.checksums:
            target = staged_path if name == COMPLETE_MARKER else f"{version_path}/{name}"
            self._filesystem.put_file(str(model / name), target)

    def _recover_killed_push(self) -> None:
        for match in self._match_entries(f"staged-({_NAME})"):
            commit_path = f"{self._log_path}/commit-{self._commit_count}"
            if self._commit_count and self._filesystem.cat_file(commit_path) == match[1].encode():
                self._complete_push(match[1])
            elif not self._is_bucket:  # In a bucket it may belong to a push in progress.
                shutil.rmtree(f"{self._log_path}/{match[0]}")

    def _complete_push(self, name: str) -> None:
        staged_path, version_path = f"{self._log_path}/staged-{name}", f"{self._path}/{name.partition('-')[0]}"
        log_entry = f"{self._log_path}/pushed-{name}"
        if not self._is_bucket:
            self._write_file(log_entry, Path(staged_path, DESCRIPTION).read_bytes())
            os.rename(staged_path, version_path)
            _sync_paths(Path(self._path))
            return
        with suppress(FileNotFoundError):  # Another publisher completed it first, or it was withdrawn meanwhile.
            self._write_file(log_entry, self._filesystem.cat_file(f"{version_path}/{DESCRIPTION}"))
            self._filesystem.cp_file(staged_path, f"{version_path}/{COMPLETE_MARKER}")
            self._filesystem.rm_file(staged_path)


def _describe_model(model: Path, details: Mapping[str, Any]) -> Description:
    identity = {"format": FORMAT, "digest": compute_digest(model), "checksums": compute_checksums(model)}
    return Description.model_validate({**details, **identity})


def _serialize_description(description: Description) -> bytes:
    return description.model_dump_json(indent=2).encode()


def _stage_version(model: Path, description: Description, staged: Path) -> None:
    try:
        shutil.copytree(model, staged)
        (staged / DESCRIPTION).write_bytes(_serialize_description(description))
        _sync_paths(*staged.rglob("*"), staged)
    except OSError:
        shutil.rmtree(staged, ignore_errors=True)
        raise


def _sync_paths(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
