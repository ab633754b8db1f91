"""Waiting out trouble without flooding the log, and stopping on a signal."""

import logging
import os
import signal
import threading
import time
from collections.abc import Hashable

from pipefit.serving.rate_limit import should_log

GRACE_SECONDS = 25  # Kubernetes allows 30.

log = logging.getLogger("pipefit.stream")


class Stopped(Exception):
    """A stop was asked for during a wait. What is in hand stays uncommitted."""


class Stop:
    def __init__(self) -> None:
        self.is_asked = False

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.is_asked and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
        if self.is_asked:
            raise Stopped

    def on_signals(self) -> None:
        """The first lets the batch in hand finish. A second, or a wait past the grace, ends the process at once."""

        def ask(*_: object) -> None:
            if self.is_asked:
                _give_up()
            self.is_asked = True
            timer = threading.Timer(GRACE_SECONDS, _give_up)
            timer.daemon = True
            timer.start()

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, ask)


def _give_up() -> None:
    os.write(2, b"Stopped without finishing. What was not committed will be read again.\n")
    os._exit(1)


def warn_now_and_then(kind: Hashable, text: str) -> None:
    if should_log(kind):
        log.warning("%s", text)
