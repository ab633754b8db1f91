"""Compiles a TFX pipeline into a package for open-source Kubeflow Pipelines."""

import inspect
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kfp.compiler.pipeline_spec_builder import write_pipeline_spec_to_file

from pipefit.errors import UserError
from pipefit.kubeflow.command.image import repository_and_tag
from pipefit.kubeflow.compiler import Compiler
from pipefit.kubeflow.modifiers import ForSteps, Modifier
from pipefit.kubeflow.portability import check_root
from pipefit.names import DATA_PROBE
from pipefit.resources import Resources, load_resources
from pipefit.resources.document import suggest
from pipefit.steps.describe import check_resources, describe


@dataclass(kw_only=True)
class KubeflowRunner:
    resources: Resources | str | os.PathLike[str]
    """The resources file, or what `load_resources` made of it."""
    profile: str | None = None
    image: str | None = field(default_factory=lambda: os.environ.get("PIPEFIT_IMAGE"))
    modifiers: Sequence[Modifier] = ()
    """Applied in order to every pod, after `resources`."""
    output_file: str | os.PathLike[str] = "pipeline.yaml"
    project: str | os.PathLike[str] = "."
    """The folder that the image holds in /app."""

    def run(self, pipeline: Any) -> Path:
        """Writes the package. It contacts nothing, and the same input gives the same bytes."""
        if not self.image:
            raise UserError(
                "No container image is named. Set PIPEFIT_IMAGE, as in registry.example.com/detector:1, "
                "or give KubeflowRunner an `image`."
            )
        repository_and_tag(self.image.strip())  # Otherwise only a pod would find out that it is no image name.
        output = Path(self.output_file)
        if output.suffix not in (".yaml", ".yml"):
            raise UserError(f"Kubeflow takes a package only as YAML. Name {output} {output.stem}.yaml.")
        steps = describe(pipeline)
        resources = self._resources()
        check_resources(steps, resources)
        _check_nodes(pipeline)
        _check_modifiers(self.modifiers, [DATA_PROBE, *(step.id for step in steps)])
        compiler = Compiler(
            name=pipeline.id,
            root=check_root(pipeline.pipeline_info.pipeline_root),
            image=self.image.strip(),
            resources=resources,
            modifiers=self.modifiers,
            project=Path(self.project).resolve(),
            cache=bool(pipeline.enable_cache),
        )
        spec, platform = compiler.compile(steps)
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            write_pipeline_spec_to_file(spec, None, platform, str(output))
        except OSError as error:
            raise UserError(f"Cannot write {output}: {error.strerror}. Run from a folder of your own.") from None
        return output

    def _resources(self) -> Resources:
        if not isinstance(self.resources, Resources):
            return load_resources(self.resources, self.profile)
        return load_resources(self.resources.path, self.profile) if self.profile else self.resources


def _check_nodes(pipeline: Any) -> None:
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", pipeline.id):
        allowed = re.sub(r"[^a-z0-9]+", "-", pipeline.id.lower()).strip("-") or "detector"
        raise UserError(
            f"Kubeflow cannot name a pipeline {pipeline.id!r}. Use small letters, digits and hyphens, as in {allowed}."
        )
    for node in pipeline.components:
        if node.id == DATA_PROBE:
            raise UserError(f"pipefit adds a step named {DATA_PROBE} on Kubeflow. Rename yours with `with_id`.")
        if getattr(node, "platform_config", None):
            raise UserError(f"{node.id} has a platform config, which pipefit does not read. Use the resources file.")


def _check_modifiers(modifiers: Sequence[Modifier], step_ids: Collection[str]) -> None:
    for modifier in modifiers:
        if isinstance(modifier, ForSteps):
            for name in modifier.step_ids:
                if name not in step_ids:
                    raise UserError(f"for_steps names {name}, which is not in the pipeline. {suggest(name, step_ids)}")
            _check_modifiers(modifier.modifiers, step_ids)
        try:
            inspect.signature(modifier).bind("task", "step")
        except TypeError:
            name = getattr(modifier, "__name__", repr(modifier))
            raise UserError(f"The modifier {name} must be a function of two arguments, (task, step).") from None
