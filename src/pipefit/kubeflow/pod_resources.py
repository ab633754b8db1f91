"""Puts resources.yaml on a task, and tells the step what it was finally granted."""

import math

from kfp import kubernetes
from kfp.dsl import PipelineTask

from pipefit.errors import UserError
from pipefit.resources import StepResources, Toleration, exact_size, format_cpu, parse_quantity
from pipefit.steps.grant import Grant

SCRATCH = "/scratch"
DISK = "ephemeral-storage"


def apply_resources(task: PipelineTask, needs: StepResources) -> PipelineTask:
    """Runs before the user's modifiers, so that they have the last word."""
    # A step that may exceed its memory request is the first to be evicted. A CPU limit would only waste idle cores.
    task.set_memory_request(exact_size(needs.memory_bytes)).set_memory_limit(exact_size(needs.memory_bytes))
    task.set_cpu_request(format_cpu(needs.cpu_millis))
    if needs.gpu:
        task.set_accelerator_type(needs.gpu_type).set_accelerator_limit(needs.gpu)
    for toleration in needs.all_tolerations:
        _tolerate(task, toleration)
    for key, value in needs.node_selector.items():
        kubernetes.add_node_selector(task, key, value)
    if required := needs.node_affinity.required:
        kubernetes.add_node_affinity(task, [rule.to_kubernetes() for rule in required])
    for preference in needs.node_affinity.preferred:
        kubernetes.add_node_affinity(task, [preference.to_kubernetes()], weight=preference.weight)
    if needs.shared_memory_bytes:
        kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", "Memory", exact_size(needs.shared_memory_bytes))
    if needs.retries:
        task.set_retry(needs.retries, backoff_duration="10s")
    if needs.timeout_seconds:
        kubernetes.set_timeout(task, needs.timeout_seconds)
    return task


def settle_resources(task: PipelineTask, step_id: str, needs: StepResources) -> Grant:
    """Runs after the modifiers: completes what they began, and returns what the pod really gets."""
    final = task.container_spec.resources
    for kind in ("memory", "cpu"):
        request, limit = getattr(final, f"{kind}_request"), getattr(final, f"{kind}_limit")
        if limit and parse_quantity(request) > parse_quantity(limit):
            raise UserError(
                f"After the modifiers, {step_id} requests {request} of {kind} and is limited to {limit}, which "
                "Kubernetes refuses. Set both in the modifier, or set the amount in the resources file."
            )
    gpu = 0 if final.accelerator_type == DISK else int(final.accelerator_count or 0)
    if gpu:
        final.accelerator_type = final.accelerator_type or needs.gpu_type  # Kubeflow ignores a count with no type.
        tolerated = [entry.get("key") for entry in task.platform_config["kubernetes"].get("tolerations", [])]
        if final.accelerator_type not in tolerated:
            _tolerate(task, Toleration(key=final.accelerator_type, operator="Exists", effect="NoSchedule"))
    if needs.scratch_bytes:
        _reserve_scratch(task, needs.scratch_bytes, has_gpu=bool(gpu))
    return Grant(math.ceil(parse_quantity(final.cpu_request) * 1000), int(parse_quantity(final.memory_limit)), gpu)


def _tolerate(task: PipelineTask, toleration: Toleration) -> None:
    kubernetes.add_toleration(task, **toleration.model_dump())


def _reserve_scratch(task: PipelineTask, size: int, has_gpu: bool) -> None:
    """Kubeflow has no field for disk. It does turn its one accelerator into a limit of any name."""
    if has_gpu:
        kubernetes.add_ephemeral_volume(task, "scratch", SCRATCH, ["ReadWriteOnce"], exact_size(size))
        task.set_env_variable("TMPDIR", SCRATCH)
    else:
        task.set_accelerator_type(DISK).set_accelerator_limit(size)
