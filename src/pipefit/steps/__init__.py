"""TFX nodes as plain values, the one way to run one, and pipefit's own components."""

from pipefit.errors import needing_extra
from pipefit.steps.light_imports import load_tfx_without_tensorflow

with needing_extra("pipeline"):
    load_tfx_without_tensorflow()

from pipefit.steps import file_systems

file_systems.register()
