"""What both runners decide about a step from its inputs, before it runs."""

import copy

from google.protobuf import json_format
from tfx.proto.orchestration.placeholder_pb2 import PlaceholderExpression

from pipefit.errors import UserError
from pipefit.steps.execute import Artifacts, read_values
from pipefit.steps.step import Step


def why_skipped(step: Step, inputs: Artifacts) -> str | None:
    """A sentence, for a step that a `Cond` keeps from running."""
    for key, wanted in step.inputs.items():
        if inputs[key] or wanted.optional:
            continue
        producers = " and ".join(source.step for source in wanted.sources)
        if not step.may_be_skipped:
            raise UserError(f"{step.id} cannot run: {producers} found nothing for its input `{key}`.")
        return f"{step.id} is skipped, since it has nothing from {producers}."
    if all(_holds(condition, step, inputs) for condition in step.conditions):
        return None
    return f"{step.id} is skipped, since its condition is not met."


def _holds(condition: str, step: Step, inputs: Artifacts) -> bool:
    from tfx.dsl.compiler.placeholder_utils import ResolutionContext, resolve_placeholder_expression
    from tfx.orchestration.portable.data_types import ExecutionInfo

    inputs = copy.deepcopy(inputs)  # Other steps' threads share these, and a value is None while it is being read.
    read_values(inputs)
    context = ResolutionContext(ExecutionInfo(input_dict=inputs, exec_properties=step.properties))
    try:
        return bool(resolve_placeholder_expression(json_format.Parse(condition, PlaceholderExpression()), context))
    except ValueError as error:
        raise UserError(f"The condition of {step.id} cannot be decided: {error.__cause__ or error}") from None
