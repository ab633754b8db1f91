"""A run under way, as its runner tells it to a notebook: a file that it keeps replacing."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from pipefit.history import StepRecord

FILE_VARIABLE = "PIPEFIT_PROGRESS_FILE"
EVERY_SECONDS = 0.5


class Progress(BaseModel):
    steps: dict[str, StepRecord] = {}
    doing: dict[str, str] = {}
    """What each step under way last said."""
    notices: list[str] = []

    def as_text(self) -> str:
        states = {step_id: record.status for step_id, record in self.steps.items() if record.status != "skipped"}
        return "\n".join(f"{step_id}: {state or 'running'}" for step_id, state in (states | self.doing).items())


@contextmanager
def published(progress: Callable[[], Progress]) -> Iterator[None]:
    """Does nothing unless FILE_VARIABLE is set."""
    if not (file := os.environ.get(FILE_VARIABLE)):
        yield
        return
    done = threading.Event()

    def write() -> None:
        with suppress(OSError):  # The reader has gone.
            Path(f"{file}.partial").write_text(progress().model_dump_json(), encoding="utf-8")
            os.replace(f"{file}.partial", file)

    def keep_writing() -> None:
        write()
        while not done.wait(EVERY_SECONDS):
            write()
        write()

    writer = threading.Thread(target=keep_writing, daemon=True)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()
