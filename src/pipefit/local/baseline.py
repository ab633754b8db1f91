"""Gives a local run's baseline resolver its outputs: a copy of the version in service, made once for each version."""

from pathlib import Path

from tfx.types import Artifact

from pipefit.history import RunSummary, read_history
from pipefit.local.metadata import Metadata
from pipefit.local.output_folder import OutputFolder
from pipefit.steps.artifacts import Artifacts, get_saved_model_path
from pipefit.steps.execute import new_artifact
from pipefit.steps.gate.baseline import fill_baseline_artifact, get_baseline_location
from pipefit.steps.gate.held_out import record_training_images
from pipefit.steps.messages import get_fact, set_fact
from pipefit.steps.outside_files import files_under
from pipefit.steps.step import Input, Step
from pipefit.storage import locate
from pipefit.versions import TRAINING_IMAGES_FILE, read_description
from pipefit.versions.checksums import compute_checksums, compute_digest
from pipefit.versions.layout import PUSH_LOG, Description
from pipefit.versions.publisher import open_publisher

_SOURCE, _CHECKSUMS = "pipefit_baseline", "pipefit_checksums"


def resolve_baseline(resolver: Step, baseline: str, metadata: Metadata, output: OutputFolder, run_id: str) -> Artifacts:
    """`baseline` is a result of `find_baseline`."""
    if not baseline:
        return {key: [] for key in resolver.outputs}
    earlier = {key: _find_copy(port.type, baseline, metadata) for key, port in resolver.outputs.items()}
    if all(earlier.values()):
        return earlier
    outputs = {}
    execution = metadata.begin(resolver, {})
    for key in resolver.outputs:
        # A run resolves again if another pushes meanwhile, so the directory is named for the baseline too.
        artifact = new_artifact(resolver, key, str(output.artifacts(resolver.id, run_id) / baseline[:16] / key))
        fill_baseline_artifact(artifact, get_baseline_location(baseline))
        if artifact.type_name == "Model":
            _restore_training_images(get_saved_model_path(artifact), output.root)
        set_fact(artifact, _SOURCE, baseline)
        set_fact(artifact, _CHECKSUMS, compute_checksums(Path(artifact.uri)))
        outputs[key] = [artifact]
    metadata.complete(resolver, execution, outputs, None, [])
    return outputs


def _find_copy(artifact_type: str, baseline: str, metadata: Metadata) -> list[Artifact]:
    for artifact in reversed(metadata.artifacts_like(Input(type=artifact_type, sources=()))):
        if get_fact(artifact, _SOURCE) == baseline and _is_intact(artifact):
            return [artifact]
    return []


def _is_intact(copy: Artifact) -> bool:
    return get_fact(copy, _CHECKSUMS) == compute_checksums(Path(copy.uri))


def _restore_training_images(model: Path, output_directory: Path) -> None:
    """A format 1 version has no record of its training images, but the run that trained it may still have them."""
    if (model / TRAINING_IMAGES_FILE).exists() or not (run_id := getattr(read_description(model), "run", None)):
        return
    for run in read_history(output_directory):
        if run.run_id == run_id and (examples := run.artifact("examples", output_directory)):
            record_training_images(model, files_under(str(examples / "Split-train")))


def import_push_history(serving_directory: str, output_directory: Path) -> None:
    """A format 1 serving directory has no push log, so what was withdrawn from it is known only from the runs."""
    filesystem, path = locate(serving_directory)
    if not filesystem.exists(path) or filesystem.exists(f"{path}/{PUSH_LOG}"):
        return

    def is_format_1_push(run: RunSummary) -> bool:
        if not run.pushed_model or run.served_model:
            return False
        destination = Path(locate(run.pushed_model)[1]).parent
        # The output directory may have been moved since, together with the serving directory in it.
        return Path(path) in (destination, output_directory / destination.name)

    if runs := list(filter(is_format_1_push, read_history(output_directory))):
        with open_publisher(serving_directory) as publisher:
            for version, run in {run.pushed_model or "": run for run in runs}.items():
                if model := run.artifact("pushed_model", output_directory):
                    description = Description(format=1, digest=compute_digest(model), metrics=run.metrics)
                    publisher.record_push(version.rpartition("/")[2], description)
