"""Records a run in ML Metadata, with the contexts and events that TFX's own runners write."""

import json
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import ml_metadata as mlmd
from ml_metadata.proto import metadata_store_pb2 as proto
from pydantic import ValidationError
from tfx.types import Artifact
from tfx.utils import json_utils

from pipefit.errors import UserError
from pipefit.local.cache import Evidence
from pipefit.local.output_folder import OutputFolder
from pipefit.local.worker import format_disk_advice
from pipefit.redaction import redact_text, redact_value
from pipefit.steps.execute import Artifacts
from pipefit.steps.step import Input, Source, Step, load

CACHE_CONTEXT = "pipefit_cache_key"
EVIDENCE, FOLDER = "pipefit_evidence", "pipefit_folder"
# An artifact's place inside the output folder, which keeps the history usable after that folder has moved.
RELATIVE_URI = "pipefit_relative_uri"


class Metadata:
    """Every public method may be called from any thread."""

    def __init__(self, config: Any, output: OutputFolder, pipeline_name: str, run_id: str) -> None:
        self._output, self._pipeline_name, self._run_id = output, pipeline_name, run_id
        self._lock = threading.RLock()
        self._first_error = ""
        self._location = "ML Metadata" if config else str(output.metadata)
        with self._access_store(RuntimeError):
            if not config:
                _check_integrity(output.metadata)
            self._store = mlmd.MetadataStore(config or _sqlite(output))
            self._pipeline = self._context("pipeline", pipeline_name)
            self._run = self._context("pipeline_run", run_id)
            self._cancel_unfinished()

    @contextmanager
    def _access_store(self, *other_errors: type[Exception]) -> Iterator[None]:
        """Holds the lock, and turns the store's errors into a message that names it."""
        try:
            with self._lock:
                yield
        except (mlmd.errors.StatusError, sqlite3.Error, *other_errors) as error:
            reason = redact_text(str(error)).removeprefix("Error when executing query: ").partition(" query: ")[0]
            advice = format_disk_advice(error, self._output.root) or (
                "\nIf it is damaged, restore it or move it away. Without it, every step runs again."
            )
            # Later errors only follow from the first, such as a transaction that it left open.
            self._first_error = self._first_error or f"Cannot use the run history in {self._location}: {reason}{advice}"
            raise UserError(self._first_error) from None

    def begin(self, step: Step, inputs: Artifacts) -> proto.Execution:
        with self._access_store():
            execution = proto.Execution(type_id=self._execution_type(step.component))
            for name, value in redact_value(step.properties).items():
                execution.custom_properties[name].string_value = value if isinstance(value, str) else json.dumps(value)
            execution.custom_properties[FOLDER].string_value = str(self._output.artifacts(step.id, self._run_id))
            self._put(step, execution, proto.Execution.RUNNING, _events(inputs, proto.Event.INPUT))
            return execution

    def complete(
        self, step: Step, execution: proto.Execution, outputs: Artifacts, evidence: Evidence | None, keys: Sequence[str]
    ) -> None:
        """Publishes the outputs, in one transaction, and gives them their ids. Until then nothing reads them."""
        with self._access_store():
            for (artifact,) in outputs.values():
                type_id = self._store.put_artifact_type(
                    artifact.artifact_type, can_add_fields=True, can_omit_fields=True
                )
                artifact.mlmd_artifact.type_id, artifact.mlmd_artifact.state = type_id, proto.Artifact.LIVE
                if artifact.uri.startswith(f"{self._output.root}/"):
                    artifact.set_string_custom_property(RELATIVE_URI, os.path.relpath(artifact.uri, self._output.root))
            if evidence:
                execution.custom_properties[EVIDENCE].string_value = evidence.model_dump_json()
            contexts = [self._context(CACHE_CONTEXT, key) for key in set(keys)] if evidence else []
            ids = self._put(step, execution, proto.Execution.COMPLETE, _events(outputs, proto.Event.OUTPUT), contexts)
            for (artifact,), artifact_id in zip(outputs.values(), ids, strict=True):
                artifact.id = artifact_id

    def fail(self, step: Step, execution: proto.Execution) -> None:
        with self._access_store():
            shutil.rmtree(execution.custom_properties[FOLDER].string_value, ignore_errors=True)
            self._put(step, execution, proto.Execution.FAILED, [])

    def record_cached(self, step: Step, inputs: Artifacts, outputs: Artifacts) -> None:
        with self._access_store():
            self._put(step, self.begin(step, inputs), proto.Execution.CACHED, _events(outputs, proto.Event.OUTPUT))

    def earlier(self, step: Step, key: str) -> Iterator[tuple[Evidence, Artifacts]]:
        """The finished executions under a cache key, newest first."""
        with self._access_store():
            context = self._store.get_context_by_type_and_name(CACHE_CONTEXT, key)
            executions = self._store.get_executions_by_context(context.id) if context else []
        for execution in sorted(executions, key=lambda each: each.id, reverse=True):
            try:
                evidence = Evidence.model_validate_json(execution.custom_properties[EVIDENCE].string_value)
            except ValidationError:  # Damaged, or written by another version: a cache miss.
                continue
            yield evidence, self._outputs(step, execution)

    def resolve(self, step: Step, current: Artifacts) -> Artifacts:
        """Runs a resolver's strategy over this pipeline's artifacts, from all runs."""
        with self._access_store():
            candidates = {key: self.artifacts_like(wanted) for key, wanted in step.inputs.items()}
            config = json_utils.loads(json.dumps(step.properties))
            chosen = load(step.executor)(**config).resolve_artifacts(self._store, candidates) or {}
            outputs = {key: chosen.get(key, []) for key in step.outputs}
            events = _events(outputs, proto.Event.INTERNAL_OUTPUT)
            self._put(step, self.begin(step, current), proto.Execution.COMPLETE, events)
            return outputs

    def artifacts_like(self, wanted: Input) -> list[Artifact]:
        """From all of this pipeline's runs, those under TFX's own runners too, oldest first."""
        with self._access_store():
            known = sorted(self._store.get_artifacts_by_context(self._pipeline.id), key=lambda message: message.id)
            types = [each.id for each in self._store.get_artifact_types() if each.name == load(wanted.type).TYPE_NAME]
            made = {artifact_id for source in wanted.sources for artifact_id in self._made_by(source)}
        live = [each for each in known if each.type_id in types and each.state == proto.Artifact.LIVE]
        return [self._artifact(wanted.type, each) for each in live if not wanted.sources or each.id in made]

    def _made_by(self, source: Source) -> list[int]:
        executions = self._store.get_executions_by_context(self._node(source.step).id)
        events = self._store.get_events_by_execution_ids([each.id for each in executions]) if executions else []
        given = (event for event in events if event.type in (proto.Event.OUTPUT, proto.Event.INTERNAL_OUTPUT))
        return [event.artifact_id for event in given if source.key in ("", event.path.steps[0].key)]

    def _node(self, step_id: str) -> proto.Context:
        return self._context("node", f"{self._pipeline_name}.{step_id}")

    def _outputs(self, step: Step, execution: proto.Execution) -> Artifacts:
        outputs = {}
        with self._access_store():
            for event in self._store.get_events_by_execution_ids([execution.id]):
                if event.type == proto.Event.OUTPUT:
                    key, (message,) = event.path.steps[0].key, self._store.get_artifacts_by_id([event.artifact_id])
                    outputs[key] = [self._artifact(step.outputs[key].type, message)]
        return outputs

    def _artifact(self, class_path: str, message: proto.Artifact) -> Artifact:
        artifact = load(class_path)()
        artifact.set_mlmd_artifact(message)
        if artifact.has_custom_property(RELATIVE_URI):
            artifact.uri = str(self._output.root / artifact.get_string_custom_property(RELATIVE_URI))
        return artifact

    def _execution_type(self, name: str) -> int:
        """TFX's own runners may have registered it, with more to say about it."""
        try:
            return self._store.get_execution_type(name).id
        except mlmd.errors.NotFoundError:
            return self._store.put_execution_type(proto.ExecutionType(name=name))

    def _context(self, type_name: str, name: str) -> proto.Context:
        if found := self._store.get_context_by_type_and_name(type_name, name):
            return found
        context = proto.Context(type_id=self._store.put_context_type(proto.ContextType(name=type_name)), name=name)
        (context.id,) = self._store.put_contexts([context])
        return context

    def _put(
        self, step: Step, execution: proto.Execution, state: int, events: list[Any], contexts: Sequence[Any] = ()
    ) -> list[int]:
        execution.last_known_state = state
        execution.id, artifact_ids, _ = self._store.put_execution(
            execution, events, [self._pipeline, self._run, self._node(step.id), *contexts]
        )
        return artifact_ids

    def _cancel_unfinished(self) -> None:
        """This run holds the output folder's lock, so what still seems to be writing there was killed."""
        for execution in self._store.get_executions_by_context(self._pipeline.id):
            folder = execution.custom_properties[FOLDER].string_value
            if execution.last_known_state == proto.Execution.RUNNING and folder.startswith(f"{self._output.root}/"):
                shutil.rmtree(folder, ignore_errors=True)
                execution.last_known_state = proto.Execution.CANCELED
                self._store.put_executions([execution])


def _check_integrity(path: Path) -> None:
    """Finds damage before the first step runs. ML Metadata might not meet it until after training."""
    if path.exists():
        with closing(sqlite3.connect(path)) as database:
            if database.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                raise sqlite3.DatabaseError("database disk image is malformed")


def _sqlite(output: OutputFolder) -> proto.ConnectionConfig:
    config = proto.ConnectionConfig()
    config.sqlite.filename_uri = output.metadata.as_uri()
    config.sqlite.connection_mode = proto.SqliteMetadataSourceConfig.READWRITE_OPENCREATE
    return config


def _events(artifacts: Artifacts, kind: int) -> list[tuple[proto.Artifact, proto.Event]]:
    paths: dict[int, tuple[proto.Artifact, proto.Event]] = {}
    for key, items in artifacts.items():
        for index, artifact in enumerate(items):
            # One artifact under two keys shares one event. A new artifact has no id yet.
            _, event = paths.setdefault(
                artifact.id or -len(paths) - 1, (artifact.mlmd_artifact, proto.Event(type=kind))
            )
            event.path.steps.extend([proto.Event.Path.Step(key=key), proto.Event.Path.Step(index=index)])
    return list(paths.values())
