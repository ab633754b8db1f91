"""What stands in a pod's way, and the change to the pod that would remove it."""

from collections.abc import Iterable
from dataclasses import dataclass

from pipefit.cluster.manifests import DISK, Needs, PodSpec, PodToleration, Taint
from pipefit.resources import MI


@dataclass(frozen=True)
class Resize:
    """Sets what the main container asks for."""

    resource: str
    old: int
    new: int

    @property
    def field(self) -> str:
        return "gpu" if "/" in self.resource else "scratch" if self.resource == DISK else self.resource

    @property
    def cost(self) -> float:
        # Less CPU only slows a step. Less memory can kill it.
        return 1 + (1 if self.resource == "cpu" else 4) * max(0, 1 - self.new / self.old)

    def apply(self, pod: PodSpec) -> PodSpec:
        main, change = pod.main, {self.resource: self.new}
        limits = main.resources.limits | (change if self.resource in main.resources.limits else {})
        needs = Needs.model_construct(requests=main.resources.requests | change, limits=limits)
        resized = main.model_copy(update={"resources": needs})
        return pod.model_copy(update={"containers": tuple(resized if one is main else one for one in pod.containers)})


@dataclass(frozen=True)
class Tolerate:
    taint: Taint
    field = "tolerations"

    @property
    def reserved(self) -> bool:
        """Whether the taint keeps nodes for the cluster's own use."""
        return self.taint.key.startswith(("node-role.kubernetes.io/", "CriticalAddonsOnly"))

    @property
    def cost(self) -> float:
        return 10 if self.reserved else 3 if "gpu" in self.taint.key else 1

    def apply(self, pod: PodSpec) -> PodSpec:
        added = PodToleration.model_validate(self.taint.toleration())
        return pod.model_copy(update={"tolerations": (*pod.tolerations, added)})


@dataclass(frozen=True)
class Drop:
    """Removes the rules for one label from `node_selector` or from the required `node_affinity`."""

    field: str
    key: str
    cost = 1.5

    def apply(self, pod: PodSpec) -> PodSpec:
        if self.field == "node_selector":
            kept = {key: value for key, value in pod.node_selector.items() if key != self.key}
            return pod.model_copy(update={"node_selector": kept})
        terms = tuple(
            term.model_copy(
                update={side: tuple(rule for rule in rules if rule.key != self.key) for side, rules in term}
            )
            for term in pod.required_terms
        )
        return pod.model_copy(update={"required_terms": terms})


Change = Resize | Tolerate | Drop


@dataclass(frozen=True)
class Obstacle:
    reason: str
    lasting: bool  # False if it clears by itself, as when other pods finish.
    change: Change | None = None
    remedy: str = ""  # What can be done to the cluster instead.


def resize_by(pod: PodSpec, resource: str, difference: int) -> Resize | None:
    """None where the main container does not ask for the resource, or would be left with none of it."""
    old = pod.main.resources.requests.get(resource, 0)
    new = old + difference
    if resource in ("memory", DISK):
        new = new // MI * MI if difference < 0 else -(-new // MI) * MI
    if not old or new < (0 if "/" in resource else 1):
        return None
    return Resize(resource, old, new)


def changes_for(obstacles: Iterable[Obstacle]) -> list[Change] | None:
    """One change for each thing to change, the furthest where several resize it. None if an obstacle has none."""
    changes: dict[object, Change] = {}
    for obstacle in obstacles:
        change = obstacle.change
        if change is None:
            return None
        key = change.resource if isinstance(change, Resize) else change
        known = changes.get(key)
        if isinstance(change, Resize) and isinstance(known, Resize):
            change = max(change, known, key=lambda resize: abs(resize.new - resize.old))
        changes[key] = change
    return list(changes.values())
