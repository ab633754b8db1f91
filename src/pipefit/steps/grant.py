"""What the running step was granted. A step sizes itself from this, never from the machine."""

import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

CPU_VARIABLE, MEMORY_VARIABLE, GPU_VARIABLE = "PIPEFIT_GRANT_MILLICPU", "PIPEFIT_GRANT_MEMORY", "PIPEFIT_GRANT_GPU"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")

# Libraries read these as they load, so they belong in the environment that a step's process starts with.
START_ENVIRONMENT = {
    "MALLOC_ARENA_MAX": "2",  # glibc's default follows the node's cores, and so would memory.
    # By default glibc returns each large buffer at once, and fetching the next takes longer than filling it.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
    "OPENBLAS_NUM_THREADS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "1",
    "TF_ENABLE_ONEDNN_OPTS": "1",  # Off by default on many processors, and training is a third faster with it.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}


@dataclass(frozen=True)
class Grant:
    cpu_millis: int
    memory_bytes: int
    gpu: int = 0

    @property
    def threads(self) -> int:
        return max(1, math.ceil(self.cpu_millis / 1000))

    def how_many(self, bytes_each: int, *, reserved_bytes: int, at_most: int) -> int:
        """How many workers, images or buffers fit beside `reserved_bytes`. Never under 1."""
        return max(1, min(at_most, (self.memory_bytes - reserved_bytes) // max(1, bytes_each)))

    def environment(self) -> dict[str, str]:
        """The variables that tell a step, its libraries and its child processes about this grant."""
        variables = {CPU_VARIABLE: self.cpu_millis, MEMORY_VARIABLE: self.memory_bytes, GPU_VARIABLE: self.gpu}
        variables |= dict.fromkeys(THREAD_VARIABLES, self.threads)
        no_gpu = {} if self.gpu else {"CUDA_VISIBLE_DEVICES": "-1"}
        return {name: str(value) for name, value in variables.items()} | no_gpu


def cuda_environment() -> dict[str, str]:
    """Where pip put CUDA's libraries. TensorFlow's own search path lacks cuSOLVER, and without it no GPU is used."""
    folders = [str(lib) for entry in sys.path for lib in sorted(Path(entry).absolute().glob("nvidia/*/lib"))]
    search_path = os.pathsep.join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
    return {"LD_LIBRARY_PATH": search_path} if folders else {}


def usable_cores() -> int:
    return os.process_cpu_count() or 1


def current_grant() -> Grant:
    """Outside a pipefit runner nothing is granted, and the step may use the machine."""
    return Grant(
        cpu_millis=int(os.environ.get(CPU_VARIABLE) or usable_cores() * 1000),
        memory_bytes=int(os.environ.get(MEMORY_VARIABLE) or psutil.virtual_memory().total),
        gpu=int(os.environ.get(GPU_VARIABLE) or 0),
    )
