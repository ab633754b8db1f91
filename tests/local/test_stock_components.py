"""TFX's own components, before and after ours, under the local runner."""

import json
import subprocess
import sys
from pathlib import Path

from tests.data_cases import write_shapes

FUNCTIONS = """
from tfx import v1 as tfx
from tfx.v1.types.standard_artifacts import Examples, Schema
from tfx.v1.dsl.components import InputArtifact, OutputDict, Parameter, component

@component
def Span(examples: InputArtifact[Examples], add: Parameter[int]) -> OutputDict(total=int):
    return {"total": examples.get_int_custom_property("span") + add}

@component
def Show(total: int, schema: InputArtifact[Schema]):
    import os, pathlib
    pathlib.Path("shown").write_text(f"{total} {os.listdir(schema.uri)}")

def preprocessing_fn(inputs):
    import tensorflow_transform as tft
    return {"class": tft.compute_and_apply_vocabulary(inputs["image/object/class/text"])}

def run_fn(fn_args):
    import pathlib, tensorflow_transform as tft
    from tfx_bsl.public.tfxio import TensorFlowDatasetOptions
    graph = tft.TFTransformOutput(fn_args.transform_graph_path)
    options = TensorFlowDatasetOptions(batch_size=100, num_epochs=1)
    (batch,) = fn_args.data_accessor.tf_dataset_factory(fn_args.train_files, options, graph.raw_metadata.schema)
    classes = graph.transform_features_layer()(batch)["class"].values.numpy()
    pathlib.Path("classes").write_text(str(sorted(set(classes.tolist()))))
    pathlib.Path(fn_args.serving_model_dir).mkdir()
"""

RUNNER = """
import json
from pipefit.local import LocalRunner
from pipefit.steps import components as ours
from tfx import v1 as tfx
from functions import Show, Span

stock = tfx.components
config = {"splits": [{"name": "all", "pattern": "span-{SPAN}/*"}]}
stock_import = stock.ImportExampleGen(input_base="data", input_config=config).with_id("StockImport")
our_statistics = ours.StatisticsGen(examples=stock_import.outputs["examples"])
stock_schema = stock.SchemaGen(statistics=our_statistics.outputs["statistics"]).with_id("StockSchema")

our_import = ours.ImportExampleGen(input_base="data/span-2")
stock_statistics = stock.StatisticsGen(examples=our_import.outputs["examples"]).with_id("StockStatistics")
our_schema = ours.SchemaGen(statistics=stock_statistics.outputs["statistics"])
stock_validator = stock.ExampleValidator(
    statistics=our_statistics.outputs["statistics"], schema=our_schema.outputs["schema"]
)

examples = our_import.outputs["examples"]
transform = ours.Transform(
    examples=examples, schema=our_schema.outputs["schema"], preprocessing_fn="functions.preprocessing_fn"
)
graph = transform.outputs["transform_graph"]
trainer = stock.Trainer(examples=examples, transform_graph=graph, run_fn="functions.run_fn")

add = tfx.dsl.experimental.RuntimeParameter("add", default=1, ptype=int)
span = Span(examples=stock_import.outputs["examples"], add=add)
kept = tfx.dsl.Importer("kept", tfx.types.standard_artifacts.Schema).with_id("kept_schema")
show = Show(total=span.outputs["total"], schema=kept.outputs["result"])

nodes = [stock_import, our_statistics, stock_schema, our_import, stock_statistics, our_schema]
nodes += [stock_validator, transform, trainer, span, show]
with open("resources.yaml", "w") as file:
    json.dump({"components": {node.id: {"cpu": 1, "memory": "2Gi"} for node in nodes}}, file)
pipeline = tfx.dsl.Pipeline("mixed", "output", components=[*nodes, kept], enable_cache=True)
LocalRunner("resources.yaml", summary_file="summary.json", parameters={"add": "40"}).run(pipeline)
"""


def test_stock_components_work_before_and_after_ours(tmp_path):
    write_shapes(tmp_path / "data/span-1", data=3)
    write_shapes(tmp_path / "data/span-2", data=12)
    for name, text in {"functions.py": FUNCTIONS, "runner.py": RUNNER, "kept/schema.pbtxt": "# empty"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, "runner.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "shown").read_text() == "42 ['schema.pbtxt']"
    assert (tmp_path / "classes").read_text() == "[0, 1]"
    for step in ("StockSchema", "SchemaGen"):
        (schema,) = Path(tmp_path, "output/artifacts", step).glob("*/schema/schema.pbtxt")
        assert 'value: "circle"' in schema.read_text()
    steps = json.loads((tmp_path / "summary.json").read_text())["steps"]
    # A step is not charged for the libraries that other steps load.
    assert steps["ImportExampleGen"]["peak_memory_bytes"] * 3 < steps["StockImport"]["peak_memory_bytes"]
