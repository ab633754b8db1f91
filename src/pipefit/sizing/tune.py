"""`pipefit tune`: the resources file that advice starts from, and the edits that it leads to."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from pipefit.errors import UserError
from pipefit.history import RunSummary
from pipefit.names import IMPORTER
from pipefit.resources import HELPER_RESOURCES, Resources, exact_size, format_cpu, load_resources
from pipefit.resources.document import dotted
from pipefit.sizing.advice import Advice, advise
from pipefit.sizing.measurements import step_ids, threads_for
from pipefit.sizing.write_resources import Key
from pipefit.storage import data_bytes

_COMPONENTS = ("components",)


def existing_resources(file: Path, profile: str | None) -> Resources | None:
    """None where tuning can write the first one."""
    path = file.expanduser()
    return None if path.parent.is_dir() and not path.exists() and not profile else load_resources(file, profile)


def size_of_data(location: str) -> int:
    """Of the files that the pipeline would read there."""
    from pipefit.records import input_files

    if not (size := data_bytes(input_files(location))):
        raise UserError(f"{location} holds no data. Check it with `pipefit inspect`.")
    return size


def select_runs(runs: Sequence[RunSummary], pipeline_name: str, notify: Callable[[str], None]) -> list[RunSummary]:
    """Returns the runs of `pipeline_name`, and reports the number of runs of each other pipeline."""
    for name, run_count in Counter(run.pipeline for run in runs if run.pipeline != pipeline_name).items():
        notify(f"Excluded {run_count} run{'s' * (run_count > 1)} of the pipeline {name}. Use --pipeline to select it.")
    return [run for run in runs if run.pipeline == pipeline_name]


def advice_for(runs: Sequence[RunSummary], resources: Resources | None, data_bytes: int | None) -> list[Advice]:
    """A step that needs an entry and has none asks for nothing yet, and so is always advised one."""
    local = {step_id: record for run in runs if not run.on_kubeflow for step_id, record in run.steps.items()}
    helpers = [step_id for step_id in step_ids(runs) if step_id not in local or local[step_id].executor == IMPORTER]
    asked = dict.fromkeys(helpers, HELPER_RESOURCES) | dict(resources.components) if resources else {}
    return advise(runs, asked, data_bytes)


def edits(advice: Sequence[Advice], resources: Resources | None) -> dict[Key, str]:
    base = load_resources(resources.path) if resources and resources.profile else resources
    values = {}
    for each in advice:
        if not (each.cpu.advised and each.memory.advised and (each.cpu.changes or each.memory.changes)):
            continue
        is_new = base is None or each.step_id not in base.components
        for field, choice, text in (
            ("cpu", each.cpu, format_cpu(each.cpu.advised)),
            ("memory", each.memory, exact_size(each.memory.advised)),
        ):
            layer = _layer_for(resources, base, each.step_id, field) if resources and base else _COMPONENTS
            if choice.changes or (is_new and layer == _COMPONENTS):  # An entry in `components` needs both.
                values[*layer, each.step_id, field] = text
        if is_new and each.gpu:
            values[*_COMPONENTS, each.step_id, "gpu"] = str(each.gpu)
    return values


def _layer_for(resources: Resources, base: Resources, step_id: str, field: str) -> Key:
    """Where the value is in effect; but what was measured on a profile's own hardware belongs to that profile."""
    tuned, plain = resources.of(step_id), base.of(step_id)
    deciding = [field]
    deciding += ["gpu"] * (tuned.gpu != plain.gpu)
    deciding += ["cpu"] * (threads_for(tuned.cpu_millis) != threads_for(plain.cpu_millis))
    for name in reversed(resources.profile.split(",") if resources.profile else []):
        if any(resources.source(step_id, key).key == dotted(("profiles", name, step_id, key)) for key in deciding):
            return "profiles", name
    return _COMPONENTS
