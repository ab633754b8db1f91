"""Builds a Kubeflow pipeline from steps: one container task for each, after a probe of the world outside."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kfp import dsl, kubernetes
from kfp.compiler import pipeline_spec_builder
from kfp.dsl import PipelineTask, pipeline_channel, pipeline_context, structures

from pipefit.errors import UserError
from pipefit.kubeflow import CLUSTER_ROOT, job
from pipefit.kubeflow.job import Job, inert_json, port
from pipefit.kubeflow.leaks import check_no_secrets
from pipefit.kubeflow.modifiers import Modifier, minio_access
from pipefit.kubeflow.pod_resources import apply_resources, settle_resources
from pipefit.kubeflow.portability import PodFiles, check_beam, check_code, check_script
from pipefit.names import DATA_PROBE, STEP_LABEL
from pipefit.resources import Resources
from pipefit.steps.grant import START_ENVIRONMENT
from pipefit.steps.outside_files import PATH_PROPERTIES, reads_outside_files
from pipefit.steps.step import LEGACY_KERAS, Parameter, Step
from pipefit.storage import MINIO_ACCESS_KEY

COMMAND = ["python", "-m", "pipefit.kubeflow.pod"]
PROBE = Step(id=DATA_PROBE, component="pipefit.DataProbe", executor="pipefit.kubeflow.pod.probe.probe")
STORE_SECRET = "mlpipeline-minio-artifact"
RETRY_WINDOW_SECONDS = 30 * 24 * 3600
_PARAMETER_TYPES = {"str": "String", "int": "Integer", "float": "Float"}
_ARTIFACT_TYPES = {"Examples": "Dataset", "Model": "Model", "PushedModel": "Model"}


@dataclass
class Compiler:
    name: str
    root: str | None
    image: str
    resources: Resources
    modifiers: Sequence[Modifier]
    project: Path
    cache: bool
    _tasks: dict[str, PipelineTask] = field(default_factory=dict)
    _parameters: dict[str, Parameter] = field(default_factory=dict)

    def compile(self, steps: Sequence[Step]) -> tuple[Any, Any]:
        """Returns the PipelineSpec and the PlatformSpec."""
        # `dsl.pipeline` would need a function with an argument for each parameter, and TFX allows `train-steps`.
        with pipeline_context.Pipeline(self.name) as graph:
            self._add_tasks(steps)
        graph.groups[0].name = "pipefit:root"  # No task can have this name.
        inputs = {
            name: structures.InputSpec(_PARAMETER_TYPES[given.type], given.default, optional=given.default is not None)
            for name, given in self._parameters.items()
        }
        interface = structures.ComponentSpec(self.name, structures.Implementation(), inputs=inputs)
        spec, platform = pipeline_spec_builder.create_pipeline_spec(graph, interface)
        spec.default_pipeline_root = self.root or ""
        for task in spec.root.dag.tasks.values():
            if task.HasField("retry_policy"):
                # The SDK caps this at an hour and Argo counts from the first start, so a long step would not retry.
                task.retry_policy.backoff_max_duration.seconds = RETRY_WINDOW_SECONDS
        return spec, platform

    def _add_tasks(self, steps: Sequence[Step]) -> None:
        pusher = _baseline_pusher(steps)
        watched = {f"{job.FILES}_{index}": step for index, step in enumerate(filter(reads_outside_files, steps))}
        looked_at = [*watched.values(), *filter(job.is_pusher, steps)]
        findings = [job.IMAGE, job.ROOT, job.BASELINE, *watched]
        probe = self._new_task(PROBE, self._runtime_inputs(looked_at), dict.fromkeys(findings, "String"))
        found, fingerprints = probe.outputs, {step.id: output for output, step in watched.items()}

        in_pod = {}
        for step in steps:
            inputs = {job.IMAGE: found[job.IMAGE]} | self._runtime_inputs([step])
            inputs |= {job.FILES: found[fingerprints[step.id]]} if step.id in fingerprints else {}
            inputs |= {job.ROOT: found[job.ROOT]} if job.is_pusher(step) else {}
            inputs |= {job.BASELINE: found[job.BASELINE]} if step.finds_baseline else {}
            inputs |= self._artifact_inputs(step) if step.kind == "executor" else {}
            task = self._new_task(step, inputs, _outputs(step))
            task.after(*(self._tasks[upstream] for upstream in step.after))
            in_pod[step.id] = _files_of(task, self.project).translate(step)
            reaches = [step, pusher] if step.finds_baseline and pusher else [step]
            self._finish(task, in_pod[step.id], reaches, pushes_baseline=step is pusher)

        for task in (probe, *(self._tasks[step.id] for step in steps if step.finds_baseline)):
            seen = [*(watched.values() if task is probe else ()), *([pusher] if pusher else [])]
            self._check_sees(task, seen)
        watched = {output: in_pod[step.id] for output, step in watched.items()}
        finds_root = any(CLUSTER_ROOT in step.serving_folder or job.DESTINATION in step.parameters for step in steps)
        pusher = pusher and in_pod[pusher.id]
        self._finish(probe, PROBE, looked_at, watched=watched, pusher=pusher, finds_root=finds_root)

    def _runtime_inputs(self, steps: Sequence[Step]) -> dict[str, Any]:
        inputs = {}
        for parameter in (parameter for step in steps for parameter in step.parameters.values()):
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", parameter.name):
                raise UserError(f"Kubeflow cannot name a parameter {parameter.name!r}. Use letters, digits, _ and -.")
            channel = pipeline_channel.create_pipeline_channel(parameter.name, _PARAMETER_TYPES[parameter.type])
            inputs[job.parameter_port(parameter.name)] = channel
        return inputs

    def _artifact_inputs(self, step: Step) -> dict[str, Any]:
        return {
            name: self._tasks[source.step].outputs[port(source.key)]
            for key, needed in step.inputs.items()
            for name, source in zip(job.input_ports(step, key), needed.sources, strict=True)
        }

    def _new_task(self, step: Step, inputs: dict[str, Any], outputs: dict[str, str]) -> PipelineTask:
        """Makes the task and lets the modifiers at it."""
        outputs = outputs | {job.USAGE: "system.Metrics@0.0.1"}
        component = structures.ComponentSpec(
            name=_task_name(step.id),
            implementation=structures.Implementation(structures.ContainerSpecImplementation(self.image, COMMAND)),
            inputs={name: structures.InputSpec(channel.channel_type) for name, channel in inputs.items()},
            outputs={name: structures.OutputSpec(kind) for name, kind in outputs.items()},
        )
        task = self._tasks[step.id] = PipelineTask(component, inputs).set_display_name(step.id)
        task.set_caching_options(self.cache and step is not PROBE and not job.is_pusher(step))
        kubernetes.add_pod_label(task, STEP_LABEL, re.sub(r"[^A-Za-z0-9_.-]", "-", step.id)[:63].strip("_.-"))
        kubernetes.add_pod_annotation(task, STEP_LABEL, step.id)
        apply_resources(task, self.resources.of(step.id))
        for modifier in self.modifiers:
            modifier(task, step)
        return task

    def _finish(self, task: PipelineTask, step: Step, reaches: Sequence[Step], **more: Any) -> None:
        """Writes the pod's command. `reaches` are the steps whose outside locations this pod opens."""
        container = task.container_spec
        variables = dict(container.env or {})
        check_code(step, self.project)
        check_script(step, self.project)
        check_beam(step)
        check_no_secrets(step, variables, task.platform_config["kubernetes"]["podMetadata"])
        self._declare_parameters(step)
        grant = settle_resources(task, step.id, self.resources.of(step.id))
        start = START_ENVIRONMENT | ({LEGACY_KERAS: "1"} if step.legacy_keras else {})
        container.env = dict(sorted((start | grant.environment() | (container.env or {})).items()))
        checkpoints_there = step.keeps_checkpoints and (not self.root or self.root.startswith("minio://"))
        if checkpoints_there or any(map(_may_use_kubeflows_store, reaches)):
            _lend_store_keys(task)
        _drop_newer_defaults(task)

        probe_image = self._tasks[DATA_PROBE].container_spec.image
        by_tag = "@sha256:" not in container.image
        if by_tag and "imagePullPolicy" not in task.platform_config["kubernetes"]:
            kubernetes.set_image_pull_policy(task, "Always")
        if step is PROBE or (by_tag and container.image != probe_image):
            task.set_caching_options(False)  # Nothing would notice a new image behind this tag.
        order = Job(
            pipeline=self.name,
            step=step,
            fingerprints_image=self.cache and by_tag and container.image == probe_image,
            checks_files=self.cache,
            volumes=tuple(_files_of(task, self.project).volumes) if job.is_pusher(step) else (),
            cache_salt=hashlib.sha256(inert_json([self.root, variables]).encode()).hexdigest()[:16],
            **more,
        )
        container.args = [
            inert_json(order.model_dump(mode="json", exclude_defaults=True)),
            dsl.PIPELINE_TASK_EXECUTOR_INPUT_PLACEHOLDER,
        ]

    def _declare_parameters(self, step: Step) -> None:
        for parameter in step.parameters.values():
            if self._parameters.setdefault(parameter.name, parameter) != parameter:
                raise UserError(
                    f"{step.id} and an earlier step give the runtime parameter {parameter.name} different types "
                    "or defaults. Share one RuntimeParameter, or use two names."
                )

    def _check_sees(self, helper: PipelineTask, steps: Sequence[Step]) -> None:
        name = next(step_id for step_id, task in self._tasks.items() if task is helper)
        for step in steps:
            try:
                _files_of(helper, self.project).translate(step)
            except UserError:
                raise UserError(
                    f"{name} reads what {step.id} has on a volume, and has no such volume. "
                    f'Add "{name}" to the steps that get the modifier.'
                ) from None


def _baseline_pusher(steps: Sequence[Step]) -> Step | None:
    """Kubeflow's metadata store is shared by all tenants, so the baseline can come only from a serving directory."""
    pushers = [step for step in steps if job.is_pusher(step)]
    for resolver in (step for step in steps if step.kind == "resolver" and not step.finds_transform_cache):
        if not resolver.finds_baseline:
            raise UserError(
                f"{resolver.id} resolves with {resolver.executor.rpartition('.')[2]}, which pipefit does not support "
                "on Kubeflow. Use LatestBlessedModelStrategy, or an Importer."
            )
        if len(pushers) != 1:
            raise UserError(
                f"On Kubeflow, {resolver.id} takes the baseline from Pusher's serving folder, and the pipeline has "
                f"{len(pushers)} such steps. Give it exactly one."
            )
    return pushers[0] if any(step.finds_baseline for step in steps) else None


def _task_name(step_id: str) -> str:
    """Argo wants a letter first, and Kubeflow keeps the ending -driver for its own tasks."""
    name = re.sub(r"[^a-z0-9]+", "-", step_id.lower()).strip("-")[:100]
    return name if re.match(r"[a-z]", name) and not name.endswith("-driver") else f"step-{name}-0"


def _outputs(step: Step) -> dict[str, str]:
    # The SDK refuses TFX's own type names. The pod takes the real types from its Job.
    kinds = {port(key): _ARTIFACT_TYPES.get(out.type.rpartition(".")[2]) for key, out in step.outputs.items()}
    kinds |= {job.SCORES: "Metrics"} if job.gives_verdict(step) else {}
    return {name: f"system.{kind or 'Artifact'}@0.0.1" for name, kind in kinds.items()}


def _files_of(task: PipelineTask, project: Path) -> PodFiles:
    def mounts(*kinds: str) -> list[str]:
        return [mount["mountPath"] for kind in kinds for mount in task.platform_config["kubernetes"].get(kind, [])]

    return PodFiles(project, mounts("pvcMount"), mounts("secretAsVolume", "configMapAsVolume"))


def _may_use_kubeflows_store(step: Step) -> bool:
    locations = [step.serving_folder, *(step.properties.get(key) or "" for key in PATH_PROPERTIES)]
    decided_later = step.parameters.keys() & {job.DESTINATION, *PATH_PROPERTIES}
    return bool(decided_later) or any(location.startswith(("minio://", CLUSTER_ROOT)) for location in locations)


def _lend_store_keys(task: PipelineTask) -> None:
    """The launcher reads this secret for itself alone. It is optional, since not every cluster has that store."""
    if MINIO_ACCESS_KEY in str(task.platform_config["kubernetes"]):
        return
    if STORE_SECRET in str(task.platform_config["kubernetes"].get("secretAsVolume")):  # It cannot be mounted twice.
        minio_access(STORE_SECRET)(task, PROBE)
    else:  # Before 2.15 a secret can be optional only as files.
        kubernetes.use_secret_as_volume(task, STORE_SECRET, job.STORE_KEYS, optional=True)


def _drop_newer_defaults(task: PipelineTask) -> None:
    """The SDK always writes `optional`, and Kubeflow 2.14 refuses to start a run with a field that it does not know."""
    for kind in ("secretAsEnv", "configMapAsEnv"):
        for source in task.platform_config["kubernetes"].get(kind, []):
            if not source.get("optional"):
                source.pop("optional", None)
