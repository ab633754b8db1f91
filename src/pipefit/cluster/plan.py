"""Fits every step of a resources file, and its server, to a cluster, and notes what the answer rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipefit.cluster.admission import ARGO_CONTAINERS, undeclared, with_defaults
from pipefit.cluster.collect import LiveCluster, Objects, read_saved
from pipefit.cluster.device_plugin import NVIDIA_GPU, explain_missing_gpu
from pipefit.cluster.fit import Fit, Verdict, fit_pod, step_pod
from pipefit.cluster.manifests import PodSpec
from pipefit.cluster.state import Cluster, build_cluster, saved_namespace
from pipefit.errors import UserError
from pipefit.names import DATA_PROBE
from pipefit.resources import HELPER_RESOURCES, SERVING, Resources
from pipefit.serving.exports.kserve import server_pod

SAVE_COMMAND = "kubectl get nodes,pods,daemonsets,limitranges,resourcequotas -A -o json"


@dataclass(frozen=True)
class Plan:
    resources: Resources
    cluster: Cluster
    fits: dict[str, Fit]
    notes: list[str]

    @property
    def verdict(self) -> Verdict:
        return max(fit.verdict for fit in self.fits.values())


def saved_cluster(paths: Sequence[Path], namespace: str | None = None) -> Cluster:
    objects = read_saved(paths)
    if not objects.has("Node"):
        raise UserError(
            f"{objects.origin} holds no nodes. Save them with `{SAVE_COMMAND}`. "
            "A pool that is scaled to zero has none to save: start one node first."
        )
    objects.unread += [f"{kind}s" for kind in ("Pod", "DaemonSet") if not objects.has(kind)]
    return build_cluster(objects, namespace or saved_namespace(objects))


def live_cluster(live: LiveCluster, namespace: str | None = None) -> Cluster:
    objects = Objects(f"cluster {live.name}")
    if namespace and live.try_fetch(objects, f"/api/v1/namespaces/{namespace}") == 404:
        raise UserError(f"The {objects.origin} has no namespace {namespace}. `kubectl get namespaces` lists them.")
    namespace = namespace or live.default_namespace()
    live.fetch_cluster(objects, namespace)
    return build_cluster(objects, namespace)


def make_plan(resources: Resources, cluster: Cluster) -> Plan:
    step_ids = [DATA_PROBE, *resources.components]  # Every run starts with the probe, listed in the file or not.
    fits = {step_id: fit_pod(step_pod(resources.of(step_id), cluster), cluster) for step_id in step_ids}
    if resources.serving:
        fits[SERVING] = fit_pod(PodSpec.model_validate(server_pod(resources.serving)), cluster)
    notes = []
    if any(all(pool.verdict == Verdict.NEVER for pool in fit.pools) for fit in fits.values()):
        notes.append(scaled_to_zero_note(cluster))
    helper = step_pod(HELPER_RESOURCES, cluster)
    if fit_pod(helper, cluster).verdict == Verdict.NEVER:
        notes.append(
            "A small pod with no tolerations fits nowhere here. A run needs such pods too: Kubeflow's drivers, "
            "and each helper step, such as Baseline, that has no entry in the resources file."
        )
    notes += _unseen_gpus(cluster, fits, helper)
    for quota in cluster.quotas if cluster.argo_needs is None else ():
        if undeclared(with_defaults(helper, cluster), quota).keys() & set(ARGO_CONTAINERS):
            notes.append(
                f"ResourceQuota {quota.metadata.name} refuses a pod unless every container states its CPU or memory. "
                "As Kubeflow is shipped, Argo's `init` and `wait` containers do not, and Argo's settings were not "
                f"seen. Unless you have set them, add a LimitRange with defaults to namespace {cluster.namespace}."
            )
    if cluster.unread:
        notes.append(
            f"No {' or '.join(cluster.unread)} were read, so there may be less room than this shows. "
            f"For the whole picture, give --nodes the output of `{SAVE_COMMAND}`."
        )
    return Plan(resources, cluster, fits, notes)


def _unseen_gpus(cluster: Cluster, fits: dict[str, Fit], helper: PodSpec) -> Iterator[str]:
    """GPUs that are paid for and out of use, where no step's verdict has told of them already."""
    told = {one.remedy for fit in fits.values() if fit.verdict for pool in fit.pools for one in pool.obstacles}
    for name, nodes in cluster.pools.items():
        for node in nodes:
            found = None if node.allocatable.get(NVIDIA_GPU) else explain_missing_gpu(node, helper, cluster)
            if found and found[1] not in told:
                told.add(found[1])
                yield f"Node {node.name} in pool {name} {found[0]}. {found[1]}"
                break


def scaled_to_zero_note(cluster: Cluster) -> str:
    if cluster.empty_pools:
        return (
            f"The autoscaler has pools scaled to zero: {', '.join(cluster.empty_pools)}. Their size cannot be seen, "
            "so a step that fits nowhere now may still start one of them."
        )
    return (
        "Only the nodes that exist now were checked. A pool that is scaled to zero cannot be seen, "
        "and an autoscaler may still start a node there."
    )
