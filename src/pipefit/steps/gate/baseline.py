"""The baseline policy: it is the version in service, and a blessing is valid only while that version is."""

from pathlib import Path

from tfx.types import Artifact
from tfx.utils import path_utils

from pipefit.errors import UserError
from pipefit.steps.artifacts import BASELINE, CANDIDATE, Artifacts, get_saved_model_path
from pipefit.steps.messages import get_fact, set_fact
from pipefit.steps.outside_files import files_under, fingerprint
from pipefit.storage import download
from pipefit.versions import COMPLETE_MARKER, DESCRIPTION, find_served_version, read_description
from pipefit.versions.checksums import identify_model

SERVED_VERSION = "pushed_destination"  # The property of a baseline that holds the location it was copied from.
_BASELINE_DIGEST = "baseline_digest"


def find_baseline(serving_directory: str) -> str:
    """A fingerprint of the served version's files and, after a space, its location. Empty if none is in service."""
    if not (version := find_served_version(serving_directory)):
        return ""
    read_description(version)  # A newer format stops the run before it trains.
    return f"{fingerprint(files_under(version))} {version}"


def get_baseline_location(baseline: str) -> str:
    """`baseline` is a result of `find_baseline`."""
    return baseline.partition(" ")[2]


def fill_baseline_artifact(artifact: Artifact, version: str) -> None:
    """Turns a new output of the baseline resolver into the served `version`, or into its blessing."""
    artifact.set_string_custom_property(SERVED_VERSION, version)
    if artifact.type_name != "Model":
        artifact.set_int_custom_property("blessed", 1)
        return
    copy = Path(path_utils.serving_model_dir(artifact.uri))
    if not download(version, str(copy)):
        raise UserError(f"The baseline {version} was deleted during the run. Start the run again.")
    (copy / DESCRIPTION).write_text(read_description(version).model_dump_json(), encoding="utf-8")  # If it is lost.


def is_own_baseline(inputs: Artifacts) -> bool:
    """Whether the candidate is the model in service, which is not compared with itself."""
    baselines, candidates = inputs.get(BASELINE, []), inputs.get(CANDIDATE, [])
    if len(baselines) != 1 or len(candidates) != 1:
        return False
    baseline, candidate = get_saved_model_path(baselines[0]), get_saved_model_path(candidates[0])
    if baseline == candidate:
        return True
    return (candidate / COMPLETE_MARKER).exists() and identify_model(baseline) == identify_model(candidate)


def record_baseline(blessing: Artifact, baselines: list[Artifact]) -> None:
    """Ties `blessing` to the model that it was decided against, or to there being none."""
    set_fact(blessing, _BASELINE_DIGEST, identify_model(get_saved_model_path(baselines[0])) if baselines else "")


def record_baseline_input(blessing: Artifact, baselines: list[Artifact]) -> None:
    """`record_baseline` under pipefit's runners. A fixed baseline, as from an Importer, ties `blessing` to nothing."""
    if baselines and not baselines[0].has_custom_property(SERVED_VERSION):
        set_fact(blessing, _BASELINE_DIGEST, None)
    else:
        record_baseline(blessing, baselines)


def is_blessing_outdated(blessing: Artifact, served_digest: str) -> bool:
    """False for a pipeline that has no baseline by design."""
    return get_fact(blessing, _BASELINE_DIGEST) not in (None, served_digest)
