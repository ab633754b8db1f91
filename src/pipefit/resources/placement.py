"""Tolerations, selectors and affinity, held to the rules of the Kubernetes API server."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, model_validator

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_NAME_RULE = "up to 63 unaccented letters, digits, '-', '_' or '.', with a letter or digit at each end"


def check_key(key: str) -> str:
    domain, slash, name = key.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not (len(domain) <= 253 and _DOMAIN.fullmatch(domain))):
        raise ValueError(f"'{key}' is not a Kubernetes key. Use {_NAME_RULE}, after an optional 'example.com/'.")
    return key


def _check_value(value: str) -> str:
    if value and not _NAME.fullmatch(value):
        raise ValueError(f"'{value}' is not a Kubernetes label value. Use {_NAME_RULE}.")
    return value


LabelKey = Annotated[str, AfterValidator(check_key)]
LabelValue = Annotated[str, AfterValidator(_check_value)]


class Value(BaseModel):
    """A frozen value that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_unset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


class Toleration(Value):
    """An empty `key` matches every taint, and an empty `effect` every effect."""

    key: Annotated[str, AfterValidator(lambda key: key and check_key(key))] = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: LabelValue = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute", ""] = ""
    toleration_seconds: int | None = Field(
        default=None, ge=0, lt=2**63, validation_alias=AliasChoices("toleration_seconds", "tolerationSeconds")
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("operator Exists takes no value. Remove the value, or use operator Equal.")
        if self.operator == "Equal" and not self.key:
            raise ValueError("the key is missing. Add the taint's key, or use operator Exists to tolerate every taint.")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds works only with effect NoExecute. Set that effect, or remove it.")
        return self

    def to_kubernetes(self) -> dict[str, Any]:
        """As it stands in a pod's spec."""
        fields = self.model_dump(exclude={"toleration_seconds"}) | {"tolerationSeconds": self.toleration_seconds}
        return {name: value for name, value in fields.items() if value not in (None, "")}


class NodeRequirement(Value):
    """One condition on a node's labels."""

    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"] = "In"
    values: tuple[LabelValue, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.operator in ("In", "NotIn") and not self.values:
            raise ValueError(f"operator {self.operator} needs values. Add them, as in values: [a, b].")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise ValueError(f"operator {self.operator} takes no values. Remove them.")
        if self.operator in ("Gt", "Lt") and not re.fullmatch(r"\d{1,18}", ",".join(self.values)):
            raise ValueError(f"operator {self.operator} needs one whole number. Write it as values: [4].")
        return self

    def to_kubernetes(self) -> dict[str, Any]:
        """One of `matchExpressions`, which is also what kfp's `add_node_affinity` takes."""
        return {"key": self.key, "operator": self.operator, "values": list(self.values)}


class NodePreference(NodeRequirement):
    weight: int = Field(default=1, ge=1, le=100)


class NodeAffinity(Value):
    """A node must meet all of `required`, so they form one term. Each of `preferred` is a term of its own."""

    required: tuple[NodeRequirement, ...] = ()
    preferred: tuple[NodePreference, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.required or self.preferred)

    def to_kubernetes(self) -> dict[str, Any]:
        """A pod's `affinity.nodeAffinity`."""
        affinity: dict[str, Any] = {}
        if self.required:
            term = {"matchExpressions": [rule.to_kubernetes() for rule in self.required]}
            affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [term]}
        if self.preferred:
            affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [
                {"weight": rule.weight, "preference": {"matchExpressions": [rule.to_kubernetes()]}}
                for rule in self.preferred
            ]
        return affinity
