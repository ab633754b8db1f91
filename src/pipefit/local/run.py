"""One run of a pipeline: which step starts when, and which is taken from the cache."""

import dataclasses
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from tfx.types import Artifact

from pipefit.errors import UserError
from pipefit.history import RunSummary, StepRecord
from pipefit.local.attempt import watch
from pipefit.local.baseline import import_push_history, resolve_baseline
from pipefit.local.cache import Digests, Evidence, cache_key, code_digest, settings_digest, workload_digest
from pipefit.local.display import Display
from pipefit.local.machine import Machine
from pipefit.local.metadata import Metadata
from pipefit.local.output_folder import OutputFolder
from pipefit.local.processes import Libraries, Servers
from pipefit.local.worker import Answer, Job
from pipefit.names import CHECKPOINTS
from pipefit.resources import Resources, StepResources, format_memory
from pipefit.steps.artifacts import BASELINE
from pipefit.steps.decisions import why_skipped
from pipefit.steps.execute import Artifacts
from pipefit.steps.gate.baseline import find_baseline, is_own_baseline
from pipefit.steps.outside_files import fingerprint, outside_files
from pipefit.steps.step import Step
from pipefit.storage import data_bytes, reading


@dataclasses.dataclass
class Run:
    steps: list[Step]
    needs: Mapping[str, StepResources]
    resources: Resources | None
    """The file that `needs` come from."""
    output: OutputFolder
    metadata: Metadata
    display: Display
    summary: RunSummary
    serving_folder: str
    """Empty unless the pipeline pushes to exactly one."""
    use_cache: bool
    memory_ceiling: int
    """How far a limit may grow. With 0, a step that runs out of memory is not retried."""

    def __post_init__(self) -> None:
        self.outputs: dict[str, Artifacts] = {}
        self._started, self._started_ns = time.monotonic(), time.time_ns()
        self._stopping = threading.Event()
        self._interrupted = False
        self._baselines: dict[str, str] = {}  # What each baseline resolver last found.
        self._baseline_lock = threading.Lock()
        self._digests = Digests(self.output.digests)
        legacy_keras = any(step.legacy_keras for step in self.steps)
        self._servers = Servers(self.output.log("imports", self.summary.run_id), self.output.scratch, legacy_keras)
        self._machine = Machine.here(with_gpus=any(each.gpu for each in self.needs.values()))

    def execute(self) -> None:
        """After a failure, steps under way finish and are kept; no other starts."""
        waiting, running = list(self.steps), set[Future[None]]()
        with ThreadPoolExecutor(len(self.steps) or 1) as threads:
            try:
                while True:
                    for step in [step for step in waiting if all(name in self.outputs for name in step.after)]:
                        waiting.remove(step)
                        running.add(threads.submit(self._take, step))
                    if not running:
                        break
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in done:
                        future.result()
            finally:
                self._interrupted = bool(running)
                self._stopping.set()
                self._servers.close()
        self._digests.save()

    def _take(self, step: Step) -> None:
        if self._stopping.is_set():
            return
        if BASELINE in step.inputs and not self._refresh_baselines(step):
            return
        inputs = {
            key: [item for source in wanted.sources for item in self.outputs.get(source.step, {}).get(source.key, [])]
            for key, wanted in step.inputs.items()
        }
        if step.kind == "resolver":
            self._resolve(step, inputs)
            return
        record = self.summary.steps[step.id]
        record.settings_digest = settings_digest(step)
        producers = {source.step for wanted in step.inputs.values() for source in wanted.sources}
        record.workload_digest = workload_digest(step, filter(None, map(self.summary.steps.get, producers)))
        try:
            if reason := why_skipped(step, inputs):
                self.display.notify(reason)
                self.outputs[step.id] = {key: [] for key in step.outputs}
            elif (outputs := self._reuse_or_run(step, inputs, record)) is not None:
                self.outputs[step.id] = outputs
        except UserError as error:
            self._stopping.set()
            record.status = "out_of_memory" if record.status == "out_of_memory" else "failed"
            record.error = str(error)
        self.display.finished(step.id)

    def _resolve(self, step: Step, inputs: Artifacts) -> None:
        if step.finds_baseline and self.serving_folder:
            self._resolve_baseline(step)  # Now, so that an unreadable serving directory stops the run before training.
            return
        outputs = self.metadata.resolve(step, inputs)
        models = [artifact for artifacts in outputs.values() for artifact in artifacts if artifact.type_name == "Model"]
        if step.finds_baseline and (deleted := [model.uri for model in models if not Path(model.uri).exists()]):
            self._stopping.set()
            self.summary.error = (
                f"A new model cannot be compared with the last blessed one: {deleted[0]} has been deleted. "
                "Restore it, or choose another --output to start without a baseline."
            )
        else:
            self.outputs[step.id] = outputs

    def _refresh_baselines(self, evaluator: Step) -> bool:
        """Another run may have pushed during training. Returns whether the run can go on."""
        sources = {source.step for source in evaluator.inputs[BASELINE].sources} & self._baselines.keys()
        return all(self._resolve_baseline(step) for step in self.steps if step.id in sources)

    def _resolve_baseline(self, resolver: Step) -> bool:
        try:
            with self._baseline_lock, reading(self.serving_folder):
                if resolver.id not in self._baselines:
                    import_push_history(self.serving_folder, self.output.root)
                if (baseline := find_baseline(self.serving_folder)) != self._baselines.get(resolver.id):
                    run_id = self.summary.run_id
                    self.outputs[resolver.id] = resolve_baseline(resolver, baseline, self.metadata, self.output, run_id)
                    self._baselines[resolver.id] = baseline
        except UserError as error:
            self._stopping.set()
            self.summary.error = f"{resolver.id} failed. {error}"
            return False
        return True

    def _reuse_or_run(self, step: Step, inputs: Artifacts, record: StepRecord) -> Artifacts | None:
        files = outside_files(step)
        if "input_base" in step.properties:
            self.summary.input_bytes = (self.summary.input_bytes or 0) + data_bytes(files)
        outside = self._fingerprint(files)
        # The execution that blessed a model still applies once that model has itself become the baseline.
        own_baseline_key = cache_key(step, inputs | {BASELINE: []}, f"{outside} own baseline")
        if is_own_baseline(inputs):
            inputs, keys = inputs | {BASELINE: []}, [own_baseline_key]
        else:
            keys = [cache_key(step, inputs, outside)]
        if self.use_cache and (outputs := self._cached(step, inputs, keys[0], record)) is not None:
            record.status = "cached"
            self.metadata.record_cached(step, inputs, outputs)
            return outputs
        self._prepare_imports(step)
        if (finished := self._run_within_limit(step, inputs, record)) is None:
            return None
        execution, answer = finished
        outputs = {key: [Artifact.from_json_dict(data) for data in items] for key, items in answer.outputs.items()}
        if any(artifact.get_int_custom_property("blessed") for (artifact,) in outputs.values()):
            keys.append(own_baseline_key)
        evidence = Evidence.gather(
            answer.code_files, answer.file_states, outputs, record.peak_memory_bytes, self._started_ns
        )
        data_held_still = self._fingerprint(outside_files(step)) == outside
        self.metadata.complete(step, execution, outputs, evidence if data_held_still else None, keys)
        record.status, record.code_digest = "succeeded", code_digest(answer.code_files, self._digests)
        return outputs

    def _fingerprint(self, files: list[str]) -> str:
        def digest(path: str) -> str:
            if self._interrupted:  # Or Ctrl-C would wait until all the data has been read.
                raise _Stopped
            return self._digests(path)

        try:
            return fingerprint(files, digest)
        except OSError as error:
            raise UserError(f"Cannot read {error.filename or 'the data'}: {error.strerror or error}.") from None

    def _cached(self, step: Step, inputs: Artifacts, key: str, record: StepRecord) -> Artifacts | None:
        limit = max(record.memory_limit_bytes, self.memory_ceiling)
        for evidence, outputs in self.metadata.earlier(step, key):
            if evidence.still_holds(outputs, limit, self._digests):
                record.code_digest = code_digest(evidence.code, self._digests)
                return outputs
        return None

    def _prepare_imports(self, first: Step) -> None:
        """What reads this step's outputs must run too, so its libraries can load meanwhile."""
        affected = {first.id}
        for step in self.steps:
            if step is first or any(
                source.step in affected for each in step.inputs.values() for source in each.sources
            ):
                affected.add(step.id)
                self._servers.prepare(self._shared_libraries(step))

    def _shared_libraries(self, step: Step) -> Libraries:
        # CUDA and macOS's frameworks do not survive a fork, so there a step does its own imports.
        on_gpu = self.needs[step.id].gpu and self._machine.gpus
        return () if on_gpu or sys.platform == "darwin" else step.preload

    def _run_within_limit(self, step: Step, inputs: Artifacts, record: StepRecord) -> tuple[object, Answer] | None:
        """Returns None if the run stopped before this step could start."""
        wanted = self.needs[step.id]
        if wanted.gpu and not self._machine.gpus:
            self.display.notify(f"{step.id} asks for a GPU, but this machine has none. It will use the CPU.")
        while True:
            execution = self.metadata.begin(step, inputs)
            try:
                answer = self._attempt(
                    step, inputs, dataclasses.replace(wanted, memory_bytes=record.memory_limit_bytes)
                )
            except _Stopped:
                self.metadata.fail(step, execution)
                return None
            if answer and not answer.error:
                return execution, answer
            self.metadata.fail(step, execution)
            if answer:
                reason = "was interrupted." if self._interrupted else f"failed. {answer.error}\nIts log: {record.log}"
                raise UserError(f"{step.id} {reason}")
            self._grow_or_give_up(step, record)

    def _attempt(self, step: Step, inputs: Artifacts, wanted: StepResources) -> Answer | None:
        record, run_id = self.summary.steps[step.id], self.summary.run_id
        self.display.waiting(step.id)
        try:
            process = self._servers.fork(self._shared_libraries(step))
        except (EOFError, OSError):
            if self._stopping.is_set():
                raise _Stopped from None
            record.log = str(self.output.log("imports", run_id))
            return Answer(error="The process that loads its libraries ended.")
        with self._machine.lease(wanted) as lease:
            if self._stopping.is_set():
                process.stop()
                raise _Stopped
            record.log = str(self.output.log(step.id, run_id))
            record.started_seconds = round(time.monotonic() - self._started, 2)
            record.granted_cpu_millis, record.granted_gpu = lease.grant.cpu_millis, lease.grant.gpu
            folder: Path = self.output.artifacts(step.id, run_id)
            job = Job(
                step=step,
                inputs={key: [artifact.to_json_dict() for artifact in items] for key, items in inputs.items()},
                output_folders={key: str(folder / key) for key in step.outputs},
                pipeline_name=self.summary.pipeline,
                run_id=run_id,
                environment=lease.environment(),
                log=record.log,
                lasting_folder=str(self.output.root / CHECKPOINTS / step.id),
            )
            self.display.started(step.id)
            answer = watch(process, job, record, lambda text: self.display.progress(step.id, text), self.display.notify)
            has_failed = bool(answer.error) if answer else not self._may_grow(record)
            if has_failed:
                self._stopping.set()  # Before a waiting step gets this lease.
            return answer

    def _may_grow(self, record: StepRecord) -> bool:
        return record.memory_limit_bytes < self.memory_ceiling

    def _grow_or_give_up(self, step: Step, record: StepRecord) -> None:
        limit, peak = record.memory_limit_bytes, record.peak_memory_bytes
        reached = format_memory(peak) if format_memory(peak) != format_memory(limit) else f"over {format_memory(limit)}"
        what = (
            f"{step.id} ran out of memory: it reached {reached} against a limit of {format_memory(limit)}, "
            f"after {record.wall_seconds:.0f} s."
        )
        if self._may_grow(record):
            record.exceeded_limits.append(limit)
            while record.memory_limit_bytes < peak:
                record.memory_limit_bytes *= 2
            record.memory_limit_bytes = min(record.memory_limit_bytes, self.memory_ceiling)
            self.display.notify(f"{what} Trying again with {format_memory(record.memory_limit_bytes)}.")
            return
        record.status = "out_of_memory"
        if not self.resources:
            raise UserError(f"{what} That is all that this machine has. Finished steps are kept.")
        source = self.resources.source(step.id, "memory")
        raise UserError(f"{what}\nRaise {source.key} in {source.file}, or run `pipefit tune`. Finished steps are kept.")


class _Stopped(Exception):
    """The run ended before this step could start."""
