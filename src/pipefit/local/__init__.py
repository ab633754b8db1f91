"""The local runner: a process for each step, metered and limited."""

from typing import TYPE_CHECKING, Any

import pipefit.steps  # noqa: F401  Before anything imports TFX, which would load TensorFlow.

if TYPE_CHECKING:
    from pipefit.local.runner import LocalRunner, RunFailed, command_line

__all__ = ["LocalRunner", "RunFailed", "command_line"]


def __getattr__(name: str) -> Any:
    # Lazy, so that a step's process does not carry the runner in its measured memory.
    if name not in __all__:
        raise AttributeError(name)
    from pipefit.local import runner

    return getattr(runner, name)
