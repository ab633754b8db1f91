"""A pipeline of the usual shape whose steps need no TensorFlow. A model's score is the number in its data."""

import json
from pathlib import Path

import pipefit.steps  # noqa: F401  # isort: skip
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.orchestration.pipeline import Pipeline
from tfx.proto.pusher_pb2 import PushDestination
from tfx.types import Channel, ComponentSpec
from tfx.types import standard_artifacts as artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from pipefit.errors import UserError
from pipefit.kubeflow import CLUSTER_ROOT
from pipefit.steps import components
from pipefit.steps.grant import current_grant
from pipefit.steps.messages import set_fact


def component(executor, outputs, **arguments):
    """A TFX component of `executor`. Each argument's value decides whether it is an input or a property."""
    inputs = {key: value for key, value in arguments.items() if hasattr(value, "type_name")}
    kinds = {key: getattr(value, "ptype", type(value)) for key, value in arguments.items() if key not in inputs}
    members = {
        "INPUTS": {key: ChannelParameter(value.type, optional="baseline" in key) for key, value in inputs.items()},
        "PARAMETERS": {key: ExecutionParameter(kind) for key, kind in kinds.items()},
        "OUTPUTS": {key: ChannelParameter(kind) for key, kind in outputs.items()},
    }
    spec = type(ComponentSpec)("Spec", (ComponentSpec,), members)
    parts = {"SPEC_CLASS": spec, "EXECUTOR_SPEC": ExecutorClassSpec(executor), "__module__": __name__}
    channels = {key: Channel(type=kind) for key, kind in outputs.items()}
    return type(BaseComponent)(executor.__name__, (BaseComponent,), parts)(spec(**arguments, **channels))


class Read(BaseExecutor):
    def Do(self, inputs, outputs, properties):
        (examples,) = outputs["examples"]
        text = Path(properties["input_base"], "score").read_text()
        if not text:
            raise UserError("The score file is empty. Write a number in it.")
        Path(examples.uri, "score").write_text(text)
        examples.span, examples.split_names = 2**60 + 1, '["train"]'
        examples.set_string_custom_property("odd", "{{$.inputs.parameters['pipefit_image']}} $(HOME) $$ é")


class Train(BaseExecutor):
    def Do(self, inputs, outputs, properties):
        (examples,) = inputs["examples"]
        saved = Path(outputs["model"][0].uri, "Format-Serving")
        saved.mkdir()
        (saved / "saved_model.pb").write_text(Path(examples.uri, "score").read_text())
        seen = {"span": examples.span, "odd": examples.get_string_custom_property("odd"), **properties}
        print("seen:", json.dumps(seen | {"threads": current_grant().threads}))


class Judge(BaseExecutor):
    def Do(self, inputs, outputs, properties):
        scores = {
            key: float(Path(given[0].uri, "Format-Serving/saved_model.pb").read_text()) for key, given in inputs.items()
        }
        (blessing,) = outputs["blessing"]
        blessing.set_int_custom_property("blessed", int(scores["model"] >= scores.get("baseline_model", 0.1)))
        set_fact(blessing, "metrics", {"map50": scores["model"], "map": None})
        set_fact(blessing, "baseline_metrics", {"map50": scores["baseline_model"]} if len(scores) > 1 else None)
        set_fact(blessing, "verdict", "Judged.")


class Add(BaseExecutor):
    def Do(self, inputs, outputs, properties):
        outputs["total"][0].value = sum(number.value for number in inputs.get("numbers", [])) + properties["more"]


def pipeline_of(*nodes, name="toy", root=CLUSTER_ROOT, cache=True, **options):
    return Pipeline(pipeline_name=name, pipeline_root=root, components=list(nodes), enable_cache=cache, **options)


def toy_pipeline(data="/app/data/toy", serving=f"{CLUSTER_ROOT}/serving", train_with=None, **options):
    read = component(Read, {"examples": artifacts.Examples}, input_base=data)
    train = component(Train, {"model": artifacts.Model}, examples=read.outputs["examples"], **(train_with or {}))
    model, baseline = train.outputs["model"], components.last_blessed_model()
    judge = component(
        Judge, {"blessing": artifacts.ModelBlessing}, model=model, baseline_model=baseline.outputs["model"]
    )
    destination = PushDestination(filesystem={"base_directory": serving}) if isinstance(serving, str) else serving
    pusher = components.Pusher(model=model, model_blessing=judge.outputs["blessing"], push_destination=destination)
    return pipeline_of(read, train, baseline, judge, pusher, **options)
