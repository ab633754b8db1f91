"""`plan` against the real API server and scheduler, on seeded random pairs of cluster and step."""

import dataclasses
import random
from collections import Counter

import pytest

from pipefit.cluster.collect import LiveCluster
from pipefit.cluster.fit import Verdict, fit_pod, step_pod
from pipefit.cluster.obstacles import Resize, Tolerate
from pipefit.cluster.plan import live_cluster
from pipefit.resources import GI, MI, NodeAffinity, NodeRequirement, StepResources, Toleration
from tests.cluster.helpers import GPU, argo_settings, kubeflow_pod, limit_range, owned_by
from tests.services.kubernetes import node, pod

pytestmark = pytest.mark.services

PAIRS = 500
LABELS = {"pool": ["a", "b", "c"], "zone": ["x", "y"], "generation": ["3", "4", "05", "new"]}
TAINTS = [("dedicated", "ml"), ("dedicated", "db"), ("spot", ""), (GPU, "present")]
EFFECTS = ["NoSchedule", "NoSchedule", "NoExecute", "PreferNoSchedule"]
PASSING = ["node.kubernetes.io/disk-pressure", "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"]
# Few and round, so that exact fits are common.
CPUS = ["100m", "250m", "500m", "1", "1500m", "2"]
SIZES = ["128Mi", "256Mi", "512Mi", "1Gi", "1G", "1.5Gi", "2Gi"]
ATTRIBUTES = {"cpu": "cpu_millis", "memory": "memory_bytes", "gpu": "gpu", "scratch": "scratch_bytes"}
QUOTAS = {
    "requests.cpu": ["1", "2", "4"],
    "cpu": ["1500m", "8"],
    "limits.cpu": ["2", "8"],
    "requests.memory": ["2Gi", "4Gi", "8Gi"],
    "memory": ["3Gi", "16G"],
    "limits.memory": ["4Gi", "8Gi"],
    f"requests.{GPU}": ["0", "1", "4"],
    f"limits.{GPU}": ["0"],
    "requests.ephemeral-storage": ["1Gi", "100Gi"],
    "pods": ["2", "10"],
    "count/pods": ["5"],
    "services": ["0"],
}


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, choices, probability):
        return {key: self.choice(values) for key, values in choices.items() if self.chance(probability)}

    def node(self, name):
        taints = {(key, self.choice(EFFECTS)): value for key, value in TAINTS if self.chance(0.1)}
        if self.chance(0.08):
            taints[self.choice(PASSING), self.choice(EFFECTS)] = ""
        made = node(
            name,
            cpu=self.choice(["940m", "2", "2", "2", "2500m", "3920m"]),
            memory=self.choice(["2Gi", "2800Mi", "4Gi", "6021340Ki", "8G"]),
            gpu=self.choice([0, 0, 1, 2]),
            pods=self.choice([2, 3, 110, 110, 110]),
            labels=self.some(LABELS, 0.8),
            taints=[{"key": key, "value": value, "effect": effect} for (key, effect), value in taints.items()],
        )
        made["spec"]["unschedulable"] = self.chance(0.05)
        return made

    def tenant(self, name, host):
        amounts = {"cpu": CPUS, "memory": SIZES}
        limits = {GPU: "1"} if GPU in host["status"]["allocatable"] and self.chance(0.3) else {}
        asked = self.some(amounts, 0.9)
        made = pod(name, *((None, asked | limits) if self.chance(0.2) else (asked, limits)))
        made["spec"]["nodeName"] = host["metadata"]["name"]
        made["spec"]["initContainers"] = [
            {"name": f"init-{index}", "image": "none", "resources": {"requests": self.some(amounts, 0.7)}}
            | ({"restartPolicy": "Always"} if self.chance(0.5) else {})
            for index in range(self.choice([0, 0, 0, 1, 2]))
        ]
        return owned_by(self.choice(["DaemonSet", "Job", "Job", "Job", "ReplicaSet"]), made)

    def limits(self):
        container = {
            "type": "Container",
            "min": self.some({"cpu": ["50m", "100m"], "memory": ["64Mi", "128Mi"]}, 0.2),
            "defaultRequest": self.some({"cpu": ["100m", "250m"], "memory": ["128Mi", "256Mi"]}, 0.8),
            "default": self.some({"cpu": ["500m", "1", "2", "2"], "memory": ["256Mi", "512Mi"]}, 0.6),
            "max": self.some({"cpu": ["2", "3"], "memory": ["1Gi", "2Gi", "4Gi"]}, 0.3),
        }
        if self.chance(0.15):
            container["defaultRequest"]["ephemeral-storage"] = self.choice(["1Gi", "30Gi"])
        if self.chance(0.2) and "cpu" not in container["max"]:
            container["maxLimitRequestRatio"] = {"cpu": self.choice(["4", "5", "10"])}
        whole = {
            "type": "Pod",
            "min": self.some({"cpu": ["500m"], "memory": ["1Gi"]}, 0.3),
            "max": self.some({"cpu": ["2", "4"], "memory": ["2Gi", "4Gi"]}, 0.5),
        }
        return limit_range(*([container, whole] if self.chance(0.3) else [container]))

    def quota(self):
        hard = self.some(QUOTAS, 0.2) or {"pods": "3"}
        used = {name: self.choice([amount, "1"]) for name, amount in hard.items() if self.chance(0.25)}
        scope = {}
        if self.chance(0.4) and not hard.keys() & {"services", "requests.ephemeral-storage"}:
            priority = {"scopeName": "PriorityClass", "operator": self.choice(["In", "NotIn"]), "values": ["high"]}
            scopes = [self.choice(["Terminating", "NotTerminating", "NotBestEffort"])]
            scope = self.choice([{"scopes": scopes}, {"scopeSelector": {"matchExpressions": [priority]}}])
        return {"hard": hard, "used": used, **scope}

    def toleration(self):
        key, value = self.choice(TAINTS)
        match = self.choice(
            [{"key": key, "value": value}] * 3 + [{"key": key, "operator": "Exists"}] * 3 + [{"operator": "Exists"}]
        )
        return Toleration(effect=self.choice(["", "", "NoSchedule", "NoExecute"]), **match)

    def requirement(self):
        operator = self.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        if operator in ("Gt", "Lt"):
            return NodeRequirement(key="generation", operator=operator, values=[self.choice("345")])
        key = self.choice(list(LABELS))
        return NodeRequirement(
            key=key, operator=operator, values=self.sample(LABELS[key], 2) if "In" in operator else []
        )

    def step(self):
        gpu = self.choice([0] * 9 + [1, 1, 2])
        return StepResources(
            cpu_millis=self.choice([50, 250, 500, 940, 1000, 1000, 1500, 2000]),
            memory_bytes=self.choice([128, 512, 1024, 1024, 1536, 1536, 2048, 2048, 2800, 4096]) * MI,
            gpu=gpu,
            scratch_bytes=self.choice([1, 40, 50]) * GI if not gpu and self.chance(0.15) else None,
            tolerations=tuple(self.toleration() for _ in range(self.choice([0, 1, 2]))),
            node_selector=self.some(LABELS, 0.06),
            node_affinity=NodeAffinity(
                required=[self.requirement() for _ in range(self.choice([0, 0, 0, 0, 1, 1, 2]))]
            ),
            timeout_seconds=self.choice([None, 600]),
        )


class Scene:
    """One random cluster, set up on the real servers."""

    def __init__(self, cluster, dice):
        cluster.reset()
        self.cluster, self.namespace = cluster, cluster.new_namespace()
        self.nodes = [dice.node(f"node-{index}") for index in range(dice.randint(1, 3))]
        self.leavers = []
        for host in self.nodes:
            cluster.create(host)
            for index in range(dice.choice([0, 1, 2, 2])):
                tenant = cluster.create(dice.tenant(f"{host['metadata']['name']}-{index}", host))
                path = f"/api/v1/namespaces/default/pods/{tenant['metadata']['name']}"
                if dice.chance(0.1):
                    cluster.request("PATCH", f"{path}/status", {"status": {"phase": "Succeeded"}})
                elif tenant["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet":
                    self.leavers.append(path)
        self.limits = dice.limits() if dice.chance(0.3) else None
        self.quota = dice.quota() if dice.chance(0.25) else None
        self._set_rules(self.quota)

    def _set_rules(self, quota):
        if self.limits:
            self.cluster.create(self.limits, self.namespace)
        if quota:
            self.cluster.add_quota(self.namespace, **quota)

    def submit(self, step):
        verdict = self.cluster.submit(kubeflow_pod(step), self.namespace)
        if self.quota and verdict.status != "refused":  # No controller gives back what the pod used.
            self.namespace = self.cluster.new_namespace()
            self._set_rules(self.quota)
        return verdict

    def let_time_pass(self):
        """Other work ends, the quota empties, and nodes recover."""
        for path in self.leavers:
            self.cluster.request("DELETE", f"{path}?gracePeriodSeconds=0")
        for host in self.nodes:
            taints = [taint for taint in host["spec"]["taints"] if taint["key"] not in PASSING]
            if host["spec"]["unschedulable"] or taints != host["spec"]["taints"]:
                self.cluster.change_node(host["metadata"]["name"], taints=taints, unschedulable=False)
        if self.quota:
            self.quota, self.namespace = {**self.quota, "used": {}}, self.cluster.new_namespace()
            self._set_rules(self.quota)


def changed(step, fix):
    """The step after a user has followed the advice."""
    for change in fix:
        if isinstance(change, Resize):
            update = {ATTRIBUTES[change.field]: change.new}
        elif isinstance(change, Tolerate):
            update = {"tolerations": (*step.tolerations, Toleration(**change.taint.toleration()))}
        elif change.field == "node_selector":
            update = {"node_selector": {key: value for key, value in step.node_selector.items() if key != change.key}}
        else:
            kept = [rule for rule in step.node_affinity.required if rule.key != change.key]
            update = {"node_affinity": NodeAffinity(required=kept)}
        step = dataclasses.replace(step, **update)
    return step


@pytest.mark.timeout(1800)
def test_plan_agrees_with_the_api_server_and_the_scheduler(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    live = LiveCluster()
    seen, disagreements = Counter(), []
    with argo_settings(cluster):
        for seed in range(PAIRS):
            dice = Dice(seed)
            scene, step = Scene(cluster, dice), dice.step()
            collected = live_cluster(live, scene.namespace)
            fit = fit_pod(step_pod(step, collected), collected)
            fix = next((pool.fix for pool in fit.pools if pool.fix), [])

            now = scene.submit(step)
            checks = {"admission": (now.status == "refused") == bool(fit.refusals)}
            if now.status == "bound":
                real = Verdict.FITS
                checks["node"] = any(now.node in pool.nodes for pool in fit.pools if pool.verdict == Verdict.FITS)
            else:
                if fix and fit.verdict == Verdict.WAIT:
                    checks["advice"] = scene.submit(changed(step, fix)).status == "bound"
                scene.let_time_pass()
                real = Verdict.WAIT if scene.submit(step).status == "bound" else Verdict.NEVER
                if fix and fit.verdict == Verdict.NEVER:
                    checks["advice"] = scene.submit(changed(step, fix)).status == "bound"
            checks["verdict"] = fit.verdict == real
            seen.update([real.name, now.status, *checks.keys() & {"advice"}])
            disagreements += [(seed, name, fit.verdict, now.message, fix) for name, ok in checks.items() if not ok]

    print(dict(seen))
    assert disagreements == []
    assert min(seen[outcome] for outcome in ("FITS", "WAIT", "NEVER", "pending", "refused", "advice")) >= PAIRS // 10
