"""The shipped notebooks, and our components in TFX's InteractiveContext, each in a real kernel."""

import json
import os

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from pipefit.resources import load_resources
from tests.data_cases import make_record, write_records
from tests.kubeflow.command.helpers import DIGEST, stand_in_builder
from tests.kubeflow.command.server import serving
from tests.notebook.helpers import ROOT, copy_of_the_template, execute
from tests.report.test_page import Page

FIRST, SECOND = sorted((ROOT / "notebooks").glob("*.ipynb"))
SHORT = {"PIPEFIT_TRAIN_STEPS": "60", "PIPEFIT_IMAGE_SIZE": "64", "PIPEFIT_MIN_MAP50": "0"}
NO_TENSORFLOW = "import sys; assert not {'tensorflow', 'apache_beam'} & sys.modules.keys()"

INTERACTIVE = """
from tfx.orchestration.experimental.interactive.interactive_context import InteractiveContext

from pipeline.configs import Settings
from pipeline.pipeline import create_pipeline

context = InteractiveContext(pipeline_root="root")
nodes = {node.id: node for node in create_pipeline(Settings.load(data="records")).components}
for node in nodes.values():
    display(context.run(node))
context.show(nodes["SchemaGen"].outputs["schema"])
context.show(nodes["ExampleValidator"].outputs["anomalies"])
nodes["Trainer"].exec_properties["train_args"] = '{"num_steps": 4}'
for again in ("Baseline", "Evaluator", "Trainer", "Evaluator"):
    context.run(nodes[again])
print(nodes["Evaluator"].outputs["blessing"].get()[0].get_string_custom_property("verdict"))
"""
NEW_DATA = """
import os

os.replace("later/train.record", "records/train.record")
context.run(nodes["ImportExampleGen"])
print(nodes["ImportExampleGen"].outputs["examples"].get()[0].get_string_custom_property("split_counts"))
"""
LOCAL_DAG_RUNNER = """
from tfx import v1 as tfx

from pipefit.steps.components import ImportExampleGen

store = tfx.orchestration.metadata.sqlite_metadata_connection_config("stock.db")
pipeline = tfx.dsl.Pipeline("stock", "stock", store, [ImportExampleGen(input_base="records")])
tfx.orchestration.LocalDagRunner().run(pipeline)
"""


@pytest.mark.parametrize("file", [FIRST, SECOND], ids=lambda file: file.stem)
def test_a_notebook_is_valid_and_holds_no_outputs(file):
    nbformat.validate(notebook := nbformat.read(file, 4))
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return copy_of_the_template(tmp_path_factory.mktemp("my project"))


def shown_by(file, project, **variables):
    notebook = nbformat.read(file, 4)
    notebook.cells.append(new_code_cell(NO_TENSORFLOW))
    page = Page(execute(notebook, project / "notebooks", **SHORT, **variables))
    assert not {"script", "link", "iframe"} & set(page.tags)
    return page


@pytest.mark.services
def test_from_images_to_a_model(project):
    page = shown_by(FIRST, project)
    for shown in ("train 400", "image/object/class/text train 100%", "Every split matches", "Pusher succeeded"):
        assert shown in page.text
    assert "Precision and recall" in page.text and "Worst images" in page.text and page.tags.count("img") > 8
    assert len(list(project.glob("output/serving/*/model.onnx"))) == 1


@pytest.mark.services
def test_from_sizing_to_kubeflow(project, tmp_path):
    stand_in_builder(tmp_path, "docker")
    with serving() as kubeflow:
        as_it_stands = kubeflow.get_run

        def one_state_later(run_id):
            run = as_it_stands(run_id)
            run["state"] = {"PENDING": "RUNNING"}.get(run["state"], "SUCCEEDED")
            run["run_details"] = {"task_details": [{"display_name": "trainer", "state": run["state"]}]}
            return run

        kubeflow.get_run = one_state_later
        path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
        page = shown_by(SECOND, project, KF_PIPELINES_ENDPOINT=kubeflow.endpoint, PIPEFIT_BUILDER="docker", PATH=path)
    assert "Memory over time" in page.text and "Trainer succeeded Evaluator Pusher" in page.text
    (version,) = kubeflow.versions.values()
    containers = version["pipeline_spec"]["pipeline_spec"]["deploymentSpec"]["executors"]
    assert containers["exec-trainer"]["container"]["image"].endswith(DIGEST)
    assert containers["exec-trainer"]["container"]["resources"]["resourceMemoryLimit"] == "3Gi"
    assert "dedicated" in json.dumps(version["pipeline_spec"]["platform_spec"])
    shipped, tuned = (load_resources(project / name / "resources.yaml") for name in ("pipeline", "output"))
    assert tuned.of("Pusher").memory_bytes < shipped.of("Pusher").memory_bytes
    assert (project / "pipeline/resources.yaml").read_text() == (ROOT / "pipeline/resources.yaml").read_text()


@pytest.mark.services
def test_every_component_runs_in_an_interactive_context(tmp_path):
    records = [make_record(index) for index in range(30)]
    write_records(tmp_path / "records", {"train.record": records[:16], "val.record": records[24:]})
    write_records(tmp_path / "later", {"train.record": records[:24]})
    notebook = new_notebook(cells=list(map(new_code_cell, (INTERACTIVE, NEW_DATA, LOCAL_DAG_RUNNER))))
    shown = execute(notebook, copy_of_the_template(tmp_path), **SHORT | {"PIPEFIT_TRAIN_STEPS": "3"})
    (description,) = tmp_path.glob("output/serving/*/pipefit.json")
    assert json.loads(description.read_text())["metrics"]["images"] == 6
    assert "No anomalies found" in shown and "the served model's" in shown
    assert '"train": 24' in shown
    assert list(tmp_path.glob("stock/ImportExampleGen/examples/*/Split-train/*"))
