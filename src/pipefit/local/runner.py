"""Runs a TFX pipeline on this machine."""

import shlex
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pipefit.errors import EXIT_INTERRUPTED, UserError
from pipefit.history import RUN_ID_FORMAT, UNFINISHED, RunSummary, StepRecord
from pipefit.local.display import Display
from pipefit.local.machine import whole_machine
from pipefit.local.metadata import Metadata
from pipefit.local.output_folder import OutputFolder
from pipefit.local.results import add_push_result, add_results, output_folders
from pipefit.local.run import Run
from pipefit.local.worker import cause, format_disk_advice
from pipefit.redaction import redact_text
from pipefit.repeated_options import check_program_options
from pipefit.resources import QuantityError, StepResources, load_resources, parse_memory
from pipefit.resources.document import suggest
from pipefit.steps.describe import check_resources, describe
from pipefit.steps.outside_files import describe_input_span
from pipefit.steps.step import Step

INTERRUPTED = "Interrupted. Finished steps are kept: run the command again to go on."


class RunFailed(UserError):
    """A step failed, or the run was interrupted."""

    def __init__(self, summary: RunSummary) -> None:
        super().__init__(summary.error)
        self.summary = summary


@dataclass
class LocalRunner:
    resources: str | Path | None = None
    """Without a file, each step runs alone with the whole machine, and `pipefit tune` can then write one."""
    profile: str | None = None
    until: str | None = None
    """Run only this step and those that it needs."""
    retry_memory_up_to: str | None = None
    """Retry a step that runs out of memory with twice as much, up to this quantity."""
    summary_file: str | Path | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Values for the pipeline's runtime parameters."""

    def run(self, pipeline: Any) -> RunSummary:
        resources = None if self.resources is None else load_resources(self.resources, self.profile)
        if self.profile and not resources:
            raise UserError(f"The profile {self.profile} needs a resources file. Give LocalRunner one.")
        steps = _with_values(describe(pipeline), self.parameters)
        check_resources(steps, resources)
        needs = {step.id: resources.of(step.id) for step in steps} if resources else whole_machine(steps)
        chosen, ceiling = _needed_for(self.until, steps), self._memory_ceiling()
        output = OutputFolder(pipeline.pipeline_info.pipeline_root)
        summary = RunSummary(pipeline=pipeline.pipeline_name, profile=self.profile, steps=_records(steps, needs))
        display, serving = Display(summary), _serving_folder(steps)
        if self.summary_file:  # A killed run must not leave an earlier run's success there.
            summary.model_copy(update={"error": UNFINISHED}).write(self.summary_file)
        with output.locked(display.notify):
            started, run = time.monotonic(), None
            summary.run_id = datetime.now(UTC).strftime(RUN_ID_FORMAT)
            with _record_errors(summary, output):
                metadata = Metadata(pipeline.metadata_connection_config, output, summary.pipeline, summary.run_id)
                use_cache = pipeline.enable_cache
                run = Run(chosen, needs, resources, output, metadata, display, summary, serving, use_cache, ceiling)
                _report_spans(chosen, summary, display)
                with display.live():
                    run.execute()
            if summary.error != INTERRUPTED:
                _add_errors(summary, *(record.error for record in summary.steps.values()))
            summary.wall_seconds = round(time.monotonic() - started, 2)
            if run:
                with _record_errors(summary, output):
                    _add_results(summary, run)
            summary.status = "failed" if summary.error else "succeeded"
            with _record_errors(summary, output):
                summary.keep(output.root)
        if self.summary_file:
            with _record_errors(summary, output):
                summary.write(self.summary_file)
        display.conclude()
        if summary.error:
            raise RunFailed(summary)
        if not resources:
            command = f"pipefit tune --output {shlex.quote(str(output.root))} --resources resources.yaml --write"
            display.say(f"Each step had the whole machine. To write a resources file from what they used:\n  {command}")
        return summary

    def _memory_ceiling(self) -> int:
        try:
            return parse_memory(self.retry_memory_up_to) if self.retry_memory_up_to else 0
        except QuantityError as error:
            raise UserError(f"--retry-memory-up-to: {error}") from None


@contextmanager
def _record_errors(summary: RunSummary, output: OutputFolder) -> Iterator[None]:
    """Turns an exception into a failed `summary`. The traceback of an unexpected one goes to the run's runner.log."""
    try:
        yield
    except KeyboardInterrupt:
        summary.status, summary.error = "failed", INTERRUPTED
    except UserError as error:
        _add_errors(summary, str(error))
    except Exception as error:
        message = f"The run in {output.root} failed. {cause(error)}{format_disk_advice(error, output.root)}"
        with suppress(OSError), (log_path := output.log("runner", summary.run_id)).open("a") as log:
            print(redact_text(traceback.format_exc()), file=log, flush=True)
            message += f"\nIts log: {log_path}"
        _add_errors(summary, message)


def _add_errors(summary: RunSummary, *messages: str | None) -> None:
    if distinct_messages := dict.fromkeys(filter(None, (summary.error, *messages))):
        summary.status, summary.error = "failed", "\n\n".join(distinct_messages)


def _with_values(steps: list[Step], given: Mapping[str, Any]) -> list[Step]:
    known = sorted({parameter.name for step in steps for parameter in step.parameters.values()})
    for name in sorted(given.keys() - set(known)):
        raise UserError(
            f"The pipeline has no runtime parameter '{name}'. {suggest(name, known) if known else ''}".strip()
        )
    return [step.with_values(given) for step in steps]


def _report_spans(steps: list[Step], summary: RunSummary, display: Display) -> None:
    for notices, warnings in map(describe_input_span, steps):
        summary.warnings += warnings
        for notice in notices:
            display.notify(notice)


def _records(steps: list[Step], needs: Mapping[str, StepResources]) -> dict[str, StepRecord]:
    """A resolver is a look-up in the runner, with no process to measure."""
    wanted = [(step, needs[step.id]) for step in steps if step.kind != "resolver"]
    return {
        step.id: StepRecord(
            executor=step.executor, cpu_millis=each.cpu_millis, memory_limit_bytes=each.memory_bytes, gpu=each.gpu
        )
        for step, each in wanted
    }


def _serving_folder(steps: list[Step]) -> str:
    folders = {step.serving_folder for step in steps} - {""}
    return folders.pop() if len(folders) == 1 else ""


def _add_results(summary: RunSummary, run: Run) -> None:
    for step_id, record in summary.steps.items():
        record.outputs = output_folders(run.outputs.get(step_id, {}), run.output.root)
        was_pushed = summary.pushed_model
        add_results(summary, (artifact for items in run.outputs.get(step_id, {}).values() for artifact in items))
        summary.already_pushed |= record.status == "cached" and summary.pushed_model != was_pushed
        for pushed in run.outputs.get(step_id, {}).get("pushed_model", []):
            add_push_result(summary, pushed, run.serving_folder, run.output.root)


def _needed_for(last: str | None, steps: list[Step]) -> list[Step]:
    if last is None:
        return steps
    ids = [step.id for step in steps]
    if last not in ids:
        raise UserError(f"There is no step '{last}'. {suggest(last, ids)}")
    needed = {last}
    for step in reversed(steps):
        if step.id in needed:
            needed.update(step.after)
    return [step for step in steps if step.id in needed]


@contextmanager
def command_line(summary_file: str | None = None) -> Iterator[None]:
    """Ends the program on a user's mistake or a failed run, with the message and no traceback."""
    check_program_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (UserError, KeyboardInterrupt) as error:
        message = str(error) or INTERRUPTED
        print(message, file=sys.stderr)
        if not isinstance(error, RunFailed):
            _write_failure(summary_file, message)
        sys.exit(EXIT_INTERRUPTED if message == INTERRUPTED else 1)
    except Exception as error:  # From the code that builds the pipeline, whose author needs the traceback.
        _write_failure(summary_file, cause(error))
        raise


def _write_failure(summary_file: str | None, message: str) -> None:
    if summary_file:
        with suppress(UserError):  # That file may be the very mistake.
            RunSummary(error=message).write(summary_file)
