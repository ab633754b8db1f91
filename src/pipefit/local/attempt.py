"""Watches one attempt at a step: meters it, passes on what it says, and stops it at its memory limit."""

import time
from collections.abc import Callable

import psutil

from pipefit.history import StepRecord
from pipefit.local.processes import StepProcess
from pipefit.local.worker import Answer, Job
from pipefit.steps.messages import NOTICE, PROGRESS

SAMPLE_SECONDS = 0.02
MOST_KEPT_SAMPLES = 200


class Timeline:
    """Keeps the highest reading of each stretch of time, and makes the stretches longer as a step goes on."""

    def __init__(self) -> None:
        self._stretch = 0.1
        self._highest: dict[int, int] = {}

    def add(self, seconds: float, memory_bytes: int) -> None:
        while seconds / self._stretch >= MOST_KEPT_SAMPLES:
            self._stretch *= 2
            old = self._highest
            self._highest = {index // 2: max(old.get(index & ~1, 0), old.get(index | 1, 0)) for index in old}
        index = int(seconds / self._stretch)
        self._highest[index] = max(memory_bytes, self._highest.get(index, 0))

    def samples(self) -> list[tuple[float, int]]:
        return [(round(index * self._stretch, 1), highest) for index, highest in sorted(self._highest.items())]


def watch(
    process: StepProcess,
    job: Job,
    record: StepRecord,
    on_progress: Callable[[str], None],
    on_notice: Callable[[str], None],
) -> Answer | None:
    """Keeps `record`'s measurements current. Returns None if the step passed its limit."""
    meter, timeline, started = process.meter, Timeline(), time.monotonic()
    answer, unfinished_line, idle_before = None, b"", psutil.cpu_times().idle
    try:
        with open(job.log, "ab+") as log:
            process.start(job)
            while True:
                meter.sample(with_children=answer is not None)
                timeline.add(time.monotonic() - started, meter.recent_peak_bytes)
                record.wall_seconds = round(time.monotonic() - started, 2)
                record.cpu_seconds, record.peak_memory_bytes = round(meter.cpu_seconds, 2), meter.peak_memory_bytes
                *lines, unfinished_line = (unfinished_line[-4096:] + log.read()).split(b"\n")
                for line in (line.decode(errors="replace") for line in lines):
                    for prefix, listener in ((PROGRESS, on_progress), (NOTICE, on_notice)):
                        if line.startswith(prefix):
                            listener(line.removeprefix(prefix))
                if meter.peak_memory_bytes > record.memory_limit_bytes:
                    return None
                if answer:
                    return answer
                answer = process.wait(SAMPLE_SECONDS)
    finally:
        idle_seconds = psutil.cpu_times().idle - idle_before
        record.free_cores = round((idle_seconds + record.cpu_seconds) / max(record.wall_seconds, 0.01), 2)
        process.stop()
        record.memory_samples = timeline.samples()
