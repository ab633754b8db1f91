"""A run's results for each class, as the terminal, the report and notebooks show them."""

from dataclasses import dataclass
from typing import Any

from pipefit.history import RunSummary

LABELS = {"map50": "mAP@0.5", "map": "mAP", "ap50": "AP@0.5", "ap": "AP"}
UNKNOWN = "not in model"


@dataclass(frozen=True)
class ClassRow:
    name: str
    figures: dict[str, Any]
    baseline: dict[str, Any]
    is_absent: bool
    """The split has no box of it, so it has no score."""
    is_unknown: bool
    """The model was not trained on it, so it scores 0."""
    is_unknown_to_baseline: bool

    @property
    def ap50(self) -> float | None:
        return value if isinstance(value := self.figures.get("ap50"), int | float) else None


def class_rows(run: RunSummary) -> list[ClassRow]:
    """The weakest class first, and the absent ones last."""
    metrics, baseline = run.compared_metrics or run.metrics or {}, run.baseline_metrics or {}
    scored, earlier = _table(metrics, "classes"), _table(baseline, "classes")
    absent = _table(metrics, "absent_classes")
    if scored or absent:
        lacking = [*run.classes, *_table(baseline, "absent_classes")]
        absent = {name: {} for name in lacking if name not in scored} | absent
    unknown, unknown_earlier = _unknown(metrics), _unknown(baseline)
    rows = [
        ClassRow(name, figures, earlier.get(name, {}), name not in scored, name in unknown, name in unknown_earlier)
        for name, figures in (absent | scored).items()
    ]
    return sorted(rows, key=lambda row: (row.is_absent, row.ap50 or 0, row.name))


def figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else "-"


def _table(metrics: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    """The metrics are whatever the project's `evaluate_fn` returned."""
    table = metrics.get(key)
    return {name: row for name, row in table.items() if isinstance(row, dict)} if isinstance(table, dict) else {}


def _unknown(metrics: dict[str, Any]) -> set[str]:
    names = metrics.get("unknown_classes")
    return set(map(str, names)) if isinstance(names, list) else set()
