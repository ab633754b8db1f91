"""Starts each step in a process of its own, without paying for its imports again.

Servers form a tree: each has imported one library more than its parent. A step is forked from the server that
holds exactly the libraries that it would import anyway, so its memory is what it would be in a pod.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

import psutil

from pipefit.local.worker import Answer, Job
from pipefit.steps.grant import START_ENVIRONMENT, cuda_environment
from pipefit.steps.step import LEGACY_KERAS
from pipefit.steps.usage import Meter

Libraries = tuple[str, ...]
_START = "import sys; from pipefit.local.worker import main; main(*map(int, sys.argv[1:]))"


class StepProcess:
    """A process that waits for its job."""

    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self._pid = channel.recv()
        self.meter = Meter(self._pid)

    def start(self, job: Job) -> None:
        with suppress(ConnectionError):  # It was killed while it waited, which `wait` reports.
            self._channel.send(job)

    def wait(self, seconds: float) -> Answer | None:
        """Returns None while the step runs."""
        with suppress(EOFError, ConnectionError):
            if self._channel.poll(seconds):
                return self._channel.recv()
            if self.meter.is_running():
                return None
        return Answer(error="Its process crashed, or something outside the pipeline killed it.")

    def stop(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)
        for child in self.meter.children:  # Some may have left the group.
            with suppress(psutil.Error):
                child.kill()
        self._channel.close()


class Servers:
    """Nothing starts until it is needed, so a run of cached steps imports nothing."""

    def __init__(self, log: Path, scratch: Path, legacy_keras: bool) -> None:
        self._log, self._scratch, self._legacy_keras = log, scratch, legacy_keras
        self._lock = threading.Lock()
        self._requests: dict[Libraries, Connection] = {}
        self._root: subprocess.Popen[bytes] | None = None
        self._lifeline = Pipe(duplex=False)

    def prepare(self, libraries: Libraries) -> None:
        """Starts the imports in the background. If a server has gone, `fork` reports it."""
        with self._lock, suppress(OSError):
            self._server(libraries)

    def fork(self, libraries: Libraries) -> StepProcess:
        """Waits for the imports. Raises EOFError or OSError if the servers have gone."""
        with self._lock:
            channel = self._fork(self._server(libraries), None)
        return StepProcess(channel)

    def close(self) -> None:
        """Ends every server and every step."""
        with self._lock:
            for end in (*self._lifeline, *self._requests.values()):
                end.close()
            if self._root:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._root.pid, signal.SIGKILL)
                self._root.wait()
                self._root = None

    def _server(self, libraries: Libraries) -> Connection:
        if libraries not in self._requests:
            made = self._fork(self._server(libraries[:-1]), libraries[-1]) if libraries else self._start_root()
            self._requests[libraries] = made
        return self._requests[libraries]

    def _fork(self, server: Connection, library: str | None) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            server.send(library)
            send_handle(server, theirs.fileno(), 0)
        return ours

    def _start_root(self) -> Connection:
        ours, theirs = Pipe()
        handles = (theirs.fileno(), self._lifeline[0].fileno())
        environment = START_ENVIRONMENT | dict(os.environ) | cuda_environment()
        environment |= {
            "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(self._scratch),
            "CUDA_VISIBLE_DEVICES": "-1",  # Until a step's grant says otherwise.
            "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
        }
        environment.pop(LEGACY_KERAS, None)
        environment |= {LEGACY_KERAS: "1"} if self._legacy_keras else {}
        with theirs, self._log.open("ab") as log:
            self._root = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, handles)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=handles,
                start_new_session=True,  # Ctrl-C goes to the runner alone, which stops the steps in good order.
            )
        return ours
