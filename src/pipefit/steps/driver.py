"""What TFX's own runners call before one of our components. pipefit's runners have no use for it."""

from typing import Any

from tfx.dsl.components.base.base_driver import BaseDriver
from tfx.orchestration.data_types import DriverArgs
from tfx.proto.orchestration.driver_output_pb2 import DriverOutput

from pipefit.steps.artifacts import BASELINE
from pipefit.steps.execute import Artifacts
from pipefit.steps.gate.baseline import is_own_baseline


class Driver(BaseDriver):
    def pre_execution(self, *, driver_args: DriverArgs, **others: Any) -> Any:
        """For InteractiveContext, whose cache goes by names alone, and would hide changed data or code."""
        uncached = DriverArgs(enable_cache=False, interactive_resolution=driver_args.interactive_resolution)
        return super().pre_execution(driver_args=uncached, **others)

    def resolve_input_artifacts(self, *arguments: Any, **named: Any) -> Artifacts:
        """InteractiveContext cannot record one artifact under two keys, as when Evaluator's cell is run again."""
        inputs = super().resolve_input_artifacts(*arguments, **named)
        return inputs | {BASELINE: []} if is_own_baseline(inputs) else inputs

    def run(self, execution_info: Any) -> DriverOutput:
        """LocalDagRunner and BeamDagRunner need this of any driver but the base class."""
        return DriverOutput()
