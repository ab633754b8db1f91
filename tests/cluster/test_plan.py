import json
import socket
from pathlib import Path

import pytest

from tests.cluster.helpers import (
    ARGO_AS_SHIPPED,
    DEDICATED,
    daemon_set,
    device_plugin,
    limit_range,
    owned_by,
    pipefit,
    save,
)
from tests.services.kubernetes import GPU_TAINT, node, pod, write_kubeconfig

SHIPPED = Path(__file__).parents[2] / "pipeline/resources.yaml"
TOLERATES = "tolerations: [{key: dedicated, value: ml}]"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(trainer, *objects, options=()):
        Path("resources.yaml").write_text(f"components:\n  Trainer: {{{trainer}}}\n")
        return pipefit("plan", "--resources", "resources.yaml", "--nodes", save(Path("saved.json"), *objects), *options)

    return plan


def quota(hard, used=None, namespace="kubeflow"):
    about = {"name": "team", "namespace": namespace}
    return {"kind": "ResourceQuota", "metadata": about, "spec": {"hard": hard}, "status": {"used": used}}


def test_the_shipped_file_fits_a_small_node(tmp_path):
    result = pipefit("plan", "--resources", SHIPPED, "--nodes", save(tmp_path / "nodes.json", node("small")))
    assert result.exit_code == 0
    assert result.output.count(" fits ") >= 8
    assert "No Pods or DaemonSets were read" in result.output


def test_never_gives_each_pool_its_reason_and_smallest_change(plan):
    result = plan(
        "cpu: 1, memory: 8Gi",
        *(
            node(f"small-{index}", memory="6000Mi", labels={"cloud.google.com/gke-nodepool": "main"})
            for index in (1, 2)
        ),
        node("large", memory="64Gi", taints=[DEDICATED]),
        daemon_set("logs", {"memory": "200Mi"}),
    )

    assert result.exit_code == 1
    assert (
        """\
Trainer never fits:
  pool large (1 node): never fits
    - the taint dedicated=ml:NoSchedule is not tolerated
    To fit: add the toleration {key: dedicated, operator: Equal, value: ml, effect: NoSchedule} \
(components.Trainer.tolerations, resources.yaml:2)
  pool main (2 nodes): never fits
    - memory: needs 8Gi, and at most 5800Mi can be free; DaemonSets and static pods hold 200Mi of 6000Mi
    To fit: lower memory to 5800Mi (components.Trainer.memory, resources.yaml:2)
"""
        in result.output
    )
    assert "scaled to zero" in result.output


@pytest.mark.parametrize(("memory", "exit_code"), [("5800Mi", 0), ("5801Mi", 1)])
def test_a_daemon_set_and_its_pod_count_once(plan, memory, exit_code):
    its_pod = owned_by("DaemonSet", pod("logs-1", {"memory": "200Mi"}, nodeName="a"), "logs")
    its_pod["metadata"]["namespace"] = "kube-system"
    objects = node("a", memory="6000Mi"), daemon_set("logs", {"memory": "200Mi"}), its_pod
    assert plan(f"cpu: 1, memory: {memory}", *objects).exit_code == exit_code


def test_a_busy_or_cordoned_node_means_a_wait(plan):
    cordoned = node("b", cpu=8) | {"spec": {"unschedulable": True}}
    done = pod("done", {"cpu": "1"}, nodeName="a") | {"status": {"phase": "Succeeded"}}
    web = owned_by("ReplicaSet", pod("web", {"cpu": "1500m"}, nodeName="a"))
    result = plan("cpu: 1, memory: 1Gi", node("a", cpu=2), cordoned, web, done)

    assert result.exit_code == 0
    for words in ("must wait", "b is cordoned", "held by services", "To start now: lower cpu to 500m"):
        assert words in result.output


def test_a_run_whose_probe_fits_nowhere_never_fits(plan):
    result = plan(f"cpu: 1, memory: 1Gi, {TOLERATES}", node("a", taints=[DEDICATED]))

    assert result.exit_code == 1
    assert "DataProbe never fits" in result.output and "Trainer never fits" not in result.output
    assert "components.DataProbe.tolerations" in result.output and "such as Baseline" in result.output


def test_selector_and_affinity(plan):
    rules = "node_selector: {pool: big}, node_affinity: {required: [{key: zone, values: [x]}]}"
    output = plan(f"cpu: 1, memory: 1Gi, {rules}", node("a", labels={"pool": "small"})).output

    assert "wants pool=big, and the node has pool=small" in output
    assert "and remove zone from node_affinity" in output


@pytest.mark.parametrize("plugins", [[], [device_plugin("nvdp-nvidia-device-plugin")]])
def test_the_gpu_node_behind_a_custom_taint(plan, plugins):
    hidden = node("worker", labels={"nvidia.com/gpu.present": "true"}, taints=[DEDICATED, GPU_TAINT])
    result = plan(f"cpu: 1, memory: 1Gi, gpu: 1, {TOLERATES}", node("small"), hidden, *plugins)

    assert result.exit_code == 1
    assert "shows no GPU: the taint dedicated=ml:NoSchedule keeps NVIDIA's device plugin" in result.output
    assert f"patch daemonset {'nvdp-' if plugins else ''}nvidia-device-plugin" in result.output
    assert result.output.index("pool worker") < result.output.index("pool small")


def test_an_unseen_gpu_is_pointed_out_even_if_no_step_asks_for_one(plan):
    result = plan("cpu: 1, memory: 1Gi", node("small"), node("gpu-1", taints=[DEDICATED]))
    assert result.exit_code == 0
    assert "Note: Node gpu-1 in pool gpu-1 shows no GPU: the taint dedicated=ml" in result.output


def test_a_tainted_node_is_not_taken_for_a_gpu_node_without_a_sign(plan):
    objects = node("database", taints=[DEDICATED]), device_plugin()
    assert "device plugin" not in plan("cpu: 1, memory: 1Gi, gpu: 1", *objects).output
    assert "(if it has one)" in plan(f"cpu: 1, memory: 1Gi, gpu: 1, {TOLERATES}", *objects).output


def test_a_default_limit_does_not_cap_our_memory_but_does_cap_our_cpu(plan):
    defaults = limit_range({"type": "Container", "default": {"memory": "512Mi", "cpu": "500m"}})
    assert plan("cpu: 500m, memory: 1Gi", node("a"), defaults).exit_code == 0

    result = plan("cpu: 1, memory: 1Gi", node("a"), defaults)
    assert result.exit_code == 1
    assert "default limit of 500m" in result.output
    assert "To fit: lower cpu to 500m" in result.output


def test_quota(plan):
    step, host = "cpu: 1, memory: 3Gi", node("a")
    assert "must wait" in plan(step, host, quota({"requests.memory": "4Gi"}, {"requests.memory": "2Gi"})).output
    assert "To fit: lower memory to 2Gi" in plan(step, host, quota({"requests.memory": "2Gi"})).output

    two = quota({"pods": "0"}, namespace="theirs"), quota({"pods": "9"}, namespace="ours")
    assert "several namespaces: ours, theirs" in plan(step, host, *two).output
    assert [plan(step, host, *two, options=["-n", name]).exit_code for name in ("ours", "theirs")] == [0, 1]


def test_argos_own_containers_under_a_quota(plan):
    objects = "cpu: 1, memory: 1Gi", node("a"), quota({"requests.memory": "4Gi"})
    unknown, shipped = plan(*objects), plan(*objects, ARGO_AS_SHIPPED)
    configured = plan(*objects, ARGO_AS_SHIPPED | {"data": {"executor": "resources: {requests: {memory: 64Mi}}"}})

    assert (unknown.exit_code, shipped.exit_code, configured.exit_code) == (0, 1, 0)
    assert "Argo's settings were not seen" in unknown.output
    assert "missing from init, wait" in shipped.output


@pytest.mark.parametrize(
    "group",
    [
        "- name: {}\n  health:\n    cloudProviderTarget: {}\n    minSize: 0\n    maxSize: 3\n",
        "  Name: {}\n  Health: Healthy (ready=0 cloudProviderTarget={} (minSize=0, maxSize=3))\n",
    ],
)
def test_a_pool_scaled_to_zero_is_named(plan, group):
    status = group.format("main", 1) + group.format("zones/a/instanceGroups/gpu-grp", 0)
    autoscaler = {"kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status"}, "data": {"status": status}}
    assert "pools scaled to zero: gpu-grp." in plan("cpu: 1, memory: 1Gi, gpu: 1", node("a"), autoscaler).output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_ways_that_nodes_are_saved(tmp_path, encoding):
    kindless = {key: value for key, value in node("a").items() if key != "kind"}
    for content in (node("a"), [node("a")], {"kind": "NodeList", "items": [kindless]}):
        path = tmp_path / "nodes.json"
        path.write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
        assert "1 node in 1 pool" in pipefit("plan", "--resources", SHIPPED, "--nodes", path, "--nodes", path).output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("NAME STATUS\na Ready", "is not JSON"),
        ("3", "no Kubernetes objects"),
        ('{"items": [1]}', "no Kubernetes objects"),
        ('{"kind": "List", "items": []}', "holds no nodes"),
        (json.dumps(node("a", memory="4GB")), "Node a cannot be read at status.allocatable: '4GB'"),
    ],
)
def test_a_bad_file(tmp_path, content, message):
    (tmp_path / "nodes.json").write_text(content)
    result = pipefit("plan", "--resources", SHIPPED, "--nodes", tmp_path / "nodes.json")
    assert (result.exit_code, message in result.output) == (1, True)


def test_no_kubeconfig_a_broken_one_and_no_server(tmp_path, monkeypatch):
    kubeconfig = tmp_path / "kubeconfig"
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    monkeypatch.setenv("PIPEFIT_RESOURCES", str(SHIPPED))
    assert "there is no such file" in pipefit("plan").output

    kubeconfig.write_text("users: [{token: hunter2")
    assert "Cannot use the kubeconfig" in pipefit("plan").output
    assert "hunter2" not in pipefit("plan").output

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        write_kubeconfig(kubeconfig, f"http://127.0.0.1:{deaf.getsockname()[1]}", "token", kubeconfig)
        assert "Cannot reach the cluster test" in pipefit("plan").output
