"""Measures the memory and CPU time of a process together with its children."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

CHILD_SEARCH_SECONDS = 0.2  # Finding children reads every process on the machine, so it is done less often.


def _high_water_mark(pid: int) -> int:
    """The most that the process has ever held, which catches a spike between two samples. Only Linux keeps it."""
    with suppress(OSError):
        if found := re.search(rb"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_bytes()):
            return int(found[1]) * 1024
    return 0


class Meter:
    """Call `sample` often. A process that has gone keeps its last readings."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._searched_at = 0.0
        self._children_bytes = 0
        self.children: list[psutil.Process] = []
        self.recent_peak_bytes = self.peak_memory_bytes = 0
        self.cpu_seconds = 0.0

    def is_running(self) -> bool:
        with suppress(psutil.Error):
            return self._process.status() != psutil.STATUS_ZOMBIE
        return False

    def sample(self, *, with_children: bool = False) -> None:
        """`with_children` brings the children and the CPU time up to date at once, as a last sample should."""
        with suppress(psutil.Error):
            if with_children or time.monotonic() - self._searched_at > CHILD_SEARCH_SECONDS:
                self._sample_children()
            if not (resident := self._process.memory_info().rss):
                return
            now, highest = resident + self._children_bytes, _high_water_mark(self._process.pid)
            self.recent_peak_bytes = max(now, highest) if highest > self.peak_memory_bytes else now
            self.peak_memory_bytes = max(self.peak_memory_bytes, self.recent_peak_bytes)

    def _sample_children(self) -> None:
        self._searched_at = time.monotonic()
        self.children = self._process.children(recursive=True)
        private_bytes, cpu_seconds = 0, sum(self._process.cpu_times()[:4])
        for child in self.children:
            with suppress(psutil.Error):
                private_bytes += child.memory_full_info().uss  # What it shares is counted in the parent.
                cpu_seconds += sum(child.cpu_times()[:4])
        self._children_bytes, self.cpu_seconds = private_bytes, max(self.cpu_seconds, cpu_seconds)
