"""A real Kubernetes control plane on loopback: etcd, kube-apiserver and kube-scheduler.

There is no kubelet and no controller manager, so pods are admitted and bound, and never started.
"""

import copy
import itertools
import json
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import urllib3

PATIENCE_SECONDS = 120
GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}


class Refused(Exception):
    """The API server answered with an error."""

    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Verdict:
    status: str  # "bound", "pending" (by the scheduler) or "refused" (by the API server)
    node: str | None = None
    message: str = ""
    pod: dict | None = None  # As the server holds it, with its defaults.


def node(name, cpu="1930m", memory="6Gi", gpu=0, labels=None, taints=(), pods=110, **allocatable):
    """A ready Node. `cpu` and `memory` are what is allocatable."""
    size = {"cpu": str(cpu), "memory": memory, "pods": str(pods), "ephemeral-storage": "40Gi", **allocatable}
    if gpu:
        size["nvidia.com/gpu"] = str(gpu)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": {"taints": list(taints)},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod(name, requests=None, limits=None, **spec):
    """A Pod with one container, `main`. `spec` takes further fields, such as nodeName or tolerations."""
    main = {"name": "main", "image": "none", "resources": {"requests": requests or {}, "limits": limits or {}}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [main], **spec}}


class Cluster:
    def __init__(self, url, token, certificate, kubeconfig):
        self.url = url
        self.certificate = certificate
        self.kubeconfig = kubeconfig
        self._headers = {"Authorization": f"Bearer {token}"}
        self._http = urllib3.PoolManager(ca_certs=str(certificate), retries=False, timeout=PATIENCE_SECONDS)
        self._serial = itertools.count()
        self._namespaces_with_pods = set()
        self._nodes_changed = True

    def request(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {**self._headers, "Content-Type": kind}
        reply = self._http.request(method, self.url + path, body=body and json.dumps(body), headers=headers)
        if reply.status >= 400:
            raise Refused(reply.status, json.loads(reply.data)["message"])
        return json.loads(reply.data)

    def create(self, manifest, namespace="default"):
        """Creates an object of any built-in kind. Unknown fields are refused, not dropped."""
        kind, version = manifest["kind"], manifest["apiVersion"]
        group = f"/apis/{version}" if "/" in version else f"/api/{version}"
        scope = "" if kind in ("Node", "Namespace") else f"/namespaces/{namespace}"
        self._nodes_changed |= kind == "Node"
        if kind == "Pod":
            self._namespaces_with_pods.add(namespace)
        return self.request("POST", f"{group}{scope}/{kind.lower()}s?fieldValidation=Strict", manifest)

    def add_node(self, name, **size_and_placement):
        return self.create(node(name, **size_and_placement))

    def change_node(self, name, **spec):
        self._nodes_changed = True
        return self.request("PATCH", f"/api/v1/nodes/{name}", {"spec": spec})

    def new_namespace(self):
        """Admission caches what a namespace holds, so give each LimitRange or quota a new one, before any pod."""
        name = f"test-{next(self._serial)}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return name

    def add_quota(self, namespace, hard, used=None, name="quota", **spec):
        """Also writes the status, as the absent controller would. Without it the quota refuses every pod."""
        manifest = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}}
        self.create({**manifest, "spec": {"hard": hard, **spec}}, namespace)
        status = {"hard": hard, "used": dict.fromkeys(hard, "0") | (used or {})}
        return self.request("PATCH", f"/api/v1/namespaces/{namespace}/resourcequotas/{name}/status", {"status": status})

    def submit(self, manifest, namespace="default", keep=False):
        """What becomes of a pod. It is deleted afterwards, so that the next has the room, unless `keep` is set."""
        if self._nodes_changed:
            self._let_scheduler_catch_up()
        manifest = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(manifest)}
        if not keep:
            manifest.setdefault("metadata", {})["name"] = f"pod-{next(self._serial)}"
        created = _wait_for(lambda: self._admit(manifest, namespace), "the quota's status")
        if isinstance(created, Refused):
            return Verdict("refused", message=str(created))
        path = f"/api/v1/namespaces/{namespace}/pods/{created['metadata']['name']}"
        verdict = _wait_for(lambda: self._verdict(path), "the scheduler's verdict")
        if not keep:
            self.request("DELETE", f"{path}?gracePeriodSeconds=0")
        return verdict

    def delete_pods(self, namespace):
        self.request("DELETE", f"/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")

    def reset(self):
        """Removes every pod and node."""
        while self._namespaces_with_pods:
            self.delete_pods(self._namespaces_with_pods.pop())
        self.request("DELETE", "/api/v1/nodes")
        self._nodes_changed = True

    def _admit(self, manifest, namespace):
        try:
            return self.create(manifest, namespace)
        except Refused as refusal:
            return None if "status unknown for quota" in str(refusal) else refusal

    def _verdict(self, path):
        held = self.request("GET", path)
        if held["spec"].get("nodeName"):
            return Verdict("bound", node=held["spec"]["nodeName"], pod=held)
        for condition in held["status"].get("conditions", []):
            if condition.get("reason") == "Unschedulable":
                return Verdict("pending", message=condition["message"], pod=held)
        return None

    def _let_scheduler_catch_up(self):
        # The scheduler hears of nodes in order. Once it binds a pod to the newest, it knows all the earlier changes.
        name = f"marker-{next(self._serial)}"
        self.add_node(name, cpu=0, memory="0", pods=1, taints=[{"key": name, "effect": "NoSchedule"}])
        marker = pod(name, nodeSelector={"kubernetes.io/hostname": name}, tolerations=[{"key": name}])
        self.create(marker, "kube-public")
        path = f"/api/v1/namespaces/kube-public/pods/{name}"
        _wait_for(lambda: self.request("GET", path)["spec"].get("nodeName"), "the scheduler")
        self.request("DELETE", f"/api/v1/nodes/{name}")
        self.request("PATCH", f"{path}/status", {"status": {"phase": "Succeeded"}})
        self._nodes_changed = False


def _wait_for(probe, what):
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.003
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def _server(folder, program, **flags):
    assert shutil.which(program), f"{program} is not on PATH; .ci/run installs it"
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    with (folder / f"{program}.log").open("wb") as log:
        process = subprocess.Popen([program, *arguments], cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        process.kill()  # Nothing is worth keeping, and the API server takes 9 s over SIGTERM.
        process.wait()


def write_kubeconfig(path, url, token, certificate):
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.write_text(json.dumps(config))


@contextmanager
def control_plane(folder):
    """Starts the servers, with their files and logs in `folder`, and gives a Cluster with no nodes.

    As on upstream Kubernetes, admission adds no GPU toleration: a pod has to bring its own.
    """
    etcd, peer, port = _free_ports(3)
    etcd_url, peer_url, url = f"http://127.0.0.1:{etcd}", f"http://127.0.0.1:{peer}", f"https://127.0.0.1:{port}"
    token, certificate, kubeconfig = secrets.token_hex(), folder / "certs/apiserver.crt", folder / "kubeconfig"
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", "sa.key", "2048"], cwd=folder, check=True, capture_output=True)
    write_kubeconfig(kubeconfig, url, token, certificate)
    cluster = Cluster(url, token, certificate, kubeconfig)

    def ready():
        for server in servers:
            assert server.poll() is None, f"{server.args[0]} stopped; its log is in {folder}"
        try:
            return all(cluster.request("GET", f"/api/v1/namespaces/{name}") for name in ("default", "kube-public"))
        except (urllib3.exceptions.HTTPError, Refused):
            return False

    with (
        _server(
            folder,
            "etcd",
            data_dir="etcd",
            unsafe_no_fsync="true",
            listen_client_urls=etcd_url,
            advertise_client_urls=etcd_url,
            listen_peer_urls=peer_url,
            initial_advertise_peer_urls=peer_url,
            initial_cluster=f"default={peer_url}",
        ) as store,
        _server(
            folder,
            "kube-apiserver",
            etcd_servers=etcd_url,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            endpoint_reconciler_type="none",
            cert_dir="certs",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            service_account_key_file="sa.key",
            service_account_signing_key_file="sa.key",
            service_account_issuer=url,
            service_cluster_ip_range="10.0.0.0/24",
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
        ) as api_server,
    ):
        servers = [store, api_server]
        _wait_for(ready, "the API server")
        unthrottled = {"kube_api_qps": 1000, "kube_api_burst": 1000}
        with _server(
            folder, "kube-scheduler", kubeconfig=kubeconfig, leader_elect="false", secure_port=0, **unthrottled
        ):
            yield cluster
