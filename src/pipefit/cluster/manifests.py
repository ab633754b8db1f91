"""The parts of Kubernetes objects that bear on where a pod runs and why it stopped."""

import math
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import (
    AliasChoices,
    AliasPath,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)
from pydantic.alias_generators import to_camel

from pipefit.resources import format_cpu, format_memory, parse_quantity

DISK = "ephemeral-storage"


@lru_cache(maxsize=4096)
def parse_amount(resource: str, quantity: str) -> int:
    """Thousandths of a core for CPU, and whole units for the rest, rounded up as the scheduler does."""
    return math.ceil(parse_quantity(quantity) * (1000 if resource.rpartition(".")[2] == "cpu" else 1))


def format_amount(resource: str, amount: int) -> str:
    if resource.rpartition(".")[2] == "cpu":
        return format_cpu(amount)
    return format_memory(amount) if resource.endswith(("memory", "storage")) else str(amount)


def _parse_amounts(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return {resource: parse_amount(resource, str(quantity)) for resource, quantity in given.items()}


Amounts = Annotated[dict[str, int], BeforeValidator(_parse_amounts), Field(default_factory=dict)]
Labels = Annotated[dict[str, str], Field(default_factory=dict)]


def _at(*path: str, default: Any = ()) -> Any:
    return Field(default=default, validation_alias=AliasPath(*path))


class Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, given: Any) -> Any:
        if isinstance(given, dict) and None in given.values():
            return {key: value for key, value in given.items() if value is not None}
        return given


class Reference(Part):
    kind: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""


class Metadata(Part):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: Labels
    annotations: Labels
    owner_references: tuple[Reference, ...] = ()
    deletion_timestamp: str = ""


class Manifest(Part):
    metadata: Metadata = Field(default_factory=lambda: Metadata.model_validate({}))


class Taint(Part):
    key: str
    value: str = ""
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}".rstrip(":")

    def toleration(self) -> dict[str, str]:
        match = {"operator": "Equal", "value": self.value} if self.value else {"operator": "Exists"}
        return {"key": self.key, **match, **({"effect": self.effect} if self.effect else {})}


class PodToleration(Part):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        same_value = self.operator == "Exists" or self.value == taint.value
        return self.key in ("", taint.key) and self.effect in ("", taint.effect) and same_value


class Expression(Part):
    key: str = Field(validation_alias=AliasChoices("key", "scopeName"))
    operator: str
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.key} {self.operator} {', '.join(self.values)}".strip()

    def holds(self, labels: dict[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        if not (value and self.values and value.isdecimal() and self.values[0].isdecimal()):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


class Term(Part):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class Needs(Part):
    requests: Amounts
    limits: Amounts

    @model_validator(mode="after")
    def _request_defaults_to_limit(self) -> Self:
        for resource, limit in self.limits.items():
            self.requests.setdefault(resource, limit)
        return self


NO_NEEDS = Needs.model_construct(requests={}, limits={})


class Container(Part):
    name: str
    image: str = ""
    resources: Needs = Field(default_factory=lambda: NO_NEEDS)
    restart_policy: str = ""


class PodSpec(Part):
    containers: tuple[Container, ...] = Field(min_length=1)
    init_containers: tuple[Container, ...] = ()
    resources: Needs = Field(default_factory=lambda: NO_NEEDS)
    overhead: Amounts
    node_name: str = ""
    node_selector: Labels
    tolerations: tuple[PodToleration, ...] = ()
    required_terms: tuple[Term, ...] = _at(
        "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"
    )
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    scheduling_gates: tuple[Reference, ...] = ()

    @property
    def main(self) -> Container:
        """The container that does the work: `main` in a step's pod, otherwise the first."""
        return next((container for container in self.containers if container.name == "main"), self.containers[0])

    @property
    def all_containers(self) -> tuple[Container, ...]:
        return (*self.init_containers, *self.containers)

    def total(self, side: str) -> dict[str, int]:
        """The pod's "requests" or "limits": the most that its containers hold at any one time."""
        running: dict[str, int] = {}
        peak: dict[str, int] = {}
        for index, container in enumerate(self.all_containers):
            stays = index >= len(self.init_containers) or container.restart_policy == "Always"
            for resource, amount in getattr(container.resources, side).items():
                now = running.get(resource, 0) + amount
                peak[resource] = max(peak.get(resource, 0), now)
                if stays:
                    running[resource] = now
        peak |= getattr(self.resources, side)
        for resource, amount in self.overhead.items():
            if side == "requests" or resource in peak:
                peak[resource] = peak.get(resource, 0) + amount
        return peak


class Condition(Part):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class ContainerState(Part):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None


class ContainerStatus(Part):
    name: str
    restart_count: int = 0
    waiting: ContainerState | None = _at("state", "waiting", default=None)
    ended: ContainerState | None = _at("state", "terminated", default=None)
    last_ended: ContainerState | None = _at("lastState", "terminated", default=None)


class PodStatus(Part):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        return (*self.init_container_statuses, *self.container_statuses)


class Pod(Manifest):
    spec: PodSpec
    status: PodStatus = Field(default_factory=PodStatus)


class PlacedPod(Manifest):
    """A pod as far as it takes up room, which is quicker to read than all of its status."""

    spec: PodSpec
    phase: str = _at("status", "phase", default="")


class DaemonSet(Manifest):
    pod: PodSpec = Field(validation_alias=AliasPath("spec", "template", "spec"))


class NodeManifest(Manifest):
    taints: tuple[Taint, ...] = _at("spec", "taints")
    unschedulable: bool = _at("spec", "unschedulable", default=False)
    conditions: tuple[Condition, ...] = _at("status", "conditions")
    allocatable: Annotated[dict[str, int], BeforeValidator(_parse_amounts)] = Field(
        validation_alias=AliasChoices(AliasPath("status", "allocatable"), AliasPath("status", "capacity")),
        default_factory=dict,
    )


class Limits(Part):
    type: str
    min: Amounts
    max: Amounts
    default: Amounts
    default_request: Amounts
    max_limit_request_ratio: Labels


class LimitRange(Manifest):
    limits: tuple[Limits, ...] = _at("spec", "limits")


class QuotaAmounts(Part):
    hard: Amounts
    used: Amounts


class QuotaSpec(QuotaAmounts):
    scopes: tuple[str, ...] = ()
    scope_selector: tuple[Expression, ...] = _at("scopeSelector", "matchExpressions")


class Quota(Manifest):
    spec: QuotaSpec
    status: QuotaAmounts | None = None


class ConfigMap(Manifest):
    data: Labels


class Event(Manifest):
    reason: str = ""
    message: str = Field(default="", validation_alias=AliasChoices("message", "note"))
    about: Reference = Field(default_factory=Reference, validation_alias=AliasChoices("involvedObject", "regarding"))
    last_timestamp: AwareDatetime | None = None


class WorkflowStep(Part):
    message: str = ""


class Workflow(Manifest):
    steps: dict[str, WorkflowStep] = _at("status", "nodes", default={})
