"""pipefit's TFX components. They exchange standard artifacts, and declaring them imports no TensorFlow."""

import json
from typing import Any, ClassVar

from tfx.dsl.components.base.base_beam_component import BaseBeamComponent
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec, ExecutorClassSpec
from tfx.dsl.components.common.resolver import Resolver, ResolverStrategy
from tfx.proto import example_gen_pb2, pusher_pb2, range_config_pb2, trainer_pb2
from tfx.types import Artifact, Channel, ComponentSpec
from tfx.types import standard_artifacts as artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from pipefit.steps.driver import Driver
from pipefit.steps.step import load

LEAN_BEAM = ("pipefit.steps.lean_beam",)
TENSORFLOW = ("pipefit.steps.lean_tensorflow",)
VALIDATION = (*TENSORFLOW, "apache_beam", "tensorflow_data_validation")
TRANSFORM = (*TENSORFLOW, "apache_beam", "tensorflow_transform.beam")


class _Executor(ExecutorClassSpec):
    """Names an executor without importing it, and so without its libraries."""

    def __init__(self, module: str, preload: tuple[str, ...] = ()) -> None:
        self._class_path = f"pipefit.steps.{module}.Executor"
        self.preload = preload
        self.extra_flags: list[str] = []
        self.beam_pipeline_args: list[str] = []

    @property
    def executor_class(self) -> type:
        return load(self._class_path)


class _BeamExecutor(_Executor, BeamExecutorSpec):
    pass


def _needs(kind: type) -> ChannelParameter | ExecutionParameter:
    return ChannelParameter(kind) if issubclass(kind, Artifact) else ExecutionParameter(kind)


def _may_have(kind: type) -> ChannelParameter | ExecutionParameter:
    parameter = ChannelParameter if issubclass(kind, Artifact) else ExecutionParameter
    return parameter(kind, optional=True)


def _spec(outputs: dict[str, type], **arguments: ChannelParameter | ExecutionParameter) -> type:
    members = {
        "INPUTS": {key: value for key, value in arguments.items() if isinstance(value, ChannelParameter)},
        "PARAMETERS": {key: value for key, value in arguments.items() if isinstance(value, ExecutionParameter)},
        "OUTPUTS": {key: ChannelParameter(kind) for key, kind in outputs.items()},
    }
    return type(ComponentSpec)("Spec", (ComponentSpec,), members)


class _Component(BaseComponent):
    """Takes the arguments that its SPEC_CLASS lists."""

    SPEC_CLASS: ClassVar[Any]
    DRIVER_CLASS = Driver

    def __init__(self, **arguments: Any) -> None:
        spec = self.SPEC_CLASS
        if unknown := arguments.keys() - spec.INPUTS.keys() - spec.PARAMETERS.keys():
            known = ", ".join([*spec.INPUTS, *spec.PARAMETERS])
            raise TypeError(f"{type(self).__name__} takes {known}; not {', '.join(sorted(unknown))}.")
        if isinstance(arguments.get("custom_config"), dict):
            arguments["custom_config"] = json.dumps(arguments["custom_config"], sort_keys=True)
        given = {key: value for key, value in arguments.items() if value is not None}
        super().__init__(spec(**given, **{key: Channel(type=output.type) for key, output in spec.OUTPUTS.items()}))


class ImportExampleGen(_Component, BaseBeamComponent):
    """Finds, checks and splits TFRecords, in flat memory."""

    EXECUTOR_SPEC = _BeamExecutor("example_gen", LEAN_BEAM)
    SPEC_CLASS = _spec(
        {"examples": artifacts.Examples},
        input_base=_needs(str),
        input_config=_may_have(example_gen_pb2.Input),
        output_config=_may_have(example_gen_pb2.Output),
        range_config=_may_have(range_config_pb2.RangeConfig),
    )


class StatisticsGen(_Component, BaseBeamComponent):
    """TFDV's statistics, computed without the bytes of the images."""

    EXECUTOR_SPEC = _BeamExecutor("statistics_gen", VALIDATION)
    SPEC_CLASS = _spec({"statistics": artifacts.ExampleStatistics}, examples=_needs(artifacts.Examples))


class SchemaGen(_Component):
    """Takes the kept `schema_file`, or infers a schema and passes it through `adjust_fn`."""

    EXECUTOR_SPEC = _Executor("schema_gen", VALIDATION)
    SPEC_CLASS = _spec(
        {"schema": artifacts.Schema},
        statistics=_needs(artifacts.ExampleStatistics),
        schema_file=_may_have(str),
        adjust_fn=_may_have(str),
    )


class ExampleValidator(_Component, BaseBeamComponent):
    """Stops the run on an anomaly against the schema and, given `examples`, on an image that does not decode."""

    EXECUTOR_SPEC = _BeamExecutor("example_validator", VALIDATION)
    SPEC_CLASS = _spec(
        {"anomalies": artifacts.ExampleAnomalies},
        statistics=_needs(artifacts.ExampleStatistics),
        schema=_needs(artifacts.Schema),
        examples=_may_have(artifacts.Examples),
    )


class Transform(_Component, BaseBeamComponent):
    """Analyses the training split with TensorFlow Transform. It writes the graph, and never a decoded image."""

    EXECUTOR_SPEC = _BeamExecutor("transform", TRANSFORM)
    SPEC_CLASS = _spec(
        {"transform_graph": artifacts.TransformGraph},
        examples=_needs(artifacts.Examples),
        schema=_needs(artifacts.Schema),
        preprocessing_fn=_needs(str),
        custom_config=_may_have(str),
    )


class Trainer(_Component):
    """Calls `run_fn`, as TFX's Trainer does, without importing every other component.

    `base_model_dir` is a folder of weights to start from. `run_fn` gets it as `base_model`, and the cache watches it.
    """

    EXECUTOR_SPEC = _Executor("trainer", (*TENSORFLOW, "tensorflow_transform"))
    SPEC_CLASS = _spec(
        {"model": artifacts.Model, "model_run": artifacts.ModelRun},
        examples=_needs(artifacts.Examples),
        transform_graph=_may_have(artifacts.TransformGraph),
        schema=_may_have(artifacts.Schema),
        run_fn=_needs(str),
        train_args=_needs(trainer_pb2.TrainArgs),
        base_model_dir=_may_have(str),
        custom_config=_may_have(str),
    )


class Evaluator(_Component):
    """Scores with `evaluate_fn`, and blesses a model whose `metric` reaches `threshold`, if it beats the baseline."""

    EXECUTOR_SPEC = _Executor("evaluator")
    SPEC_CLASS = _spec(
        {"evaluation": artifacts.ModelEvaluation, "blessing": artifacts.ModelBlessing},
        examples=_needs(artifacts.Examples),
        model=_needs(artifacts.Model),
        baseline_model=_may_have(artifacts.Model),
        evaluate_fn=_needs(str),
        metric=_needs(str),
        threshold=_needs(float),
    )


class Pusher(_Component):
    """Publishes a blessed model atomically, unless it is in service, was withdrawn, or its baseline has changed."""

    EXECUTOR_SPEC = _Executor("pusher")
    SPEC_CLASS = _spec(
        {"pushed_model": artifacts.PushedModel},
        model=_needs(artifacts.Model),
        model_blessing=_may_have(artifacts.ModelBlessing),
        push_destination=_needs(pusher_pb2.PushDestination),
    )


class LastBlessedStrategy(ResolverStrategy):
    """TFX has a strategy for this, but importing it loads every component."""

    def resolve_artifacts(self, store: Any, input_dict: dict[str, list[Artifact]]) -> dict[str, list[Artifact]]:
        models = {model.id: model for model in input_dict["model"]}
        blessings = {blessing.id: blessing for blessing in input_dict["model_blessing"]}
        # By execution, because a blessing that is taken from the cache is given anew under its old id.
        events = sorted(store.get_events_by_artifact_ids(list(blessings)), key=lambda event: -event.execution_id)
        for blessing in (blessings[event.artifact_id] for event in events if event.type == event.OUTPUT):
            model = models.get(blessing.get_int_custom_property("current_model_id"))
            if model and blessing.get_int_custom_property("blessed") == 1:
                return {"model": [model], "model_blessing": [blessing]}
        return {"model": [], "model_blessing": []}


def last_blessed_model() -> Resolver:
    """The node whose `model` output is Evaluator's baseline: under pipefit's runners, the version in service."""
    channels = {"model": Channel(type=artifacts.Model), "model_blessing": Channel(type=artifacts.ModelBlessing)}
    return Resolver(strategy_class=LastBlessedStrategy, **channels).with_id("Baseline")
