"""Publishes a blessed model, if what it was compared with is still in service and it has not been withdrawn."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfx.types import Artifact

from pipefit.errors import UserError
from pipefit.steps.artifacts import TRAINED_IN
from pipefit.steps.gate.baseline import is_blessing_outdated
from pipefit.steps.messages import get_fact, set_fact
from pipefit.steps.results import scores_of
from pipefit.storage import locate
from pipefit.versions import DESCRIPTION, find_served_version, model_classes
from pipefit.versions.checksums import compute_checksums, compute_digest
from pipefit.versions.layout import parse_description
from pipefit.versions.publisher import Publisher, PushConflictError, ServedModel, inspect_served_model, open_publisher
from pipefit.versions.sample import is_sample_evaluation

PUSH_NOTE = "push_note"  # The property of a PushedModel that explains anything but a plain push or a plain rejection.


@dataclass(frozen=True)
class PushResult:
    version: str | None = None
    """The version that holds the model and is in service. None if the model was held back."""
    is_new: bool = False
    note: str | None = None


def push_model(
    saved_model: Path, model: Artifact, blessings: Sequence[Artifact], serving_directory: str, run_id: str | None
) -> PushResult:
    """`saved_model` holds the files of `model` to publish."""
    is_blessed = all(blessing.get_int_custom_property("blessed") == 1 for blessing in blessings)
    if not is_blessed and not find_served_version(serving_directory):
        return PushResult()
    details = {"run": get_fact(model, TRAINED_IN), "pushed_by_run": run_id, "classes": model_classes(saved_model)}
    for scores in map(scores_of, blessings):
        details |= {name: scores[name] for name in ("metrics", "test_metrics")}
    digest = compute_digest(saved_model)
    while True:
        with suppress(PushConflictError), open_publisher(serving_directory) as publisher:
            served = publisher.served
            if served and served.digest == digest:
                return _repair_if_damaged(publisher, served, saved_model, details)
            if served and served.damage:
                raise UserError(
                    f"The version in service, {served.version}, is damaged: {served.damage}. To repair it, run with "
                    "the data and settings that trained it. Or move it out of the serving directory, and run again."
                )
            if not is_blessed:
                return PushResult()
            if reason := _find_objection(publisher, digest, blessings, details):
                return PushResult(note=reason)
            return PushResult(publisher.add_version(saved_model, details), is_new=True)


def _find_objection(
    publisher: Publisher, digest: str, blessings: Sequence[Artifact], details: dict[str, Any]
) -> str | None:
    if withdrawn := publisher.find_withdrawn_version(digest, details.get("metrics")):
        return f"This model was pushed as version {withdrawn} and then withdrawn, so it stays out."
    if not (served := publisher.served):
        return None
    if is_sample_evaluation(details.get("metrics")) and not is_sample_evaluation(served.description.metrics):
        return "A model of the bundled sample does not replace a model of other data."
    if any(is_blessing_outdated(blessing, served.digest) for blessing in blessings):
        return f"This model was not compared with {served.version}, which is in service now. Run again to compare them."
    return None


def _repair_if_damaged(
    publisher: Publisher, served: ServedModel, saved_model: Path, details: dict[str, Any]
) -> PushResult:
    """A version without checksums may be damaged unnoticed, so it is rewritten too, and gains them."""
    recorded_names = served.description.checksums.keys()
    if not served.damage and recorded_names >= compute_checksums(saved_model).keys():
        return PushResult(served.version)
    publisher.repair_served(saved_model, details | served.description.model_dump(exclude_none=True))
    return PushResult(served.version, note=served.damage and f"Repaired {served.version}: {served.damage}.")


def record_push_result(pushed: Artifact, result: PushResult) -> None:
    """Sets the properties that TFX's Pusher sets, and ours."""
    pushed.set_int_custom_property("pushed", int(result.version is not None))
    set_fact(pushed, PUSH_NOTE, result.note)
    if result.version:
        pushed.set_string_custom_property("pushed_destination", result.version)
        pushed.set_string_custom_property("pushed_version", result.version.rpartition("/")[2])
        set_fact(pushed, "already_pushed", not result.is_new)


def is_push_result_current(pushed: Artifact) -> bool:
    """Whether a cached output of a pusher still describes the serving directory."""
    if get_fact(pushed, PUSH_NOTE):
        return False
    if not (version := pushed.get_string_custom_property("pushed_destination")):
        return True
    if not pushed.has_custom_property(PUSH_NOTE):  # A pusher that is not behind the gate.
        filesystem, path = locate(version)
        return filesystem.exists(path)
    served = inspect_served_model(version.rpartition("/")[0])
    description = parse_description(f"{version}/{DESCRIPTION}")
    return bool(served and served.version == version and not served.damage and description and description.checksums)


def format_promote_hint(serving_directory: str, *source: str) -> str:
    """`source` are the arguments that name the model."""
    return f"To push it anyway: {shlex.join(['pipefit', 'models', 'promote', serving_directory, *source])}"
