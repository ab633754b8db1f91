"""The far side of `processes.py`: servers that hold imported libraries, and the step processes forked from them."""

import errno
import faulthandler
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from pipefit.errors import UserError
from pipefit.local.fork import fork
from pipefit.redaction import redact_text
from pipefit.steps.code_used import is_library, loaded_code
from pipefit.steps.execute import run_step
from pipefit.steps.file_states import FileStates
from pipefit.steps.file_tracking import collect_file_states, track_files
from pipefit.steps.light_imports import preload
from pipefit.steps.script import unpack
from pipefit.steps.step import Step

_DISK_FULL_TEXTS = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "disk is full")

ArtifactData = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Job:
    step: Step
    inputs: ArtifactData
    output_folders: dict[str, str]
    pipeline_name: str
    run_id: str
    environment: dict[str, str]
    log: str
    lasting_folder: str


@dataclass(frozen=True)
class Answer:
    outputs: ArtifactData = field(default_factory=dict)
    code_files: list[str] = field(default_factory=list)
    file_states: FileStates = field(default_factory=list)
    error: str | None = None


def die_with_runner(lifeline: int) -> None:
    """The pipe closes when the runner ends, even by kill -9. A shell then kills this process group.

    A thread could not do it: it would wait for the interpreter lock, which a library may hold for long.
    """
    subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=lifeline)


def serve(requests: Connection, lifeline: int) -> None:
    """A request is a library to import in a new server, or None for a step's process."""
    while True:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the children.
        library, channel = requests.recv(), Connection(recv_handle(requests))
        if fork():
            channel.close()
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        requests.close()
        if library is None:
            be_step(channel, lifeline)
            return
        requests = channel
        with suppress(Exception):  # The step imports it again, and reports the error.
            preload([library])


def be_step(channel: Connection, lifeline: int) -> None:
    os.setsid()
    die_with_runner(lifeline)
    channel.send(os.getpid())
    job: Job = channel.recv()
    with open(job.log, "ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()
    os.environ.update(job.environment)
    tempfile.tempdir = None
    channel.send(answer(job))
    channel.recv()  # Stays for the last measurement.


def answer(job: Job) -> Answer:
    from tfx.types import Artifact

    input_uris = [data["artifact"].get("uri", "") for items in job.inputs.values() for data in items]
    try:
        with track_files(job.step, [*input_uris, *job.output_folders.values(), job.lasting_folder]):
            unpack(job.step.script)
            inputs = {key: [Artifact.from_json_dict(data) for data in items] for key, items in job.inputs.items()}
            outputs = run_step(
                job.step,
                inputs,
                job.output_folders,
                pipeline_name=job.pipeline_name,
                run_id=job.run_id,
                lasting_folder=job.lasting_folder,
            )
            file_states = collect_file_states()
        output_data = {key: [item.to_json_dict() for item in items] for key, items in outputs.items()}
        return Answer(output_data, loaded_code(), file_states)
    except UserError as error:
        with suppress(OSError):  # The log's disk may be full.
            print(error, file=sys.stderr)
        return Answer(error=str(error))
    except BaseException as error:
        with suppress(OSError):
            print(redact_text(traceback.format_exc()), end="", file=sys.stderr)
        return Answer(error=cause(error) + format_disk_advice(error, os.path.commonpath([job.log, job.lasting_folder])))


def format_disk_advice(error: BaseException, output_directory: object) -> str:
    """A failed write names no file. TensorFlow, Beam and SQLite report it only in the text of their own exceptions."""
    if not any(text in str(error) for text in _DISK_FULL_TEXTS):
        return ""
    return f"\nA disk is full. The run writes to {output_directory}: free space there, or choose another --output."


def cause(error: BaseException) -> str:
    """The exception's first lines, and the last place in the user's own code that it passed."""
    lines = redact_text("".join(traceback.format_exception_only(error))).strip().splitlines()
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
    place = [f"  at {frame.filename}, line {frame.lineno}" for frame in frames[-1:]]
    return "\n".join([*(line[:500] for line in lines[:12]), *place])


def main(requests: int, lifeline: int) -> None:
    die_with_runner(lifeline)
    with suppress(EOFError, ConnectionError):
        serve(Connection(requests), lifeline)
    os._exit(0)
