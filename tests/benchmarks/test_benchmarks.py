"""The benchmark's own measuring and judging. The rows themselves run by `python -m benchmarks --quick`."""

import sys

import psutil
import pytest

from benchmarks.measure import Bench, Reading
from benchmarks.rows import ROWS
from benchmarks.table import markdown

# Leaves the process group, as the local runner's steps do.
TWO_PROCESSES = """
import os, time
if not os.fork():
    os.setsid()
    open("child", "w").write(str(os.getpid()))
held = b"x" * (100 << 20)
time.sleep(100)
"""


def measure(folder, code, seconds=60, memory_mib=1000):
    bench = Bench(folder, folder / "trial", seconds, memory_mib)
    return bench.measure("step", [sys.executable, "-c", code], cwd=folder)


def test_the_memory_guard_adds_up_processes_and_stops_them_all(tmp_path):
    reading = measure(tmp_path, TWO_PROCESSES, memory_mib=170)
    assert reading.problem == "stopped by the memory guard" and 170 <= reading.peak_mib < 250
    for child in (each for each in psutil.process_iter() if each.pid == int((tmp_path / "child").read_text())):
        child.wait(30)


def test_a_command_that_does_not_finish_says_why(tmp_path):
    assert measure(tmp_path, "import time; time.sleep(100)", seconds=0).problem == "stopped by the time limit"
    assert measure(tmp_path, "1 / 0").problem == "failed (see trial-step.log)"


@pytest.mark.parametrize(
    ("stock", "ours", "ending"),
    [
        (Reading(60, 60, 5000), Reading(10, 9, 350), "| 6.0x | 6x, 350 MiB | yes |"),
        (Reading(59, 59, 5000), Reading(10, 9, 350), "| 5.9x | 6x, 350 MiB | no |"),
        (Reading(90, 90, 5000), Reading(10, 9, 351), "| 9.0x | 6x, 350 MiB | no |"),
        (
            Reading(30, 30, 5000, "stopped by the time limit"),
            Reading(10, 9, 300),
            "| over 3.0x | 6x, 350 MiB | unknown |",
        ),
        (
            Reading(30, 30, 5000, "stopped by the memory guard"),
            Reading(10, 9, 300),
            "| over 3.0x | 6x, 350 MiB | yes |",
        ),
        (Reading(90, 90, 5000, "failed (see x.log)"), Reading(10, 9, 300), "| - | 6x, 350 MiB | unknown |"),
        (Reading(90, 90, 5000), Reading(1, 1, 300, "failed (see x.log)"), "| - | 6x, 350 MiB | no |"),
    ],
)
def test_a_goal_is_met_only_by_work_that_finished(stock, ours, ending):
    rows = [row for row in ROWS if row.name == "import-1000"]
    assert markdown(rows, {"stock/1000/ImportExampleGen": stock, "pipefit/1000/ImportExampleGen": ours}).endswith(
        ending
    )
