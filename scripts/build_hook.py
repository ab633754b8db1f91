"""Puts the template into the wheel, so that the repository holds it only once."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class TemplateHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # `pipefit init` then reads the repository itself.
            return
        template_files = runpy.run_path(f"{self.root}/src/pipefit/project/contents.py")["template_files"]
        build_data["force_include"] |= {str(file): name for name, file in template_files(Path(self.root)).items()}
