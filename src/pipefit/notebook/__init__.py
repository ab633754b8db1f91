"""Runs, sizes and submits a project from a notebook. The work is done in child processes, never in the kernel."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipefit.notebook.kubeflow_run import KubeflowRun
    from pipefit.notebook.project import Project
    from pipefit.notebook.result import Result, RunFailed

__all__ = ["KubeflowRun", "Project", "Result", "RunFailed"]
_MODULES = {"KubeflowRun": "kubeflow_run", "Project": "project", "Result": "result", "RunFailed": "result"}


def __getattr__(name: str) -> Any:
    # Lazy, because every child process imports this package too.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
