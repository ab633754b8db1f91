"""Finds a server whose worker dies and is replaced while its container lives on. Only the log shows it."""

import re
from collections import Counter

from pipefit.cluster.fit_text import count
from pipefit.cluster.manifests import Container
from pipefit.diagnosis.finding import Finding
from pipefit.diagnosis.why_stopped import more_memory

# In the words of gunicorn, uvicorn, Tornado, uWSGI, supervisord, TorchServe and Triton. The first match counts.
_SIGNS = {
    "timeout": re.compile(r"WORKER TIMEOUT"),
    "killed": re.compile(r"was sent SIGKILL|(due to|killed by) signal 9\b|terminated by SIGKILL"),
    "crashed": re.compile(
        r"was sent (SIG(SEGV|ABRT|BUS|ILL)|code 13[49])|(due to|killed by) signal (4|6|7|11)\b"
        r"|Worker \(pid:\d+\) exited with code [1-9]|exited with status \d+, restarting"
    ),
    "died": re.compile(
        r"Child process \[\d+\] died|[Bb]ackend worker process died|Stub process.* (unhealthy|not healthy)"
    ),
}
_PID = re.compile(r"pid:? ?(\d+)")
_BOOT = re.compile(r"Booting worker with pid")
_NEW_SERVER = re.compile(r"Starting gunicorn")
_PLANNED = re.compile(r"Autorestarting worker|Handling signal: (hup|ttin)|Worker reloading")
_TIME = re.compile(r"(\d\d):(\d\d):(\d\d)")


def why_workers_restart(container: Container, log: str) -> Finding | None:
    seen: Counter[str] = Counter()
    last: dict[str, str] = {}
    timed_out: set[str] = set()
    lines = [line[:1000] for line in log.splitlines()]
    for line in lines:
        sign = next((sign for sign, pattern in _SIGNS.items() if pattern.search(line)), None)
        pids = _PID.findall(line)
        # gunicorn says "Perhaps out of memory?" even of a worker that it has itself just killed for being slow.
        if sign and timed_out.isdisjoint(pids):
            seen[sign] += 1
            last[sign] = line
        if sign == "timeout":
            timed_out.update(pids)
    if not seen:
        late = _late_boots(lines)
        if not late:
            return None
        seen["died"], last["died"] = len(late), late[-1]
    sign = next(sign for sign in ("killed", "timeout", "crashed", "died") if seen[sign])
    happened = f"has lost a worker {count(seen[sign], 'time')} inside container {container.name}, which keeps running"
    unseen = "so Kubernetes counts no restart"
    memory = f"{more_memory(container)} Or run fewer workers: each holds its own copy of the model."
    why, advice = {
        "killed": ("The worker got SIGKILL, which is almost always the kernel at the memory limit", memory),
        "timeout": ("The server killed the worker for being slow, not for memory", "Raise its timeout, or its CPU."),
        "crashed": ("The worker crashed", "The lines before this one in the log say why."),
        "died": ("The log gives no cause; the usual one is the memory limit", memory),
    }[sign]
    field = "memory" if advice == memory else None
    return Finding(f"{happened}, {unseen}. {why}", advice, field, quoted=last[sign])


def _late_boots(lines: list[str]) -> list[str]:
    """Older gunicorn replaces a killed worker without a word: all that shows is a boot long after the start."""
    late, started, planned = [], None, 0
    for line in lines:
        planned += bool(_PLANNED.search(line))
        if _NEW_SERVER.search(line):
            started = None
        elif _BOOT.search(line) and (time := _TIME.search(line)):
            seconds = int(time[1]) * 3600 + int(time[2]) * 60 + int(time[3])
            started = seconds if started is None else started
            if (seconds - started) % 86400 > 10:
                late.append(line)
    return [] if planned else late
