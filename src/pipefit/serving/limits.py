"""The memory and CPU that this process may use: its container's, or else the machine's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil


def memory_limit(root: Path = Path("/")) -> int | None:
    """Bytes, or None outside a container with a limit."""
    texts = [*_settings(root, "", "memory.max"), *_settings(root, "memory", "memory.limit_in_bytes")]
    # Version 1 writes a huge number for no limit.
    return min((int(text) for text in texts if text.isdigit() and int(text) < 1 << 60), default=None)


def cpu_limit(root: Path = Path("/")) -> int:
    """Cores, rounded up."""
    first_version = zip(*(_settings(root, "cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period")), strict=False)
    pairs = [*(text.split() for text in _settings(root, "", "cpu.max")), *first_version]
    quotas = (math.ceil(int(quota) / int(period)) for quota, period in pairs if quota.isdigit())
    # Triton runs this on Python 3.12, which has no os.process_cpu_count.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
    return min([cores, *quotas])


def _settings(root: Path, controller: str, name: str) -> Iterator[str]:
    """One file's text in this process's cgroup and in each above it. Version 2 has the controller ""."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError):  # A container sees its own group at the top, and no folders for the rest.
                    yield (root / "sys/fs/cgroup" / controller / folder / name).read_text().strip()
