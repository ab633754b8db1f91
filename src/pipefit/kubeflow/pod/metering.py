"""Measures a step from inside its pod."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from pipefit.kubeflow.job import USAGE
from pipefit.kubeflow.pod.exchange import Exchange
from pipefit.steps.grant import current_grant
from pipefit.steps.usage import Meter

USAGE_LINE = "pipefit usage: "
SAMPLE_SECONDS = 0.1


@contextmanager
def metered(step_id: str, exchange: Exchange) -> Iterator[None]:
    """Reports as Kubeflow metrics, and in the log: the REST API serves logs, and no artifact's metadata."""
    meter, done = Meter(os.getpid()), threading.Event()

    def watch() -> None:
        while not done.wait(SAMPLE_SECONDS):
            meter.sample()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    status = "failed"
    try:
        yield
        status = "succeeded"
    finally:
        done.set()
        watcher.join()
        meter.sample()
        usage = {"step": step_id, "status": status, **_figures(meter)}
        usage |= {"input_bytes": exchange.input_bytes} if exchange.input_bytes else {}
        print(USAGE_LINE + json.dumps(usage), flush=True)
    exchange.set_metadata(USAGE, usage)
    file = Path(exchange.folder(USAGE))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(usage))


def _figures(meter: Meter) -> dict[str, Any]:
    process, grant = psutil.Process(), current_grant()
    figures = {
        "peak_memory_bytes": meter.peak_memory_bytes,
        "cpu_seconds": round(max(meter.cpu_seconds, sum(os.times()[:4])), 2),
        "wall_seconds": round(time.time() - process.create_time(), 2),
        "memory_limit_bytes": grant.memory_bytes,
        "cpu_millis": grant.cpu_millis,
        "gpu": grant.gpu,
    }
    with suppress(psutil.Error):
        if launcher := process.parent():  # It shares the pod's limit with the step.
            figures["launcher_memory_bytes"] = launcher.memory_info().rss
    return figures
