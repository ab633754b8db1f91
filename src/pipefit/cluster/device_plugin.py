"""Why a node with a GPU shows none: Kubernetes hears of GPUs only from a device plugin that runs on the node."""

import json
import re
import shlex

from pipefit.cluster.manifests import DaemonSet, PodSpec, Taint
from pipefit.cluster.state import POOL_LABELS, Cluster, Node, is_passing

NVIDIA_GPU = "nvidia.com/gpu"

_GPU_LABEL = re.compile(r"nvidia\.com/gpu|accelerator|instance-gpu-|pci-(\w+_)?10de\.present|(^|/)gpu$")
_GPU_MACHINE = re.compile(r"p[2-6]\w*\.|g(3s?|4dn|5g?|r?6\w*)\.|standard_n[cdv]|(a[2-4]|g[24])-", re.IGNORECASE)
_GPU_WORD = re.compile(r"(?<!no)(?<!no-)(?<!non-)gpu|nvidia", re.IGNORECASE)
_AS_SHIPPED = {"containers": [{"name": "plugin"}], "tolerations": [{"key": NVIDIA_GPU, "operator": "Exists"}]}


def explain_missing_gpu(node: Node, pod: PodSpec, cluster: Cluster) -> tuple[str, str] | None:
    """The reason and the remedy, if `node` shows no NVIDIA GPU and there are signs that it has one."""
    plugins = [daemon_set for daemon_set in cluster.daemon_sets if _is_plugin(daemon_set)]
    # A cluster may have several, each for its own nodes.
    plugin = min(plugins, key=lambda one: (_passes_by(one.pod, node), len(node.untolerated(one.pod))), default=None)
    spec = plugin.pod if plugin else PodSpec.model_validate(_AS_SHIPPED)
    blocking = [taint for taint in node.untolerated(spec) if not is_passing(taint)]
    certain = _looks_like_gpu_node(node)
    aimed_at = len(node.untolerated(pod)) < len(node.taints) or (pod.node_selector and not node.unmet_selector(pod))
    if blocking and (certain or aimed_at):
        taints = ", ".join(map(str, blocking))
        keeps = "keeps NVIDIA's device plugin" if plugin else "keeps NVIDIA's device plugin, as it is shipped,"
        reason = f"shows no GPU{'' if certain else ' (if it has one)'}: the taint {taints} {keeps} off the node"
        return reason, _tolerate_in_plugin(plugin, blocking)
    if not certain:
        return None
    reason = "looks like a GPU node but shows no GPU"
    if plugin is None:
        return reason, "Install NVIDIA's device plugin or GPU Operator, and check that its pod runs on the node."
    name = f"{plugin.metadata.namespace}/{plugin.metadata.name}"
    if _passes_by(spec, node):
        return reason, f"The selector or affinity of the device plugin {name} leaves the node out. Label the node."
    return reason, f"Read the log of the device plugin {name} on {node.name}: the driver may be missing."


def _is_plugin(daemon_set: DaemonSet) -> bool:
    # Other parts of NVIDIA's chart share its image, and its name as a prefix.
    name = daemon_set.metadata.name
    names = " ".join([name, *(container.image for container in daemon_set.pod.containers)])
    return "nvidia" in names and "device-plugin" in names and not re.search("discovery|mps-control", name)


def _passes_by(plugin: PodSpec, node: Node) -> bool:
    return bool(node.unmet_selector(plugin) or node.unmet_affinity(plugin))


def _looks_like_gpu_node(node: Node) -> bool:
    if any("gpu" in resource and amount for resource, amount in node.allocatable.items()):
        return False  # Another maker's, or shared under another name.
    names = [node.name, *map(str, node.taints), *(node.labels.get(label, "") for label in POOL_LABELS)]
    return (
        any(_GPU_LABEL.search(key) and value not in ("false", "none", "0") for key, value in node.labels.items())
        or bool(_GPU_MACHINE.match(node.labels.get("node.kubernetes.io/instance-type", "")))
        or any(map(_GPU_WORD.search, names))
    )


def _tolerate_in_plugin(plugin: DaemonSet | None, taints: list[Taint]) -> str:
    path = "/spec/template/spec/tolerations"
    patch: list[object] = [{"op": "add", "path": f"{path}/-", "value": taint.toleration()} for taint in taints]
    if plugin and not plugin.pod.tolerations:
        patch.insert(0, {"op": "add", "path": path, "value": []})
    namespace = plugin.metadata.namespace if plugin else "kube-system"
    name = plugin.metadata.name if plugin else "nvidia-device-plugin-daemonset"
    command = ["kubectl", "-n", namespace, "patch", "daemonset", name, "--type=json", "-p", json.dumps(patch)]
    return f"Add the toleration to the device plugin (in its Helm values, if it has any):\n{shlex.join(command)}"
