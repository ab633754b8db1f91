"""Admits requests, and hands their images to the engine's threads."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus

from pipefit.detection.images import ImageError
from pipefit.resources import MI, format_memory
from pipefit.serving.server.engine import Engine
from pipefit.serving.server.memory import LoopPool, leaving_nothing
from pipefit.serving.server.refusal import Refusal, bad_request, full, too_large
from pipefit.serving.wire import Result

MAX_BODY_BYTES = 64 * MI
PATIENCE_SECONDS = 10  # For room to read a body.
SILENCE_SECONDS, UPLOAD_SECONDS = 20, 120  # For the next part of a body, and for all of it.
QUEUED_IMAGES_PER_THREAD, QUEUE_SECONDS = 128, 20
SOCKET_BUFFER_BYTES = 128 << 10  # Linux doubles it, and counts it against the container.
_REQUEST_BYTES, _UNREAD_BYTES = 32 << 10, 4 * SOCKET_BUFFER_BYTES


class Ticket:
    """The memory that one request's body holds. `copies` is how many times it exists at once while it is parsed."""

    def __init__(self, bodies: LoopPool, copies: int) -> None:
        self._bodies, self._copies, self._length = bodies, copies, 0

    @property
    def largest(self) -> int:
        return min(MAX_BODY_BYTES, self._bodies.capacity // self._copies)

    async def reserve(self, length: int) -> None:
        """For a body of known length, which stays unread until there is room."""
        self._check(length)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._bodies.wait_for(length * self._copies)
        except TimeoutError:
            raise full() from None
        self._length = length

    def extend_to(self, length: int) -> None:
        """For a body of unknown length. It does not wait, or half-read bodies would wait for each other."""
        if length > self._length:
            self._check(length)
            if not self._bodies.take((length - self._length) * self._copies):
                raise full()
            self._length = length

    def shrink_to(self, length: int) -> None:
        self._bodies.give_back((self._length - length) * self._copies)
        self._length = length

    def _check(self, length: int) -> None:
        if length > (largest := self.largest):
            remedy = "" if largest == MAX_BODY_BYTES else ", or raise the server's memory"
            raise too_large(f"The body is over the limit of {format_memory(largest)}. Send less at once{remedy}.")


class Service:
    """Everything here runs on the event loop."""

    def __init__(self, name: str, engine: Engine, max_in_flight: float = math.inf) -> None:
        self.name, self.engine, self._max_in_flight = name, engine, max_in_flight
        self.waiting, self.bodies = LoopPool(), LoopPool()
        self.in_flight = self._queued = 0
        self.is_draining = False
        self._workers: ThreadPoolExecutor | None = None

    @property
    def is_ready(self) -> bool:
        return self._workers is not None and not self.is_draining

    def use_loaded_model(self) -> None:
        self.waiting.capacity, self.bodies.capacity = self.engine.shares.waiting, self.engine.shares.bodies
        self._workers = self._workers or ThreadPoolExecutor(self.engine.threads, "predict")

    def version(self, name: str, wanted: str = "") -> str:
        """The version in use, if it is the model that a client asks for."""
        if name != self.name:
            raise Refusal(HTTPStatus.NOT_FOUND, f"There is no model {name!r}. This server has {self.name!r}.")
        if not self.is_ready:
            state = "shutting down" if self.is_draining else "still loading the model"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"The server is {state}.")
        if wanted not in ("", version := self.engine.version):
            raise Refusal(HTTPStatus.NOT_FOUND, f"Version {wanted!r} is not loaded. Ask for {version}, or for none.")
        return version

    @contextmanager
    def admitted(self, length: int | None, copies: int) -> Iterator[Ticket]:
        buffers = _REQUEST_BYTES + min(_UNREAD_BYTES, _UNREAD_BYTES if length is None else length)
        if self.in_flight >= self._max_in_flight or not self.waiting.take(buffers):
            raise full()
        self.in_flight += 1
        ticket = Ticket(self.bodies, copies)
        try:
            with leaving_nothing():
                yield ticket
        finally:
            ticket.shrink_to(0)
            self.waiting.give_back(buffers)
            self.in_flight -= 1

    async def predict(self, images: Sequence[bytes]) -> tuple[list[Result], str]:
        """The results, and the version that gave the last."""
        assert self._workers
        if self._queued + len(images) > QUEUED_IMAGES_PER_THREAD * self.engine.threads:
            raise full()
        # A job finds its image here, since one that is cancelled stays in the executor's queue.
        unstarted = dict(enumerate(images))
        jobs = [self._workers.submit(lambda at: self.engine.predict(unstarted.pop(at)), at) for at in list(unstarted)]
        self._queued += len(jobs)
        results, version = [], ""
        try:
            for job in jobs:
                result, version = await _outcome(job)
                results.append(result)
        except ImageError as error:
            which = "The image" if len(jobs) == 1 else f"Image {len(results) + 1} of {len(jobs)}"
            raise bad_request(f"{which} {error}.") from None
        finally:
            await _abandon(jobs)
            self._queued -= len(jobs)
            unstarted.clear()
        return results, version


async def _outcome(job: Future[tuple[Result, str]]) -> tuple[Result, str]:
    """A count of images does not bound the wait, since one can take a hundred times as long as another."""
    try:
        async with asyncio.timeout(QUEUE_SECONDS):
            return await asyncio.wrap_future(job)
    except TimeoutError:
        if job.cancel():
            raise full() from None
    return await asyncio.wrap_future(job)


async def _abandon(jobs: Sequence[Future[tuple[Result, str]]]) -> None:
    """A running job cannot be stopped, and its image must stay counted until it ends."""
    for running in [job for job in jobs if not job.cancel()]:
        while not running.done():
            await asyncio.sleep(0.005)
