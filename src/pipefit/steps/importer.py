"""Runs a TFX Importer by copying, so that later changes to the source cannot alter a finished artifact."""

import os
from typing import Any

from tfx.dsl.components.base.base_executor import BaseExecutor

from pipefit.steps.execute import Artifacts
from pipefit.storage import download


class Executor(BaseExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        ((artifact,),) = output_dict.values()
        # A value artifact's address is a file, in a folder of its own.
        is_folder = os.path.isdir(artifact.uri)
        copied = download(exec_properties["artifact_uri"], artifact.uri if is_folder else os.path.dirname(artifact.uri))
        if not is_folder:
            os.replace(copied[0], artifact.uri)
            artifact.set_int_custom_property("__is_null__", 0)  # Or TFX would not look at the file.
