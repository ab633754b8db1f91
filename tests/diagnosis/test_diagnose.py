"""The statuses and messages are in the words of the kubelet, the scheduler and each server."""

from pathlib import Path

import pytest

from pipefit.resources import GI, StepResources
from tests.cluster.helpers import DEDICATED, GPU, device_plugin, kubeflow_pod, limit_range, pipefit, save
from tests.services.kubernetes import node, pod

RESOURCES = """\
components:
  Trainer:
    cpu: 1
    memory: 2Gi
profiles:
  gpu:
    Trainer: {gpu: 1, memory: 6Gi}
"""
TIMES = {"startedAt": "2026-05-01T10:00:00Z", "finishedAt": "2026-05-01T10:00:41Z"}
NODE_LOW = "The node was low on resource: {}. Threshold quantity: 100Mi, available: 53420Ki. "


@pytest.fixture
def diagnose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pipeline").mkdir()
    Path("pipeline/resources.yaml").write_text(RESOURCES)

    def diagnose(*objects, log=None, options=()):
        if log:
            Path("log").write_text(log)
        saved = save(Path("pod.json"), *objects)
        return pipefit("diagnose", "--file", saved, *(["--logs", "log"] if log else []), *options).output

    return diagnose


def trainer(memory=2 * GI, gpu=0):
    return kubeflow_pod(StepResources(1000, memory, gpu))


def placed(manifest, phase="Failed", **status):
    manifest["spec"]["nodeName"] = "small"
    return manifest | {"status": {"phase": phase, **status}}


def ended(manifest, code, reason="Error", container="main", **status):
    state = {"terminated": {"exitCode": code, "reason": reason, **TIMES}}
    return placed(manifest, containerStatuses=[{"name": container, "state": state}], **status)


def pending(manifest, message):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return manifest | {"status": {"phase": "Pending", "conditions": [condition]}}


def event(reason, message, kind="Pod", name="step", at=TIMES["finishedAt"]):
    about = {"kind": kind, "name": name}
    return {"kind": "Event", "reason": reason, "message": message, "involvedObject": about, "lastTimestamp": at}


def test_oom_killed_at_its_limit_names_the_line(diagnose):
    assert diagnose(ended(trainer(), 137, "OOMKilled")).splitlines()[:3] == [
        "Trainer (pod step) ran out of memory: it was OOMKilled at its limit of 2Gi, after 41 s.",
        "Raise its memory request and limit above 2Gi.",
        "Change components.Trainer.memory in pipeline/resources.yaml:4, "
        "or run `pipefit tune --endpoint ENDPOINT --write`.",
    ]


def test_the_way_to_rerun_keeps_the_pods_image_and_profile(diagnose):
    killed, image = ended(trainer(6 * GI, gpu=1), 137, "OOMKilled"), "me/detector@sha256:" + "ab" * 32
    killed["spec"]["containers"][-1]["image"] = image
    output = diagnose(killed)
    assert "`pipefit tune --profile gpu --endpoint ENDPOINT --write`" in output
    assert f"PIPEFIT_IMAGE={image} PIPEFIT_PROFILE=gpu tfx pipeline update" in output


def test_the_profile_is_told_from_the_pod(diagnose):
    output = diagnose(ended(trainer(6 * GI, gpu=1), 137, "OOMKilled"))
    assert "profiles.gpu.Trainer.memory in pipeline/resources.yaml:7" in output


def test_a_pod_that_did_not_get_what_the_file_says(diagnose):
    assert "already says 2Gi, which this pod did not get" in diagnose(ended(trainer(GI // 2), 137, "OOMKilled"))


def test_a_broken_resources_file_does_not_hide_the_diagnosis(diagnose):
    Path("pipeline/resources.yaml").write_text(RESOURCES.replace("2Gi", "2GB"))
    output = diagnose(ended(trainer(), 137, "OOMKilled"))
    assert "Write 2Gi" in output
    assert "OOMKilled at its limit" in output


def test_argos_container_is_not_blamed_on_the_resources_file(diagnose):
    output = diagnose(ended(trainer(), 137, "OOMKilled", container="kfp-launcher"))
    assert "kfp-launcher, that ran out of memory: it was OOMKilled at its limit of 256Mi" in output
    assert "resources.yaml" not in output


def test_the_request_less_pod_killed_on_a_small_node(diagnose):
    node_oom = event("SystemOOM", "System OOM encountered, victim process: python, pid: 7", "Node", "small")
    usage = "Container main was using 2621440Ki, request is 0, has larger consumption of memory. "
    killed = diagnose(ended(pod("gen"), 137, "OOMKilled"))
    unmarked = diagnose(ended(pod("gen"), 137), node_oom)
    evicted = diagnose(ended(pod("gen"), 137, "ContainerStatusUnknown") | {"status": evicted_status("memory", usage)})

    for output in (killed, unmarked, evicted):
        assert "its node small ran out of memory" in output
        assert "no memory request" in output
        assert "Give it a memory request" in output
    assert "was using 2.5Gi" in evicted


def evicted_status(resource, detail=""):
    return {"phase": "Failed", "reason": "Evicted", "message": NODE_LOW.format(resource) + detail}


def test_a_limit_that_came_from_a_limit_range(diagnose):
    defaulted = pod("gen", limits={"memory": "512Mi"})
    note = "LimitRanger plugin set: cpu, memory request for container main; cpu, memory limit for container main"
    defaulted["metadata"]["annotations"] = {"kubernetes.io/limit-ranger": note}
    assert "default of the namespace's LimitRange" in diagnose(ended(defaulted, 137, "OOMKilled"))


def test_a_request_of_1gi_under_a_default_limit_of_512mi(diagnose):
    defaults = limit_range({"type": "Container", "default": {"memory": "512Mi"}})
    output = diagnose(pod("gen", {"memory": "1Gi"}), defaults)

    assert "requests 1Gi of memory and sets no limit, so it gets the LimitRange's default limit of 512Mi" in output
    assert "memory limit of 1Gi or more" in output


@pytest.mark.parametrize(
    ("status", "words", "field"),
    [
        (evicted_status("ephemeral-storage"), "its node ran out of disk", "scratch"),
        (evicted_status("memory"), "stayed inside its own request", "retries"),
        (
            {"reason": "Evicted", "message": "Pod ephemeral local storage usage exceeds the total limit of containers"},
            "passed its own disk limit",
            "scratch",
        ),
        ({"reason": "Evicted", "message": "The node had condition: [DiskPressure]. "}, "turned away", "retries"),
        ({"reason": "DeadlineExceeded"}, "time limit", "timeout"),
        ({"reason": "Terminated"}, "node shut down", "retries"),
        ({"reason": "OutOfcpu"}, "turned away", "retries"),
        *(
            ({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}]}, words, "retries")
            for reason, words in [("PreemptionByScheduler", "preempted"), ("EvictionByEvictionAPI", "drained")]
        ),
    ],
)
def test_exit_137_with_another_cause_never_asks_for_memory(diagnose, status, words, field):
    manifest = ended(trainer(), 137)
    manifest["status"] |= status
    output = diagnose(manifest)

    assert words in output
    assert f"components.Trainer.{field} in pipeline/resources.yaml:2" in output
    assert "Trainer.memory" not in output


def test_exit_137_from_a_probe_a_deletion_or_nothing_known(diagnose):
    probe = event("Killing", "Container main failed liveness probe, will be restarted")
    long_ago = event("SystemOOM", "System OOM encountered", "Node", "small", at="2026-05-01T09:00:00Z")
    deleted = ended(trainer(), 137)
    deleted["metadata"]["deletionTimestamp"] = TIMES["finishedAt"]

    assert "failed its health probe, and not for memory" in diagnose(ended(trainer(), 137), probe)
    assert "deleted or its run was stopped" in diagnose(deleted)
    assert "Do not raise its memory" in diagnose(ended(trainer(), 137), long_ago)


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("F0501 main.go:49] failed to execute component: signal: killed", "probably ran out of memory"),
        ("OOM when allocating tensor with shape[8] on /device:GPU:0", "ran out of GPU memory"),
        ("OSError: [Errno 28] No space left on device", "filled a disk"),
        ("\x1b]0;title\x07\x1b[31mKeyError: 'label'", "Nothing points to its resources.\n  > ]0;titleKeyError"),
    ],
)
def test_exit_1_is_read_with_the_log(diagnose, log, words):
    assert words in diagnose(ended(trainer(), 1), log=log)


def test_pending_by_the_schedulers_message_alone(diagnose):
    message = (
        f"0/3 nodes are available: 1 Insufficient {GPU}, 1 node(s) had untolerated taint {{dedicated: ml}}, 1 node(s) "
        "had untolerated taint {node-role.kubernetes.io/control-plane: }. preemption: 0/3: 1 Insufficient memory."
    )
    output = diagnose(pending(trainer(gpu=1), message))

    assert output.count("add the toleration") == 2  # One for the step, one for the plugin; none for the control plane.
    assert "{key: dedicated, operator: Equal, value: ml}" in output
    assert "keeps the device plugin off it" in output
    assert "of memory" not in output


def test_pending_with_the_nodes_at_hand(diagnose):
    hidden = node("gpu-1", memory="16Gi", taints=[DEDICATED])
    output = diagnose(pending(trainer(gpu=1), "0/1 nodes are available"), hidden, device_plugin())
    assert "kubectl -n kube-system patch daemonset" in output


def test_waiting_on_quota(diagnose):
    refusal = 'pods "p-1" is forbidden: exceeded quota: team, requested: cpu={}, used: cpu=3, limited: cpu=4'
    steps = {"a": {"message": refusal.format("1500m")}, "b": {}}
    workflow = {"kind": "Workflow", "metadata": {"name": "p"}, "status": {"nodes": steps}}
    gated = pod("step", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]) | {"status": {"phase": "Pending"}}

    assert "Pod p-1 is waiting on ResourceQuota team" in diagnose(workflow)
    assert "can never be created" in diagnose(event("FailedCreate", f"Error creating: {refusal.format(5)}", "Job"))
    assert "Kueue has not admitted it" in diagnose(gated)


BOOT = (
    "[2026-05-01 10:00:00 +0000] [1] [INFO] Starting gunicorn\n[2026-05-01 10:00:00 +0000] Booting worker with pid: 8\n"
)
SIGKILL = "[ERROR] Worker (pid:8) was sent SIGKILL! Perhaps out of memory?\n"


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (BOOT + SIGKILL, "got SIGKILL"),
        ("[W 260501 process:153] child 0 (pid 83) killed by signal 9, restarting\n" * 3, "lost a worker 3 times"),
        (BOOT + "[CRITICAL] WORKER TIMEOUT (pid:8)\n" + SIGKILL, "for being slow, not for memory"),
        ("child 0 (pid 83) killed by signal 11, restarting", "crashed"),
        ("INFO:     Child process [8] died", "gives no cause"),
        (BOOT + "[2026-05-01 10:07:00 +0000] Booting worker with pid: 9", "gives no cause"),
        (BOOT + "Autorestarting worker\n[2026-05-01 10:07:00 +0000] Booting worker with pid: 9", "show no fault"),
        (BOOT + BOOT.replace("10:00", "11:00"), "show no fault"),
        (None, "give that with --logs"),
    ],
)
def test_a_worker_that_restarts_inside_a_living_container(diagnose, log, words):
    assert words in diagnose(placed(pod("server", limits={"memory": "2Gi"}), "Running"), log=log)


def test_a_crash_loop_is_read_from_the_last_state(diagnose):
    status = {
        "name": "main",
        "restartCount": 4,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
    }
    output = diagnose(placed(pod("server", limits={"memory": "2Gi"}), "Running", containerStatuses=[status]))
    assert "OOMKilled at its limit of 2Gi. It has been restarted 4 times." in output


def test_an_image_that_cannot_be_pulled(diagnose):
    status = {"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    assert "pull secret" in diagnose(placed(trainer(), "Pending", containerStatuses=[status]))


def test_choosing_the_pod(diagnose):
    pods = placed(pod("good"), "Succeeded"), ended(pod("bad"), 1)
    assert "holds 2 pods" in diagnose(*pods)
    assert "nothing went wrong" in diagnose(*pods, options=["pod/good"])
    assert "holds no pod other" in diagnose(*pods, options=["other"])
    assert pipefit("diagnose").exit_code == 2
