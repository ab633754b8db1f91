"""What the compiler tells a pod, and the names on which the two agree."""

import json
import re
from typing import Any

from pydantic import BaseModel, ConfigDict

from pipefit.steps.step import Step

APP = "/app"
STORE_KEYS = "/var/run/secrets/pipefit/store"  # Where the secret of Kubeflow's own store is mounted.
DESTINATION = "push_destination"

# Outputs that we add to a step.
USAGE, SCORES = "pipefit_usage", "pipefit_scores"
# The probe's findings. They reach the other steps as parameters, and so become part of their cache keys.
IMAGE, FILES, BASELINE, ROOT = "pipefit_image", "pipefit_files", "pipefit_baseline", "pipefit_root"


class Job(BaseModel):
    """The first argument of a pod's command. All of it is in Kubeflow's cache key, so resources stay out."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    pipeline: str
    step: Step
    watched: dict[str, Step] = {}
    """For the probe: the steps that read outside files, by the output that takes their fingerprint."""
    pusher: Step | None = None
    """For the probe: the step in whose destination the baseline is."""
    finds_root: bool = False
    """For the probe: whether a serving folder may be in the cluster's own store."""
    fingerprints_image: bool = False
    checks_files: bool = False
    volumes: tuple[str, ...] = ()
    """For a pusher: the folders that outlive the pod."""
    pushes_baseline: bool = False
    """For a pusher: whether later runs look for their baseline in its destination."""
    cache_salt: str = ""
    """Stands for what can change a result and is not in Kubeflow's own key."""


def inert_json(value: Any) -> str:
    """JSON without `{{` or `$`, in which neither Argo, the launcher nor the kubelet finds anything to substitute."""
    return json.dumps(value, sort_keys=True).replace("$", r"\u0024").replace("{{", r"{\u007b")


def port(key: str) -> str:
    """A TFX input's or output's name, as Kubeflow allows it."""
    return re.sub(r"[^A-Za-z0-9]+", "_", key).strip("_")


def parameter_port(name: str) -> str:
    return f"parameter-{name}"  # `port` never gives a hyphen, so no input can have this name.


def input_ports(step: Step, key: str) -> list[str]:
    """Kubeflow connects an input to one output, so a union of channels becomes several inputs."""
    count = len(step.inputs[key].sources)
    return [port(key)] if count == 1 else [f"{port(key)}_{number}" for number in range(count)]


def is_pusher(step: Step) -> bool:
    return DESTINATION in step.properties or DESTINATION in step.parameters


def gives_verdict(step: Step) -> bool:
    return step.kind == "executor" and any(output.type.endswith(".ModelBlessing") for output in step.outputs.values())


def with_properties(step: Step, **properties: Any) -> Step:
    return step.model_copy(update={"properties": step.properties | properties})


def with_destination(step: Step, folder: str) -> Step:
    fields = json.loads(step.properties[DESTINATION]) | {"filesystem": {"base_directory": folder}}
    return with_properties(step, **{DESTINATION: json.dumps(fields, sort_keys=True)})
