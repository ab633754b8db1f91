"""Picks out of past runs the measurements that say something about a step as it is today."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipefit.history import RunSummary, StepRecord
from pipefit.resources import MI

SAME_SIZE = 1.1  # Data sets within this ratio count as one size.


@dataclass(frozen=True)
class Measurement:
    run_id: str
    data_bytes: int
    """0 where it is not known."""
    record: StepRecord
    on_kubeflow: bool = False

    @property
    def stopped(self) -> bool:
        """Then `peak` is only a lower bound."""
        return self.record.status == "out_of_memory"

    @property
    def peak(self) -> int:
        return max(self.record.peak_memory_bytes, self.limit if self.stopped else 0)

    @property
    def limit(self) -> int:
        return self.record.memory_limit_bytes

    @property
    def threads(self) -> int:
        return threads_for(self.record.granted_cpu_millis or self.record.cpu_millis)

    def covers(self, data_bytes: int) -> bool:
        return self.data_bytes * SAME_SIZE >= data_bytes


@dataclass(frozen=True)
class StepHistory:
    """Oldest first."""

    finished: Sequence[Measurement] = ()
    stopped: Sequence[Measurement] = ()
    """Out of memory, and not finished since on as much data."""
    excluded_counts: Mapping[str, int] = field(default_factory=dict)
    """The number of measurements that were excluded, by what differs from today: executor, GPU, settings or code."""
    most_data_bytes: int = 0
    """Of those too: a change of settings does not make the data smaller."""


def threads_for(cpu_millis: int) -> int:
    return math.ceil(cpu_millis / 1000)


def noise(peak: int) -> int:
    """How far apart the peaks of two equal runs can be."""
    return max(24 * MI, peak // 25)


def step_ids(runs: Sequence[RunSummary]) -> list[str]:
    """The steps of the pipeline as it last ran, here and on Kubeflow."""
    newest = {run.on_kubeflow: run for run in runs if run.pipeline == runs[-1].pipeline}
    return list(dict.fromkeys(step_id for _, run in sorted(newest.items()) for step_id in run.steps))


def history_of(step_id: str, runs: Sequence[RunSummary], on_gpu: bool | None = None) -> StepHistory:
    """`runs` are oldest first. `on_gpu` is whether the step will have one; by default, as in its last run."""
    seen = [
        each
        for run in runs
        if run.pipeline == runs[-1].pipeline and step_id in run.steps
        for each in _attempts(run, run.steps[step_id])
    ]
    if not seen:
        return StepHistory()
    if on_gpu is None:
        on_gpu = bool(seen[-1].record.gpu)
    measured = [each for each in seen if each.record.status != "cached"]
    comparable, excluded_counts, executor = [], Counter[str](), _latest(seen, "executor")
    for each in measured:
        if not _same(each.record.executor, executor):
            excluded_counts[f"the executor {each.record.executor}"] += 1
        elif bool(each.record.granted_gpu) != on_gpu:
            excluded_counts["no GPU" if on_gpu else "a GPU"] += 1
        else:
            comparable.append(each)
    kept: set[str] = set()
    for on_kubeflow in (False, True):  # A pod's digests cannot be compared with a local run's.
        there, candidates = ([each for each in some if each.on_kubeflow == on_kubeflow] for some in (seen, comparable))
        kept |= _like_today(candidates, _latest(there, "workload_digest"), _latest(there, "code_digest"))
    like = [each for each in comparable if each.run_id in kept]
    excluded_counts += Counter({"other settings or code": len(comparable) - len(like)})
    finished = [each for each in like if not each.stopped]
    stopped = [
        each
        for index, each in enumerate(like)
        if each.stopped and not any(_disproves(later, each) for later in like[index:])
    ]
    return StepHistory(finished, stopped, excluded_counts, max((each.data_bytes for each in measured), default=0))


def _disproves(later: Measurement, stop: Measurement) -> bool:
    """A killed pod may not have said how much data it had. A small local run is then no answer to it."""
    as_much_data = later.covers(stop.data_bytes) if stop.data_bytes else later.on_kubeflow == stop.on_kubeflow
    return as_much_data and not later.stopped


def _attempts(run: RunSummary, record: StepRecord) -> list[Measurement]:
    """A cached step measures nothing, but it shows which executor and settings are in use."""
    records = [record] if record.status in ("succeeded", "out_of_memory", "cached") else []
    if record.exceeded_limits and not records:
        limit = max(record.exceeded_limits)
        changes = {"status": "out_of_memory", "memory_limit_bytes": limit, "peak_memory_bytes": limit}
        records = [record.model_copy(update=changes)]
    return [Measurement(run.run_id, run.input_bytes or 0, each, run.on_kubeflow) for each in records]


def _latest(seen: Sequence[Measurement], field_name: str) -> str:
    return next(filter(None, (getattr(each.record, field_name) for each in reversed(seen))), "")


def _same(one: str, other: str) -> bool:
    """What a run did not record cannot set it apart."""
    return one == other or not one or not other


def _like_today(measured: Sequence[Measurement], workload: str, code: str) -> set[str]:
    """The runs with today's settings and code, and those with others that made no difference to the peak."""
    variants: dict[tuple[str, str] | None, list[Measurement]] = defaultdict(list)
    for each in measured:
        is_today = _same(each.record.workload_digest, workload) and _same(each.record.code_digest, code)
        variants[None if is_today else (each.record.workload_digest, each.record.code_digest)].append(each)
    today = variants.pop(None, [])
    kept = {each.run_id for others in variants.values() if _agree(today, others) for each in others}
    return kept | {each.run_id for each in today}


def _agree(today: Sequence[Measurement], others: Sequence[Measurement]) -> bool:
    """Judged on the two finished runs whose data is nearest in size."""
    pairs = [(one, other) for one in today for other in others if not one.stopped and not other.stopped]
    if not pairs:
        return False
    one, other = min(pairs, key=lambda pair: abs(pair[0].data_bytes - pair[1].data_bytes))
    return abs(one.peak - other.peak) <= noise(one.peak)
