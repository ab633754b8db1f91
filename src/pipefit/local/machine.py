"""Shares this machine between steps, as a scheduler shares a node."""

import os
import shutil
import subprocess
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from pipefit.resources import StepResources
from pipefit.steps.grant import Grant, usable_cores
from pipefit.steps.step import Step


@dataclass(frozen=True)
class Lease:
    grant: Grant
    gpus: tuple[str, ...]

    def environment(self) -> dict[str, str]:
        return self.grant.environment() | ({"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {})


def visible_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    present = listing.stdout.split() if listing.returncode == 0 else []
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not present:
        return present
    return [name.strip() for name in chosen.split(",") if name.strip() not in ("", "-1")]


def whole_machine(steps: Iterable[Step]) -> dict[str, StepResources]:
    """What each step gets when there is no resources file. Only those that train get the GPUs."""
    cpu_millis, memory_bytes, gpus = usable_cores() * 1000, psutil.virtual_memory().total, len(visible_gpus())
    return {step.id: StepResources(cpu_millis, memory_bytes, gpus if _trains(step) else 0) for step in steps}


def _trains(step: Step) -> bool:
    makes_model = any(output.type.endswith((".Model", ".HyperParameters")) for output in step.outputs.values())
    return makes_model and not step.is_helper


class Machine:
    def __init__(self, cpu_millis: int, memory_bytes: int, gpus: list[str]) -> None:
        self.cpu_millis, self.memory_bytes, self.gpus = cpu_millis, memory_bytes, gpus
        self._leases: list[Lease] = []
        self._changed = threading.Condition()

    @classmethod
    def here(cls, *, with_gpus: bool) -> "Machine":
        return cls(usable_cores() * 1000, psutil.virtual_memory().available, visible_gpus() if with_gpus else [])

    @contextmanager
    def lease(self, wanted: StepResources) -> Iterator[Lease]:
        """Waits for room. A step that asks for more than there is runs alone, with the cores and GPUs that exist."""
        grant = Grant(min(wanted.cpu_millis, self.cpu_millis), wanted.memory_bytes, min(wanted.gpu, len(self.gpus)))
        with self._changed:
            self._changed.wait_for(lambda: not self._leases or self._fits(grant))
            lease = Lease(grant, tuple(self._free_gpus()[: grant.gpu]))
            self._leases.append(lease)
        try:
            yield lease
        finally:
            with self._changed:
                self._leases.remove(lease)
                self._changed.notify_all()

    def _free_gpus(self) -> list[str]:
        return [gpu for gpu in self.gpus if all(gpu not in lease.gpus for lease in self._leases)]

    def _fits(self, grant: Grant) -> bool:
        grants = [grant, *(lease.grant for lease in self._leases)]
        return (
            sum(each.cpu_millis for each in grants) <= self.cpu_millis
            and sum(each.memory_bytes for each in grants) <= self.memory_bytes
            and grant.gpu <= len(self._free_gpus())
        )
