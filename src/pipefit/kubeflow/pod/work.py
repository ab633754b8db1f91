"""Runs a TFX step in its pod."""

import math
import os
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tfx.types import Artifact

from pipefit.errors import UserError
from pipefit.kubeflow import job as names
from pipefit.kubeflow.job import Job, input_ports, with_destination, with_properties
from pipefit.kubeflow.pod.exchange import Exchange, on_disk
from pipefit.kubeflow.pod.probe import files_fingerprint, image_fingerprint, located, module_neighbours, serving_folder
from pipefit.kubeflow.pod.stores import has_access, reaching
from pipefit.names import CHECKPOINTS
from pipefit.steps.artifacts import BASELINE, get_saved_model_path
from pipefit.steps.decisions import why_skipped
from pipefit.steps.execute import Artifacts, run_step
from pipefit.steps.file_tracking import track_files
from pipefit.steps.gate.baseline import SERVED_VERSION, fill_baseline_artifact, get_baseline_location, is_own_baseline
from pipefit.steps.gate.push import PUSH_NOTE, format_promote_hint
from pipefit.steps.messages import get_fact, notify
from pipefit.steps.outside_files import PATH_PROPERTIES
from pipefit.steps.script import unpack
from pipefit.steps.step import Step
from pipefit.storage import download, locate, scheme_of
from pipefit.versions import COMPLETE_MARKER, find_served_version


def work(job: Job, exchange: Exchange) -> None:
    step = located(exchange.with_values(job.step))
    if job.fingerprints_image and image_fingerprint() != exchange.parameters[names.IMAGE]:
        raise UserError(
            f"{step.id} got a different image from the one that this run began with: the tag has moved. "
            "Start the run again, or name the image by digest."
        )
    if step.finds_baseline:
        return _copy_baseline(step, exchange)
    if step.finds_transform_cache:
        return notify("Transform's analyzer cache is not kept between runs on Kubeflow.")
    probed = exchange.parameters.get(names.FILES)
    if probed and "input_base" in step.properties:
        exchange.input_bytes = max(exchange.input_bytes, int(probed.split()[1]))
    unpack(step.script)
    inputs = _read_inputs(step, exchange)
    if reason := why_skipped(step, inputs):
        return notify(reason)  # Its outputs stay unwritten, which tells their readers.
    with tempfile.TemporaryDirectory() as scratch:
        run = _push if names.is_pusher(step) else _run
        outputs = run(job, _with_readable_files(step, scratch), inputs, exchange)
    # Kubeflow will file the result under the probe's fingerprint, so it must have come from those very files.
    if probed and job.checks_files and files_fingerprint(step, step.id) != probed:
        raise UserError(f"The files that {step.id} reads changed during the run. Start it again once they are at rest.")
    for key, (artifact,) in outputs.items():
        exchange.write(key, artifact)
    if names.gives_verdict(step):
        exchange.set_metadata(names.SCORES, _scores(outputs))
    return None


def _run(job: Job, step: Step, inputs: Artifacts, exchange: Exchange) -> Artifacts:
    folders = {key: exchange.folder(key) for key in step.outputs}
    lasting = _checkpoint_folder(step, exchange) if step.keeps_checkpoints else None
    input_uris = [artifact.uri for artifacts in inputs.values() for artifact in artifacts]
    with track_files(step, [*input_uris, *folders.values(), lasting]) if lasting else nullcontext():
        return run_step(
            step, inputs, folders, pipeline_name=job.pipeline, run_id=exchange.run_id, lasting_folder=lasting
        )


def _checkpoint_folder(step: Step, exchange: Exchange) -> str | None:
    """In the store itself, since the launcher uploads nothing from a pod that is killed."""
    if has_access(exchange.pipeline_folder):
        return f"{exchange.pipeline_folder}/{CHECKPOINTS}/{step.id}"
    notify(f"{step.id} has no access to {exchange.pipeline_folder}, so it keeps no checkpoints to resume from.")
    return None


def _is_ours(step: Step) -> bool:
    return step.executor.startswith("pipefit.")


def _read_inputs(step: Step, exchange: Exchange) -> Artifacts:
    inputs = {}
    for key, needed in step.inputs.items():
        artifacts = (exchange.read(name, needed.type) for name in input_ports(step, key))
        inputs[key] = [artifact for artifact in artifacts if artifact is not None]
    if is_own_baseline(inputs):
        version = inputs[BASELINE].pop().get_string_custom_property(SERVED_VERSION)
        notify(f"This model is already served from {version}. It is not compared with itself.")
    return inputs


def _with_readable_files(step: Step, scratch: str) -> Step:
    """TensorFlow and Beam cannot open minio:// or s3://, so an executor that is not ours gets a copy."""
    copies = {}
    for key in filter(step.properties.get, PATH_PROPERTIES):
        location, folder = step.properties[key], os.path.join(scratch, key)
        with reaching(step.id, location):
            if key == "module_file" and scheme_of(location):
                for file in module_neighbours(step):
                    download(file, folder)
                copies[key] = os.path.join(folder, os.path.basename(location))
            elif scheme_of(location) in ("s3", "minio") and not _is_ours(step):
                store, path = locate(location)
                files = download(location, folder)
                copies[key] = files[0] if store.isfile(path) else folder
    return with_properties(step, **copies)


def _copy_baseline(step: Step, exchange: Exchange) -> None:
    """An output that is left unwritten tells its consumers that there is no baseline."""
    if not (version := get_baseline_location(exchange.parameters[names.BASELINE])):
        return notify("No model has been pushed yet, so there is no baseline.")
    notify(f"The baseline is {version}.")
    for key, output in step.outputs.items():
        artifact = exchange.new_artifact(key, output.type)
        with reaching(step.id, version):
            fill_baseline_artifact(artifact, version)
        exchange.write(key, artifact)
    return None


def _push(job: Job, step: Step, inputs: Artifacts, exchange: Exchange) -> Artifacts:
    if not step.serving_folder:  # A pusher to a cloud service.
        return _run(job, step, inputs, exchange)
    folder = serving_folder(step, exchange.parameters[names.ROOT])
    if folder and not scheme_of(folder) and not any(Path(folder).is_relative_to(on_disk(at)) for at in job.volumes):
        raise UserError(f"The serving folder {folder} would vanish with this pod. Give a bucket, or a mounted volume.")
    models = [get_saved_model_path(model) for model in inputs.get("model", [])]
    if job.pushes_baseline and not all((model / COMPLETE_MARKER).exists() for model in models):
        raise UserError(
            f"{step.id}'s model has no {COMPLETE_MARKER}, so the next run on Kubeflow would not find it as its "
            "baseline. Save a SavedModel, or give the baseline with an Importer."
        )
    with reaching(step.id, folder or "its own disk"), tempfile.TemporaryDirectory() as nowhere:
        outputs = _run(job, with_destination(step, folder or nowhere), inputs, exchange)
        served = find_served_version(folder) if folder else None
    for key, (pushed,) in outputs.items():
        if not folder and pushed.get_int_custom_property("pushed"):
            pushed.set_string_custom_property("pushed_destination", exchange.uri(key))
            notify(
                f"The model is at {exchange.uri(key)}. Steps have no access to a serving folder, so later runs "
                "have no baseline. Set PIPEFIT_SERVING_DIR, or give them access to the pipeline root."
            )
        else:
            hint = format_promote_hint(folder, exchange.get_input_uri("model")) if folder and models else None
            _report_push(pushed, served, hint)
    return outputs


def _report_push(pushed: Artifact, served: str | None, promote_hint: str | None) -> None:
    note, version = get_fact(pushed, PUSH_NOTE), pushed.get_string_custom_property("pushed_destination")
    if pushed.get_int_custom_property("pushed"):
        lines = [f"The model {'was already' if get_fact(pushed, 'already_pushed') else 'is now'} at {version}.", note]
    else:
        lines = [f"Nothing was pushed. {note or 'The model was not blessed.'}", promote_hint]
    for line in filter(None, [*lines, served and served != version and f"In service: {served}"]):
        notify(line)


def _scores(outputs: Artifacts) -> dict[str, Any]:
    blessing = next(artifact for (artifact,) in outputs.values() if artifact.type_name == "ModelBlessing")
    scores: dict[str, Any] = {"blessed": blessing.get_int_custom_property("blessed")}
    for prefix in ("", "test_", "baseline_"):
        for name, value in (get_fact(blessing, f"{prefix}metrics") or {}).items():
            if isinstance(value, int | float) and math.isfinite(value):  # A null would fail the whole step.
                scores[prefix + name] = value
    return scores | ({"verdict": str(verdict)} if (verdict := get_fact(blessing, "verdict")) else {})
