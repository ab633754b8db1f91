"""Gathers what there is to know about one pod, live or from saved files."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from pipefit.cluster.collect import LiveCluster, Objects, Unavailable, read_saved
from pipefit.cluster.manifests import Event, Pod, Workflow
from pipefit.cluster.state import Cluster, build_cluster, saved_namespace
from pipefit.errors import UserError
from pipefit.names import STEP_LABEL

LOG_LINES = 5000
LOG_BYTES = 4 * 2**20

_REFUSED = re.compile(r'[Pp]ods? "([^"]*)" is (?:forbidden|invalid): ')


@dataclass(frozen=True)
class Evidence:
    name: str
    pod: Pod | None = None  # None if the API server refused it, so that it never existed.
    events: list[Event] = field(default_factory=list)  # The pod's own, and its node's.
    logs: dict[str, str] = field(default_factory=dict)  # By container.
    refusals: list[str] = field(default_factory=list)
    cluster: Cluster | None = None

    @property
    def step_id(self) -> str | None:
        about = self.pod.metadata if self.pod else None
        return about.annotations.get(STEP_LABEL) or about.labels.get(STEP_LABEL) if about else None


def saved_evidence(paths: Sequence[Path], name: str | None, namespace: str | None, log: Path | None) -> Evidence:
    objects = read_saved(paths)
    pods = [pod for pod in objects.each("Pod", Pod) if name in (None, pod.metadata.name)]
    if len(pods) > 1:
        pods = [pod for pod in pods if pod.metadata.namespace == namespace] or pods
    if len(pods) > 1:
        names = ", ".join(pod.metadata.name for pod in sorted(pods, key=_looks_well)[:10])
        raise UserError(
            f"{objects.origin} holds {len(pods)} pods. Name one: pipefit diagnose POD --file ... ({names})."
        )
    if not pods:
        return _never_created(objects, name, "Save it with `kubectl get pod POD -o json`.")
    pod = pods[0]
    return Evidence(
        name=pod.metadata.name,
        pod=pod,
        events=_events(objects, pod),
        logs={pod.spec.main.name: _read_tail(log)} if log else {},
        cluster=build_cluster(objects, pod.metadata.namespace or namespace or saved_namespace(objects)),
    )


def live_evidence(live: LiveCluster, name: str, namespace: str | None) -> Evidence:
    namespace = namespace or live.default_namespace()
    objects = Objects(f"Namespace {namespace} of cluster {live.name}")
    base = f"/api/v1/namespaces/{quote(namespace, safe='')}"
    path = f"{base}/pods/{quote(name, safe='')}"
    try:
        live.fetch(objects, path)
    except Unavailable as error:
        if error.code != 404:
            raise
        live.try_fetch(objects, f"{base}/events", fieldSelector="type=Warning")
        live.try_fetch(objects, f"/apis/argoproj.io/v1alpha1/namespaces/{quote(namespace, safe='')}/workflows")
        return _never_created(objects, name, "Check the name and --namespace. Kubeflow deletes a run's pods in time.")
    (pod,) = objects.each("Pod", Pod)
    live.try_fetch(objects, f"{base}/events", fieldSelector=f"involvedObject.name={name}")
    evidence = Evidence(name, pod)
    if pod.spec.node_name:
        live.try_fetch(objects, "/api/v1/events", fieldSelector=f"involvedObject.name={pod.spec.node_name}")
        for status in pod.status.containers:
            # After a restart, the log that says why is the previous container's.
            for previous in ("true", "false") if status.restart_count else ("false",):
                with suppress(Unavailable):
                    query = {"container": status.name, "previous": previous, "tailLines": LOG_LINES}
                    text = live.get(f"{path}/log", **query).decode(errors="replace")
                    evidence.logs[status.name] = evidence.logs.get(status.name, "") + text
    else:
        with suppress(Unavailable):  # Few users may list nodes. The scheduler's own message then has to do.
            live.fetch_cluster(objects, namespace)
            evidence = replace(evidence, cluster=build_cluster(objects, namespace))
    return replace(evidence, events=_events(objects, pod))


def _looks_well(pod: Pod) -> bool:
    return pod.status.phase in ("Running", "Succeeded")


def _events(objects: Objects, pod: Pod) -> list[Event]:
    def concerns(event: Event) -> bool:
        if event.about.kind == "Node":
            return event.about.name == pod.spec.node_name
        # An earlier pod may have had the same name.
        same_pod = not (event.about.uid and pod.metadata.uid) or event.about.uid == pod.metadata.uid
        return event.about.name == pod.metadata.name and same_pod

    return list(filter(concerns, objects.each("Event", Event)))


def _never_created(objects: Objects, name: str | None, advice: str) -> Evidence:
    """A refused pod leaves only a message with whatever tried to create it."""
    messages = [(event.about.name, event.message) for event in objects.each("Event", Event)]
    for workflow in objects.each("Workflow", Workflow):
        messages += [(workflow.metadata.name, step.message) for step in workflow.steps.values()]
    refusals = {}
    for creator, message in messages:
        if (match := _REFUSED.search(message)) and name in (None, creator, match[1]):
            refusals[message[match.end() :]] = match[1]
    if not refusals:
        raise UserError(f"{objects.origin} holds no pod{f' {name}' if name else ''}. {advice}")
    return Evidence(next(iter(refusals.values())), refusals=list(refusals))


def _read_tail(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            encoding = json.detect_encoding(stream.peek(4)[:4])  # PowerShell's `>` writes UTF-16.
            if path.stat().st_size > LOG_BYTES:
                stream.seek(-LOG_BYTES, os.SEEK_END)
            return stream.read(LOG_BYTES).decode(encoding, errors="replace")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
