"""A Python process that does not outlive the cell, or the kernel, that started it."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 0.25
SECONDS_TO_STOP = 15
# ipykernel sets these, and they would make a child draw for a terminal.
_TERMINAL_VARIABLES = ("FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "MPLBACKEND")


def run_python(
    arguments: Sequence[str], folder: Path, variables: Mapping[str, str | None], on_output: Callable[[str], None]
) -> int:
    """Returns the exit status. `on_output` is called a few times a second, with any new lines. None unsets a name."""
    given = {**os.environ, **dict.fromkeys(_TERMINAL_VARIABLES), "PYTHONUNBUFFERED": "1", **variables}
    with tempfile.NamedTemporaryFile() as log, open(log.name, encoding="utf-8", errors="replace") as reader:
        child = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env={name: value for name, value in given.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        # The pipe closes when we say so, and also when the kernel is restarted or killed.
        guard = subprocess.Popen(["/bin/sh", "-c", "read _; kill 0"], stdin=subprocess.PIPE, process_group=child.pid)
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return child.wait(POLL_SECONDS)
                on_output(reader.read())
        finally:
            _stop(child, guard)
            on_output(reader.read())


def _stop(child: subprocess.Popen[bytes], guard: subprocess.Popen[bytes]) -> None:
    """The runner takes SIGTERM as Ctrl-C, and keeps what has finished. A second interrupt does not wait for that."""
    try:
        guard.communicate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(SECONDS_TO_STOP)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        guard.wait()
        child.wait()
