"""Run histories for the tests of tuning and of the report."""

import itertools

from click.testing import CliRunner

from pipefit.cli import main
from pipefit.history import RunSummary, StepRecord
from pipefit.resources import MI, StepResources
from pipefit.sizing.advice import advise

MB = 10**6
_seconds = itertools.count()


def record(peak, limit=8192, cpu=1000, **fields):
    """Sizes are in Mi."""
    usual = {
        "status": "succeeded",
        "executor": "project.Executor",
        "workload_digest": "usual",
        "wall_seconds": 20,
        "cpu_seconds": 18 * cpu / 1000,
        "granted_cpu_millis": cpu,
        "free_cores": 16,
    }
    sizes = {"peak_memory_bytes": round(peak * MI), "memory_limit_bytes": round(limit * MI), "cpu_millis": cpu}
    return StepRecord(**usual | sizes | fields)


def run_of(megabytes, steps, **fields):
    run_id = f"20260101T000000.{next(_seconds):06}Z"
    return RunSummary(
        **{"pipeline": "toy", "status": "succeeded", "wall_seconds": 60} | fields,
        run_id=run_id,
        input_bytes=round(megabytes * MB),
        steps=steps,
    )


def run(megabytes, peak, **fields):
    """With one step, Train."""
    return run_of(megabytes, {"Train": record(peak, **fields)})


def advice(runs, memory=8192, cpu=1000, gpu=0, for_megabytes=None):
    asked = {"Train": StepResources(cpu, round(memory * MI), gpu)}
    (only,) = advise(runs, asked, for_megabytes and for_megabytes * MB)
    return only


def advised(runs, **options):
    return advice(runs, **options).memory.advised / MI


def keep(output, *runs):
    for each in runs:
        each.keep(output)


def pipefit(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
