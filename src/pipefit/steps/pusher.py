"""Pusher's executor."""

from typing import Any

from tfx.dsl.components.base.base_executor import BaseExecutor

from pipefit.errors import UserError
from pipefit.steps.artifacts import Artifacts, get_saved_model_path
from pipefit.steps.gate.push import push_model, record_push_result
from pipefit.steps.step import serving_folder_of
from pipefit.storage import download
from pipefit.versions import COMPLETE_MARKER


class Executor(BaseExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        (model,), (pushed,) = input_dict["model"], output_dict["pushed_model"]
        saved_model = get_saved_model_path(model)
        if not (saved_model / COMPLETE_MARKER).exists():
            raise UserError(f"Trainer left no SavedModel in {saved_model}. Make run_fn save one to serving_model_dir.")
        blessings = input_dict.get("model_blessing", [])
        run_id = self._context.pipeline_run_id if self._context else None
        result = push_model(saved_model, model, blessings, serving_folder_of(exec_properties), run_id)
        if result.version:
            download(str(saved_model), pushed.uri)
        record_push_result(pushed, result)
