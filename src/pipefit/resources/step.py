"""What one step is granted, and the entries of the resources file that add up to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pipefit.resources.placement import (
    LabelKey,
    LabelValue,
    NodeAffinity,
    NodeRequirement,
    Toleration,
    Value,
    check_key,
)
from pipefit.resources.quantities import MI, parse_cpu, parse_duration, parse_memory


@dataclass(frozen=True)
class StepResources:
    cpu_millis: int
    memory_bytes: int
    gpu: int = 0
    gpu_type: str = "nvidia.com/gpu"
    tolerations: tuple[Toleration, ...] = ()
    node_selector: Mapping[str, str] = field(default_factory=dict, hash=False)
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)
    scratch_bytes: int | None = None
    shared_memory_bytes: int | None = None
    retries: int = 0
    timeout_seconds: int | None = None

    @property
    def all_tolerations(self) -> tuple[Toleration, ...]:
        """`tolerations`, and for a GPU step the one for the taint that GPU nodes usually carry."""
        covered = any(
            (own.key, own.operator) == (self.gpu_type, "Exists") and own.effect in ("", "NoSchedule")
            for own in self.tolerations
        )
        if not self.gpu or covered:
            return self.tolerations
        return (*self.tolerations, Toleration(key=self.gpu_type, operator="Exists", effect="NoSchedule"))

    def placement(self) -> dict[str, Any]:
        """The fields of a pod's spec that say where it may run. Empty ones are left out."""
        fields = {
            "tolerations": [toleration.to_kubernetes() for toleration in self.all_tolerations],
            "nodeSelector": dict(self.node_selector),
            "affinity": self.node_affinity and {"nodeAffinity": self.node_affinity.to_kubernetes()},
        }
        return {name: value for name, value in fields.items() if value}


HELPER_RESOURCES = StepResources(cpu_millis=250, memory_bytes=512 * MI)
SERVING_RESOURCES = StepResources(cpu_millis=1000, memory_bytes=512 * MI)  # For a file with no `serving` entry.


def _check_gpu_type(name: str) -> str:
    if "/" not in name or "kubernetes.io/" in name:
        raise ValueError(
            f"'{name}' is not a device's resource name, such as nvidia.com/gpu or amd.com/gpu. "
            "To choose a model of GPU, use node_selector."
        )
    return check_key(name)


Size = Annotated[int, BeforeValidator(parse_memory)]


class Entry(Value):
    """One component's keys in `components` or in a profile. None is a key that was left out."""

    cpu: Annotated[int, BeforeValidator(parse_cpu)] | None = None
    memory: Size | None = None
    gpu: int | None = Field(default=None, ge=0, le=1024)
    gpu_type: Annotated[str, AfterValidator(_check_gpu_type)] | None = None
    tolerations: tuple[Toleration, ...] | None = None
    node_selector: dict[LabelKey, LabelValue] | None = None
    node_affinity: NodeAffinity | None = None
    scratch: Size | None = None
    shared_memory: Size | None = None
    retries: int | None = Field(default=None, ge=0, le=100)
    timeout: Annotated[int, BeforeValidator(parse_duration)] | None = None

    def laid_over(self, below: StepResources) -> StepResources:
        """Placement merges by key, so that profiles combine; an empty list or mapping clears it."""
        changes: dict[str, Any] = {_ATTRIBUTES.get(key, key): value for key, value in self if value is not None}
        if self.tolerations:
            changes["tolerations"] = _merge(below.tolerations, self.tolerations)
        if self.node_selector:
            changes["node_selector"] = {**below.node_selector, **self.node_selector}
        if self.node_affinity:
            changes["node_affinity"] = NodeAffinity(
                required=_merge(below.node_affinity.required, self.node_affinity.required),
                preferred=_merge(below.node_affinity.preferred, self.node_affinity.preferred),
            )
        return replace(below, **changes)


_ATTRIBUTES = {
    "cpu": "cpu_millis",
    "memory": "memory_bytes",
    "scratch": "scratch_bytes",
    "shared_memory": "shared_memory_bytes",
    "timeout": "timeout_seconds",
}


def _merge[Keyed: Toleration | NodeRequirement](
    below: tuple[Keyed, ...], above: tuple[Keyed, ...]
) -> tuple[Keyed, ...]:
    replaced = {item.key for item in above}
    return tuple(dict.fromkeys([*(item for item in below if item.key not in replaced), *above]))
