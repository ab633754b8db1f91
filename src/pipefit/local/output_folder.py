"""The layout of a local run's output folder, and the lock that gives it to one run at a time."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pipefit.errors import UserError
from pipefit.history import RUNS
from pipefit.storage import scheme_of


class OutputFolder:
    def __init__(self, root: str) -> None:
        if not root or scheme_of(root):
            raise UserError(f"A local run needs a local folder for its output, not {root!r}. Set --output.")
        self.root = Path(os.path.abspath(os.path.expanduser(root)))
        if set("*?[") & set(str(self.root)):
            raise UserError(
                f"TensorFlow and Beam read * ? and [ as patterns, so they cannot work in {self.root}. "
                "Give --output a path without them."
            )
        self.metadata = self.root / "metadata.db"
        self.digests = self.root / ".digests.json"
        self.scratch = self.root / ".pipefit-scratch"

    def artifacts(self, step_id: str, run_id: str) -> Path:
        return self.root / "artifacts" / step_id / run_id

    def log(self, name: str, run_id: str) -> Path:
        path = self.root / RUNS / run_id / f"{name}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def locked(self, notify: Callable[[str], None]) -> Iterator[None]:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock = (self.root / ".pipefit-lock").open("w")
        except OSError as error:
            raise UserError(f"Cannot write to {self.root}: {error.strerror}. Choose another --output.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                notify(f"Another run is using {self.root}. Waiting for it to end.")
                fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(self.scratch, ignore_errors=True)
            try:
                self.scratch.mkdir(exist_ok=True)
            except OSError as error:
                raise UserError(f"Cannot create {self.scratch}: {error.strerror}. Choose another --output.") from None
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)
