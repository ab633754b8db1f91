"""Beam pipelines for steps: ordinary Beam arguments, and a local runner that downloads nothing."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import create_runner
from apache_beam.transforms.environments import SubprocessSDKEnvironment
from grpc._server import _Server
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.components.base.base_executor import BaseExecutor

from pipefit.errors import UserError
from pipefit.redaction import redact_text, redact_value
from pipefit.steps.grant import current_grant

LOCAL_RUNNER = "FnApiRunner"
DEFAULT_ARGUMENTS = (f"--runner={LOCAL_RUNNER}", "--no_pipeline_type_check")  # Later arguments win.
# DirectRunner first downloads Prism. It comes to the local runner only if that fails.
_LOCAL_NAMES = ("direct", "switchingdirect", "testdirect", "fnapi")
# With any of these, Beam returns before the work is done, and the step would keep an empty result.
_NO_RESULT = ("no_wait_until_finish", "template_location", "output_executable_path", "dry_run")
_WORKER_PROGRAM = (
    "import runpy; from pipefit.steps.file_tracking import start_tracking; start_tracking(); "
    "runpy.run_module('apache_beam.runners.worker.sdk_worker_main', run_name='__main__', alter_sys=True)"
)


def runner_name(options: PipelineOptions) -> str:
    """Beam takes `flink`, `FlinkRunner` and the class's path alike. This is the first form."""
    return options.view_as(StandardOptions).runner.rpartition(".")[2].lower().removesuffix("runner")


def _redact_log_record(record: logging.LogRecord) -> bool:
    """Beam logs each argument that it does not recognize, with its value."""
    record.args = redact_value(record.args)
    return True


def read_options(arguments: Sequence[str]) -> PipelineOptions:
    logging.getLogger(PipelineOptions.__module__).addFilter(_redact_log_record)
    try:
        options = PipelineOptions([*DEFAULT_ARGUMENTS, *arguments])
        given = options.get_all_options()
    except SystemExit:  # argparse has put the reason in the log.
        command_line = shlex.join(redact_value(list(arguments)))
        raise UserError(f"Beam cannot read its arguments: {command_line}. The log says why.") from None
    for name in filter(given.get, _NO_RESULT):
        raise UserError(f"With the Beam argument --{name} the step would end before it has a result. Remove it.")
    if runner_name(options) == "dask":
        raise UserError("Beam's DaskRunner gives wrong results for a transform with two outputs. Name another runner.")
    if runner_name(options) in _LOCAL_NAMES:
        options.view_as(StandardOptions).runner = LOCAL_RUNNER
    try:
        create_runner(options.view_as(StandardOptions).runner)
    except (ValueError, ImportError) as error:
        raise UserError(f"Beam refuses its --runner. {error}") from None
    if given["direct_num_workers"] == 0:  # To Beam that means the node's cores.
        options.view_as(DirectOptions).direct_num_workers = current_grant().threads
    return options


def has_remote_workers(options: PipelineOptions) -> bool:
    """Whether the work may run anywhere but in this process and its children."""
    name, given = runner_name(options), options.get_all_options()
    if name in (*_LOCAL_NAMES, "bundlebaseddirect"):
        return False
    if "dataflow" in name:
        return True
    loopback_by_default = {
        "prism": True,
        "flink": given["flink_master"] in ("[local]", "[auto]"),
        "spark": bool(re.fullmatch(r"local(\[.+\])?", given["spark_master_url"])),
    }
    return given["environment_type"] != "LOOPBACK" if given["environment_type"] else not loopback_by_default.get(name)


def make_pipeline(arguments: Sequence[str]) -> beam.Pipeline:
    options = read_options(arguments)
    direct, runner = options.view_as(DirectOptions), None
    if runner_name(options) == "fnapi" and direct.direct_running_mode != "in_memory":
        _listen_on_loopback_only()
        if direct.direct_running_mode == "multi_processing":
            runner, direct.direct_running_mode = _runner_with_worker_processes(), None
    try:
        return beam.Pipeline(runner, options)
    except ValueError as error:
        raise UserError(f"Beam refuses its arguments. {redact_text(str(error))}") from None


def _runner_with_worker_processes() -> FnApiRunner:
    """Beam's own command for a worker has no quoting, and does not pass on where this process finds its modules."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    command = ["env", f"PYTHONPATH={search_path}", sys.executable, "-c", _WORKER_PROGRAM]
    return FnApiRunner(SubprocessSDKEnvironment.from_command_string(f"exec {shlex.join(command)}"))


@cache
def _listen_on_loopback_only() -> None:
    """The local runner would take workers, and their pickles, from any host. Its own all call localhost."""
    add_port = _Server.add_insecure_port

    def add_loopback_port(server: Any, address: str) -> int:
        return add_port(server, "127.0.0.1:0" if address == "[::]:0" else address)

    _Server.add_insecure_port = add_loopback_port


class BeamExecutor(BaseBeamExecutor):
    """TFX's base class, less the source package of TFX that it builds whenever there is a Beam argument."""

    def __init__(self, context: BaseBeamExecutor.Context | None = None) -> None:
        BaseExecutor.__init__(self, context)
        self._beam_pipeline_args = getattr(context, "beam_pipeline_args", None) or []
        self._make_beam_pipeline_fn = getattr(context, "make_beam_pipeline_fn", None)

    def _make_beam_pipeline(self) -> beam.Pipeline:
        if self._make_beam_pipeline_fn:
            return self._make_beam_pipeline_fn()
        return make_pipeline(self._beam_pipeline_args)
