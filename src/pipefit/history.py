"""What a run did, as kept in OUTPUT/runs/RUN/summary.json and written by `--summary`."""

import os
import re
import sys
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from pipefit.errors import UserError

FORMAT = 1
RUNS, SUMMARY = "runs", "summary.json"
RUN_ID_FORMAT = "%Y%m%dT%H%M%S.%fZ"  # In UTC, so that ids sort by time.
UNFINISHED = "The run has not finished: it is still running, or its process was killed."
StepStatus = Literal["succeeded", "cached", "failed", "out_of_memory", "skipped"]
# Every summary in format 1 has these fields, so a missing one is damage and must not read as its default.
# A field that is added later is optional, and is not listed.
_REQUIRED_RUN_FIELDS = frozenset({
    "run_id", "pipeline", "profile", "on_kubeflow", "status", "error", "wall_seconds", "steps", "input_bytes",
    "splits", "split_labels", "classes", "warnings", "metrics", "test_metrics", "baseline_metrics", "blessed",
    "verdict", "pushed_model", "already_pushed",
})  # fmt: skip
_REQUIRED_STEP_FIELDS = frozenset({
    "status", "wall_seconds", "cpu_seconds", "peak_memory_bytes", "cpu_millis", "memory_limit_bytes",
    "exceeded_limits", "gpu", "started_seconds", "memory_samples", "executor", "settings_digest", "workload_digest",
    "code_digest", "granted_cpu_millis", "granted_gpu", "free_cores", "launcher_memory_bytes", "outputs", "log",
    "error",
})  # fmt: skip


class DamagedSummaryError(UserError):
    """A summary file is unreadable, is invalid, or lacks a required field."""


class _FormatHeader(BaseModel):
    format: int


class StepRecord(BaseModel):
    """The measurements are zero for a step that did not run."""

    status: StepStatus = "skipped"
    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    cpu_millis: int = 0
    memory_limit_bytes: int = 0
    """The limit of the last attempt."""
    exceeded_limits: list[int] = []
    """The limits at which earlier attempts in this run were stopped."""
    gpu: int = 0
    started_seconds: float = 0
    """Since the start of the run."""
    memory_samples: list[tuple[float, int]] = []
    """Seconds since the start of the step, and the most bytes in use since the sample before."""
    executor: str = ""
    settings_digest: str = ""
    """Equal between runs in which the step had the same settings, whatever the data."""
    workload_digest: str = ""
    """Like `settings_digest`, but blind to the number of training steps, and covering the steps that this one reads."""
    code_digest: str = ""
    """Stands for the project's code that the step ran. Empty unless it finished."""
    granted_cpu_millis: int = 0
    granted_gpu: int = 0
    """Less than was asked for, where the machine has less."""
    free_cores: float | None = None
    """What other processes left to the step, on average."""
    launcher_memory_bytes: int = 0
    """On Kubeflow, what its launcher held of the same limit."""
    outputs: dict[str, str] = {}
    """Each output's folder, from the output folder. For a cached step it is an earlier run's."""
    log: str | None = None
    error: str | None = None


class RunSummary(BaseModel):
    format: int = FORMAT
    run_id: str = ""
    pipeline: str = ""
    profile: str | None = None
    on_kubeflow: bool = False
    status: Literal["succeeded", "failed"] = "failed"
    error: str | None = None
    wall_seconds: float = 0
    steps: dict[str, StepRecord] = {}
    input_bytes: int | None = None
    """The size of the data that the pipeline read from outside."""
    splits: dict[str, int] = {}
    split_labels: dict[str, str] = {}
    """The user's own names for TFX's train, eval and test."""
    classes: list[str] = []
    warnings: list[str] = []
    metrics: dict[str, Any] | None = None
    test_metrics: dict[str, Any] | None = None
    baseline_metrics: dict[str, Any] | None = None
    compared_metrics: dict[str, Any] | None = None
    """This model's, on the images of `baseline_metrics`, if those are not the whole eval split."""
    blessed: bool | None = None
    verdict: str | None = None
    pushed_model: str | None = None
    already_pushed: bool = False
    """The model at `pushed_model` was put there by an earlier run."""
    served_model: str | None = None
    """The version in service when the run ended, if it reached Pusher."""
    push_note: str | None = None
    """Why a blessed model was held back and how to push it anyway, or what was repaired."""

    def artifact(self, key: str, output: Path) -> Path | None:
        """The folder of the last step's output of this name, unless it has been deleted."""
        folders = [output / record.outputs[key] for record in self.steps.values() if key in record.outputs]
        return folders[-1] if folders and folders[-1].exists() else None

    def write(self, path: str | Path) -> None:
        path = Path(os.path.expanduser(path))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")
        except OSError as error:
            raise UserError(f"Cannot write the summary to {path}: {error.strerror}.") from None

    def keep(self, output: Path) -> None:
        """Adds this run to the history, whole or not at all."""
        path = output / RUNS / self.run_id / SUMMARY
        self.write(path.with_suffix(".partial"))
        os.replace(path.with_suffix(".partial"), path)


def is_run_id(text: str) -> bool:
    return re.fullmatch(r"\d{8}T\d{6}\.\d{6}Z", text) is not None


def read_summary(path: Path) -> RunSummary:
    """Raises `DamagedSummaryError` for a damaged file, and a plain `UserError` for a newer format."""
    try:
        content = path.read_bytes()
        if (stored_format := _FormatHeader.model_validate_json(content).format) > FORMAT:
            raise UserError(
                f"{path} has format {stored_format}, and this pipefit reads formats up to {FORMAT}. Upgrade pipefit."
            )
        summary = RunSummary.model_validate_json(content)
    except OSError as error:
        raise DamagedSummaryError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        field_path = ".".join(map(str, problem["loc"])) or "content"
        raise DamagedSummaryError(f"{path} is damaged ({field_path}: {problem['msg']}).") from None
    missing_fields = sorted(_REQUIRED_RUN_FIELDS - summary.model_fields_set)
    for step_id, record in summary.steps.items():
        missing_fields += [f"steps.{step_id}.{name}" for name in _REQUIRED_STEP_FIELDS - record.model_fields_set]
    if missing_fields:
        raise DamagedSummaryError(f"{path} is damaged (it lacks the field {min(missing_fields)}).")
    return summary


def read_history(output: str | Path) -> list[RunSummary]:
    """The runs kept in an output folder, oldest first. A damaged summary is named on stderr and skipped."""
    runs = []
    for path in sorted(Path(output, RUNS).glob(f"*/{SUMMARY}")):
        try:
            runs.append(read_summary(path))
        except DamagedSummaryError as error:
            print(f"{error} That run is skipped. Restore the file, or delete it.", file=sys.stderr)
    return runs


def past_runs(output: Path) -> list[RunSummary]:
    """Like `read_history`, for a command that needs at least one."""
    if not (runs := read_history(output.expanduser())):
        raise UserError(f"There are no runs in {output}. Run `python local_runner.py` first, or set --output.")
    return runs
