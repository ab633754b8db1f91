"""Starts each of pipefit's steps cold, with the command and variables of the compiled package.

Kubeflow's launcher would copy artifacts between pods. Here the pods share one disk, as stock's steps do.
"""

import graphlib
import json
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from benchmarks.measure import PROJECT, Bench, Reading
from benchmarks.rows import SETTINGS
from tests.services.seaweedfs import ACCESS_KEY, SECRET_KEY, object_store

RUN = "minio://bucket/pipeline/run"


def run_pods(
    bench: Bench, data: Path, wanted: Collection[str], *, cpu: int | None = None, on_s3: bool = False
) -> Iterator[tuple[str, Reading]]:
    """Runs `wanted` and the steps before them, until one fails. `cpu` replaces what the resources file gives."""
    app, volume = bench.folder / "app", bench.folder / "mnt" / "volume"
    for name in ("pipeline", "components", "data"):
        shutil.copytree(PROJECT / name, app / name)
    shutil.copy(PROJECT / "kubeflow_runner.py", app)
    volume.mkdir(parents=True)
    (volume / "records").symlink_to(data)
    if cpu:
        resources = YAML().load(file := app / "pipeline" / "resources.yaml")
        for entry in resources["components"].values():
            entry["cpu"] = cpu
        YAML().dump(resources, file)
    variables = SETTINGS | {
        "PYTHONPATH": str(app),
        "PIPEFIT_IMAGE": f"benchmark@sha256:{0:064}",
        "PIPEFIT_VOLUME": "volume",
        "PIPEFIT_DATA": "/mnt/volume/records",
        "PIPEFIT_SERVING_DIR": "/mnt/volume/serving",
    }
    with ExitStack() as stack:
        if on_s3:
            (bench.folder / "s3-server").mkdir()
            store = stack.enter_context(object_store(bench.folder / "s3-server", ["records"]))
            store.files.put(f"{data}/", "records/", recursive=True)
            variables |= {"PIPEFIT_DATA": "s3://records", "PIPEFIT_S3_ENDPOINT": store.endpoint}
            variables |= {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
            variables |= {"AWS_ENDPOINT_URL": store.endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
        yield "compile", bench.measure("compile", [sys.executable, "kubeflow_runner.py"], variables, app)
        package = next(iter(YAML(typ="safe").load_all((app / "pipeline.yaml").read_text())))
        yield from _run_tasks(bench, package, wanted, variables | {"PIPEFIT_POD_ROOT": str(bench.folder)})


def _run_tasks(
    bench: Bench, package: dict[str, Any], wanted: Collection[str], variables: dict[str, str]
) -> Iterator[tuple[str, Reading]]:
    tasks = package["root"]["dag"]["tasks"]
    upstream = {key: task.get("dependentTasks", []) for key, task in tasks.items()}
    order = list(graphlib.TopologicalSorter(upstream).static_order())
    needed = {key for key in order if tasks[key]["taskInfo"]["name"] in wanted}
    for key in reversed(order):
        needed.update(upstream[key] if key in needed else ())
    answers: dict[str, Any] = {}
    for key in filter(needed.__contains__, order):
        step, component = tasks[key]["taskInfo"]["name"], package["components"][tasks[key]["componentRef"]["name"]]
        container = package["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        outputs = {name: _artifact(key, name) for name in component["outputDefinitions"]["artifacts"]}
        answer_file = bench.folder / f"{key}.json"
        given = {
            "inputs": _inputs(tasks[key].get("inputs", {}), answers),
            "outputs": {"artifacts": outputs, "outputFile": str(answer_file)},
        }
        arguments = [json.dumps(given) if argument == "{{$}}" else argument for argument in container["args"]]
        own = {entry["name"]: entry.get("value", "") for entry in container["env"]}
        yield step, bench.measure(step, [*container["command"], *arguments], variables | own, bench.folder / "app")
        answers[key] = json.loads(answer_file.read_text())


def _artifact(task: str, output: str, **fields: Any) -> dict[str, Any]:
    return {"artifacts": [{"name": "1", "uri": f"{RUN}/{task}/1/{output}", **fields}]}


def _inputs(wiring: dict[str, Any], answers: dict[str, Any]) -> dict[str, Any]:
    parameters, artifacts = {}, {}
    for name, source in wiring.get("parameters", {}).items():
        task, output = map(source["taskOutputParameter"].get, ("producerTask", "outputParameterKey"))
        parameters[name] = answers[task]["parameterValues"][output]
    for name, source in wiring.get("artifacts", {}).items():
        task, output = map(source["taskOutputArtifact"].get, ("producerTask", "outputArtifactKey"))
        (reported,) = answers[task]["artifacts"].get(output, {"artifacts": [{}]})["artifacts"]
        artifacts[name] = _artifact(task, output, **reported)
    return {"parameterValues": parameters, "artifacts": artifacts}
