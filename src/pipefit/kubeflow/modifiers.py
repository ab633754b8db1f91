"""Op modifiers: functions that take a step's `PipelineTask`, change its pod, and return it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kfp import kubernetes
from kfp.dsl import PipelineTask

from pipefit.errors import UserError
from pipefit.steps.step import Step
from pipefit.storage import MINIO_ACCESS_KEY, MINIO_ENDPOINT, MINIO_SECRET_KEY

Modifier = Callable[[PipelineTask, Step], PipelineTask | None]


@dataclass(frozen=True)
class ForSteps:
    """A class, so that the runner can refuse a name that is not in the pipeline."""

    step_ids: tuple[str, ...]
    modifiers: tuple[Modifier, ...]

    def __call__(self, task: PipelineTask, step: Step) -> PipelineTask:
        for modifier in self.modifiers if step.id in self.step_ids else ():
            modifier(task, step)
        return task


def for_steps(step_ids: str | Sequence[str], *modifiers: Modifier) -> Modifier:
    """Applies `modifiers` to the named steps only."""
    return ForSteps((step_ids,) if isinstance(step_ids, str) else tuple(step_ids), modifiers)


def environment(**variables: object) -> Modifier:
    """The values are written into the package. For a password or a key, use `secret_as_environment`."""

    def modify(task: PipelineTask, step: Step) -> PipelineTask:
        for name, value in variables.items():
            task.set_env_variable(name, str(value))
        return task

    return modify


def labels(values: Mapping[str, str]) -> Modifier:
    return _for_each(kubernetes.add_pod_label, values)


def annotations(values: Mapping[str, str]) -> Modifier:
    return _for_each(kubernetes.add_pod_annotation, values)


def _for_each(add: Callable[[PipelineTask, str, str], object], values: Mapping[str, str]) -> Modifier:
    def modify(task: PipelineTask, step: Step) -> PipelineTask:
        for name, value in values.items():
            add(task, name, str(value))
        return task

    return modify


def volume(claim: str, at: str) -> Modifier:
    """Mounts a PersistentVolumeClaim."""
    return lambda task, step: kubernetes.mount_pvc(task, _name(claim, "claim"), _mount_path(at))


def secret_as_files(secret: str, at: str) -> Modifier:
    return lambda task, step: kubernetes.use_secret_as_volume(task, _name(secret, "secret"), _mount_path(at))


def secret_as_environment(secret: str, **key_by_variable: str) -> Modifier:
    """As in `secret_as_environment("wandb", WANDB_API_KEY="key")`."""

    def modify(task: PipelineTask, step: Step) -> PipelineTask:
        for variable, key in key_by_variable.items():
            kubernetes.use_secret_as_env(task, _name(secret, "secret"), {key: variable})
        return task

    return modify


def pull_secrets(*secrets: str) -> Modifier:
    return lambda task, step: kubernetes.set_image_pull_secrets(task, [_name(one, "pull secret") for one in secrets])


def pull_policy(policy: Literal["Always", "IfNotPresent", "Never"]) -> Modifier:
    return lambda task, step: kubernetes.set_image_pull_policy(task, policy)


def image(reference: str) -> Modifier:
    """Another image, such as the GPU variant for Trainer."""
    return lambda task, step: task.set_container_image(reference)


def s3_access(
    secret: str | None = None,
    *,
    endpoint: str | None = None,
    region: str | None = None,
    access_key: str = "AWS_ACCESS_KEY_ID",
    secret_key: str = "AWS_SECRET_ACCESS_KEY",
) -> Modifier:
    """For s3:// addresses. `access_key` and `secret_key` are keys of the secret. Without one, the pod's role counts."""
    keys = {"AWS_ACCESS_KEY_ID": access_key, "AWS_SECRET_ACCESS_KEY": secret_key}
    return _store_access(secret, keys, {"AWS_ENDPOINT_URL": _endpoint(endpoint), "AWS_DEFAULT_REGION": region})


def minio_access(
    secret: str | None = None,
    *,
    endpoint: str | None = None,
    access_key: str = "accesskey",
    secret_key: str = "secretkey",
) -> Modifier:
    """For minio:// addresses, where the store or its secret is not the one that Kubeflow installs."""
    keys = {MINIO_ACCESS_KEY: access_key, MINIO_SECRET_KEY: secret_key}
    return _store_access(secret, keys, {MINIO_ENDPOINT: _endpoint(endpoint)})


def gcs_access(secret: str, *, key: str = "key.json") -> Modifier:
    """For gs:// addresses, from a service account's key file. Workload Identity needs no modifier."""
    folder = "/var/run/secrets/pipefit/gcs"
    return _in_turn(secret_as_files(secret, folder), environment(GOOGLE_APPLICATION_CREDENTIALS=f"{folder}/{key}"))


def _store_access(secret: str | None, keys: Mapping[str, str], settings: Mapping[str, str | None]) -> Modifier:
    given = environment(**{name: value for name, value in settings.items() if value})
    return _in_turn(given, secret_as_environment(secret, **keys)) if secret else given


def _in_turn(*modifiers: Modifier) -> Modifier:
    def modify(task: PipelineTask, step: Step) -> PipelineTask:
        for modifier in modifiers:
            modifier(task, step)
        return task

    return modify


def _endpoint(url: str | None) -> str | None:
    if url and not url.startswith(("http://", "https://")):
        raise UserError("The store's endpoint has no scheme. Begin it with http:// or https://.")
    return url


def _name(name: str, kind: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):  # Not quoted, since it may be the key itself.
        raise UserError(
            f"A modifier or a PIPEFIT_* variable gives a {kind} a name that Kubernetes does not allow. Give the name "
            "that `kubectl get` lists, of small letters, digits, - and ., and not a path or what a secret holds."
        )
    return name


def _mount_path(path: str) -> str:
    if not path.startswith("/"):
        raise UserError(f"A volume cannot be mounted at {path}. Give an absolute path, such as /mnt/data.")
    return path
