"""Keeps the engine on the newest version that works."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from pipefit.errors import UserError
from pipefit.serving.loading import find_versions
from pipefit.serving.server.engine import Engine, TooLittleMemory
from pipefit.storage import OutOfReach, locate, reading
from pipefit.versions import COMPLETE_MARKER, DESCRIPTION, ONNX_FILE, read_description
from pipefit.versions.sample import is_sample_evaluation

_LOADER = "loader"

log = logging.getLogger("pipefit.serve")


class Watcher:
    def __init__(self, location: str, engine: Engine, count: Callable[[str], None] = lambda _: None) -> None:
        self._location, self._engine, self._count = location, engine, count
        self._in_use = self._last_problem = ""
        self._tried: dict[str, str] = {}  # The files' stamps, for the version in use and those that failed.

    def update(self) -> bool:
        """Returns whether the model changed. Raises UserError if there is none to serve."""
        problems: list[str] = []
        for index, version in enumerate(find_versions(self._location)):
            if index and version != self._in_use and _is_sample_model(version):
                continue  # It would answer with classes that no client expects.
            if self._tried.get(version) != (stamp := _stamp(version)):
                problem = self._load(version)
                self._tried[version] = stamp
                self._count("failed" if problem else "loaded")
                if not problem:
                    _report(problems)
                    log.info("Loaded %s%s.", version, ", a model of the bundled sample" * _is_sample_model(version))
                    return True
                problems.append(problem)
            if version == self._in_use:  # Even if its files are now damaged, it is newer than the rest.
                break
        if not self._in_use:
            raise UserError(problems[0])
        _report(problems)
        return False

    def look_again(self) -> bool:
        """`update`, once there is a model: a store that is out of reach must not stop one that works."""
        try:
            is_changed, self._last_problem = self.update(), ""
        except Exception as error:
            if str(error) != self._last_problem:
                log.warning("Cannot look for a new version, so the model in use stays. %s", error)
            is_changed, self._last_problem = False, str(error)
        return is_changed

    def _load(self, version: str) -> str:
        """Gives what is wrong with the version, as text: the error itself would keep the model in memory."""
        try:
            self._engine.load(version)
        except UserError as error:
            if isinstance(error, OutOfReach) or (isinstance(error, TooLittleMemory) and not self._in_use):
                raise
            return str(error)
        self._tried.pop(self._in_use, None)  # It is loaded again if its successor is withdrawn.
        self._in_use = version
        return ""


def in_background(look: Callable[[], bool]) -> Future[bool]:
    """On a thread that, unlike an executor's, does not hold up the exit while a store hangs."""
    future: Future[bool] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(look())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name=_LOADER, daemon=True).start()
    return future


def exit_if_loading() -> None:
    """A load cannot be interrupted, and an ordinary exit would crash it."""
    if any(thread.name == _LOADER for thread in threading.enumerate()):
        os._exit(0)


def _report(problems: list[str]) -> None:
    for problem in problems:
        log.error("Passing over a version. %s", problem)


def _is_sample_model(version: str) -> bool:
    with reading(version), suppress(UserError):  # Loading reports a newer format.
        return is_sample_evaluation(read_description(version).metrics)
    return False


def _stamp(version: str) -> str:
    """It changes with the files, so a version that was still being copied, or has been repaired, gets another try."""
    with reading(version):
        store, path = locate(version)
        names = (ONNX_FILE, COMPLETE_MARKER, DESCRIPTION)
        files = [file for file in store.ls(path, detail=True) if file["name"].rpartition("/")[2] in names]
        return str(sorted(map(_stamp_of, files)))


def _stamp_of(file: dict[str, object]) -> str:
    return str([file.get(key) for key in ("name", "size", "mtime", "ETag", "generation")])
