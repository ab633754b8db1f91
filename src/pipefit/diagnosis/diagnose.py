"""Decides what happened to a pod, and says it in plain words."""

import shlex
import textwrap
from contextlib import suppress
from pathlib import Path

from pipefit.cluster.fit import Verdict
from pipefit.cluster.fit_text import explain_fit, printable
from pipefit.cluster.manifests import Pod
from pipefit.cluster.plan import scaled_to_zero_note
from pipefit.diagnosis.evidence import Evidence
from pipefit.diagnosis.finding import Finding
from pipefit.diagnosis.why_stopped import why_containers_stopped, why_removed
from pipefit.diagnosis.why_waiting import why_refused, why_waiting
from pipefit.diagnosis.worker_restarts import why_workers_restart
from pipefit.errors import UserError
from pipefit.resources import MI, Resources, format_memory, load_resources


def diagnose(evidence: Evidence) -> list[Finding]:
    pod = evidence.pod
    if pod is None:
        return [why_refused(message) for message in evidence.refusals]
    stopped = list(why_containers_stopped(pod, evidence))
    hit_limit = any(state.ended and state.ended.reason == "OOMKilled" for state in pod.status.containers)
    removed = why_removed(pod, evidence) if pod.status.phase != "Succeeded" else None
    if removed:
        return [removed, *stopped] if hit_limit and pod.status.reason != "Evicted" else [removed]
    findings = [*why_waiting(pod, evidence), *stopped]
    for container in pod.spec.containers if pod.status.phase == "Running" else ():
        if finding := why_workers_restart(container, evidence.logs.get(container.name, "")):
            findings.append(finding)
    return findings or [_nothing_found(pod, evidence)]


def _nothing_found(pod: Pod, evidence: Evidence) -> Finding:
    phase = pod.status.phase
    warnings = [event.message for event in evidence.events if event.reason.startswith("Failed")]
    if phase == "Succeeded":
        return Finding("finished, and nothing went wrong")
    if phase == "Running":
        advice = (
            "" if evidence.logs else "A worker that restarts inside it shows only in its log: give that with --logs."
        )
        return Finding(
            f"is running, and its {'status and log show' if evidence.logs else 'status shows'} no fault", advice
        )
    if phase == "Pending":
        where = f"is starting on {pod.spec.node_name}" if pod.spec.node_name else "has no word from the scheduler yet"
        return Finding(where, quoted=warnings[-1] if warnings else "")
    if phase:
        return Finding(f"is in phase {phase}, and its status gives no cause", quoted=pod.status.message)
    return Finding("has no status", "Save the pod from the cluster, with `kubectl get pod POD -o json`.")


def resources_of(evidence: Evidence, path: Path, profile: str | None) -> Resources | None:
    """The resources file, for one of our steps. With no profile named, takes the one that explains the pod."""
    step_id, pod = evidence.step_id, evidence.pod
    if not (step_id and pod and path.is_file()):
        return None
    plain = load_resources(path, profile)
    needs = pod.spec.main.resources
    keys = {toleration.key for toleration in pod.spec.tolerations}

    def likeness(resources: Resources) -> int:
        step = resources.of(step_id)
        return (
            2 * (step.gpu == needs.limits.get(step.gpu_type, 0))
            + (step.memory_bytes == needs.limits.get("memory"))
            + (step.cpu_millis == needs.requests.get("cpu"))
            + (step.node_selector == pod.spec.node_selector)
            + sum(1 if toleration.key in keys else -1 for toleration in step.tolerations)
        )

    best = plain
    for name in [] if profile else plain.profiles:
        with suppress(UserError):  # Two profiles may not go together.
            best = max(best, load_resources(path, f"{best.profile or ''},{name}"), key=likeness)
    return best


def render_diagnosis(evidence: Evidence, findings: list[Finding], resources: Resources | None) -> str:
    step_id = evidence.step_id
    subject = f"{step_id} (pod {evidence.name})" if step_id else f"Pod {evidence.name}"
    sections: list[str] = []
    for finding in findings:
        lines = [f"{'It' if sections else subject} {finding.happened}."]
        if finding.quoted:
            lines.append(textwrap.indent(finding.quoted.strip(), "  > "))
        if finding.fit:
            lines.append(textwrap.indent("\n".join(explain_fit(finding.fit, step_id, resources)), "  "))
            if evidence.cluster and finding.fit.pools and finding.fit.verdict == Verdict.NEVER:
                lines.append(scaled_to_zero_note(evidence.cluster))
        lines += [finding.advice, _where(finding.field, evidence, resources)]
        sections.append("\n".join(filter(None, lines)))
    if step_id and evidence.pod and any(finding.field for finding in findings):
        sections.append(_rerun(evidence.pod, resources))
    return printable("\n\n".join(sections))


def _rerun(pod: Pod, resources: Resources | None) -> str:
    """The image's name is in Kubeflow's cache key, and a new build or the tag in place of a digest would change it."""
    profile = f" PIPEFIT_PROFILE={shlex.quote(resources.profile)}" if resources and resources.profile else ""
    return (
        "Then update the pipeline and start a new run. With the same image and settings, finished steps stay cached:\n"
        f"  PIPEFIT_IMAGE={shlex.quote(pod.spec.main.image)}{profile} "
        "tfx pipeline update --pipeline-path=kubeflow_runner.py --endpoint=ENDPOINT"
    )


def _where(field: str | None, evidence: Evidence, resources: Resources | None) -> str:
    step_id, pod = evidence.step_id, evidence.pod
    if not (field and step_id and pod):
        return ""
    if resources is None:
        return (
            f"Change components.{step_id}.{field} in the resources file. Name the file with --resources for the line."
        )
    source = resources.source(step_id, field)
    place = f"{source.key} in {source.file}:{source.line}"
    if field != "memory":
        return f"Change {place}."
    now, had = resources.of(step_id).memory_bytes, pod.spec.main.resources.limits.get("memory", 0)
    if now > had + MI:
        return (
            f"{place} already says {format_memory(now)}, which this pod did not get. "
            "The pipeline was compiled before that, or a modifier or Argo's settings overrode it."
        )
    profile = f" --profile {shlex.quote(resources.profile)}" if resources.profile else ""
    return f"Change {place}, or run `pipefit tune{profile} --endpoint ENDPOINT --write`."
