"""Identifies a model by its content, and detects damage to its files."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pipefit.versions.layout import DESCRIPTION, ONNX_FILE, TRAINING_IMAGES_FILE, Description, read_description

# These would make equal models look different: TensorFlow puts a random id in the first, and the order of the ONNX
# model's nodes varies.
_NOT_IN_DIGEST = ("fingerprint.pb", ONNX_FILE, TRAINING_IMAGES_FILE)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_checksums(model: Path) -> dict[str, str]:
    """The SHA-256 of each file but the description, by relative path."""
    names = sorted(str(path.relative_to(model)) for path in model.rglob("*") if path.is_file())
    return {name: _hash_file(model / name) for name in names if name != DESCRIPTION}


def compute_digest(model: Path) -> str:
    """Equal for equal SavedModels."""
    digest = hashlib.sha256()
    for name, checksum in compute_checksums(model).items():
        if name not in _NOT_IN_DIGEST:
            digest.update(name.encode() + bytes.fromhex(checksum))
    return digest.hexdigest()


def compute_metrics_digest(metrics: Mapping[str, Any] | None) -> str | None:
    """Identifies a detector by its exact results, which survive a new export. None for metrics that may tie."""
    classes = (metrics or {}).get("classes")
    if not isinstance(classes, dict) or not all(
        isinstance(row, dict) and "detections" in row for row in classes.values()
    ):
        return None
    return hashlib.sha256(json.dumps(classes, sort_keys=True).encode()).hexdigest() if classes else None


def record_checksums(artifact: Path, model: Path) -> None:
    """Describes `model` in a Model artifact's own directory, so that a later promotion can verify it."""
    (artifact / DESCRIPTION).write_text(Description(checksums=compute_checksums(model)).model_dump_json())


def identify_model(model: Path) -> str:
    """The digest that `model` was pushed with, which damage does not change, or else that of its files."""
    return read_description(model).digest or compute_digest(model)


def find_damage(model: Path, description: Description, names: Iterable[str] | None = None) -> str | None:
    """Says which of `names`, by default all recorded files, differs from `description`. None if all are intact."""
    for name in description.checksums if names is None else names:
        if not (model / name).is_file():
            return f"{name} is missing"
        if _hash_file(model / name) != description.checksums[name]:
            return f"{name} does not match its checksum in {DESCRIPTION}"
    if description.digest and not description.checksums and compute_digest(model) != description.digest:
        return f"the SavedModel does not match its digest in {DESCRIPTION}"
    return None
