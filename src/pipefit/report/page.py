"""Gathers what the page shows, and fills the template."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from pipefit import scores
from pipefit.errors import UserError
from pipefit.history import RunSummary, StepRecord, past_runs
from pipefit.report import charts
from pipefit.report.evaluation import read_evaluation
from pipefit.resources import StepResources, format_cpu, format_memory
from pipefit.sizing.advice import Advice, advise
from pipefit.sizing.advice_text import reasons
from pipefit.sizing.growth import format_data


@dataclass(frozen=True)
class StepView:
    id: str
    record: StepRecord
    advice: Advice
    measured: StepRecord | None
    """The record itself, or for a cached step its last real one."""
    measured_in: RunSummary | None = None
    """Set where that is an earlier run."""


def runs_up_to(output: Path, run_id: str | None) -> list[RunSummary]:
    """The run to report comes last. The start of an id is enough."""
    runs = past_runs(output)
    if run_id is None:
        return runs
    found = [index for index, run in enumerate(runs) if run.run_id.startswith(run_id)]
    if len(found) != 1:
        newest = ", ".join(run.run_id for run in ([runs[index] for index in found] or runs)[:-6:-1])
        raise UserError(f"{'Several runs' if found else 'No run'} in {output} match '{run_id}'. The newest: {newest}.")
    return runs[: found[0] + 1]


def render(runs: Sequence[RunSummary], output: Path | None = None) -> str:
    """The page for the last of `runs`. The curves and images are read from its artifacts in `output`."""
    run, page = runs[-1], templates().get_template("page.html")
    return page.render(run=run, steps=step_views(runs), evaluation=read_evaluation(run, output))


def step_views(runs: Sequence[RunSummary]) -> list[StepView]:
    """For the last of `runs`. The earlier ones give the advice, and the figures of cached steps."""
    asked = {
        step_id: StepResources(each.cpu_millis, min([*each.exceeded_limits, each.memory_limit_bytes]), each.gpu)
        for step_id, each in runs[-1].steps.items()
    }
    return [_view(advice, runs) for advice in advise(runs, asked)]


@cache
def templates(*more_packages: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name, ".") for name in ("pipefit.report", *more_packages)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "memory": format_memory,
        "cpu": format_cpu,
        "data": format_data,
        "duration": charts.format_duration,
        "share": charts.share,
        "when": _when,
        "figure": scores.figure,
        "label": lambda name: scores.LABELS.get(name, name),
        "number_names": _number_names,
    }
    environment.globals |= {"charts": charts, "scores": scores, "reasons": reasons}
    return environment


def _view(advice: Advice, runs: Sequence[RunSummary]) -> StepView:
    step_id, record = advice.step_id, runs[-1].steps[advice.step_id]
    if record.status != "cached":
        return StepView(step_id, record, advice, record if record.peak_memory_bytes else None)
    real = [run for run in runs if step_id in run.steps and run.steps[step_id].status == "succeeded"]
    # The run whose result was reused did the same work. It may have been deleted.
    same = [run for run in real if _work(run, step_id) == _work(runs[-1], step_id)]
    if not same:
        return StepView(step_id, record, advice, None)
    return StepView(step_id, record, advice, same[-1].steps[step_id], same[-1])


def _work(run: RunSummary, step_id: str) -> tuple[object, ...]:
    record = run.steps[step_id]
    return record.settings_digest, record.workload_digest, record.code_digest, run.input_bytes


def _number_names(rows: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name, value in row.items() if isinstance(value, int | float)))


def _when(run: RunSummary) -> str:
    try:
        return f"{datetime.fromisoformat(run.run_id):%Y-%m-%d %H:%M} UTC"
    except ValueError:
        return run.run_id
