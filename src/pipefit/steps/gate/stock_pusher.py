"""Puts TFX's own Pusher behind the gate: it pushes to a temporary directory, and the gate publishes from there."""

import json
import tempfile
from pathlib import Path
from typing import Any

from pipefit.steps.artifacts import Artifacts, get_saved_model_path
from pipefit.steps.gate.push import push_model, record_push_result
from pipefit.steps.step import serving_folder_of
from pipefit.versions import COMPLETE_MARKER, find_served_version

_STOCK_MODULE = "tfx.components.pusher.executor"


def is_stock_push(executor: Any, inputs: Artifacts, properties: dict[str, Any]) -> bool:
    """Whether `executor` is TFX's Pusher or a subclass, about to push a SavedModel to a directory."""
    return (
        any(base.__module__ == _STOCK_MODULE for base in type(executor).__mro__)
        and bool(serving_folder_of(properties) and inputs.get("model"))
        and (get_saved_model_path(inputs["model"][0]) / COMPLETE_MARKER).exists()
    )


def run_stock_push(
    executor: Any, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any], run_id: str
) -> Any:
    (model,), (pushed,) = inputs["model"], outputs["pushed_model"]
    with tempfile.TemporaryDirectory() as scratch:
        destination = json.dumps({"filesystem": {"base_directory": scratch}})
        executor_output = executor.Do(inputs, outputs, properties | {"push_destination": destination})
        if version := find_served_version(scratch):
            for name in ("pushed_destination", "pushed_version"):
                pushed.mlmd_artifact.custom_properties.pop(name, None)
            blessings = inputs.get("model_blessing", [])
            result = push_model(Path(version), model, blessings, serving_folder_of(properties), run_id)
            record_push_result(pushed, result)
    return executor_output
