"""What is compared, in the order in which it is run, and the goal of each row."""

from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.data import Data

# Every side trains as long, and pushes whatever it has learnt.
SETTINGS = {
    "PIPEFIT_TRAIN_STEPS": "20",
    "PIPEFIT_MIN_MAP50": "0",
    "PIPEFIT_BACKBONE": "none",
    "PIPEFIT_IMAGE_SIZE": "256",
}

IMPORT, STATISTICS, TRANSFORM = "ImportExampleGen", "StatisticsGen", "Transform"
DATA_STEPS = (IMPORT, STATISTICS, "ExampleValidator")
STEPS = (IMPORT, STATISTICS, "SchemaGen", "ExampleValidator", TRANSFORM, "Trainer", "Evaluator", "Pusher")
RUN, RERUN, HELP, CHECK = "run", "rerun", "help", "check"
# `reported` is what the local runner says of a step. `cpu1` and `cpu2` are pipefit with that grant.
SIDES = ("stock", "tuned", "pipefit", "reported", "cpu1", "cpu2")
BOTH, ALL = ("pipefit", "stock"), ("pipefit", "stock", "tuned")


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    data: list[Data]
    works: tuple[str, ...]
    sides: tuple[str, ...]
    faster: float = 0
    """The goal, as a multiple of the speed of stock with its defaults."""
    most_mib: int = 0
    most_seconds: float = 0
    table: Literal["sides", "growth", "cores", "reported"] = "sides"
    patience: int = 1
    """A multiple of the time limit."""


_READ = (IMPORT, STATISTICS)
ROWS = (
    Row("import-6", "ImportExampleGen, 6 MB", [Data(6)], (IMPORT,), BOTH, 3, 512),
    Row("import-1000", "ImportExampleGen, 1 GB", [Data(1000)], (IMPORT,), BOTH, 6, 350),
    Row("statistics-1000", "StatisticsGen, 1 GB", [Data(1000)], (STATISTICS,), ALL, 2.5, 1100),
    Row("transform-100", "Transform, 100 MB", [Data(100)], (TRANSFORM,), ALL, 4, 1400),
    Row("run-6", "Whole run, 6 MB", [Data(6)], (RUN,), ALL, 1.5),
    Row("rerun", "Rerun with nothing changed", [Data(6)], (RERUN,), ALL, 2),
    Row("run-100", "Whole run, 100 MB", [Data(100)], (RUN,), ALL, 3),
    Row("help", "`pipefit --help`", [Data(6)], (HELP,), ("pipefit",), most_seconds=0.5),
    Row("check", "Checking a resources file", [Data(6)], (CHECK,), ("pipefit",), most_seconds=0.5),
    Row("reported", "The local runner's peaks, 100 MB", [Data(100)], STEPS, ("pipefit", "reported"), table="reported"),
    Row("table", "Import and statistics, a million small records", [Data(10**6, "table")], _READ, BOTH, 2),
    Row("photos", "Import and statistics, 100 MB of 12-megapixel photos", [Data(100, "photos")], _READ, ALL),
    Row("shards", "ImportExampleGen, 700 MB in 5,000 files", [Data(700, "shards")], (IMPORT,), BOTH),
    Row("gzip", "ImportExampleGen, one gzip file of 300 MB", [Data(300, "gzip")], (IMPORT,), BOTH),
    Row("s3", "ImportExampleGen, 1 GB on S3", [Data(1000, "s3")], (IMPORT,), ("pipefit",)),
    Row("cores", "One core against two, 1 GB", [Data(1000)], DATA_STEPS, ("cpu1", "cpu2"), table="cores"),
    Row("run-1000", "Whole run, 1 GB", [Data(1000)], (RUN,), ALL, 6),
    Row("growth", "From 1 GB to 10 GB", [Data(1000), Data(10_000)], STEPS, ("pipefit",), table="growth", patience=4),
)


def quick(row: Row) -> Row:
    """The same work on very little data. It shows that the row runs, and nothing about speed."""
    least = {"table": 2000, "photos": 12, "s3": 6, "images": 6}
    data = [Data(least.get(each.shape, 3) * (1 + index), each.shape) for index, each in enumerate(row.data)]
    return replace(row, data=data, title=f"{row.title} (quick scale)")
