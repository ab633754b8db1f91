"""Kubernetes objects for the tests of `plan` and `diagnose`."""

import json
from contextlib import contextmanager, suppress

from click.testing import CliRunner

from pipefit.cli import main
from tests.services.kubernetes import Refused, pod

GPU = "nvidia.com/gpu"
DEDICATED = {"key": "dedicated", "value": "ml", "effect": "NoSchedule"}
ARGO_AS_SHIPPED = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "workflow-controller-configmap"},
    "data": {"executor": "imagePullPolicy: IfNotPresent\n"},
}


def pipefit(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def save(path, *objects):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return path


def owned_by(kind, manifest, name="owner"):
    manifest["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1"}]
    return manifest


def limit_range(*limits, **metadata):
    about = {"name": "limits", **metadata}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": about, "spec": {"limits": list(limits)}}


def daemon_set(name, requests=None, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name, requests, **spec)["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def device_plugin(name="nvidia-device-plugin-daemonset"):
    return daemon_set(name, tolerations=[{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}])


def kubeflow_pod(step, step_id="Trainer"):
    """The pod that Kubeflow Pipelines and Argo make of a step's resources."""
    memory = {"memory": str(step.memory_bytes)}
    disk = {"ephemeral-storage": str(step.scratch_bytes)} if step.scratch_bytes else {}
    made = pod(
        "step",
        {"cpu": f"{step.cpu_millis}m", **memory},
        memory | ({step.gpu_type: str(step.gpu)} if step.gpu else disk),
        tolerations=[toleration.to_kubernetes() for toleration in step.all_tolerations],
        nodeSelector=dict(step.node_selector),
        affinity={"nodeAffinity": step.node_affinity.to_kubernetes()},
        activeDeadlineSeconds=step.timeout_seconds,
    )
    launcher = {"requests": {"cpu": "100m"}, "limits": {"cpu": "500m", "memory": "256Mi"}}
    made["spec"]["containers"].insert(0, {"name": "wait", "image": "none"})
    made["spec"]["initContainers"] = [
        {"name": "init", "image": "none"},
        {"name": "kfp-launcher", "image": "none", "resources": launcher},
    ]
    made["metadata"]["annotations"] = {"pipefit/step": step_id}
    return made


@contextmanager
def argo_settings(cluster):
    with suppress(Refused):  # A namespace cannot be removed again without the controller manager.
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kubeflow"}})
    cluster.create(ARGO_AS_SHIPPED, "kubeflow")
    try:
        yield
    finally:
        cluster.request("DELETE", "/api/v1/namespaces/kubeflow/configmaps/workflow-controller-configmap")
