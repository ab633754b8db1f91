"""Pods built from the compiled package go to a real API server and scheduler."""

import pytest

from tests.kubeflow.helpers import compile_pipeline, compile_template, make_project
from tests.kubeflow.toy import toy_pipeline
from tests.services.kubernetes import GPU_TAINT

pytestmark = pytest.mark.services

# What a managed 2-core, 8 GB node leaves for pods.
SMALL = {"cpu": "1930m", "memory": "5800Mi"}


def landing(cluster, package):
    verdicts = {step: cluster.submit(package.pod(step)) for step in package.steps}
    return {step: verdict.node or f"{verdict.status}: {verdict.message}" for step, verdict in verdicts.items()}


def add_gpu_node(cluster):
    # Roomy, so that the scheduler would choose it for every pod that it may.
    cluster.add_node("gpu", cpu="31", memory="120Gi", gpu=1, taints=[GPU_TAINT])


def test_by_default_every_pod_binds_on_a_small_node(cluster, tmp_path):
    cluster.add_node("small", **SMALL)
    add_gpu_node(cluster)
    package = compile_template(tmp_path)
    assert landing(cluster, package) == dict.fromkeys(package.steps, "small")


def test_with_the_gpu_profile_trainer_alone_binds_to_the_tainted_node(cluster, tmp_path):
    cluster.add_node("small", **SMALL)
    package = compile_template(tmp_path, profile="gpu,spot", s3_secret="s3", pull_secret="registry")
    assert landing(cluster, package)["Trainer"].startswith("pending")
    add_gpu_node(cluster)
    assert landing(cluster, package) == dict.fromkeys(package.steps, "small") | {"Trainer": "gpu"}


def test_scratch_selectors_affinity_and_tolerations_steer_the_scheduler(cluster, tmp_path):
    taint = {"key": "dedicated", "value": "ml", "effect": "NoExecute"}
    cluster.add_node("roomy", cpu="31", memory="120Gi")
    cluster.add_node("disk", **SMALL, **{"ephemeral-storage": "500Gi"})
    cluster.add_node("zone", **SMALL, labels={"zone": "b"})
    cluster.add_node("dedicated", **SMALL, labels={"pool": "ml"}, taints=[taint])
    package = compile_pipeline(
        make_project(tmp_path / "project"),
        toy_pipeline(),
        Read={"scratch": "100Gi"},
        Train={"node_selector": {"pool": "ml"}, "tolerations": [taint | {"tolerationSeconds": 60}], "timeout": "1h"},
        Judge={"node_affinity": {"required": [{"key": "zone", "values": ["b"]}]}, "shared_memory": "0.5Gi"},
    )
    assert landing(cluster, package).items() >= {("Read", "disk"), ("Train", "dedicated"), ("Judge", "zone")}
