"""The curves and pictures in a run's evaluation artifact."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pydantic import ValidationError

from pipefit.detection.details import BASELINE_DETAILS_FILE, DETAILS_FILE, Details
from pipefit.errors import UserError
from pipefit.history import RunSummary


@dataclass(frozen=True)
class Curve:
    title: str
    precisions: list[float]
    baseline: list[float] | None

    @property
    def area(self) -> float:
        return fmean(self.precisions)


@dataclass(frozen=True)
class Evaluation:
    details: Details
    curves: list[Curve]
    """The mean over all classes, and then the weakest class first."""


def read_evaluation(run: RunSummary, output: Path | None) -> Evaluation:
    """Empty for an old run, an `evaluate_fn` that gives no details, and an artifact that has been deleted."""
    folder = run.artifact("evaluation", output) if output else None
    details, baseline = (_read(folder and folder / name) for name in (DETAILS_FILE, BASELINE_DETAILS_FILE))
    curves = [Curve(name, points, baseline.curves.get(name)) for name, points in details.curves.items() if points]
    overall = [Curve("All classes", _mean(details), _mean(baseline))] if len(curves) > 1 else []
    return Evaluation(details, overall + sorted(curves, key=lambda curve: curve.area))


def _mean(details: Details) -> list[float]:
    return list(map(fmean, zip(*filter(None, details.curves.values()), strict=False)))


def _read(file: Path | None) -> Details:
    try:
        return Details.model_validate_json(file.read_bytes()) if file and file.exists() else Details()
    except ValidationError:
        raise UserError(f"{file} is not an evaluation that this pipefit can read. Move it away.") from None
