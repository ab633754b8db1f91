"""Runs a compiled package as the driver and launcher of open-source Kubeflow Pipelines 2.x do.

It keeps what is unkind in them: inputs without a type, the extra `executor-logs` output, numbers that become doubles,
textual substitution, a new disk for each pod, store keys that steps do not get, and a cache that sees no file.
"""

import contextlib
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

DEFAULT_ROOT = "minio://mlpipeline/v2/artifacts"
LOCAL_FOLDERS = {"gs": "gcs", "s3": "s3", "minio": "minio"}
PARAMETER_TYPES = {"STRING": str, "NUMBER_INTEGER": int, "NUMBER_DOUBLE": float}


@dataclass
class Execution:
    state: str  # "succeeded", "cached", "failed" or "skipped"
    log: str = ""
    artifacts: dict = field(default_factory=dict)
    parameters: dict = field(default_factory=dict)

    def metadata(self, output):
        return self.artifacts[output]["metadata"]


class Run(dict):
    """Executions by step."""

    def steps(self, state):
        return {step for step, execution in self.items() if execution.state == state}

    def succeeded(self):
        assert not self.steps("failed"), "\n".join(f"{step}: {self[step].log}" for step in self.steps("failed"))
        return self


def in_new_process(command, environment, folder):
    environment = environment | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    done = subprocess.run(command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.returncode, done.stdout.decode(errors="replace")


def in_this_process(command, environment, folder):
    """Saves a second for each pod, for tests of what pods do rather than of how they start."""
    from pipefit.kubeflow.pod.__main__ import main

    log = io.StringIO()
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        contextlib.chdir(folder),
        contextlib.redirect_stdout(log),
    ):
        try:
            main(*command[3:])
        except SystemExit as stop:
            return 1, f"{log.getvalue()}{stop.code}\n"
    return 0, log.getvalue()


class Kubeflow:
    """`image` is a folder that stands for /app. `store` holds every bucket; by default it is a folder too."""

    def __init__(self, folder, image, *, store=None, secrets=None, environment=None, start=in_new_process):
        self.image, self.start = Path(image), start
        self.store = store or DirFileSystem(str(folder / "store"), LocalFileSystem(auto_mkdir=True))
        self.secrets = secrets or {}
        self.environment = {"AWS_EC2_METADATA_DISABLED": "true", **(environment or {})}
        self.before_pod = lambda step: None
        self._disk, self._claims = folder / "pod", folder / "claims"
        self._cache, self._ids = {}, itertools.count(1)

    def claim(self, name):
        (self._claims / name).mkdir(parents=True, exist_ok=True)
        return self._claims / name

    def run(self, package, parameters=None, default_root=DEFAULT_ROOT):
        values = {name: spec["defaultValue"] for name, spec in package.parameters.items() if "defaultValue" in spec}
        for name, value in (parameters or {}).items():
            assert isinstance(value, PARAMETER_TYPES[package.parameters[name]["parameterType"]])
            values[name] = value
        assert values.keys() == package.parameters.keys(), "the API server refuses a run that lacks a parameter"
        root = package.spec.get("defaultPipelineRoot", default_root)  # The client sends it with the run.
        prefix, run, by_key = f"{root}/{package.name}/{uuid.uuid4()}", Run(), {}
        for step, key in package.keys.items():
            upstream = [by_key[other].state for other in package.task(step).get("dependentTasks", [])]
            if {"failed", "skipped"} & set(upstream):
                run[step] = by_key[key] = Execution("skipped")
                continue
            inputs = _resolve(package.task(step).get("inputs", {}), values, by_key)
            run[step] = by_key[key] = self._drive(package, step, inputs, f"{prefix}/{key}/{uuid.uuid4()}")
        return run

    def _drive(self, package, step, inputs, task_root):
        declared, container = package.component(step)["outputDefinitions"], package.container(step)
        input_ids = {name: listed["artifacts"][0]["name"] for name, listed in inputs["artifacts"].items()}
        command = [container[part] for part in ("image", "command", "args")]
        key = json.dumps([package.name, input_ids, inputs["parameterValues"], declared, command], sort_keys=True)
        if package.is_cached(step) and key in self._cache:
            return Execution("cached", "", self._cache[key].artifacts, self._cache[key].parameters)
        logs = {"executor-logs": {"artifactType": {"schemaTitle": "system.Artifact"}}}
        outputs = {
            "artifacts": {
                name: {"artifacts": [{"name": name, "uri": f"{task_root}/{name}", "type": spec["artifactType"]}]}
                for name, spec in (declared["artifacts"] | logs).items()
            },
            "parameters": {
                name: {"outputFile": f"{self._disk}/tmp/kfp/outputs/{name}"} for name in declared.get("parameters", {})
            },
            "outputFile": str(self._local(task_root) / "output_metadata.json"),
        }
        self.before_pod(step)
        execution = self._launch(package.pod(step)["spec"], {"inputs": inputs, "outputs": outputs})
        if package.is_cached(step) and execution.state == "succeeded":
            self._cache[key] = execution
        return execution

    def _launch(self, pod, executor_input):
        (main,) = pod["containers"]
        environment = self._prepare_pod(main, {volume["name"]: volume for volume in pod["volumes"]})
        for listed in executor_input["inputs"]["artifacts"].values():
            self._download(listed["artifacts"][0]["uri"])
        outputs = {name: listed["artifacts"][0] for name, listed in executor_input["outputs"]["artifacts"].items()}
        for output in outputs.values():
            self._local(output["uri"]).parent.mkdir(parents=True, exist_ok=True)
        text = json_format.MessageToJson(json_format.ParseDict(executor_input, pipeline_spec_pb2.ExecutorInput()))
        arguments = [_substitute(argument, text, executor_input, environment) for argument in main["args"]]
        code, log = self.start([*main["command"], *arguments], environment, self._disk / "app")
        self._local(outputs["executor-logs"]["uri"]).write_text(log)
        if code:
            self._upload(outputs["executor-logs"]["uri"])
            return Execution("failed", log)
        answer_text = Path(executor_input["outputs"]["outputFile"]).read_text()
        answer = json_format.MessageToDict(json_format.Parse(answer_text, pipeline_spec_pb2.ExecutorOutput()))
        assert answer.get("parameterValues", {}).keys() == executor_input["outputs"]["parameters"].keys()
        artifacts = {}
        for name, output in outputs.items():
            reported = answer.get("artifacts", {}).get(name, {"artifacts": [{}]})["artifacts"][0]
            assert reported.keys() <= {"metadata"}, "a changed uri would fail the upload or the consumer"
            self._upload(output["uri"])
            metadata = {key: _through_mlmd(value) for key, value in reported.get("metadata", {}).items()}
            artifacts[name] = {
                "name": str(next(self._ids)),
                "uri": output["uri"],
                "type": {"instanceSchema": ""},
                "metadata": metadata | {"display_name": name, "store_session_info": '{"Provider":"minio"}'},
            }
        return Execution("succeeded", log, artifacts, answer.get("parameterValues", {}))

    def _prepare_pod(self, main, volumes):
        shutil.rmtree(self._disk, ignore_errors=True)
        (self._disk / "tmp").mkdir(parents=True)
        (self._disk / "app").symlink_to(self.image)
        for mount in main["volumeMounts"]:
            path = self._disk / mount["mountPath"].lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (secret := volumes[mount["name"]].get("secret")):
                path.symlink_to(self.claim(mount["name"]))
            elif secret["secretName"] in self.secrets or not secret["optional"]:
                path.mkdir()
                for key, value in self.secrets[secret["secretName"]].items():
                    (path / key).write_text(value)
        temporary = str(self._disk / "tmp")
        environment = {"PIPEFIT_POD_ROOT": str(self._disk), "HOME": temporary, "TMPDIR": temporary, **self.environment}
        for entry in main["env"]:
            if source := entry.get("valueFrom", {}).get("secretKeyRef"):
                if source["name"] in self.secrets or not source["optional"]:
                    environment[entry["name"]] = self.secrets[source["name"]][source["key"]]
            else:
                environment[entry["name"]] = entry["value"]
        return environment

    def _local(self, uri):
        scheme, _, path = uri.partition("://")
        return self._disk / LOCAL_FOLDERS[scheme] / path

    def _download(self, uri):
        prefix = uri.partition("://")[2]
        for key in self.store.find(prefix):
            target = self._local(uri) / os.path.relpath(key, prefix)
            target.parent.mkdir(parents=True, exist_ok=True)
            self.store.get_file(key, str(target))

    def _upload(self, uri):
        local, prefix = self._local(uri), uri.partition("://")[2]
        for file in filter(Path.is_file, [local, *local.rglob("*")]):
            self.store.put_file(str(file), os.path.normpath(f"{prefix}/{file.relative_to(local)}"))

    def files(self, uri):
        prefix = uri.partition("://")[2]
        return {os.path.relpath(key, prefix): self.store.cat_file(key) for key in self.store.find(prefix)}


def _resolve(wiring, run_parameters, executions):
    parameters, artifacts = {}, {}
    for name, source in wiring.get("parameters", {}).items():
        if output := source.get("taskOutputParameter"):
            parameters[name] = executions[output["producerTask"]].parameters[output["outputParameterKey"]]
        else:
            parameters[name] = run_parameters[source["componentInputParameter"]]
    for name, source in wiring.get("artifacts", {}).items():
        output = source["taskOutputArtifact"]
        artifacts[name] = {"artifacts": [executions[output["producerTask"]].artifacts[output["outputArtifactKey"]]]}
    return {"parameterValues": parameters, "artifacts": artifacts}


def _substitute(argument, executor_input_text, executor_input, environment):
    """The launcher fills in placeholders, and the kubelet has expanded $(VARIABLE) and $$ in all that it was given."""
    argument = argument.replace("{{$}}", executor_input_text)
    argument = re.sub(r"\$\$|\$\((\w+)\)", lambda m: environment.get(m[1], m[0]) if m[1] else "$", argument)
    for name, value in executor_input["inputs"]["parameterValues"].items():
        argument = argument.replace(f"{{{{$.inputs.parameters['{name}']}}}}", str(value))
    return argument


def _through_mlmd(value):
    assert value is not None, "the launcher cannot record a null"
    if isinstance(value, list | dict):
        return {"list" if isinstance(value, list) else "struct": value}
    return value if isinstance(value, str) else float(value)
