"""A fork whose child is charged for the same memory as its parent."""

import ctypes
import mmap
import os
import re
from contextlib import suppress

_ENTRY_BYTES = 8  # For each page in /proc/self/pagemap. The top bit says that the page is resident.


def _resident_library_ranges() -> list[tuple[int, int]]:
    """Addresses and lengths. Empty where there is no /proc."""
    ranges = []
    with suppress(OSError), open("/proc/self/maps", "rb") as maps, open("/proc/self/pagemap", "rb", 0) as pages:
        for mapping in re.finditer(rb"^(\w+)-(\w+) r\S+ \S+ \S+ [1-9]", maps.read(), re.MULTILINE):
            first, end = (int(address, 16) // mmap.PAGESIZE for address in mapping.groups())
            entries = os.pread(pages.fileno(), (end - first) * _ENTRY_BYTES, first * _ENTRY_BYTES)
            for run in re.finditer(rb"[\x80-\xff]+", entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]):
                ranges.append(((first + run.start()) * mmap.PAGESIZE, len(run[0]) * mmap.PAGESIZE))
    return ranges


def fork() -> int:
    """Linux leaves shared libraries' pages out of a child, which would then seem 400 MiB smaller than in a pod."""
    ranges = _resident_library_ranges()
    if pid := os.fork():
        return pid
    for address, length in ranges:
        bytes(memoryview((ctypes.c_ubyte * length).from_address(address)).cast("B")[:: mmap.PAGESIZE])
    return 0
