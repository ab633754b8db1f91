"""Why a pod has not started: refused by the API server, held back, or fitting no node."""

import re
from collections.abc import Iterator

from pipefit.cluster.admission import admission_obstacles, with_defaults
from pipefit.cluster.fit import Fit, Verdict, fit_pod
from pipefit.cluster.fit_text import describe_change
from pipefit.cluster.manifests import DISK, Pod, Taint, format_amount, parse_amount
from pipefit.cluster.obstacles import Tolerate
from pipefit.cluster.state import is_passing
from pipefit.diagnosis.evidence import Evidence
from pipefit.diagnosis.finding import Finding

_ASK_PLAN = "`pipefit plan` gives the reason for each node pool."


def why_refused(message: str) -> Finding:
    if quota := re.search(r"exceeded quota: (\S+), requested: (\S+), used: \S+, limited: (\S+)", message):
        wanted, hard = (
            {name: parse_amount(name, amount) for name, amount in re.findall(r"([^,=]+)=([^,]+)", part)}
            for part in quota.groups()[1:]
        )
        if never := [name for name in wanted if wanted[name] > hard.get(name, wanted[name])]:
            happened = f"can never be created: it needs more {', '.join(never)} than all of ResourceQuota {quota[1]}"
            return Finding(happened, "Ask for less, or have the quota raised.", quoted=message)
        happened = f"is waiting on ResourceQuota {quota[1]}: other pods are using the {', '.join(wanted)} that it needs"
        return Finding(happened, "Wait for them, end some, or have the quota raised.", quoted=message)
    if "must specify" in message:
        happened = "was refused: a ResourceQuota makes every container state its CPU or memory, and some do not"
        return Finding(happened, "Add a LimitRange with defaults to the namespace.", quoted=message)
    if limit := re.search(r"must be less than or equal to (\S+) limit", message):
        happened = (
            f"was refused: it requests more {limit[1]} than its limit. "
            "A container that sets no limit gets the default of the namespace's LimitRange"
        )
        advice = f"Set a {limit[1]} limit no lower than the request, or raise the LimitRange's default."
        return Finding(happened, advice, quoted=message)
    if re.search(r"usage per|limit to request ratio", message):
        happened = "was refused: its size is outside the namespace's LimitRange"
        return Finding(happened, "Bring it inside the range, or have the range widened.", quoted=message)
    return Finding("was refused by the API server", quoted=message)


def why_waiting(pod: Pod, evidence: Evidence) -> Iterator[Finding]:
    cluster = evidence.cluster
    if not pod.status.phase and not pod.metadata.uid:  # A manifest that no server has taken yet.
        if cluster and (refusals := admission_obstacles(with_defaults(pod.spec, cluster), cluster)):
            verdict = Verdict.NEVER if any(refusal.lasting for refusal in refusals) else Verdict.WAIT
            yield Finding(f"cannot be created in namespace {cluster.namespace}", fit=Fit(verdict, refusals, []))
        return
    if pod.spec.node_name:
        return
    if gates := ", ".join(gate.name for gate in pod.spec.scheduling_gates):
        if "kueue" in gates:
            yield Finding("is waiting on quota: Kueue has not admitted it", "`kubectl describe workloads` says why.")
        else:
            yield Finding(f"is held back by the scheduling gate {gates}", "Whatever set the gate has to remove it.")
        return
    said = [state.message for state in pod.status.conditions if (state.type, state.status) == ("PodScheduled", "False")]
    said += [event.message for event in reversed(evidence.events) if event.reason == "FailedScheduling"]
    fit = fit_pod(pod.spec, cluster, admitted=True) if cluster and cluster.pools else None
    if fit and fit.verdict:
        outlook = "must wait for a node" if fit.verdict == Verdict.WAIT else "fits none of the nodes that exist now"
        yield Finding(f"is pending, and {outlook}", fit=fit, quoted=said[0] if said else "")
    elif said:
        yield Finding("is pending: no node can take it", _ASK_PLAN, quoted=said[0])
        yield from _scheduler_reasons(pod, re.split(r"\s+preemption:", said[0])[0])
    for event in evidence.events:
        if event.reason == "TriggeredScaleUp":
            yield Finding("made the autoscaler start a node", "That takes a few minutes.", quoted=event.message)
        elif event.reason == "NotTriggerScaleUp":
            yield Finding("would not fit a new node of any pool that can grow", quoted=event.message)


def _scheduler_reasons(pod: Pod, message: str) -> Iterator[Finding]:
    """For when the nodes cannot be read. The scheduler names only the first check that each node failed."""
    requests = pod.spec.total("requests")
    wants_gpu = any("gpu" in resource for resource in requests)
    named = re.findall(r"taint \{([^:}]+): ?([^}]*)\}", message)
    for key, value in named:
        taint = Taint(key=key, value=value, effect="")  # The message leaves it out.
        happened = f"does not tolerate the taint {taint}"
        if is_passing(taint):
            yield Finding(happened, "Kubernetes removes that taint when the node is well again.")
        elif Tolerate(taint).reserved or ("gpu" in key and not wants_gpu):
            yield Finding(happened, "Those nodes are kept for other work.")
        else:
            yield Finding(
                happened, f"If it is meant for those nodes, {describe_change(Tolerate(taint))}.", "tolerations"
            )
    if not named and "taint" in message:
        advice = "`kubectl describe nodes` lists the taints. Add a toleration for the pool that it is meant for."
        yield Finding("does not tolerate a taint on some of the nodes", advice, "tolerations")
    for resource in re.findall(r"Insufficient ([\w./-]*\w)", message):
        needs = f"{format_amount(resource, requests[resource])} of " if resource in requests else ""
        happened = f"needs {needs}{resource}, and the nodes that are open to it have less than that free"
        if "/" in resource:
            advice = (
                "The GPUs are all in use, or the nodes show none. If `kubectl describe node` lists none for a GPU node "
                "that has a taint of your own, the taint keeps the device plugin off it: add the toleration to the "
                "plugin's DaemonSet too."
            )
            yield Finding(happened, advice, "gpu")
        else:
            field = {"cpu": "cpu", "memory": "memory", DISK: "scratch"}.get(resource)
            yield Finding(happened, "Wait for other pods to end, ask for less, or add a larger node.", field)
    if "node affinity/selector" in message:
        field = "node_selector" if pod.spec.node_selector else "node_affinity"
        advice = "Compare it with `kubectl get nodes --show-labels`."
        yield Finding("has a node selector or affinity that rules out some of the nodes", advice, field)
    if re.search(r"PersistentVolumeClaim|persistentvolumeclaim|volume node affinity", message):
        yield Finding("is waiting for a volume", "Check its claim with `kubectl describe pvc`.")
