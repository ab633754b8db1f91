"""Decides what each step should ask for. A value that is good enough is left alone, so that tuning settles."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations

from pipefit.history import RunSummary
from pipefit.resources import GI, MI, StepResources, format_cpu, format_memory
from pipefit.sizing.growth import Forecast, Trend, forecast
from pipefit.sizing.measurements import Measurement, StepHistory, history_of, noise, step_ids, threads_for

LAUNCHER_BYTES = 100 * MI  # Kubeflow's launcher shares the pod's limit. In 2.17 it peaks at 77Mi to 97Mi.
MEMORY_UNIT, CPU_UNIT = 32 * MI, 250
SHORTEST_CPU_SECONDS = 5
LEAST_GUESS = 2 * GI  # TFX's own components hold about 1Gi before they read anything.


@dataclass(frozen=True)
class Choice:
    """In bytes, or in thousandths of a core. `current` is None for a step that the resources file lacks."""

    current: int | None
    measured: int | None
    advised: int | None
    reason: str

    @property
    def changes(self) -> bool:
        return self.advised != self.current


@dataclass(frozen=True)
class Advice:
    step_id: str
    memory: Choice
    cpu: Choice
    only_lower_bound: bool = False
    gpu: int = 0
    """How many it was measured with, or would have been."""
    excluded_counts: Mapping[str, int] = field(default_factory=dict)
    """As in `StepHistory`."""


def advise(
    runs: Sequence[RunSummary], asked: Mapping[str, StepResources], data_bytes: int | None = None
) -> list[Advice]:
    """`runs` are oldest first. Without `data_bytes`, the advice is for the most data that has been run."""
    advice = []
    for step_id in step_ids(runs):
        current = asked.get(step_id)
        history = history_of(step_id, runs, bool(current.gpu) if current else None)
        memory, only_lower_bound = _memory(history, current, data_bytes)
        offered = next(run.steps[step_id].gpu for run in reversed(runs) if step_id in run.steps)
        gpu = max((each.record.granted_gpu for each in history.finished), default=offered)
        advice.append(Advice(step_id, memory, _cpu(history, current), only_lower_bound, gpu, history.excluded_counts))
    guess = max([LEAST_GUESS, *(each.memory.advised or 0 for each in advice)])
    return [each if each.memory.advised else _guessed(each, guess) for each in advice]


def _guessed(unmeasured: Advice, memory_bytes: int) -> Advice:
    """A run is refused unless every step has an entry, even one that a `Cond` has skipped so far."""
    reason = f"{unmeasured.memory.reason} This is a guess: tune again once it has run."
    return replace(unmeasured, memory=Choice(None, None, memory_bytes, reason), cpu=Choice(None, None, 1000, ""))


def most_memory(peak: int) -> int:
    """Above this, a request wastes too much."""
    return max(math.floor(peak * 1.3), peak + 256 * MI)


def _memory(history: StepHistory, wanted: StepResources | None, data_bytes: int | None) -> tuple[Choice, bool]:
    """Also says whether what was measured is only a lower bound."""
    current = wanted.memory_bytes if wanted else None
    size = data_bytes or history.most_data_bytes
    expected = forecast(history.finished, size) if history.finished else None
    stopped = [each for each in history.stopped if not expected or _bears_on(each, expected, size)]
    if stopped:
        return _after_stop(max(stopped, key=lambda each: each.peak), current), True
    if expected is None:
        return Choice(current, None, current, _why_unmeasured(history, wanted)), False

    peak = max(expected.peak, (wanted.shared_memory_bytes or 0) if wanted else 0)
    launcher = max(LAUNCHER_BYTES, *(each.record.launcher_memory_bytes for each in history.finished))
    least, most = peak + launcher, max(most_memory(peak), peak + launcher + 2 * MEMORY_UNIT)
    middle = round((least + most) / 2 / MEMORY_UNIT) * MEMORY_UNIT
    # A forecast has an error of its own, so the edges of the band are not good enough for it.
    least, most = least + min(expected.doubt, (middle - least) // 2), most - min(expected.doubt, (most - middle) // 2)

    def choice(advised: int, why: str) -> tuple[Choice, bool]:
        measured = max(each.peak for each in history.finished)
        return Choice(current, measured, advised, f"{expected.reason} {why}".strip()), False

    if current is None:
        return choice(middle, "")
    if expected.trend != Trend.GROWING and _fills_its_grant(history.finished, current):
        return choice(current, "It takes more when it is given more, so its peak does not show what it needs.")
    if current < least:
        too_tight = f"Too little room beside it for Kubeflow's launcher ({format_memory(launcher)})."
        return choice(middle, "It needs more than it asks for." if current < peak else too_tight)
    if current <= most:
        return choice(current, "" if expected.trend == Trend.UNKNOWN else "The request fits.")
    if expected.trend == Trend.UNKNOWN:
        return choice(current, "")
    if expected.trend == Trend.GROWING and not data_bytes:
        return choice(current, "Kept, in case it is meant for more data. --for-data sizes it.")
    if wanted and (threads := max(each.threads for each in history.finished)) < threads_for(wanted.cpu_millis):
        return choice(current, f"Kept, because it has only run on {threads} of the cores that it asks for.")
    return choice(middle, f"{format_memory(current - peak)} would go unused.")


def _bears_on(stop: Measurement, expected: Forecast, data_bytes: int) -> bool:
    """A stop tells nothing new if it is below the expected peak, or came on more data than a growing step will get."""
    return stop.peak > expected.peak and not (expected.trend == Trend.GROWING and stop.data_bytes > data_bytes)


def _after_stop(stop: Measurement, current: int | None) -> Choice:
    reason = (
        f"It ran out of memory at {format_memory(stop.limit)}. How much it needs is not known: run it, then tune again."
    )
    if current and current >= stop.peak * 5 // 4 + LAUNCHER_BYTES:
        return Choice(current, stop.peak, current, reason)
    doubled = max(2 * stop.limit, stop.peak * 3 // 2) + LAUNCHER_BYTES
    return Choice(current, stop.peak, math.ceil(doubled / MEMORY_UNIT) * MEMORY_UNIT, reason)


def _why_unmeasured(history: StepHistory, wanted: StepResources | None) -> str:
    if not history.excluded_counts:
        return "Not enough data: it has not run to its end."
    hardware = "with" if wanted and wanted.gpu else "without"
    return f"Not enough data: it has not run with today's settings and code, {hardware} a GPU."


def _fills_its_grant(finished: Sequence[Measurement], current: int) -> bool:
    """Whether, on equal data, the peak has moved with the limit. Following such a peak would never settle."""
    if all(each.limit > current for each in finished):
        return False
    return any(
        low.covers(high.data_bytes)
        and high.covers(low.data_bytes)
        and high.limit > low.limit
        and high.peak - low.peak > max(2 * noise(low.peak), (high.limit - low.limit) / 4)
        for low, high in permutations(finished, 2)
    )


def _cpu(history: StepHistory, wanted: StepResources | None) -> Choice:
    """Never adds a thread: a step sizes its threads by its grant, so its use would follow, and its memory too."""
    current = wanted.cpu_millis if wanted else None
    timed = [each for each in history.finished if each.record.wall_seconds >= SHORTEST_CPU_SECONDS]
    if not timed:
        return Choice(current, None, current or (1000 if history.finished or history.stopped else None), "")
    used = round(max(1000 * each.record.cpu_seconds / each.record.wall_seconds for each in timed))
    enough = max(CPU_UNIT, math.ceil(used * 1.1 / CPU_UNIT) * CPU_UNIT)
    if current is None:
        sure = any(_could_use(each, max(enough, 1000)) for each in timed)
        ceiling = 1000 * max(each.threads for each in timed)
        return Choice(None, used, min(enough if sure else max(enough, 1000), ceiling), "")

    threads, said = threads_for(current), f"It kept {used / 1000:.1f} cores busy"
    if used > current * 1.3:
        if current < 1000 * threads:
            return Choice(current, used, min(enough, 1000 * threads), f"{said}, more than it asks for.")
        return Choice(current, used, current, f"{said}. A higher cpu would also give it more threads, so you decide.")
    if 2 * used >= current or enough >= current:
        return Choice(current, used, current, "")
    if any(_could_use(each, current) for each in timed):
        return Choice(current, used, enough, f"{said}, under half of the {format_cpu(current)} that it asks for.")
    return Choice(current, used, current, "Too few cores were free to judge its CPU.")


def _could_use(measurement: Measurement, cpu_millis: int) -> bool:
    """On a busy machine a step uses less CPU than it would like."""
    free_millis = 1000 * (measurement.record.free_cores or 0)
    return measurement.threads >= threads_for(cpu_millis) and free_millis >= 0.8 * cpu_millis
