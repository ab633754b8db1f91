"""A pipeline that was not written for pipefit, under the local runner."""

import json
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from pipefit.cli import main
from pipefit.local.cache import cache_key
from pipefit.resources import GI, load_resources
from pipefit.steps.execute import run_step
from pipefit.steps.step import Input, Step
from tests.local.helpers import RUNNER
from tests.one_file import STEPS, run_script


def run(folder, **options):
    done = run_script(folder, **options)
    assert done.returncode == 0, done.stdout
    steps = json.loads((folder / "summary.json").read_text())["steps"]
    return done.stdout, steps, {step["status"] for step in steps.values()}


def tune_as_printed(printed):
    result = CliRunner().invoke(main, shlex.split(printed.splitlines()[-1])[1:])
    assert result.exit_code == 0, result.output
    return load_resources("resources.yaml")


def test_a_one_file_pipeline_runs_with_no_resources_file_and_tune_writes_the_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, steps, statuses = run(tmp_path)
    assert statuses == {"succeeded"} and "shown: 22 noted" in Path(steps["Show"]["log"]).read_text()
    assert (tmp_path / "started").read_text() == "x"

    resources = tune_as_printed(printed)
    assert set(resources.components) == set(STEPS)
    assert all(steps[name]["peak_memory_bytes"] < resources.of(name).memory_bytes < GI for name in STEPS)
    assert run(tmp_path, resources="resources.yaml")[2] == {"cached"}

    # A global that a component reads is part of the cache key. With this one the condition fails.
    printed, steps, _ = run(tmp_path, resources="resources.yaml", factor=1)
    assert [steps[name]["status"] for name in STEPS] == ["succeeded", "skipped", "skipped", "skipped"]
    assert "Add is skipped, since its condition is not met." in printed
    assert "Show is skipped, since it has nothing from AlsoAdd." in printed


def test_the_first_file_also_serves_the_steps_that_were_skipped_while_measuring(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tune_as_printed(run(tmp_path, factor=1)[0])
    assert run(tmp_path, resources="resources.yaml")[2] == {"succeeded"}


def test_what_cannot_leave_the_script_is_refused_by_name(tmp_path):
    done = run_script(tmp_path, also="import threading; FACTOR = threading.Lock()")
    assert done.returncode == 1 and "Traceback" not in done.stdout
    assert "Scale is defined in the script" in done.stdout and "lock" in done.stdout


def test_a_runtime_parameter_that_the_pipeline_lacks_is_refused(project):
    project.run(parameters={"steps": 5})
    assert project.exit_code == 1 and "The pipeline has no runtime parameter 'steps'." in project.printed


def test_with_no_resources_file_only_training_gets_the_gpu_and_tune_keeps_it(project, monkeypatch):
    project.write("bin/nvidia-smi", "#!/bin/sh\necho GPU-1")
    (project.folder / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.folder / "bin"), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.chdir(project.folder)
    project.write("runner.py", Path("runner.py").read_text().replace('"resources.yaml", ', ""))
    Path("resources.yaml").unlink()
    project.ran(train="assert os.environ['CUDA_VISIBLE_DEVICES'] == 'GPU-1'")
    components = tune_as_printed(project.printed).components
    assert {name: each.gpu for name, each in components.items() if each.gpu} == {"Train": 1}


HISTORY = """
from pipefit.local import LocalRunner
from tfx.dsl.components.common.resolver import Resolver, ResolverStrategy
from tfx.orchestration.local.local_dag_runner import LocalDagRunner
from tfx.orchestration.metadata import sqlite_metadata_connection_config
from tfx.proto.range_config_pb2 import RangeConfig
from tfx.types import Channel, standard_artifacts, system_executions
from tfx.utils.deprecation_utils import deprecated_alias
from tests.kubeflow.toy import Add, component, pipeline_of

class Newest(ResolverStrategy):
    def __init__(self, window):
        self.count = window.rolling_range.num_spans
    def resolve_artifacts(self, store, input_dict):
        return {key: artifacts[-self.count:] for key, artifacts in input_dict.items()}

def pipeline(number, resolving):
    Integer = standard_artifacts.Integer
    nodes = [component(Add, {"total": Integer}, more=more).with_id(f"Add{n}") for n, more in enumerate([number, 500])]
    type(nodes[0].spec).TYPE_ANNOTATION = type(nodes[1].spec).TYPE_ANNOTATION = system_executions.Train
    if resolving:
        config = {"window": RangeConfig(rolling_range={"num_spans": 3})}
        numbers = Channel(type=Integer, producer_component_id="Add0")
        newest = Resolver(deprecated_alias("Old", "Newest", Newest), config, numbers=numbers).with_id("Newest")
        newest.add_upstream_nodes(nodes)
        nodes += [newest, component(Add, {"total": Integer}, numbers=newest.outputs["numbers"], more=0).with_id("Sum")]
    return pipeline_of(*nodes, root=ROOT, metadata_connection_config=sqlite_metadata_connection_config("mlmd/db"))

LocalDagRunner().run(pipeline(1, False))
LocalRunner().run(pipeline(20, True))
LocalDagRunner().run(pipeline(300, False))
"""


@pytest.mark.services  # TFX's runner is slow to import.
def test_a_resolver_finds_what_one_producer_made_under_tfxs_own_runner_too(project):
    repository = Path(__file__).parents[2]
    setup = f"import sys; sys.path.append({str(repository)!r}); ROOT = {str(project.output)!r}"
    project.write("runner.py", setup + HISTORY)
    process = project.start()
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0, printed
    (total,) = project.output.glob("artifacts/Sum/*/total/value")
    assert total.read_text() == "21"


def test_a_stock_components_module_file_is_imported_by_a_name_that_beams_workers_know(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def properties(name, component="tfx.components.transform.component.Transform"):
        (file := tmp_path / name).write_text("")
        step = Step(id="A", component=component, executor=f"{__name__}.Seeing", properties={"module_file": str(file)})
        run_step(step, {}, {}, pipeline_name="mine", run_id="1")
        return Seeing.properties

    assert properties("taxi_utils.py") == {"module_file": None, "module_path": "taxi_utils"}
    for name in ("json.py", "my-utils.py"):  # Neither could be imported by its name.
        assert properties(name) == {"module_file": str(tmp_path / name)}
    assert properties("mine.py", "own.Component") == {"module_file": str(tmp_path / "mine.py")}


class Seeing:
    def __init__(self, context):
        pass

    def Do(self, inputs, outputs, properties):
        Seeing.properties = properties


def test_transforms_analyzer_cache_is_no_reason_to_run_it_again():
    def key(class_name, artifact_id):
        wanted = Input(type=f"tfx.types.standard_artifacts.{class_name}", sources=())
        step = Step(id="Transform", component="", executor="", inputs={"given": wanted})
        return cache_key(step, {"given": [SimpleNamespace(id=artifact_id)]}, "")

    assert key("TransformCache", 1) == key("TransformCache", 2)
    assert key("Examples", 1) != key("Examples", 2)


@pytest.mark.parametrize(("script_has_keras_2", "step_sees"), [(False, None), (True, "1")])
def test_a_step_gets_the_tf_keras_that_the_script_has(project, script_has_keras_2, step_sees):
    # As it stands once the script has imported TensorFlow Transform, after TensorFlow or before it.
    loaded = f"""
import os, types
os.environ["TF_USE_LEGACY_KERAS"] = "1"
sys.modules["tensorflow"] = types.SimpleNamespace(_tf_uses_legacy_keras={script_has_keras_2})
with command_line"""
    project.write("runner.py", RUNNER.replace("\nwith command_line", loaded))
    assert project.ran(until="Aside", aside=f"assert os.environ.get('TF_USE_LEGACY_KERAS') == {step_sees!r}")
