"""Decides where a pod can run: now, after a wait, or never, and what would change that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from pipefit.cluster.admission import admission_obstacles, with_defaults
from pipefit.cluster.device_plugin import NVIDIA_GPU, explain_missing_gpu
from pipefit.cluster.manifests import DISK, NO_NEEDS, Container, PodSpec, format_amount
from pipefit.cluster.obstacles import Change, Drop, Obstacle, Resize, Tolerate, changes_for, resize_by
from pipefit.cluster.state import Cluster, Node, is_passing, room_taken
from pipefit.resources import StepResources

# What Kubeflow Pipelines gives the init container that copies its launcher into a step's pod.
_LAUNCHER = {
    "name": "kfp-launcher",
    "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "500m", "memory": "256Mi"}},
}


class Verdict(IntEnum):
    FITS = 0
    WAIT = 1
    NEVER = 2


@dataclass(frozen=True)
class PoolFit:
    name: str
    size: int
    verdict: Verdict  # Of the nodes alone, apart from the namespace's rules.
    nodes: list[str]  # Those that share the verdict.
    obstacles: list[Obstacle]  # On the node that comes nearest.
    fix: list[Change]  # Tried on the pod, and found to give a better verdict. Empty if there is none.


@dataclass(frozen=True)
class Fit:
    verdict: Verdict
    refusals: list[Obstacle]  # By the namespace's rules.
    pools: list[PoolFit]  # The nearest first.


def step_pod(step: StepResources, cluster: Cluster) -> PodSpec:
    """The pod that Kubeflow makes for a step."""
    limits = {"memory": step.memory_bytes}
    if step.gpu:
        limits[step.gpu_type] = step.gpu
    elif step.scratch_bytes:  # A GPU step's scratch space is a volume, and takes none of the node's disk.
        limits[DISK] = step.scratch_bytes
    main = {"name": "main", "resources": {"requests": {"cpu": f"{step.cpu_millis}m"}, "limits": limits}}
    init, wait = (Container(name=name, resources=cluster.argo_needs or NO_NEEDS) for name in ("init", "wait"))
    return PodSpec.model_validate(
        {
            "initContainers": [init, _LAUNCHER],
            "containers": [wait, main],
            **step.placement(),
            "activeDeadlineSeconds": step.timeout_seconds,
        }
    )


def fit_pod(pod: PodSpec, cluster: Cluster, admitted: bool = False) -> Fit:
    """`admitted` is for a pod that exists already, which the namespace's rules no longer concern."""
    judge = _Judge(pod, cluster, admitted)
    verdicts = {name: judge.nearest(nodes) for name, nodes in cluster.pools.items()}
    on_nodes = min((_verdict(obstacles) for _, obstacles, _ in verdicts.values()), default=Verdict.NEVER)
    verdict = max(on_nodes, _verdict(judge.refusals))
    pools = []
    for name, (node, obstacles, alike) in verdicts.items():
        is_nearest = _verdict(obstacles) <= verdict
        fix = judge.fix(node, obstacles) if verdict and is_nearest else []
        pools.append(PoolFit(name, len(cluster.pools[name]), _verdict(obstacles), alike, _worst(obstacles), fix))
    pools.sort(key=lambda pool: (pool.verdict, _cost(pool.obstacles), pool.name))
    return Fit(verdict, _worst(judge.refusals), pools)


def _verdict(obstacles: Sequence[Obstacle]) -> Verdict:
    return max((Verdict.NEVER if one.lasting else Verdict.WAIT for one in obstacles), default=Verdict.FITS)


def _worst(obstacles: list[Obstacle]) -> list[Obstacle]:
    return [obstacle for obstacle in obstacles if obstacle.lasting] or obstacles


def _cost(obstacles: list[Obstacle]) -> float:
    """How much it takes to get past them. It only puts the likelier advice first."""
    return sum(one.change.cost if one.change else 1 if one.remedy else 20 for one in _worst(obstacles))


class _Judge:
    def __init__(self, pod: PodSpec, cluster: Cluster, admitted: bool) -> None:
        self._given, self._cluster, self._admitted = pod, cluster, admitted
        self._pod = pod if admitted else with_defaults(pod, cluster)
        self._wanted = {resource: amount for resource, amount in room_taken(self._pod).items() if amount}
        self.refusals = [] if admitted else admission_obstacles(self._pod, cluster)

    def nearest(self, nodes: list[Node]) -> tuple[Node, list[Obstacle], list[str]]:
        """The node that comes nearest to taking the pod, its obstacles, and the nodes with the same verdict."""
        found = [(node, list(self._obstacles(node))) for node in nodes]
        best = min(_verdict(obstacles) for _, obstacles in found)
        alike = [(node, obstacles) for node, obstacles in found if _verdict(obstacles) == best]
        node, obstacles = min(alike, key=lambda pair: _cost(pair[1]))
        return node, obstacles, [node.name for node, _ in alike]

    def fix(self, node: Node, obstacles: list[Obstacle]) -> list[Change]:
        before = [*self.refusals, *obstacles]
        changes = changes_for(_worst(before)) or []
        pod = self._given
        for change in changes:
            if isinstance(change, Resize) and change.resource not in self._given.main.resources.requests:
                return []  # The amount is a LimitRange's default, and not the pod's to change.
            pod = change.apply(pod)
        after = _Judge(pod, self._cluster, self._admitted)
        return changes if _verdict([*after.refusals, *after._obstacles(node)]) < _verdict(before) else []

    def _obstacles(self, node: Node) -> Iterator[Obstacle]:
        pod = self._pod
        for taint in node.untolerated(pod):
            if is_passing(taint):
                state = "is cordoned" if taint.key.endswith("/unschedulable") else f"has the taint {taint} for now"
                yield Obstacle(f"{node.name} {state}", lasting=False)
            else:
                yield Obstacle(f"the taint {taint} is not tolerated", True, Tolerate(taint))
        for key in node.unmet_selector(pod):
            own = f"{key}={node.labels[key]}" if key in node.labels else "no such label"
            reason = f"the node selector wants {key}={pod.node_selector[key]}, and the node has {own}"
            yield Obstacle(reason, True, Drop("node_selector", key))
        for rule in node.unmet_affinity(pod):
            yield Obstacle(f"the required node affinity `{rule}` does not hold", True, Drop("node_affinity", rule.key))
        for resource, wanted in self._wanted.items():
            if wanted > node.room_now(resource):
                yield self._shortage(node, resource, wanted)

    def _shortage(self, node: Node, resource: str, wanted: int) -> Obstacle:
        idle, total = node.room_when_idle(resource), node.allocatable.get(resource, 0)
        lasting = wanted > idle
        room = idle if lasting else node.room_now(resource)
        change = resize_by(self._pod, resource, room - wanted)
        if not total:
            hidden = explain_missing_gpu(node, self._pod, self._cluster) if resource == NVIDIA_GPU else None
            if hidden:  # The change to make is to the cluster: giving up the GPU is not the advice.
                return Obstacle(hidden[0], True, remedy=hidden[1])
            return Obstacle(f"has no {resource}", True, change)
        needs, has = format_amount(resource, wanted), format_amount(resource, room)
        reason = f"{resource}: needs {needs}, and " + (
            f"at most {has} can be free" if lasting else f"{has} is free now"
        )
        if needs == has:
            reason += " (a little short)"
        if lasting and idle < total:
            held = format_amount(resource, total - idle)
            reason += f"; DaemonSets and static pods hold {held} of {format_amount(resource, total)}"
        if not lasting and wanted > idle - node.held_by_services[resource]:
            reason += "; the rest is held by services, which do not finish by themselves"
        return Obstacle(reason, lasting, change)
