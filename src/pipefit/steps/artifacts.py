"""Names and helpers for the artifacts that steps exchange."""

from pathlib import Path

from tfx.types import Artifact
from tfx.utils import path_utils

Artifacts = dict[str, list[Artifact]]
BASELINE, CANDIDATE = "baseline_model", "model"
TRAINED_IN = "pipefit_run"  # A model keeps this property through the cache, whichever trainer made it.


def get_saved_model_path(model: Artifact) -> Path:
    """The part of a Model artifact that is pushed."""
    return Path(path_utils.serving_model_path(model.uri))
