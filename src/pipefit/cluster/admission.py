"""What the API server does to a new pod under a namespace's LimitRanges and ResourceQuotas."""

import math
from collections.abc import Iterator
from fractions import Fraction

from pipefit.cluster.manifests import (
    Container,
    Expression,
    Limits,
    Needs,
    PodSpec,
    PodToleration,
    Quota,
    format_amount,
)
from pipefit.cluster.obstacles import Obstacle, resize_by
from pipefit.cluster.state import Cluster
from pipefit.resources import parse_quantity

ARGO_CONTAINERS = ("init", "wait")
_NODE_FAULTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def with_defaults(pod: PodSpec, cluster: Cluster) -> PodSpec:
    """The pod as the server would store it."""
    limits: dict[str, int] = {}
    requests: dict[str, int] = {}
    for limit_range in reversed(cluster.limit_ranges):
        for rule in limit_range.limits:
            if rule.type == "Container":
                limits |= rule.max | rule.default
                requests |= rule.min | rule.max | rule.default | rule.default_request

    def filled(container: Container) -> Container:
        own = container.resources
        needs = Needs.model_construct(requests=requests | own.requests, limits=limits | own.limits)
        return container.model_copy(update={"resources": needs})

    brief_faults = (PodToleration(key=key, operator="Exists", effect="NoExecute") for key in _NODE_FAULTS)
    return pod.model_copy(
        update={
            "containers": tuple(map(filled, pod.containers)),
            "init_containers": tuple(map(filled, pod.init_containers)),
            "tolerations": (*pod.tolerations, *brief_faults),
        }
    )


def admission_obstacles(pod: PodSpec, cluster: Cluster) -> list[Obstacle]:
    """Why the server would refuse `pod`, which has been through `with_defaults`."""
    found = list(_requests_above_limits(pod))
    for limit_range in cluster.limit_ranges:
        for rule in limit_range.limits:
            found += _out_of_range(pod, rule, f"LimitRange {limit_range.metadata.name}")
    for quota in cluster.quotas:
        if _in_scope(pod, quota):
            found += _over_quota(pod, quota, cluster)
    return list(dict.fromkeys(found))


def undeclared(pod: PodSpec, quota: Quota) -> dict[str, list[str]]:
    """A quota on CPU or memory makes every container state it. Gives what each container leaves out."""
    missing: dict[str, list[str]] = {}
    for name in quota.spec.hard if _in_scope(pod, quota) else ():
        side, resource = _counted(name)
        for container in pod.all_containers:
            if resource in ("cpu", "memory") and resource not in getattr(container.resources, side):
                missing.setdefault(container.name, []).append(f"{side}.{resource}")
    return missing


def _requests_above_limits(pod: PodSpec) -> Iterator[Obstacle]:
    for container in pod.all_containers:
        for resource, limit in container.resources.limits.items():
            request = container.resources.requests[resource]
            if request > limit:
                wanted = format_amount(resource, request)
                yield Obstacle(
                    f"container {container.name} requests {wanted} of {resource} and sets no limit, so it gets the "
                    f"LimitRange's default limit of {format_amount(resource, limit)}, which is below the request",
                    lasting=True,
                    change=resize_by(pod, resource, limit - request) if container is pod.main else None,
                    remedy=f"Give the container a {resource} limit of {wanted} or more, or raise the default.",
                )


def _out_of_range(pod: PodSpec, rule: Limits, name: str) -> Iterator[Obstacle]:
    subjects = []
    if rule.type == "Pod":
        subjects = [("the pod", pod.total("requests"), pod.total("limits"), True)]
    elif rule.type == "Container":
        subjects = [
            (f"container {one.name}", one.resources.requests, one.resources.limits, one is pod.main)
            for one in pod.all_containers
        ]
    for subject, requests, limits, ours in subjects:
        for resource, problem, difference in _breaches(rule, requests, limits):
            change = resize_by(pod, resource, difference) if ours and difference else None
            yield Obstacle(f"{name} {problem.format(subject)}", True, change, f"Widen {name}.")


def _breaches(rule: Limits, requests: dict[str, int], limits: dict[str, int]) -> Iterator[tuple[str, str, int]]:
    """The resource, what is wrong, and how far its amount must move."""
    for resource, least in rule.min.items():
        own = min(requests.get(resource, 0), limits.get(resource, least))
        if own < least or resource not in requests:
            amounts = f"{format_amount(resource, least)} of {resource}, and {{}} has {format_amount(resource, own)}"
            yield resource, f"wants at least {amounts}", least - own
    for resource, most in rule.max.items():
        own = max(requests.get(resource, 0), limits.get(resource, 0))
        if resource not in limits:
            yield resource, f"wants a {resource} limit, and {{}} has none", 0
        elif own > most:
            amounts = f"{format_amount(resource, most)} of {resource}, and {{}} has {format_amount(resource, own)}"
            yield resource, f"allows at most {amounts}", most - own
    for resource, ratio in rule.max_limit_request_ratio.items():
        request, limit = requests.get(resource, 0), limits.get(resource, 0)
        problem = f"wants the {resource} limit within {float(parse_quantity(ratio)):g} times the request, and {{}} has"
        if not request or not limit:
            yield resource, f"{problem} no {'limit' if request else 'request'}", 0
        elif limit > request * parse_quantity(ratio):
            problem += f" {format_amount(resource, limit)} against {format_amount(resource, request)}"
            yield resource, problem, math.ceil(limit / max(parse_quantity(ratio), Fraction(1))) - request


def _in_scope(pod: PodSpec, quota: Quota) -> bool:
    best_effort = not pod.total("requests").keys() & {"cpu", "memory"}
    traits = {
        "Terminating" if pod.active_deadline_seconds else "NotTerminating": "",
        "BestEffort" if best_effort else "NotBestEffort": "",
        **({"PriorityClass": pod.priority_class_name} if pod.priority_class_name else {}),
    }
    scopes = (Expression(key=scope, operator="Exists") for scope in quota.spec.scopes)
    return all(rule.holds(traits) for rule in (*scopes, *quota.spec.scope_selector))


def _counted(name: str) -> tuple[str, str]:
    """The side and the resource of a pod that a quota's entry counts. An empty resource if it counts none."""
    side, _, resource = name.partition(".")
    if side == "requests" or (side == "limits" and "/" not in resource):
        return side, resource
    return "requests", "pods" if name == "count/pods" else "" if "/" in name else name


def _over_quota(pod: PodSpec, quota: Quota, cluster: Cluster) -> Iterator[Obstacle]:
    name = f"ResourceQuota {quota.metadata.name}"
    missing = undeclared(pod, quota)
    if cluster.argo_needs is None:  # Argo's settings may supply them; the plan says that it cannot tell.
        missing = {container: left for container, left in missing.items() if container not in ARGO_CONTAINERS}
    if missing:
        unstated = ", ".join(sorted({entry for left in missing.values() for entry in left}))
        yield Obstacle(
            f"{name} makes every container state {unstated}, which is missing from {', '.join(missing)}",
            lasting=True,
            remedy=f"Add a LimitRange with defaults for {unstated} to namespace {cluster.namespace}.",
        )
    totals = {"requests": {**pod.total("requests"), "pods": 1}, "limits": pod.total("limits")}
    for entry, hard in quota.spec.hard.items():
        side, resource = _counted(entry)
        wanted, used = totals[side].get(resource, 0), quota.status.used.get(entry, 0) if quota.status else 0
        if wanted and wanted + used > hard:
            lasting = wanted > hard
            room = hard if lasting else max(0, hard - used)
            has = "allows" if lasting else f"has {format_amount(entry, room)} left of"
            yield Obstacle(
                f"{name} {has} {format_amount(entry, hard)} for {entry}, "
                f"and the pod needs {format_amount(entry, wanted)}",
                lasting,
                resize_by(pod, resource, room - wanted),
                f"Raise {entry} in {name} to {format_amount(entry, wanted + used)} or more." if lasting else "",
            )
