"""Reads a compiled package, and builds its pods as Kubeflow's driver does (initPodSpecPatch, extendPodSpecPatch)."""

import graphlib
import json
from pathlib import Path

import yaml
from google.protobuf import json_format
from kfp.kubernetes import kubernetes_executor_config_pb2
from kfp.pipeline_spec import pipeline_spec_pb2


class Package:
    def __init__(self, file):
        self.text = Path(file).read_text()
        self.spec, platform = yaml.safe_load_all(self.text)
        json_format.ParseDict(self.spec, pipeline_spec_pb2.PipelineSpec())  # Strict, as the API server is.
        assert self.spec["schemaVersion"] == "2.1.0"
        self.name = self.spec["pipelineInfo"]["name"]
        self.parameters = self.spec["root"].get("inputDefinitions", {}).get("parameters", {})
        self._platform = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        tasks = self.spec["root"]["dag"]["tasks"]
        order = graphlib.TopologicalSorter({key: task.get("dependentTasks", []) for key, task in tasks.items()})
        self.keys = {tasks[key]["taskInfo"]["name"]: key for key in order.static_order()}
        self.steps = list(self.keys)

    def task(self, step):
        return self.spec["root"]["dag"]["tasks"][self.keys[step]]

    def component(self, step):
        return self.spec["components"][self.task(step)["componentRef"]["name"]]

    def container(self, step):
        return self.spec["deploymentSpec"]["executors"][self.component(step)["executorLabel"]]["container"]

    def platform(self, step):
        config = self._platform[self.component(step)["executorLabel"]]
        json_format.ParseDict(config, kubernetes_executor_config_pb2.KubernetesExecutorConfig())
        return config

    def environment(self, step):
        return {entry["name"]: entry.get("value", "") for entry in self.container(step).get("env", [])}

    def job(self, step):
        return json.loads(self.container(step)["args"][0])

    def is_cached(self, step):
        return self.task(step)["cachingOptions"].get("enableCache", False)

    def pod(self, step):
        container, config = self.container(step), self.platform(step)
        main = {key: container[key] for key in ("image", "command", "args")}
        main |= {"name": "main", "resources": _resources(container["resources"]), "env": list(container["env"])}
        main |= {key: config[key] for key in ["imagePullPolicy"] if key in config}
        for secret in config.get("secretAsEnv", []):
            for entry in secret["keyToEnv"]:
                source = {"name": secret["secretName"], "key": entry["secretKey"], "optional": secret.get("optional")}
                main["env"].append({"name": entry["envVar"], "valueFrom": {"secretKeyRef": source}})
        volumes = list(_volumes(config))
        main["volumeMounts"] = [{"name": name, "mountPath": mount["mountPath"]} for name, mount, _ in volumes]
        spec = {
            "containers": [main],
            "volumes": [{"name": name, **source} for name, _, source in volumes],
            "nodeSelector": config.get("nodeSelector", {}).get("labels", {}),
            "tolerations": [_with_number(entry, "tolerationSeconds") for entry in config.get("tolerations", [])],
            "imagePullSecrets": [{"name": secret["secretName"]} for secret in config.get("imagePullSecret", [])],
            "affinity": _affinity(config.get("nodeAffinity", [])),
            **{key: int(config[key]) for key in ["activeDeadlineSeconds"] if key in config},
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": config["podMetadata"], "spec": spec}


def _with_number(fields, key):
    return fields | ({key: int(fields[key])} if key in fields else {})


def _resources(given):
    amounts = {
        f"{bound.lower()}s": {
            kind.lower(): given[f"resource{kind}{bound}"]
            for kind in ("Cpu", "Memory")
            if f"resource{kind}{bound}" in given
        }
        for bound in ("Request", "Limit")
    }
    if (accelerator := given.get("accelerator", {})).get("resourceType"):
        amounts["limits"][accelerator["resourceType"]] = accelerator["resourceCount"]
    return amounts


def _volumes(config):
    for mount in config.get("pvcMount", []):
        yield mount["constant"], mount, {"persistentVolumeClaim": {"claimName": mount["constant"]}}
    for mount in config.get("secretAsVolume", []):
        yield mount["secretName"], mount, {"secret": {key: mount[key] for key in ("secretName", "optional")}}
    for mount in config.get("genericEphemeralVolume", []):
        claim = {"accessModes": mount["accessModes"], "resources": {"requests": {"storage": mount["size"]}}}
        yield mount["volumeName"], mount, {"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}
    for mount in config.get("emptyDirMounts", []):
        yield mount["volumeName"], mount, {"emptyDir": {key: mount.get(key) for key in ("medium", "sizeLimit")}}


def _affinity(terms):
    required = [term for term in terms if "weight" not in term]
    preferred = [
        {"weight": int(term["weight"]), "preference": {"matchExpressions": term["matchExpressions"]}}
        for term in terms
        if "weight" in term
    ]
    rules = {"preferredDuringSchedulingIgnoredDuringExecution": preferred} if preferred else {}
    rules |= {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": required}} if required else {}
    return {"nodeAffinity": rules} if rules else {}
