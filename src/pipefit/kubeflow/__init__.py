"""Kubeflow Pipelines: op modifiers, the compiler, the pod's entry point and the `tfx` command."""

from typing import TYPE_CHECKING, Any

from pipefit.errors import needing_extra

if TYPE_CHECKING:
    from pipefit.kubeflow.runner import KubeflowRunner

__all__ = ["CLUSTER_ROOT", "KubeflowRunner"]

CLUSTER_ROOT = "cluster://root"
"""As a pipeline root, the cluster's default. A location below it is in this pipeline's own folder there."""


def __getattr__(name: str) -> Any:
    # Pods import this package too, and must not pay for the kfp SDK.
    if name == "KubeflowRunner":
        with needing_extra("pipeline"):
            from pipefit.kubeflow.runner import KubeflowRunner

        return KubeflowRunner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
