"""Shares out the memory limit, and keeps count of what each request holds."""

import asyncio
import ctypes
import gc
import math
import platform
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from pipefit.resources import MI

MARGIN = 24 * MI  # For what is not counted: connections, answers, and the allocator's free lists.
LEAST_FOR_REQUESTS = 64 * MI  # Enough for a 48-megapixel JPEG.
DECODING_SHARE = 0.65

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tame_allocator() -> None:
    """Left alone, glibc learns to keep freed buffers of up to 32 MiB, in one heap for each thread."""
    if _glibc:
        for setting, value in {_M_MMAP_THRESHOLD: 2 * MI, _M_TRIM_THRESHOLD: 6 * MI, _M_ARENA_MAX: 2}.items():
            _glibc.mallopt(setting, value)


def resident_bytes() -> int:
    """After giving back all that can be."""
    gc.collect()
    if _glibc:
        _glibc.malloc_trim(0)
    return psutil.Process().memory_info().rss


@contextmanager
def leaving_nothing() -> Iterator[None]:
    """An error's frames hold bodies and pixels, often in a cycle, after their memory has gone to another request."""
    try:
        yield
    except BaseException as error:
        cause: BaseException | None = error
        while cause:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        raise


def limit_needed(fixed_bytes: int) -> int:
    """The least limit that serves, with a little to spare so that it also does on the next start."""
    return math.ceil((fixed_bytes + MARGIN + LEAST_FOR_REQUESTS) / (16 * MI) + 0.5) * 16 * MI


@dataclass(frozen=True)
class Shares:
    """Each stage has its own share. With a common one, bodies could leave no room to decode any of them."""

    waiting: int  # Socket buffers, for every request that has not been answered.
    bodies: int
    decoding: int

    @classmethod
    def of(cls, spare_bytes: int) -> "Shares":
        return cls(waiting=spare_bytes // 10, bodies=spare_bytes // 4, decoding=int(spare_bytes * DECODING_SHARE))


class LoopPool:
    """Bytes that the event loop hands out. Small requests pass a large one that is waiting."""

    def __init__(self) -> None:
        self.capacity = self.used = 0
        self._freed = asyncio.Event()

    def take(self, size: int) -> bool:
        if fits := self.used + size <= self.capacity:
            self.used += size
        return fits

    async def wait_for(self, size: int) -> None:
        while not self.take(size):
            await self._freed.wait()

    def give_back(self, size: int) -> None:
        self.used -= size
        self._freed.set()
        self._freed.clear()


class ThreadPool:
    """Bytes that threads take in turn. A holder never waits for more, so every wait ends."""

    def __init__(self) -> None:
        self.capacity = self.used = 0
        self._holders = 0
        self._turn, self._freed = threading.Lock(), threading.Condition()

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """A `size` over the capacity waits until nothing else is held, and then keeps all others out."""
        with self._turn, self._freed:
            self._freed.wait_for(lambda: not self._holders or self.used + size <= self.capacity)
            self.used += size
            self._holders += 1
        try:
            yield
        finally:
            with self._freed:
                self.used -= size
                self._holders -= 1
                self._freed.notify_all()
