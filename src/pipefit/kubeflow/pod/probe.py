"""The one step that always runs. It reports what Kubeflow's cache cannot see: files, image and baseline."""

import hashlib
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pipefit
from pipefit.kubeflow import CLUSTER_ROOT
from pipefit.kubeflow import job as names
from pipefit.kubeflow.job import APP, Job, with_properties
from pipefit.kubeflow.pod.exchange import Exchange, on_disk
from pipefit.kubeflow.pod.stores import has_access, reaching
from pipefit.names import DATA_PROBE
from pipefit.steps.gate.baseline import find_baseline
from pipefit.steps.messages import notify
from pipefit.steps.outside_files import (
    PATH_PROPERTIES,
    describe_input_span,
    file_digest,
    fingerprint,
    outside_files,
)
from pipefit.steps.step import Step
from pipefit.storage import address, data_bytes, locate

# Resources change no result, so a new image that differs only in them keeps its cache hits.
_NOT_CODE = ("pipeline/resources.yaml",)


def probe(job: Job, exchange: Exchange) -> None:
    exchange.set_parameter(names.IMAGE, image_fingerprint() if job.fingerprints_image else "")
    for output, step in job.watched.items():
        located_step = located(exchange.with_values(step))
        exchange.set_parameter(output, files_fingerprint(located_step, DATA_PROBE))
        notices, warnings = describe_input_span(located_step)
        for text in warnings or notices:
            notify(text)
    # Decided once, here, so that Pusher never publishes to a folder whose baseline went unread.
    root = exchange.pipeline_folder if job.finds_root and has_access(exchange.pipeline_folder) else ""
    exchange.set_parameter(names.ROOT, root)
    folder = serving_folder(exchange.with_values(job.pusher), root) if job.pusher else None
    exchange.set_parameter(names.BASELINE, _baseline(folder) if folder else "")
    if job.pusher and not folder:
        notify("There is no baseline, since steps have no access to a serving folder. Set PIPEFIT_SERVING_DIR.")


def located(step: Step) -> Step:
    paths = {key: step.properties[key] for key in PATH_PROPERTIES if step.properties.get(key)}
    return with_properties(step, **{key: on_disk(path) for key, path in paths.items()})


def serving_folder(pusher: Step, root: str) -> str | None:
    """None if it would be in the cluster's store, and steps have no access to that."""
    folder = pusher.serving_folder
    if folder.startswith(CLUSTER_ROOT):
        return root + folder.removeprefix(CLUSTER_ROOT) if root else None
    return on_disk(folder) if folder else None


def _baseline(folder: str) -> str:
    with reaching(DATA_PROBE, folder):
        return find_baseline(folder)


def files_fingerprint(step: Step, reader_id: str) -> str:
    """The fingerprint of the step's outside files and, after a space, their size."""
    with ExitStack() as stack:
        for location in filter(None, map(step.properties.get, PATH_PROPERTIES)):
            stack.enter_context(reaching(reader_id, location))
        files = outside_files(step)
        return f"{fingerprint(sorted({*files, *module_neighbours(step)}))} {data_bytes(files)}"


def module_neighbours(step: Step) -> list[str]:
    """The Python files in the folder of the step's `module_file`, which it may import."""
    if not (module_file := step.properties.get("module_file")):
        return []
    store, folder = locate(module_file.rpartition("/")[0])
    return [address(path, like=module_file) for path in store.ls(folder, detail=False) if path.endswith(".py")]


def image_fingerprint() -> str:
    """Covers the project, pipefit, Python, and the lists of files that pip and dpkg have installed."""
    digest = hashlib.sha256(sys.version.encode())
    app, library = Path(on_disk(APP)), Path(pipefit.__file__).parent
    files = {f"{APP}/{name}": app / name for name in _files_in(app) if name not in _NOT_CODE}
    files |= {f"pipefit/{name}": library / name for name in _files_in(library)}
    files |= {record.parent.name: record for folder in sys.path for record in Path(folder).glob("*.dist-info/RECORD")}
    files["dpkg"] = Path(on_disk("/var/lib/dpkg/status"))
    for name, path in sorted(files.items()):
        if path.is_file() and os.access(path, os.R_OK):
            digest.update(os.fsencode(name) + file_digest(str(path)).encode())
    return digest.hexdigest()


def _files_in(top: Path) -> list[str]:
    found = []
    for folder, folders, files in os.walk(top):
        # A mounted volume is not part of the image, and an environment is covered by its lists.
        skipped = ("__pycache__", ".venv")
        folders[:] = [name for name in folders if name not in skipped and not os.path.ismount(Path(folder, name))]
        found += [os.path.relpath(Path(folder, name), top) for name in files]
    return found
