"""Why a pod or one of its containers stopped. Exit code 137 alone says only that it was killed, not by what."""

import re
from collections.abc import Iterator
from datetime import timedelta

from pipefit.cluster.manifests import Container, ContainerState, Pod, parse_amount
from pipefit.diagnosis.evidence import Evidence
from pipefit.diagnosis.finding import Finding
from pipefit.resources import format_memory

KILLED, TERMINATED = 137, 143
_NOT_MEMORY = "More memory would not help."
_RETRY = f"{_NOT_MEMORY} Run it again, and allow retries."
_RESERVE = "Give it a memory request equal to its limit, so that it goes to a node with room and keeps that room."
_DISRUPTIONS = {
    "PreemptionByScheduler": "was preempted: a pod of higher priority needed its place",
    "DeletionByTaintManager": "was removed by a NoExecute taint, which a node gets when it fails or is cut off",
    "EvictionByEvictionAPI": "was evicted because its node was drained, as for an upgrade or a scale-down",
    "DeletionByPodGC": "was lost with its node, as when a spot node is taken back",
    "TerminationByKubelet": "was stopped because its node shut down, as when a spot node is taken back",
}
# The same causes, as a pod's own `reason` or an event names them.
_OLDER_NAMES = {
    "Preempting": "PreemptionByScheduler",
    "Preempted": "PreemptionByScheduler",
    "NodeLost": "DeletionByPodGC",
    "Shutdown": "TerminationByKubelet",
    "NodeShutdown": "TerminationByKubelet",
    "Terminated": "TerminationByKubelet",
}


def why_removed(pod: Pod, evidence: Evidence) -> Finding | None:
    """What ended the pod from outside. It explains its containers' exit codes too."""
    status = pod.status
    causes = [(status.reason, status.message)]
    causes += [
        (state.reason, state.message)
        for state in status.conditions
        if (state.type, state.status) == ("DisruptionTarget", "True")
    ]
    causes += [(event.reason, event.message) for event in evidence.events if event.about.kind != "Node"]
    for reason, message in causes:
        if reason == "Evicted" or (reason == "TerminationByKubelet" and "low on resource" in message):
            return _eviction(pod, message)
        if happened := _DISRUPTIONS.get(_OLDER_NAMES.get(reason, reason)):
            return Finding(happened, _RETRY, "retries", quoted=message)
        if reason == "DeadlineExceeded":
            return Finding(
                "was stopped at its time limit", f"{_NOT_MEMORY} Allow more time.", "timeout", quoted=message
            )
        if reason.startswith("OutOf") or reason == "UnexpectedAdmissionError":
            happened = "was turned away by its node before it started"
            return Finding(happened, "Run it again, and allow retries.", "retries", quoted=message)
    return None


def _eviction(pod: Pod, message: str) -> Finding:
    main = pod.spec.main
    if "had condition" in message:
        happened = "was turned away by a node that was already short of memory or disk"
        return Finding(happened, "Run it again, and allow retries.", "retries", quoted=message)
    if 'volume "shared-memory"' in message:
        return Finding("was evicted for filling its shared memory", "Allow more.", "shared_memory", quoted=message)
    if re.search(r"ephemeral|EmptyDir|inodes|nodefs|imagefs", message):
        why = "its node ran out of disk" if "low on resource" in message else "it passed its own disk limit"
        advice = f"{_NOT_MEMORY} Reserve disk for its inputs, outputs and temporary files, or use nodes with more."
        return Finding(f"was evicted because {why}", advice, "scratch", quoted=message)
    if "memory" not in message:
        return Finding("was evicted", "Run it again, and allow retries.", "retries", quoted=message)
    happened = f"was evicted because {_node(pod)} ran out of memory"
    usage = re.search(rf"Container {re.escape(main.name)} was using (\d+(?:[KMG]i|[kMG])?),", message)
    using = f"was using {format_memory(parse_amount('memory', usage[1]))}" if usage else ""
    request = main.resources.requests.get("memory")
    if not request:
        why = (
            f"It {using + ' and ' if using else ''}had no memory request, so no room was kept for it and it went first"
        )
        return Finding(f"{happened}. {why}", _RESERVE, "memory", quoted=message)
    if usage or main.resources.limits.get("memory") != request:
        why = f"It {using + ',' if using else 'was allowed to go'} above its request of {format_memory(request)}"
        return Finding(f"{happened}. {why}", _RESERVE, "memory", quoted=message)
    advice = "Other pods or the system overfilled the node. Allow retries, and give those pods requests."
    return Finding(f"{happened}, though it stayed inside its own request", advice, "retries", quoted=message)


def _node(pod: Pod) -> str:
    return f"its node {pod.spec.node_name}".strip()


def why_containers_stopped(pod: Pod, evidence: Evidence) -> Iterator[Finding]:
    containers = {container.name: container for container in pod.spec.all_containers}
    # The main container first: Argo's `wait` often fails only because it did.
    for status in sorted(pod.status.containers, key=lambda status: status.name != pod.spec.main.name):
        container = containers.get(status.name, Container(name=status.name))
        is_main = container is pod.spec.main
        end = status.ended or status.last_ended
        finding = None
        if end and (end.exit_code or end.reason == "OOMKilled"):
            finding = _why_ended(pod, container, end, evidence)
        elif status.waiting and re.search(r"Err|BackOff|Invalid", status.waiting.reason):
            advice = (
                "Check the image's name, that it was pushed, and the pull secret."
                if "Image" in status.waiting.reason
                else ""
            )
            finding = Finding(f"cannot start: {status.waiting.reason}", advice, quoted=status.waiting.message)
        if finding:
            happened = finding.happened if is_main else f"has a container, {status.name}, that {finding.happened}"
            times = "once" if status.restart_count == 1 else f"{status.restart_count} times"
            restarts = f". It has been restarted {times}" if status.restart_count else ""
            yield Finding(
                happened + restarts, finding.advice, finding.field if is_main else None, quoted=finding.quoted
            )


def _why_ended(pod: Pod, container: Container, end: ContainerState, evidence: Evidence) -> Finding:
    log = f"{evidence.logs.get(container.name, '')}\n{end.message}".strip()
    node_full = _node_ran_out(end, evidence)
    if end.reason == "OOMKilled" or (end.exit_code == KILLED and node_full and not _failed_probe(container, evidence)):
        return _out_of_memory(pod, container, end, node_full)
    if end.reason == "ContainerStatusUnknown":
        return Finding("was lost: its node restarted, or the pod was removed", _RETRY, "retries", quoted=end.message)
    if end.exit_code in (KILLED, TERMINATED):
        return _killed(pod, container, end, evidence)
    if line := _find(r"OOM when allocating.*GPU|GPU.* ran out of memory|CUDA.{0,20}out.of.memory", log):
        advice = "The pod's memory is not the cause. Lower the batch or image size, or choose a GPU with more memory."
        return Finding("ran out of GPU memory", advice, quoted=line)
    if line := _find(r"No space left on device", log):
        return Finding("filled a disk or its shared memory", "Reserve more space.", "scratch", quoted=line)
    if line := _find(r"signal: killed|\bMemoryError\b|std::bad_alloc", log):
        happened = (
            "probably ran out of memory: a process inside it was killed or could get no more, and the rest exited"
        )
        return Finding(happened, more_memory(container), "memory", quoted=line)
    happened = f"failed with exit code {end.exit_code}. Nothing points to its resources"
    advice = f"Read its log: kubectl logs {pod.metadata.name} -c {container.name}{_in_namespace(pod)}"
    return Finding(happened, advice, quoted="\n".join(log.splitlines()[-5:]))


def _in_namespace(pod: Pod) -> str:
    return f" -n {pod.metadata.namespace}" if pod.metadata.namespace else ""


def _find(pattern: str, log: str) -> str | None:
    """The last line that matches."""
    lines = (line[:1000] for line in reversed(log.splitlines()))
    return next(filter(re.compile(pattern, re.IGNORECASE).search, lines), None)


def more_memory(container: Container) -> str:
    limit = container.resources.limits.get("memory")
    return f"Raise its memory request and limit above {format_memory(limit)}." if limit else _RESERVE


def _out_of_memory(pod: Pod, container: Container, end: ContainerState, node_full: str | None) -> Finding:
    request, limit = container.resources.requests.get("memory"), container.resources.limits.get("memory")
    after = (
        f", after {(end.finished_at - end.started_at).total_seconds():.0f} s"
        if end.started_at and end.finished_at
        else ""
    )
    if not limit or (node_full and (request != limit or end.reason != "OOMKilled")):
        asked = f"It had requested only {format_memory(request)}" if request else "It had no memory request"
        why = f"{asked}{'' if limit else ' and no limit'}, so it could be put on a node without room for it"
        happened = f"was killed because {_node(pod)} ran out of memory{after}. {why}"
        return Finding(happened, _RESERVE, "memory", quoted=node_full or "")
    happened = f"ran out of memory: it was OOMKilled at its limit of {format_memory(limit)}{after}"
    defaults = pod.metadata.annotations.get("kubernetes.io/limit-ranger", "")
    if re.search(rf"memory[^;]* limit for (init )?container {re.escape(container.name)}(;|$)", defaults):
        happened += ". It set no limit itself: that is the default of the namespace's LimitRange"
    return Finding(happened, more_memory(container), "memory")


def _node_ran_out(end: ContainerState, evidence: Evidence) -> str | None:
    """The node's report of running out of memory at about that time. A container at its own limit does not count."""
    for event in evidence.events:
        seen, ended = event.last_timestamp, end.finished_at
        close = not (seen and ended) or abs(seen - ended) < timedelta(minutes=2)
        if event.reason in ("SystemOOM", "OOMKilling") and "cgroup" not in event.message and close:
            return event.message
    return None


def _failed_probe(container: Container, evidence: Evidence) -> str | None:
    for event in evidence.events:
        ours = not event.about.field_path or event.about.field_path.endswith(f"{{{container.name}}}")
        if ours and re.search(r"failed (liveness|startup) probe|(Liveness|Startup) probe failed", event.message):
            return event.message
    return None


def _killed(pod: Pod, container: Container, end: ContainerState, evidence: Evidence) -> Finding:
    killed = f"was killed (exit code {end.exit_code})"
    if probe := _failed_probe(container, evidence):
        advice = "Give the probe more time, or find why the server does not answer it."
        return Finding(f"{killed} because it failed its health probe, and not for memory", advice, quoted=probe)
    if pod.metadata.deletion_timestamp:
        return Finding(f"{killed} because the pod was deleted or its run was stopped, and not for memory", _NOT_MEMORY)
    if end.exit_code == TERMINATED:
        return Finding("was asked to stop (exit code 143), as when its run is stopped or its node drained", _NOT_MEMORY)
    look = f"`kubectl get events{_in_namespace(pod)}` may show what did it."
    if not container.resources.requests.get("memory"):
        happened = (
            f"{killed}, and Kubernetes does not say why. It had no memory request, so if {_node(pod)} ran out of "
            "memory it was the first to go; a failed probe or a stopped run looks the same"
        )
        return Finding(happened, f"{_RESERVE} {look}", "memory")
    happened = (
        f"{killed}, but was not OOMKilled, so nothing shows that memory was the cause. "
        "A failed health probe, a stopped run or a node that shuts down ends a container this way"
    )
    return Finding(happened, f"Do not raise its memory on this alone. {look}")
