"""Turns a `tfx.dsl.Pipeline` into steps, and refuses by name what no pipefit runner can run."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from google.protobuf import json_format, message
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec, ExecutorClassSpec
from tfx.dsl.components.common import importer, resolver
from tfx.dsl.experimental.conditionals.conditional import CondContext
from tfx.orchestration.data_types import RuntimeParameter
from tfx.orchestration.pipeline import ExecutionMode, Pipeline
from tfx.types.channel import ChannelWrappedPlaceholder
from tfx.types.channel_utils import encode_placeholder_with_channels, get_individual_channels
from tfx.utils import json_utils

from pipefit.errors import UserError
from pipefit.names import DATA_PROBE, IMPORTER
from pipefit.resources import Resources
from pipefit.steps import script
from pipefit.steps.components import LEAN_BEAM
from pipefit.steps.driver import Driver
from pipefit.steps.step import LEGACY_KERAS, Input, Output, Parameter, Source, Step
from pipefit.storage import check_no_credentials

STOCK_LIBRARIES = ("pipefit.steps.lean_tensorflow", "apache_beam", "tfx.components")
# TFX's Evaluator and Pusher can be declared without these, but cannot do without one that they were given.
_OPTIONAL_IN_NAME_ONLY = ("model", "model_blessing", "infra_blessing")


def describe(pipeline: Pipeline) -> list[Step]:
    """Returns the steps in an order in which they can run."""
    if pipeline.execution_mode != ExecutionMode.SYNC:
        raise UserError(f"The pipeline {pipeline.id} is asynchronous, which pipefit does not support.")
    if isinstance(root := pipeline.pipeline_info.pipeline_root, str):
        check_no_credentials(root, "The pipeline root")
    steps: dict[str, Step] = {}
    for node in pipeline.components:
        _check_control_flow(node, pipeline)
        step = _with_conditions(_step(node), node, pipeline)
        _check_locations(step)
        steps[step.id] = _with_script(_with_skipping(step, {name for name in steps if steps[name].may_be_skipped}))
    _check_sources(steps)
    return list(steps.values())


def check_resources(steps: Sequence[Step], resources: Resources | None) -> None:
    if resources is None:
        return
    helpers = [step.id for step in steps if step.is_helper]
    resources.check_components([step.id for step in steps if not step.is_helper], [*helpers, DATA_PROBE])


def _unsupported(node: Any, what: str, remedy: str) -> UserError:
    return UserError(f"{node.id} {what}, which pipefit does not support. {remedy}")


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _check_sources(steps: dict[str, Step]) -> None:
    for step in (step for step in steps.values() if step.kind != "resolver"):
        for name in (source.step for each in step.inputs.values() for source in each.sources):
            if name not in steps:
                raise UserError(f"{step.id} reads from {name}, which is not among the pipeline's components. Add it.")


def _check_control_flow(node: Any, pipeline: Pipeline) -> None:
    """Runs before the node's inputs are read, because a loop variable would be reported as an unsupported input."""
    for context in pipeline.dsl_context_registry.get_contexts(node):
        if not isinstance(context, CondContext) or isinstance(node, resolver.Resolver):
            name = type(context).__name__.removesuffix("Context")
            raise _unsupported(node, f"is inside a {name}", "Move it out of that block.")
    # @exit_handler is an alias of @component, so only the argument's type identifies one. Its module imports Beam.
    for key, value in node.exec_properties.items():
        if type(value).__name__ == "FinalStatusStr":
            raise _unsupported(
                node,
                f"is an exit handler (@exit_handler, with a FinalStatusStr in `{key}`)",
                "Remove it from the pipeline, or make it an ordinary component downstream of the others.",
            )


def _check_locations(step: Step) -> None:
    defaults = {key: parameter.default for key, parameter in step.parameters.items()}
    locations = {**step.properties, **defaults, **step.beam_options, "serving directory": step.serving_folder}
    for name, location in locations.items():
        if isinstance(location, str):
            check_no_credentials(location, f"{step.id}'s {name}")


def _with_conditions(step: Step, node: Any, pipeline: Pipeline) -> Step:
    conditions, channels = [], dict[str, Any]()

    def add_input(channel: Any) -> str:
        channels[key := f"pipefit_condition_{len(channels)}"] = channel
        return key

    for context in pipeline.dsl_context_registry.get_contexts(node):
        for part in context.predicate.traverse():
            if isinstance(part, ChannelWrappedPlaceholder):
                part.set_key(None)  # Or TFX would keep a name of its own for the input.
        expression = encode_placeholder_with_channels(context.predicate, add_input)
        conditions.append(json_format.MessageToJson(expression, indent=None))
    return step.model_copy(update={"conditions": tuple(conditions), "inputs": step.inputs | _inputs(node, channels)})


def _with_skipping(step: Step, skippable: set[str]) -> Step:
    """Skipped with its producer. Or a Pusher would take a skipped Evaluator for none, and push without a blessing."""
    doubtful = [key for key, each in step.inputs.items() if skippable & {source.step for source in each.sources}]
    needed = [key for key in doubtful if key in _OPTIONAL_IN_NAME_ONLY and step.kind != "resolver"]
    inputs = step.inputs | {key: step.inputs[key].model_copy(update={"optional": False}) for key in needed}
    may_be_skipped = bool(step.conditions) or any(not inputs[key].optional for key in doubtful)
    return step.model_copy(update={"inputs": inputs, "may_be_skipped": may_be_skipped})


def _with_script(step: Step) -> Step:
    if step.kind == "resolver" or not (packed := script.pack(step.id, step.code_paths)):
        return step
    is_heavy = _is_heavy(script.texts_in(packed))
    return step.model_copy(update={"script": packed, "preload": STOCK_LIBRARIES if is_heavy else step.preload})


def _step(node: Any) -> Step:
    common = {
        "id": node.id,
        "component": node.type,
        "outputs": {key: _output(channel) for key, channel in sorted(node.outputs.items())},
        "after": tuple(sorted(upstream.id for upstream in node.upstream_nodes)),
        "legacy_keras": _has_legacy_keras(),
    }
    if isinstance(node, resolver.Resolver) and node.exec_properties:
        config = {
            key: json.loads(json_utils.dumps(value)) if isinstance(value, message.Message) else value
            for key, value in node.exec_properties[resolver.RESOLVER_CONFIG].items()
        }
        return Step(
            **common,
            kind="resolver",
            executor=_strategy(node.exec_properties[resolver.RESOLVER_STRATEGY_CLASS]),
            inputs=_inputs(node, node.raw_inputs),
            **_properties(node, config),
        )
    if isinstance(node, importer.Importer):
        source = {importer.SOURCE_URI_KEY: node.exec_properties[importer.SOURCE_URI_KEY]}
        return Step(**common, executor=IMPORTER, **_properties(node, source))
    if not isinstance(node, BaseComponent) or not isinstance(node.executor_spec, ExecutorClassSpec):
        raise _unsupported(node, "has no Python executor", "Write it as a Python function or executor component.")
    return Step(
        **common,
        executor=node.executor_spec.class_path,
        driver=_driver(node),
        inputs=_inputs(node, node.inputs),
        beam_args=_beam_args(node),
        preload=_preload(node.executor_spec),
        **_properties(node, node.exec_properties),
    )


def _has_legacy_keras() -> bool:
    """TensorFlow reads the variable as it loads. TensorFlow Transform often sets it later, to no effect."""
    asked = os.environ.get(LEGACY_KERAS) in ("true", "True", "1")
    return getattr(sys.modules.get("tensorflow"), "_tf_uses_legacy_keras", asked)


def _strategy(strategy: Any) -> str:
    """TFX's older names, such as LatestBlessedModelResolver, are subclasses that no path leads to."""
    return _path(strategy.__base__ if hasattr(strategy, "_TFX_DEPRECATED_CLASS") else strategy)


def _output(channel: Any) -> Output:
    return Output(
        type=_path(channel.type),
        properties=channel.additional_properties,
        custom_properties=channel.additional_custom_properties,
    )


def _inputs(node: Any, channels: dict[str, Any]) -> dict[str, Input]:
    is_resolver = isinstance(node, resolver.Resolver)
    inputs = {}
    for key, channel in sorted(channels.items()):
        parts = get_individual_channels(channel) if _is_plain(channel) else []
        named = [part for part in parts if part.producer_component_id]
        sources = [Source(step=part.producer_component_id, key=part.output_key or "") for part in named]
        if not parts or not (is_resolver or all(part.output_key for part in parts)):
            raise _unsupported(node, f"takes `{key}` from no component's output", "Use an Importer or a Resolver.")
        optional = is_resolver or (key in node.inputs and _may_be_empty(node, key))
        inputs[key] = Input(type=_path(channel.type), sources=tuple(sources), optional=optional)
    return inputs


def _may_be_empty(node: Any, key: str) -> bool:
    return bool(node.inputs[key].is_optional or node.spec.is_allow_empty_input(key))


def _is_plain(channel: Any) -> bool:
    return type(channel).__name__ in ("Channel", "OutputChannel", "UnionChannel")


def _properties(node: Any, values: dict[str, Any]) -> dict[str, Any]:
    fixed, parameters = {}, {}
    for key, value in sorted(values.items()):
        if isinstance(value, RuntimeParameter):
            parameters[key] = Parameter(name=value.name, type=value.ptype.__name__, default=value.default)
            continue
        try:
            text = json.dumps(value)
        except TypeError:
            what = f"has a dynamic property or a {type(value).__name__} in `{key}`"
            raise _unsupported(node, what, "Give a plain value or a RuntimeParameter.") from None
        if "__tfx_object_type__" in text and "RuntimeParameter" in text:
            what = f"has a RuntimeParameter inside `{key}`"
            raise _unsupported(node, what, f"Make the whole of `{key}` one RuntimeParameter that holds JSON.")
        fixed[key] = value
    return {"properties": fixed, "parameters": parameters}


def _driver(node: Any) -> str | None:
    driver = node.driver_class
    if driver in (BaseComponent.DRIVER_CLASS, Driver):
        return None
    if not any(base.__module__ == "tfx.components.example_gen.driver" for base in driver.__mro__):
        raise _unsupported(node, f"has its own driver, {driver.__name__}", "Move that work into the executor.")
    return _path(driver)


def _beam_args(node: Any) -> tuple[str, ...] | None:
    if not isinstance(node.executor_spec, BeamExecutorSpec):
        return None
    arguments = tuple(node.executor_spec.beam_pipeline_args)
    if not all(isinstance(argument, str) for argument in arguments):
        raise _unsupported(node, "has a placeholder among its Beam arguments", "Give plain strings.")
    return arguments


def _preload(spec: Any) -> tuple[str, ...]:
    if hasattr(spec, "preload"):
        # Beam arguments may name a runner that needs the connectors.
        return ("apache_beam",) if spec.preload == LEAN_BEAM and spec.beam_pipeline_args else spec.preload
    # A user's executor pays for TFX's components only if its module imports them.
    module = spec.executor_class.__module__
    values = vars(sys.modules[module]).values() if module != script.SCRIPT else ()
    origins = [getattr(value, "__module__", None) or getattr(value, "__name__", "") for value in values]
    heavy = _is_heavy([module, *map(str, origins)])
    is_function = any(base.__name__ == "_FunctionExecutor" for base in spec.executor_class.__mro__)
    return STOCK_LIBRARIES if heavy else ("apache_beam",) if is_function else ()


def _is_heavy(modules: Iterable[str]) -> bool:
    return any(module.startswith(("tfx.components", "tfx.v1")) for module in modules)
