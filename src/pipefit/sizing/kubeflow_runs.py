"""Reads what the pods of Kubeflow runs measured.

The API serves no metrics, since those are in ML Metadata. It does serve each run's Argo workflow, which says how every
pod was set up and how it ended, and the pods' archived logs, in which each step prints its usage.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any

from pipefit.errors import UserError
from pipefit.history import RUN_ID_FORMAT, RunSummary, StepRecord
from pipefit.kubeflow.command.client import Client, Json, NotFound
from pipefit.kubeflow.pod.metering import USAGE_LINE
from pipefit.local.cache import workload_digest
from pipefit.steps.grant import CPU_VARIABLE, GPU_VARIABLE, MEMORY_VARIABLE
from pipefit.steps.step import Step

DEFAULT_RUNS = 10
_MEASURED = ("peak_memory_bytes", "cpu_seconds", "wall_seconds", "launcher_memory_bytes")


def read_kubeflow_runs(
    client: Client, name: str | None, count: int | None, step_ids: Collection[str], notify: Callable[[str], None]
) -> list[RunSummary]:
    """The newest runs of a pipeline, oldest first. A step of `step_ids` that had no pod, as when cached, is skipped."""
    pipeline = _pipeline(client, name)
    runs, unread = [], list[str]()
    newest_runs = list(islice(client.runs_of(pipeline), count or DEFAULT_RUNS + 1))
    if not count and newest_runs[DEFAULT_RUNS:]:
        notify(f"Excluded the runs on Kubeflow before the newest {DEFAULT_RUNS}. Use --last to read more.")
    for run in newest_runs[: count or DEFAULT_RUNS]:
        started = datetime.fromisoformat(run["created_at"]).strftime(RUN_ID_FORMAT)
        summary = RunSummary(run_id=f"{started} {run['run_id']}", pipeline=pipeline["name"], on_kubeflow=True)
        summary.steps = {step_id: StepRecord() for step_id in step_ids}
        if not (workflow := client.workflow(run["run_id"])) and run.get("state") in ("SUCCEEDED", "FAILED"):
            notify(f"Excluded the run {run['run_id']}: Kubeflow has no Argo workflow for it.")
        for node, container in _list_step_pods(workflow):
            try:
                step, record = _parse_step_pod(container)
            except (ValueError, LookupError, TypeError):
                notify(
                    f"Excluded the pod {node.get('id')} of the run {run['run_id']}: this pipefit cannot parse its "
                    "arguments or variables. Use the version of pipefit that compiled the pipeline."
                )
                continue
            if node.get("phase") == "Succeeded":
                if not (usage := _usage(_log(client, run, node))):
                    unread.append(step.id)
                    continue
                figures = {key: usage[key] for key in _MEASURED if key in usage}
                record = StepRecord.model_validate(record.model_dump() | figures | {"status": "succeeded"})
                summary.input_bytes = max(summary.input_bytes or 0, usage.get("input_bytes", 0))
            elif _ran_out_of_memory(client, run, node):
                record.status = "out_of_memory"
            else:
                continue
            if step.id not in summary.steps or summary.steps[step.id].status != "succeeded":  # It may have retried.
                summary.steps[step.id] = record
        runs.append(summary)
    if unread:
        notify(
            f"Kubeflow has no archived log with measurements for {len(unread)} pods of "
            f"{', '.join(dict.fromkeys(unread))}. Check that archiveLogs is on in its workflow-controller-configmap."
        )
    if not runs:
        raise UserError(f"{pipeline['name']} has no runs at {client.endpoint}. Start one with `tfx run create`.")
    return runs[::-1]


def _pipeline(client: Client, name: str | None) -> Json:
    if name and (pipeline := client.find_pipeline(name)):
        return pipeline
    known = list(islice(client.pipelines(), 20))
    if not name and len(known) == 1:
        return known[0]
    problem = f"There is no pipeline {name}" if name else "Say which pipeline to read"
    names = ", ".join(each["name"] for each in known) or "none"
    raise UserError(f"{problem} at {client.endpoint}. Name it with --pipeline. It has: {names}.")


def _list_step_pods(workflow: Json) -> Iterator[tuple[Json, Json]]:
    """Yields the node and the container of each pod that ran a pipefit step. A cached task has no pod."""
    for node in (workflow.get("status", {}).get("nodes") or {}).values():
        given = {each["name"]: each.get("value") for each in node.get("inputs", {}).get("parameters", [])}
        if node.get("type") != "Pod" or not given.get("pod-spec-patch"):
            continue
        container = json.loads(given["pod-spec-patch"])["containers"][0]
        if "pipefit.kubeflow.pod" in container.get("args", []) or MEMORY_VARIABLE in _get_variables(container):
            yield node, container


def _get_variables(container: Json) -> dict[str, str]:
    return {each["name"]: each.get("value") for each in container.get("env", [])}


def _parse_step_pod(container: Json) -> tuple[Step, StepRecord]:
    step, variables = Step.model_validate(json.loads(container["args"][-2])["step"]), _get_variables(container)
    cpu, gpu = int(variables[CPU_VARIABLE]), int(variables[GPU_VARIABLE])
    return step, StepRecord(
        executor=step.executor,
        workload_digest=workload_digest(step, []),
        memory_limit_bytes=int(variables[MEMORY_VARIABLE]),
        cpu_millis=cpu,
        granted_cpu_millis=cpu,
        free_cores=cpu / 1000,  # A pod is sure of its request.
        gpu=gpu,
        granted_gpu=gpu,
    )


def _log(client: Client, run: Json, node: Json) -> str:
    with suppress(NotFound, ValueError):
        return client.pod_log(run["run_id"], node["id"])
    return ""


def _ran_out_of_memory(client: Client, run: Json, node: Json) -> bool:
    """Where the kernel kills the step alone, the launcher survives, says so, and exits 1."""
    message = node.get("message", "").removeprefix("main: ")
    if message.startswith("Error (exit code 1)"):
        return "signal: killed" in _log(client, run, node)
    return message.startswith("OOMKilled")


def _usage(log: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        _, found, rest = log.rpartition(USAGE_LINE)
        return json.JSONDecoder().raw_decode(rest)[0] if found else None
    return None
