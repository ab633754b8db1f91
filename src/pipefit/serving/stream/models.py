"""What the worker predicts with. The model in this process is the HTTP server's engine, without the server."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from pipefit.detection.images import ImageError
from pipefit.detection.pixels import sample_photo
from pipefit.serving.server.engine import engine_within
from pipefit.serving.server.refusal import Refusal
from pipefit.serving.server.watcher import Watcher, in_background
from pipefit.serving.wire import Result

CHECK_SECONDS = 5

# A result with the version that gave it, or why the image will never have one.
Outcome = tuple[Result, str] | str


class Model(Protocol):
    def predict(self, images: Sequence[bytes]) -> list[Outcome]:
        """Waits out any trouble that is not an image's own."""

    def refresh(self) -> None:
        """Called between batches."""


class LocalModel:
    """What the engine sets aside for the server's connections and bodies here holds Kafka's queues."""

    def __init__(self, location: str, memory_bytes: int | None) -> None:
        self._engine = engine_within(memory_bytes)
        self._watcher = Watcher(location, self._engine)
        self._watcher.update()
        self._checked = time.monotonic()
        self._looking: Future[bool] | None = None
        self._threads = ThreadPoolExecutor(self._engine.threads, "predict")

    def predict(self, images: Sequence[bytes]) -> list[Outcome]:
        return list(self._threads.map(self._outcome, images))

    def refresh(self) -> None:
        """Does not wait: a bucket that is out of reach can take minutes to say so."""
        if time.monotonic() - self._checked >= CHECK_SECONDS and (not self._looking or self._looking.done()):
            self._checked, self._looking = time.monotonic(), in_background(self._watcher.look_again)

    def _outcome(self, encoded: bytes) -> Outcome:
        try:
            return self._engine.predict(encoded)
        except ImageError as error:
            return f"The image {error}."
        except Refusal as refusal:
            return str(refusal)
        except Exception as error:  # Left to end the worker, it would end each next one too.
            reason = f"The model fails on the image: {type(error).__name__}: {error}"
        self._engine.predict(sample_photo())  # If this fails as well, the image is not to blame.
        return reason
