"""Runs one step in this process. The local runner and the pod entry point both come here."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from tfx import version
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.proto.orchestration import pipeline_pb2
from tfx.types import Artifact
from tfx.types.value_artifact import ValueArtifact

from pipefit.steps.artifacts import BASELINE, TRAINED_IN, Artifacts
from pipefit.steps.gate.baseline import record_baseline_input
from pipefit.steps.gate.stock_pusher import is_stock_push, run_stock_push
from pipefit.steps.light_imports import preload
from pipefit.steps.messages import set_fact
from pipefit.steps.step import Step, load


def run_step(
    step: Step,
    inputs: Artifacts,
    output_folders: Mapping[str, str],
    *,
    pipeline_name: str,
    run_id: str,
    lasting_folder: str | None = None,
) -> Artifacts:
    """Returns the outputs, with their properties.

    The caller has resolved runtime parameters (`Step.with_values`), unpacked `step.script`, and put the grant in the
    environment (`Grant.environment`). `output_folders` holds one local folder for each output; they need not exist.
    `lasting_folder` outlives the process, for a step that keeps checkpoints. It may be in a bucket.
    """
    preload(step.preload)
    step = _with_importable_module(step)
    outputs = {key: [new_artifact(step, key, output_folders[key])] for key in step.outputs}
    inputs = {key: artifacts for key, artifacts in inputs.items() if artifacts or not step.inputs[key].optional}
    read_values(inputs)
    properties = _run_driver(step, outputs) if step.driver else dict(step.properties)
    with _workers(step, inputs, outputs) as workers, _scratch_folder(workers and workers.shared_folder) as scratch:
        state = _checkpoint_folder(step, lasting_folder) if step.keeps_checkpoints else tempfile.mkdtemp()
        executor = load(step.executor)(_context(step, workers, scratch, state, pipeline_name, run_id))
        if is_stock_push(executor, inputs, properties):
            result = run_stock_push(executor, inputs, outputs, properties, run_id)
        else:
            result = executor.Do(inputs, outputs, properties)
    # Some executors answer with their artifacts instead of changing the ones they were given.
    for key, returned in getattr(result, "output_artifacts", {}).items():
        for artifact, message in zip(outputs[key], returned.artifacts, strict=False):
            artifact.set_mlmd_artifact(message)
    for artifact in chain(*outputs.values()):
        if artifact.type_name == "Model" and not step.is_helper:
            set_fact(artifact, TRAINED_IN, run_id)
        if artifact.type_name == "ModelBlessing" and BASELINE in step.inputs:
            record_baseline_input(artifact, inputs.get(BASELINE, []))
    return outputs


def _checkpoint_folder(step: Step, lasting_folder: str | None) -> str | None:
    """A `run_fn` that the runner script defines is in no file that a checkpoint would notice changing."""
    if lasting_folder and step.script:
        return f"{lasting_folder}/{hashlib.sha256(step.script.encode()).hexdigest()[:16]}"
    return lasting_folder


def _with_importable_module(step: Step) -> Step:
    """TFX installs a `module_file` and the files beside it, so that Beam's workers too can import them by name."""
    if not (module_file := step.properties.get("module_file")):
        return step
    file = Path(os.path.abspath(module_file))
    sys.path.append(str(file.parent))
    found = file.stem.isidentifier() and find_spec(file.stem)
    if not step.component.startswith("tfx.") or not found or Path(found.origin or "").resolve() != file.resolve():
        return step
    return step.model_copy(update={"properties": step.properties | {"module_file": None, "module_path": file.stem}})


def read_values(inputs: Artifacts) -> None:
    for artifact in chain(*inputs.values()):
        if isinstance(artifact, ValueArtifact):
            artifact.read()


def artifact_location(artifact_class: type[Artifact], folder: str) -> str:
    """A value artifact's address is one file in its folder; any other's is the folder."""
    return os.path.join(folder, "value") if issubclass(artifact_class, ValueArtifact) else folder


def new_artifact(step: Step, key: str, folder: str) -> Artifact:
    output = step.outputs[key]
    artifact = load(output.type)()
    os.makedirs(folder, exist_ok=True)
    artifact.uri = artifact_location(type(artifact), folder)
    # Without this, TFX's helpers look for splits and models where they were kept before version 0.29.
    artifact.set_string_custom_property("tfx_version", version.__version__)
    if isinstance(artifact, ValueArtifact):
        artifact.write(None)
    for name, value in output.properties.items():
        setattr(artifact, name, value)
    for name, value in output.custom_properties.items():
        setters = {int: artifact.set_int_custom_property, float: artifact.set_float_custom_property}
        setters.get(type(value), artifact.set_string_custom_property)(name, value)
    return artifact


def _run_driver(step: Step, outputs: Artifacts) -> dict[str, Any]:
    from tfx.components.example_gen.driver import update_output_artifact

    properties = load(str(step.driver))(None).resolve_exec_properties(dict(step.properties), None, None)
    update_output_artifact(properties, outputs["examples"][0].mlmd_artifact)
    return properties


def _workers(step: Step, inputs: Artifacts, outputs: Artifacts) -> AbstractContextManager[Any]:
    if step.beam_args is None:
        return nullcontext()
    from pipefit.steps.beam_workers import beam_workers

    return beam_workers(step, list(chain(*inputs.values())), list(chain(*outputs.values())))


@contextmanager
def _scratch_folder(parent: str | None) -> Iterator[str]:
    """Catches the temporary files that libraries leave behind, too."""
    outer, outer_variable = tempfile.tempdir, os.environ.get("TMPDIR")
    scratch = tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="pipefit-", dir=parent)
    try:
        yield scratch
    finally:
        tempfile.tempdir = outer
        del os.environ["TMPDIR"]
        os.environ.update({"TMPDIR": outer_variable} if outer_variable else {})
        shutil.rmtree(scratch, ignore_errors=True)


def _context(
    step: Step, workers: Any, scratch: str, state: str | None, pipeline_name: str, run_id: str
) -> BaseExecutor.Context:
    fields = {
        "tmp_dir": scratch,
        "unique_id": "work",
        "stateful_working_dir": state,
        "pipeline_node": pipeline_pb2.PipelineNode(node_info={"id": step.id}),
        "pipeline_info": pipeline_pb2.PipelineInfo(id=pipeline_name),
        "pipeline_run_id": run_id,
    }
    if workers is None:
        return BaseExecutor.Context(**fields)
    from pipefit.steps.beam import BeamExecutor

    # Handed the arguments themselves, a stock executor would build a source package of TFX on every run.
    return BeamExecutor.Context(**fields, make_beam_pipeline_fn=workers.make_pipeline)
