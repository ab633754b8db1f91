"""Measures a command from outside, in the same way for every side. Linux only."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from pipefit import TELEMETRY_OPT_OUTS

PROJECT = Path(__file__).resolve().parent.parent
SAMPLE_SECONDS, SAMPLES_PER_SUM = 0.05, 10
MI = 1 << 20


@dataclass(frozen=True)
class Reading:
    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_mib: float = 0
    problem: str = ""
    """Why the work did not finish. The figures then say how far it got."""


@dataclass(frozen=True)
class Bench:
    """A folder to work in, which is emptied afterwards, and the limits of one command."""

    folder: Path
    logs: Path
    seconds: float
    memory_mib: float

    def environment(self) -> dict[str, str]:
        """Nothing of the caller's settings or cloud credentials comes through."""
        path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
        paths = {"PATH": path, "HOME": str(self.folder), "TMPDIR": str(self.folder), "PYTHONPATH": str(PROJECT)}
        return paths | TELEMETRY_OPT_OUTS

    def measure(
        self, name: str, command: Sequence[str], variables: Mapping[str, str] = {}, cwd: Path = PROJECT
    ) -> Reading:
        log = self.log(name)
        with log.open("wb") as out:
            started = time.monotonic()
            environment = self.environment() | dict(variables)
            process = psutil.Popen(command, env=environment, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        family, problem = Family(process), ""
        try:
            while not problem and not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                family.sample()
                if family.peak_bytes > self.memory_mib * MI:
                    problem = "stopped by the memory guard"
                elif time.monotonic() - started > self.seconds:
                    problem = "stopped by the time limit"
                # More often at first, or a short command would end between two samples.
                time.sleep(min(SAMPLE_SECONDS, (time.monotonic() - started) / 20))
            wall_seconds = time.monotonic() - started
            family.sample()
        finally:
            family.kill()
        if process.wait() and not problem:
            problem = f"failed (see {log.name})"
        return Reading(round(wall_seconds, 2), round(family.cpu_seconds, 2), round(family.peak_bytes / MI), problem)

    def log(self, name: str) -> Path:
        return Path(f"{self.logs}-{name}.log")


class Family:
    """A process and all below it. A page that several of them share counts once."""

    def __init__(self, root: psutil.Process) -> None:
        self._root, self._samples = root, 0
        self._cpu_seconds: dict[psutil.Process, float] = {root: 0}
        self._living = [root]
        self.peak_bytes, self.cpu_seconds = 0, 0.0

    def sample(self) -> None:
        if with_sum := self._samples % SAMPLES_PER_SUM == 0:  # Both the search and the sum are slow.
            self._living = [self._root, *self._root.children(recursive=True)]
        self._samples += 1
        together = 0
        for process in self._living:
            with suppress(psutil.Error, OSError):
                times = process.cpu_times()
                self._cpu_seconds[process] = times.user + times.system
                if process is self._root:  # This has the children that came and went between two searches.
                    self.cpu_seconds = max(self.cpu_seconds, sum(times[:4]))
                if highest := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    self.peak_bytes = max(self.peak_bytes, int(highest[1]) * 1024)
                if with_sum and len(self._living) > 1:
                    together += process.memory_full_info().pss
        self.peak_bytes = max(self.peak_bytes, together)
        self.cpu_seconds = max(self.cpu_seconds, sum(self._cpu_seconds.values()))

    def kill(self) -> None:
        for process in {*self._root.children(recursive=True), *self._cpu_seconds}:
            with suppress(psutil.Error):
                process.kill()
