"""Keeps the state of a training run, so that it can go on after its process has been killed."""

import hashlib
import json
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipefit.steps.code_used import installed_packages, loaded_code
from pipefit.steps.file_tracking import collect_file_states, resume_file_states
from pipefit.steps.messages import notify
from pipefit.steps.outside_files import file_digest
from pipefit.storage import locate

LEAST_SECONDS_BETWEEN = 10
MOST_SHARE_OF_TIME = 0.03


@dataclass
class Progress:
    step: int = 0
    best_step: int = 0
    best_score: float = -np.inf
    best_weights: list[np.ndarray] = field(default_factory=list)


class Checkpoint:
    """One file. Its folder stands for the data and the settings, and it holds the state of code and files."""

    def __init__(self, folder: str, variables: list[Any]) -> None:
        shapes = [list(variable.shape) for variable in variables]
        code = json.dumps([sorted(map(file_digest, loaded_code())), installed_packages(), shapes])
        self._code, self._location = hashlib.sha256(code.encode()).hexdigest(), f"{folder}/checkpoint.npz"
        self._store, self._path = locate(self._location)
        self._variables = variables
        self._due = time.monotonic() + LEAST_SECONDS_BETWEEN

    def restore(self) -> Progress:
        try:
            with self._store.open(self._path, "rb") as file, np.load(file) as saved:
                if saved["code"].item() != self._code:
                    notify(
                        "The code, the packages or the model changed since the checkpoint, so training starts again."
                    )
                    return Progress()
                if not resume_file_states(json.loads(saved["file_states"].tobytes())):
                    notify("A file that the code reads changed since the checkpoint, so training starts again.")
                    return Progress()
                step, best_step, best_score = saved["progress"].tolist()
                arrays = [saved[f"arr_{number}"] for number in range(len(saved) - 3)]
        except FileNotFoundError:
            return Progress()
        except Exception as error:  # A damaged file, or any of a store's own errors.
            notify(f"Cannot read the checkpoint {self._location}, so training starts again: {error}")
            return Progress()
        for variable, value in zip(self._variables, arrays, strict=False):
            variable.assign(value)
        return Progress(int(step), int(best_step), best_score, arrays[len(self._variables) :])

    def save_if_due(self, progress: Progress, *, now: bool = False) -> None:
        started = time.monotonic()
        if started < self._due and not now:
            return
        try:
            self._write(progress)
        except Exception as error:  # No reason to give up the training itself.
            notify(f"Cannot write the checkpoint {self._location}: {error}. Trying again in ten minutes.")
            self._due = started + 600
        else:
            self._due = started + max(LEAST_SECONDS_BETWEEN, (time.monotonic() - started) / MOST_SHARE_OF_TIME)

    def _write(self, progress: Progress) -> None:
        folder = self._path.rpartition("/")[0]
        unfinished = f"{folder}/{uuid.uuid4().hex}.partial"  # On a cluster, two runs may do the same work.
        if "file" in self._store.protocol:
            self._store.makedirs(folder, exist_ok=True)
        with self._store.open(unfinished, "wb", block_size=8 << 20) as file:
            numbers = [progress.step, progress.best_step, progress.best_score]
            arrays, file_states = [*self._variables, *progress.best_weights], json.dumps(collect_file_states()).encode()
            np.savez(file, *arrays, progress=numbers, code=self._code, file_states=np.frombuffer(file_states, np.uint8))
        self._store.mv(unfinished, self._path)
