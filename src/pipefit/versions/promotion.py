"""Puts a model in service on a person's command, whatever the gate decided."""

from pathlib import Path
from typing import Any

from pipefit.errors import UserError
from pipefit.storage import locate
from pipefit.versions.checksums import compute_checksums, compute_digest, find_damage
from pipefit.versions.layout import COMPLETE_MARKER, model_classes, read_description
from pipefit.versions.publisher import PushConflictError, open_local_copy, open_publisher

_SERVING_SUBDIRECTORY = "Format-Serving"  # Of a TFX Model artifact.


def promote_model(serving_directory: str, source: str, details: dict[str, Any]) -> tuple[str, bool]:
    """Returns the version that serves the model at `source`, and whether this call made it.

    `source` is the path or URI of a version or of a Model artifact. `details` go into the description.
    """
    filesystem, path = locate(model_location := source)
    if filesystem.exists(f"{path}/{_SERVING_SUBDIRECTORY}/{COMPLETE_MARKER}"):
        model_location = f"{source.rstrip('/')}/{_SERVING_SUBDIRECTORY}"
    elif not filesystem.exists(f"{path}/{COMPLETE_MARKER}"):
        raise UserError(f"{source} holds no {COMPLETE_MARKER}. Give a version number, a run id or a model's directory.")
    with open_local_copy(model_location) as model:
        description = read_description(source)
        if damage := find_damage(model, description):
            raise UserError(f"{source} is damaged: {damage}. Promote an intact copy, or run the pipeline again.")
        details = {"classes": model_classes(model), **description.model_dump(exclude_none=True), **details}
        return _publish_model(serving_directory, model, details | {"promoted": True})


def _publish_model(serving_directory: str, model: Path, details: dict[str, Any]) -> tuple[str, bool]:
    digest, checksums = compute_digest(model), compute_checksums(model)
    while True:
        try:
            with open_publisher(serving_directory) as publisher:
                if (served := publisher.served) and served.description.checksums == checksums and not served.damage:
                    return served.version, False
                publisher.demote_versions(digest)
                return publisher.add_version(model, details), True
        except PushConflictError:
            continue
