"""A TFX node as a plain value, which can cross to another process or into a pod as JSON."""

import importlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from pipefit.errors import UserError
from pipefit.names import IMPORTER

BASELINE_STRATEGIES = (
    "pipefit.steps.components.LastBlessedStrategy",
    "tfx.dsl.input_resolution.strategies.latest_blessed_model_strategy.LatestBlessedModelStrategy",
)
TRAINER = "pipefit.steps.trainer.Executor"
LEGACY_KERAS = "TF_USE_LEGACY_KERAS"
TRANSFORM_CACHE = "tfx.types.standard_artifacts.TransformCache"  # It saves time, and changes no result.


def load(path: str) -> Any:
    """Imports the class or function that `package.module.name` names."""
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def serving_folder_of(properties: Mapping[str, Any]) -> str:
    fields = json.loads(properties.get("push_destination") or "{}").get("filesystem", {})
    return fields.get("base_directory") or fields.get("baseDirectory") or ""


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Source(_Value):
    step: str
    key: str
    """For a resolver it may be empty: any of that step's outputs."""


class Input(_Value):
    type: str
    """The artifact's class path."""
    sources: tuple[Source, ...]
    """Empty only for a resolver, which looks in earlier runs."""
    optional: bool = False


class Output(_Value):
    type: str
    properties: dict[str, Any] = {}
    custom_properties: dict[str, Any] = {}


class Parameter(_Value):
    """A TFX RuntimeParameter."""

    name: str
    type: Literal["str", "int", "float"]
    default: str | int | float | None = None

    def value(self, given: Mapping[str, Any]) -> str | int | float:
        value = given.get(self.name, self.default)
        if value is None:
            raise UserError(f"The runtime parameter {self.name} has no default. Give it a value.")
        try:
            return {"str": str, "int": int, "float": float}[self.type](value)
        except ValueError:
            raise UserError(f"The runtime parameter {self.name} must be of type {self.type}, not {value!r}.") from None


class Step(_Value):
    id: str
    kind: Literal["executor", "resolver"] = "executor"
    component: str
    """TFX's name for the node's type."""
    executor: str
    """The class path of the executor, or of a resolver's strategy."""
    driver: str | None = None
    """The class path of a stock ExampleGen's driver, which fills in {SPAN} and the like."""
    inputs: dict[str, Input] = {}
    outputs: dict[str, Output] = {}
    properties: dict[str, Any] = {}
    parameters: dict[str, Parameter] = {}
    """The properties that are known only at run time, by property name."""
    beam_args: tuple[str, ...] | None = None
    """None for a step that does not use Beam."""
    preload: tuple[str, ...] = ()
    """The heavy libraries that the step imports, in order. Local steps with a common start share those imports."""
    after: tuple[str, ...] = ()
    """Every step that must finish first."""
    conditions: tuple[str, ...] = ()
    """The predicates of the `Cond` blocks around it, as JSON. What they look at is among `inputs`."""
    may_be_skipped: bool = False
    """It has a condition, or needs the output of a step that may be skipped."""
    script: str = ""
    """What it uses of the running script's own definitions, from `script.pack`."""
    legacy_keras: bool = False
    """Whether `tf.keras` is Keras 2, as it is in the script that made the pipeline."""

    @property
    def finds_baseline(self) -> bool:
        return self.kind == "resolver" and self.executor in BASELINE_STRATEGIES

    @property
    def finds_transform_cache(self) -> bool:
        return self.kind == "resolver" and {output.type for output in self.outputs.values()} == {TRANSFORM_CACHE}

    @property
    def code_paths(self) -> list[str]:
        """The classes and functions that it names, each as `package.module.name`."""
        functions = (value for key, value in self.properties.items() if key.endswith("_fn") and isinstance(value, str))
        types = [port.type for port in self.inputs.values()] + [port.type for port in self.outputs.values()]
        return [self.executor, *functions, *types]

    @property
    def beam_options(self) -> dict[str, str]:
        return dict(re.findall(r"--([\w-]+)[=\n](?!--)(.*)", "\n".join(self.beam_args or ())))

    @property
    def keeps_checkpoints(self) -> bool:
        return self.executor == TRAINER

    @property
    def is_helper(self) -> bool:
        """Helpers do little, and need no entry in resources.yaml."""
        return self.kind == "resolver" or self.executor == IMPORTER

    @property
    def serving_folder(self) -> str:
        """Where a pusher publishes. Empty for any other step, and while that is a runtime parameter."""
        return serving_folder_of(self.properties)

    def with_values(self, given: Mapping[str, Any]) -> "Step":
        """Turns runtime parameters into properties. `given` is by parameter name, and defaults fill the rest."""
        values = {key: parameter.value(given) for key, parameter in self.parameters.items()}
        return self.model_copy(update={"properties": self.properties | values, "parameters": {}})
