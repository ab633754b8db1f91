"""The pod's side of Kubeflow's launcher: what it hands a step, and the file in which it expects the answer."""

import json
import os
from pathlib import Path
from typing import Any

from google.protobuf import json_format
from tfx.types import Artifact

from pipefit.errors import UserError
from pipefit.kubeflow.job import USAGE, inert_json, parameter_port, port
from pipefit.steps.execute import artifact_location
from pipefit.steps.step import Step, load
from pipefit.storage import scheme_of

_LAUNCHER_FOLDERS = {"gs": "/gcs", "s3": "/s3", "minio": "/minio"}
# One string holds all that TFX knows of an artifact, since Kubeflow would turn its integers into doubles.
_RECORD = "pipefit"


def on_disk(location: str) -> str:
    """PIPEFIT_POD_ROOT is a folder that stands for `/`, to run a pod's command outside a container."""
    return location if scheme_of(location) else os.environ.get("PIPEFIT_POD_ROOT", "") + location


def _local_copy(uri: str) -> str:
    scheme, _, path = uri.partition("://")
    return on_disk(f"{_LAUNCHER_FOLDERS[scheme]}/{path}")


def _has_files(folder: str) -> bool:
    return any(files for _, _, files in os.walk(folder))


class Exchange:
    def __init__(self, executor_input: str) -> None:
        given = json.loads(executor_input)
        self.parameters: dict[str, Any] = given.get("inputs", {}).get("parameterValues", {})
        self._inputs = _first_artifacts(given.get("inputs", {}))
        self._outputs = _first_artifacts(given["outputs"])
        self._answer_file = Path(given["outputs"]["outputFile"])
        self._answer: dict[str, Any] = {"parameterValues": {}, "artifacts": {}}
        # An output is <root>/<pipeline>/<run>/<task>/<uuid>/<key>. As a parameter, the run would spoil the cache key.
        self.pipeline_folder, self.run_id = self._outputs[USAGE]["uri"].rsplit("/", 4)[:2]
        # Handed down with the artifacts, so that each step can say how much data its figures are for.
        self.input_bytes: int = max((self._record(name).get("input_bytes", 0) for name in self._inputs), default=0)

    def with_values(self, step: Step) -> Step:
        ports = {given.name: parameter_port(given.name) for given in step.parameters.values()}
        values = {name: self.parameters[key] for name, key in ports.items() if key in self.parameters}
        return step.with_values(values)

    def _record(self, name: str) -> dict[str, Any]:
        return json.loads(self._inputs[name].get("metadata", {}).get(_RECORD, "{}"))

    def read(self, name: str, class_path: str) -> Artifact | None:
        """None where the producer had nothing to give. An input comes untyped, so the caller names its class."""
        given, record = self._inputs[name], self._record(name)
        if not record:
            return None
        folder = _local_copy(given["uri"])
        if record["has_files"] and not _has_files(folder):
            raise UserError(
                f"Kubeflow's cache points to {given['uri']}, which has been deleted. To start the cache afresh, "
                "add a modifier such as environment(CACHE_EPOCH=2)."
            )
        os.makedirs(folder, exist_ok=True)  # An empty folder does not survive a bucket.
        artifact = load(class_path)()
        json_format.ParseDict(record["tfx"], artifact.mlmd_artifact)
        artifact.uri = record.get("elsewhere") or os.path.normpath(os.path.join(folder, record["path"]))
        artifact.id = int(given["name"])
        return artifact

    def folder(self, key: str) -> str:
        """Where to write an output, for the launcher to upload."""
        return _local_copy(self.uri(key))

    def uri(self, key: str) -> str:
        return self._outputs[port(key)]["uri"]

    def get_input_uri(self, key: str) -> str:
        return self._record(port(key)).get("elsewhere") or self._inputs[port(key)]["uri"]

    def new_artifact(self, key: str, class_path: str) -> Artifact:
        artifact = load(class_path)()
        artifact.uri = artifact_location(type(artifact), self.folder(key))
        return artifact

    def write(self, key: str, artifact: Artifact) -> None:
        fields, folder = json_format.MessageToDict(artifact.mlmd_artifact), self.folder(key)
        record = {
            "tfx": {name: fields[name] for name in ("properties", "customProperties") if name in fields},
            "has_files": _has_files(folder),
            "input_bytes": self.input_bytes,
        }
        if scheme_of(artifact.uri):
            record["elsewhere"] = artifact.uri
        elif Path(artifact.uri).is_relative_to(folder):
            record["path"] = os.path.relpath(artifact.uri, folder)
        else:
            raise UserError(f"The output {key} was moved to {artifact.uri}, which no other pod sees. Keep its uri.")
        self.set_metadata(key, {_RECORD: inert_json(record)})

    def set_metadata(self, key: str, metadata: dict[str, Any]) -> None:
        """Kubeflow shows the metadata of a metrics output as a table."""
        self._answer["artifacts"][port(key)] = {"artifacts": [{"metadata": metadata}]}

    def set_parameter(self, name: str, value: str) -> None:
        self._answer["parameterValues"][name] = value

    def finish(self) -> None:
        self._answer_file.parent.mkdir(parents=True, exist_ok=True)
        self._answer_file.write_text(json.dumps(self._answer, allow_nan=False))


def _first_artifacts(side: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: listed["artifacts"][0] for name, listed in side.get("artifacts", {}).items()}
