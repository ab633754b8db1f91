"""A cluster as the scheduler sees it: nodes, what they already hold, and one namespace's rules."""

import re
from collections import Counter
from dataclasses import dataclass, field

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from pipefit.cluster.collect import ARGO_SETTINGS, AUTOSCALER_STATUS, KUBEFLOW_NAMESPACE, Objects
from pipefit.cluster.manifests import (
    ConfigMap,
    DaemonSet,
    Expression,
    LimitRange,
    Manifest,
    Needs,
    NodeManifest,
    PlacedPod,
    PodSpec,
    Quota,
    Taint,
)
from pipefit.errors import UserError
from pipefit.resources import GI

POOL_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
    "nodepool",
    "pool",
)
# Taints that Kubernetes and its add-ons put on a node for a while.
_PASSING_TAINT = re.compile(
    r"node\.(cloudprovider\.)?kubernetes\.io/.*|ToBeDeletedByClusterAutoscaler|karpenter\.sh/(disrupt|unregistered).*"
    r"|.*/agent-not-ready|cloud\.google\.com/impending-node-termination"
)
_SERVICE_OWNERS = {"ReplicaSet", "StatefulSet", "ReplicationController"}


def is_passing(taint: Taint) -> bool:
    return bool(_PASSING_TAINT.fullmatch(taint.key))


@dataclass
class Node:
    name: str
    labels: dict[str, str]
    taints: list[Taint]  # Only those that keep a pod off.
    allocatable: dict[str, int]
    held_for_good: Counter[str] = field(default_factory=Counter)  # By DaemonSets and static pods.
    held_by_services: Counter[str] = field(default_factory=Counter)
    held_by_jobs: Counter[str] = field(default_factory=Counter)

    def room_when_idle(self, resource: str) -> int:
        return max(0, self.allocatable.get(resource, 0) - self.held_for_good[resource])

    def room_now(self, resource: str) -> int:
        return max(0, self.room_when_idle(resource) - self.held_by_services[resource] - self.held_by_jobs[resource])

    def untolerated(self, pod: PodSpec) -> list[Taint]:
        return [taint for taint in self.taints if not any(own.tolerates(taint) for own in pod.tolerations)]

    def unmet_selector(self, pod: PodSpec) -> list[str]:
        return [key for key, value in pod.node_selector.items() if self.labels.get(key) != value]

    def unmet_affinity(self, pod: PodSpec) -> list[Expression]:
        """What fails in the term that comes nearest. One term is enough."""
        failures = (
            [rule for rule in term.match_expressions if not rule.holds(self.labels)]
            + [rule for rule in term.match_fields if not rule.holds({"metadata.name": self.name})]
            for term in pod.required_terms
        )
        return min(failures, key=len, default=[])

    def runs(self, daemon: PodSpec) -> bool:
        if daemon.node_name not in ("", self.name) or self.unmet_selector(daemon) or self.unmet_affinity(daemon):
            return False
        return all(map(is_passing, self.untolerated(daemon)))


@dataclass(frozen=True)
class Cluster:
    origin: str
    namespace: str
    pools: dict[str, list[Node]]
    daemon_sets: list[DaemonSet]
    limit_ranges: list[LimitRange]
    quotas: list[Quota]
    empty_pools: list[str]  # Scaled to zero, by the autoscaler's word.
    argo_needs: Needs | None  # What Argo gives its own containers; None if its settings were not seen.
    unread: list[str]


def build_cluster(objects: Objects, namespace: str) -> Cluster:
    nodes = {manifest.metadata.name: _node(manifest) for manifest in objects.each("Node", NodeManifest)}
    daemon_sets = list(objects.each("DaemonSet", DaemonSet))
    _fill(nodes, objects, daemon_sets)
    settings = {manifest.metadata.name: manifest.data for manifest in objects.each("ConfigMap", ConfigMap)}
    here = ("", namespace)
    return Cluster(
        origin=objects.origin,
        namespace=namespace,
        pools=_pools(list(nodes.values())),
        daemon_sets=daemon_sets,
        limit_ranges=[rule for rule in objects.each("LimitRange", LimitRange) if rule.metadata.namespace in here],
        quotas=[rule for rule in objects.each("ResourceQuota", Quota) if rule.metadata.namespace in here],
        empty_pools=_empty_pools(settings.get(AUTOSCALER_STATUS, {}).get("status", "")),
        argo_needs=_argo_needs(settings[ARGO_SETTINGS]) if ARGO_SETTINGS in settings else None,
        unread=objects.unread,
    )


def saved_namespace(objects: Objects) -> str:
    """Whose LimitRanges and quotas a saved file stands for, when the user has not said."""
    rules = [rule for kind in ("LimitRange", "ResourceQuota") for rule in objects.each(kind, Manifest)]
    names = sorted({rule.metadata.namespace for rule in rules} - {"", "kube-system"})
    if len(names) > 1:
        raise UserError(
            f"{objects.origin} has limits or quotas for several namespaces: {', '.join(names)}. "
            "Say where the pipeline runs with --namespace."
        )
    return names[0] if names else KUBEFLOW_NAMESPACE


def _node(manifest: NodeManifest) -> Node:
    taints = [taint for taint in manifest.taints if taint.effect != "PreferNoSchedule"]
    ready = next((state.status for state in manifest.conditions if state.type == "Ready"), "True")
    states = {"unschedulable": manifest.unschedulable, "not-ready": ready == "False", "unreachable": ready == "Unknown"}
    for key, applies in states.items():
        taint = Taint(key=f"node.kubernetes.io/{key}", effect="NoSchedule")
        if applies and taint not in taints:
            taints.append(taint)
    # A kubelet always reports `pods`; a node that was typed by hand gets the kubelet's default.
    return Node(manifest.metadata.name, manifest.metadata.labels, taints, {"pods": 110} | manifest.allocatable)


def room_taken(pod: PodSpec) -> dict[str, int]:
    return {**pod.total("requests"), "pods": 1}


def _fill(nodes: dict[str, Node], objects: Objects, daemon_sets: list[DaemonSet]) -> None:
    started: set[tuple[str, str, str]] = set()
    for pod in objects.each("Pod", PlacedPod):
        node = nodes.get(pod.spec.node_name)
        if node is None or pod.phase in ("Succeeded", "Failed"):
            continue
        owners = {owner.kind: owner.name for owner in pod.metadata.owner_references}
        if "DaemonSet" in owners:
            started.add((node.name, pod.metadata.namespace, owners["DaemonSet"]))
        if owners.keys() & {"DaemonSet", "Node"}:
            node.held_for_good.update(room_taken(pod.spec))
        else:
            (node.held_by_services if owners.keys() & _SERVICE_OWNERS else node.held_by_jobs).update(
                room_taken(pod.spec)
            )
    for daemon_set in daemon_sets:
        about, taken = daemon_set.metadata, room_taken(daemon_set.pod)
        for node in nodes.values():
            if (node.name, about.namespace, about.name) not in started and node.runs(daemon_set.pod):
                node.held_for_good.update(taken)


def _pools(nodes: list[Node]) -> dict[str, list[Node]]:
    """By the provider's pool label. Without one, nodes of the same size and taints go together."""
    pools: dict[str, list[Node]] = {}
    alike: dict[object, list[Node]] = {}
    for node in nodes:
        if name := next((node.labels[label] for label in POOL_LABELS if node.labels.get(label)), None):
            pools.setdefault(name, []).append(node)
        else:
            size = node.allocatable
            devices = frozenset(item for item in size.items() if "/" in item[0])
            lasting = frozenset(taint for taint in node.taints if not is_passing(taint))
            alike.setdefault((size.get("cpu"), size.get("memory", 0) // GI, devices, lasting), []).append(node)
    for first, *others in alike.values():
        pools.setdefault(f"like {first.name}" if others else first.name, []).extend([first, *others])
    return pools


def _empty_pools(status: str) -> list[str]:
    """Reads the cluster autoscaler's status, whether it is YAML or the older text."""
    names = []
    for group in re.split(r"^\s*(?:- name|Name):", status, flags=re.MULTILINE)[1:]:
        sizes = dict(re.findall(r"(cloudProviderTarget|maxSize)(?:=|: )(\d+)", group))
        if sizes.get("cloudProviderTarget") == "0" and sizes.get("maxSize") != "0":
            names.append(group.split()[0].rpartition("/")[2])
    return names


def _argo_needs(settings: dict[str, str]) -> Needs | None:
    load = YAML(typ="safe").load
    try:
        executor = (
            load(settings["config"]).get("executor") if "config" in settings else load(settings.get("executor", ""))
        )
        return Needs.model_validate((executor or {}).get("resources") or {})
    except (YAMLError, ValidationError, AttributeError):
        return None
