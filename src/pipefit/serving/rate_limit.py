"""Limits how often a recurring event is logged."""

import time
from collections.abc import Hashable

LOG_INTERVAL_SECONDS = 30

_last_logged: dict[Hashable, float] = {}


def should_log(event_type: Hashable) -> bool:
    """Returns True at most once in LOG_INTERVAL_SECONDS for each `event_type`."""
    now = time.monotonic()
    if event_type in _last_logged and now - _last_logged[event_type] < LOG_INTERVAL_SECONDS:
        return False
    _last_logged[event_type] = now
    return True
