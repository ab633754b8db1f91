"""ImportExampleGen's executor. Beam carries tasks and never records, so memory is flat on any runner."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import apache_beam as beam
from pydantic import ConfigDict, TypeAdapter
from tfx.types import artifact_utils

from pipefit.detection.intake import Request, take_in
from pipefit.detection.scan import Job, Tally, scan
from pipefit.errors import UserError
from pipefit.records.pieces import Task
from pipefit.records.shards import read_json, remove_folder, work_folder, write_json, write_places
from pipefit.steps.beam import BeamExecutor
from pipefit.steps.execute import Artifacts
from pipefit.steps.grant import current_grant
from pipefit.steps.messages import report_progress, set_fact

_RESERVED_BYTES, _THREAD_BYTES = 256 << 20, 128 << 20
_PHOTO_BYTES = 256 << 20  # A thread that converts annotations may hold a photo twice over, to turn it.
# JSON, because whoever can write to a shared folder must not be able to run code here, as pickle would let them.
_TALLIES = TypeAdapter(list[Tally], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def _tally_file(examples: str, task: Task) -> str:
    return f"{work_folder(examples)}/{task.number:05d}.json"


def _do_tasks(tasks: Sequence[Task], job: Job, examples: str, count: int) -> None:
    """Threads pay, since reading, hashing and writing all release the interpreter lock."""

    def do(task: Task) -> None:
        report_progress(f"{'checking' if job.decode else 'reading'} part {task.number + 1} of {count}")
        write_json(examples, _tally_file(examples, task), _TALLIES.dump_python([scan(task, job)], mode="json"))

    with ThreadPoolExecutor(len(tasks)) as threads:
        list(threads.map(do, tasks))


def _thread_count(job: Job) -> int:
    if not job.detection or job.decode:  # Small records keep the lock, and decoded photos need the memory.
        return 1
    grant = current_grant()
    return grant.how_many(_THREAD_BYTES, reserved_bytes=_RESERVED_BYTES, at_most=grant.threads)


class Executor(BeamExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        (examples,) = output_dict["examples"]
        grant = current_grant()
        request = Request(
            exec_properties["input_base"],
            exec_properties.get("input_config"),
            exec_properties.get("output_config"),
            exec_properties.get("range_config"),
            examples.uri.rstrip("/"),
            grant.how_many(_PHOTO_BYTES, reserved_bytes=_RESERVED_BYTES, at_most=grant.threads),
        )
        verdict = take_in(request, partial(self._run, request.examples), report_progress)
        if verdict.errors:
            raise UserError("\n".join([f"The data in {request.input_base} cannot be used.", *verdict.errors]))
        examples.split_names = artifact_utils.encode_split_names(list(verdict.split_counts))
        examples.set_string_custom_property("payload_format", "FORMAT_TF_EXAMPLE")
        examples.set_string_custom_property("file_format", "tfrecords_gzip")
        examples.set_int_custom_property("span", verdict.edition.span)
        if verdict.edition.version is not None:
            examples.set_int_custom_property("version", verdict.edition.version)
        set_fact(examples, "split_counts", verdict.split_counts)
        set_fact(examples, "split_labels", verdict.split_labels)
        set_fact(examples, "warnings", verdict.warnings)
        if verdict.classes is not None:
            set_fact(examples, "classes", list(verdict.classes))
            write_places(request.examples, verdict.places)

    def _run(self, examples: str, tasks: Sequence[Task], job: Job) -> Iterator[Tally]:
        threads = _thread_count(job)
        groups = [tasks[start : start + threads] for start in range(0, len(tasks), threads)]
        task_count = max((task.number + 1 for task in tasks), default=0)
        try:
            with self._make_beam_pipeline() as pipeline:
                _ = pipeline | beam.Create(groups) | "Import" >> beam.Map(_do_tasks, job, examples, task_count)
            for task in tasks:
                yield from _TALLIES.validate_python(read_json(_tally_file(examples, task)))
        finally:
            remove_folder(work_folder(examples))
