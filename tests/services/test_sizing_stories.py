"""`plan` and `diagnose` as users meet them, on what the real servers say. Only the kubelet's part is played."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from pipefit.cluster.plan import SAVE_COMMAND
from pipefit.resources import load_resources
from tests.cluster.helpers import DEDICATED, device_plugin, kubeflow_pod, limit_range, pipefit
from tests.services.kubernetes import pod, write_kubeconfig

pytestmark = pytest.mark.services


@pytest.fixture
def namespace(cluster, tmp_path, monkeypatch):
    name = cluster.new_namespace()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    monkeypatch.setenv("PIPEFIT_NAMESPACE", name)
    monkeypatch.setenv("PIPEFIT_RESOURCES", "resources.yaml")
    return name


def give_trainer(keys):
    Path("resources.yaml").write_text(f"components:\n  Trainer: {{{keys}}}\n")
    return load_resources("resources.yaml").of("Trainer")


def kubectl(command):
    program, *arguments = shlex.split(command)
    return subprocess.run([program, "--cache-dir=cache", *arguments], check=True, capture_output=True).stdout


def test_the_request_less_pod_killed_on_a_small_node(cluster, namespace):
    cluster.add_node("small", memory="2800Mi")
    assert cluster.submit(pod("gen"), namespace, keep=True).node == "small"
    killed = {"name": "main", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
    status = {"phase": "Failed", "containerStatuses": [killed]}
    cluster.request("PATCH", f"/api/v1/namespaces/{namespace}/pods/gen/status", {"status": status})
    Path("pod.json").write_bytes(kubectl(f"kubectl get pod gen -n {namespace} -o json"))

    live = pipefit("diagnose", "gen").output
    assert "its node small ran out of memory. It had no memory request" in live
    assert pipefit("diagnose", "--file", "pod.json").output == live

    # With the request stated, the mistake shows before anything runs.
    step = give_trainer("cpu: 1, memory: 8Gi")
    assert pipefit("plan").exit_code == 1
    assert cluster.submit(kubeflow_pod(step), namespace).status == "pending"


def test_the_gpu_node_behind_a_custom_taint(cluster, namespace, request):
    cluster.add_node("small")
    cluster.add_node("worker", labels={"nvidia.com/gpu.present": "true"}, taints=[DEDICATED])
    cluster.create(device_plugin(), "kube-system")
    plugin_path = "/apis/apps/v1/namespaces/kube-system/daemonsets/nvidia-device-plugin-daemonset"
    request.addfinalizer(lambda: cluster.request("DELETE", plugin_path))

    def plugin_on_worker():
        template = cluster.request("GET", plugin_path)["spec"]["template"]
        template["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "worker"}
        return cluster.submit(template).status

    step = give_trainer("cpu: 1, memory: 1Gi, gpu: 1, tolerations: [{key: dedicated, value: ml}]")
    assert plugin_on_worker() == "pending"
    assert cluster.submit(kubeflow_pod(step), namespace, keep=True).status == "pending"

    plan = pipefit("plan")
    Path("cluster.json").write_bytes(kubectl(SAVE_COMMAND))
    (fix,) = (line.strip() for line in plan.output.splitlines() if "patch daemonset" in line)
    assert plan.exit_code == 1
    assert fix in pipefit("plan", "--nodes", "cluster.json").output
    assert fix in pipefit("diagnose", "step").output

    kubectl(fix)
    assert plugin_on_worker() == "bound"
    gpu = {"nvidia.com/gpu": "1"}
    cluster.request("PATCH", "/api/v1/nodes/worker/status", {"status": {"capacity": gpu, "allocatable": gpu}})
    assert pipefit("plan").exit_code == 0


def refuse(cluster, namespace, manifest):
    """Submits a pod, and records the refusal as a Job's controller would."""
    verdict = cluster.submit(manifest, namespace, keep=True)
    assert verdict.status == "refused"
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "refusal-"},
        "involvedObject": {"kind": "Job", "name": "job", "namespace": namespace},
        "type": "Warning",
        "reason": "FailedCreate",
        "message": f"Error creating: {verdict.message}",
    }
    cluster.create(event, namespace)
    return pipefit("diagnose", manifest["metadata"]["name"]).output


def test_a_request_of_1gi_under_a_default_limit_of_512mi(cluster, namespace):
    cluster.add_node("small")
    cluster.create(limit_range({"type": "Container", "default": {"memory": "512Mi"}}), namespace)
    assert "gets the default of the namespace's LimitRange" in refuse(cluster, namespace, pod("gen", {"memory": "1Gi"}))

    # Our pods state their limit, so the default does not touch them.
    step = give_trainer("cpu: 1, memory: 1Gi")
    assert pipefit("plan").exit_code == 0
    stored = cluster.submit(kubeflow_pod(step), namespace).pod
    assert stored["spec"]["containers"][1]["resources"]["limits"] == {"memory": "1073741824"}


def test_refusals_by_a_quota(cluster, namespace):
    cluster.add_quota(namespace, {"requests.memory": "4Gi"}, used={"requests.memory": "3Gi"})

    assert "is waiting on ResourceQuota" in refuse(cluster, namespace, pod("waits", {"memory": "2Gi"}))
    assert "can never be created" in refuse(cluster, namespace, pod("never", {"memory": "5Gi"}))
    assert "Add a LimitRange" in refuse(cluster, namespace, pod("silent"))


def test_the_schedulers_own_words_are_understood_without_the_nodes(cluster, namespace):
    cluster.add_node("small", memory="2Gi")
    cluster.add_node("tainted", taints=[DEDICATED])
    Path("pod.json").write_text(json.dumps(cluster.submit(pod("gen", {"memory": "3Gi"}), namespace).pod))

    output = pipefit("diagnose", "--file", "pod.json").output
    assert "does not tolerate" in output
    assert "needs 3Gi of memory" in output


def test_a_wrong_login_namespace_or_pod(cluster, namespace, monkeypatch):
    give_trainer("cpu: 1, memory: 1Gi")
    assert "has no namespace absent" in pipefit("plan", "-n", "absent").output
    assert "holds no pod absent" in pipefit("diagnose", "absent").output
    assert "the cluster has no nodes" in pipefit("plan").output

    write_kubeconfig(Path("kubeconfig"), cluster.url, "expired", cluster.kubeconfig.parent / "certs/apiserver.crt")
    monkeypatch.setenv("KUBECONFIG", "kubeconfig")
    assert "The login was refused" in pipefit("plan").output


def test_every_page_is_read(cluster, namespace, monkeypatch):
    monkeypatch.setattr("pipefit.cluster.collect.PAGE_ITEMS", 2)
    give_trainer("cpu: 1, memory: 1Gi")
    for index in range(5):
        cluster.add_node(f"node-{index}")

    assert "5 nodes in 1 pool" in pipefit("plan").output


def test_a_user_who_may_see_only_their_own_pods(cluster, namespace, monkeypatch):
    give_trainer("cpu: 1, memory: 1Gi")
    cluster.add_node("small", memory="2Gi")
    cluster.submit(pod("gen", {"memory": "3Gi"}), namespace, keep=True)
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "reader"}}
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    binding = {
        "roleRef": {"kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "reader"}],
    }
    cluster.create({**rbac, "kind": "Role", "rules": rules}, namespace)
    cluster.create({**rbac, "kind": "RoleBinding", **binding}, namespace)
    cluster.create({**rbac, "apiVersion": "v1", "kind": "ServiceAccount"}, namespace)
    token = kubectl(f"kubectl create token reader -n {namespace}").decode().strip()
    write_kubeconfig(Path("kubeconfig"), cluster.url, token, cluster.kubeconfig.parent / "certs/apiserver.crt")
    monkeypatch.setenv("KUBECONFIG", "kubeconfig")

    assert "Forbidden. Ask for read access" in pipefit("plan").output
    assert "needs 3Gi of memory" in pipefit("diagnose", "gen").output
