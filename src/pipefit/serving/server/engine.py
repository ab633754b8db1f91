"""Holds the model, and runs it on images within the memory for decoding."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from PIL import Image, PngImagePlugin

from pipefit.detection.pixels import opening_bytes, sample_photo
from pipefit.errors import UserError
from pipefit.resources import MI, format_memory
from pipefit.serving.limits import cpu_limit, memory_limit
from pipefit.serving.loading import import_tensorflow, load_quietly, local_copy
from pipefit.serving.predictor import Predictor, has_onnx, require_tensorflow
from pipefit.serving.server.memory import (
    DECODING_SHARE,
    LEAST_FOR_REQUESTS,
    MARGIN,
    Shares,
    ThreadPool,
    leaving_nothing,
    limit_needed,
    resident_bytes,
    tame_allocator,
)
from pipefit.serving.server.refusal import too_large
from pipefit.serving.wire import Result
from pipefit.versions import ONNX_FILE

_TENSORFLOW_BYTES = 720 * MI
_EVERYTHING = 1 << 60


class TooLittleMemory(UserError):
    """The model may be sound, but it does not fit."""


@dataclass(frozen=True)
class Model:
    predictor: Predictor
    build: tuple[int, int]  # Equal for two trainings of one network.
    weights_bytes: int
    run_bytes: int  # For each thread that runs it.


class Engine:
    def __init__(self, limit: int, cores: int) -> None:
        self.limit, self.threads = limit, cores
        self.model: Model | None = None
        self.version = ""  # The number, as a client names it.
        self.shares = Shares.of(0)
        self.decoding = ThreadPool()
        self._program_bytes = 0

    def predict(self, encoded: bytes) -> tuple[Result, str]:
        """The result, and the version that gave it. Raises ImageError for a bad image."""
        # Only a holder refers to the model, so that a swap frees the old one at once.
        with self._room_for(opening_bytes(encoded)):
            assert self.model
            needed = self.model.predictor.memory_for(encoded)
        with self._room_for(needed):
            return self.model.predictor.predict_photo(encoded), self.version

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        if size > self.decoding.capacity:
            raise too_large(
                f"Decoding the image takes {format_memory(size)}, and this server has "
                f"{format_memory(self.decoding.capacity)} for that. Send it smaller, or as a JPEG that is not "
                "progressive, or raise the server's memory."
            )
        with self.decoding.holding(size), leaving_nothing():
            yield

    def load(self, location: str) -> None:
        """Loads and warms a version, and then uses it. Requests wait meanwhile, since it needs their memory."""
        with local_copy(location) as folder, self.decoding.holding(_EVERYTHING):
            if self.model is None:
                Image.init()  # Loads every decoder now, so that they are counted.
                self._program_bytes = resident_bytes()
            self._check_room_to_load(folder, location)
            if not has_onnx(folder):  # TensorFlow stays when its model has gone, so it counts as the program's.
                before = resident_bytes()
                import_tensorflow()
                self._program_bytes += max(0, resident_bytes() - before)
                if self.model:
                    self._make_room_for(self.model, location)
            model, name = _measured(folder, location), os.path.basename(location.rstrip("/"))
            if self.model and self.model.build == model.build:  # Bodies that arrived meanwhile blur the new figures.
                model = replace(self.model, predictor=model.predictor)
            self._make_room_for(model, location)
            self.model, self.version = model, name if name.isdigit() else "1"
            resident_bytes()

    def _check_room_to_load(self, folder: str, location: str) -> None:
        """Ahead of the load, because a container that goes over is killed before it can say why."""
        size = _file_bytes(folder)
        if has_onnx(folder):
            loading, kept = 16 * MI + 3 * size, 48 * MI + 2 * size
        else:
            require_tensorflow(location)
            loading = kept = (32 * MI if "tensorflow" in sys.modules else _TENSORFLOW_BYTES) + 6 * size
        if self.model is None and (peak := self._program_bytes + loading) > self.limit:
            raise self._too_little(f"Serving {location}", max(peak + 8 * MI, limit_needed(self._program_bytes + kept)))
        if self.model and (lacking := loading - self.shares.decoding) > 0:
            needed = self.limit + int(lacking / DECODING_SHARE) + 16 * MI
            raise self._too_little(f"Loading {location} beside the model in use", needed)

    def _make_room_for(self, model: Model, location: str) -> None:
        fixed = self._program_bytes + model.weights_bytes
        if self.model is None:  # Threads take at most a third of what is left.
            spare = self.limit - fixed - model.run_bytes - MARGIN - LEAST_FOR_REQUESTS
            self.threads = max(1, min(self.threads, 1 + spare // 3 // model.run_bytes))
        fixed += self.threads * model.run_bytes
        if self.limit - fixed - MARGIN < LEAST_FOR_REQUESTS:
            raise self._too_little(f"Serving {location}", limit_needed(fixed))
        self.shares = Shares.of(self.limit - fixed - MARGIN)
        self.decoding.capacity = self.shares.decoding

    def _too_little(self, action: str, needed: int) -> TooLittleMemory:
        return TooLittleMemory(
            f"{action} needs about {needed // MI}Mi of memory, and the limit is {format_memory(self.limit)}. "
            "Raise --memory, or the container's limit."
        )


def _file_bytes(folder: str) -> int:
    files = [Path(folder, ONNX_FILE)] if has_onnx(folder) else Path(folder).rglob("*")
    return sum(file.stat().st_size for file in files)


def _measured(folder: str, location: str) -> Model:
    before = resident_bytes()
    try:
        predictor = load_quietly(folder)
    except UserError as error:  # A bucket's version is named by its address, and not by that of its copy.
        raise UserError(str(error).replace(folder, location)) from None
    loaded, photo = resident_bytes(), sample_photo()
    try:
        predictor.predict_photo(photo)
    except Exception as error:  # The runtimes' errors have no common base.
        raise UserError(f"The model in {location} loads, but fails on an image: {error}") from None
    build = (_file_bytes(folder) >> 16, predictor.memory_for(photo))
    # Runs that overlap leave more gaps in the runtime's heap than one alone.
    return Model(predictor, build, max(0, loaded - before), max(MI, resident_bytes() - loaded) * 3 // 2)


def engine_within(memory: int | None) -> Engine:
    """Keeps to `memory` and to the container's limit, or without either, to what is free."""
    tame_allocator()
    PngImagePlugin.MAX_TEXT_MEMORY = 4 * MI  # Pillow would inflate 64 MiB of notes from a small header.
    limits = [limit for limit in (memory, memory_limit()) if limit]
    return Engine(min(limits, default=psutil.virtual_memory().available), cpu_limit())
