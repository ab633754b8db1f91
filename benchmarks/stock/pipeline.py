"""python -m benchmarks.stock.pipeline run|describe stock|tuned DATA OUTPUT"""

import json
import sys
from pathlib import Path
from typing import Any

import tensorflow_data_validation as tfdv
import tensorflow_model_analysis as tfma
from tfx import v1 as tfx
from tfx.types import artifact_utils

from benchmarks.stock.steps import BEAM_ARGUMENTS
from pipeline.configs import Settings

HERE = Path(__file__).parent
MODEL_STEPS = ("Trainer", "Baseline", "Evaluator", "Pusher")  # These are timed only in whole runs.
MODULE = "benchmarks.stock.user_code.detector"


def create_pipeline(tuned: bool, data: str, output: str) -> tfx.dsl.Pipeline:
    settings, stock, kinds = Settings.load(), tfx.components, tfx.types.standard_artifacts
    config = {name: getattr(settings, name) for name in ("image_size", "batch_size", "learning_rate", "seed")}
    config["backbone"] = None
    example_gen = stock.ImportExampleGen(input_base=data)
    examples = example_gen.outputs["examples"]
    if tuned:  # Without the image in the statistics, the schema cannot be inferred.
        schema_gen = stock.ImportSchemaGen(str(HERE / "schema.pbtxt"))
        names = [each.name for each in tfdv.load_schema_text(HERE / "schema.pbtxt").feature]
        options = tfdv.StatsOptions(feature_allowlist=[name for name in names if name != "image/encoded"])
        statistics_gen = stock.StatisticsGen(examples, stats_options=options)
        transform_code = {"preprocessing_fn": f"{MODULE}.preprocessing_fn"}
        trainer_code = {"run_fn": f"{MODULE}.run_fn"}
    else:
        statistics_gen = stock.StatisticsGen(examples)
        schema_gen = stock.SchemaGen(statistics_gen.outputs["statistics"])
        transform_code = trainer_code = {"module_file": str(HERE / "user_code" / "detector.py")}
    schema = schema_gen.outputs["schema"]
    validator = stock.ExampleValidator(statistics_gen.outputs["statistics"], schema)
    savings = {"materialize": False, "disable_statistics": True, "disable_analyzer_cache": True} if tuned else {}
    transform = stock.Transform(examples, schema, **transform_code, **savings)
    trainer = stock.Trainer(
        examples=examples,
        transform_graph=transform.outputs["transform_graph"],
        train_args=tfx.proto.TrainArgs(num_steps=settings.train_steps),
        custom_config=config,
        **trainer_code,
    )
    model = trainer.outputs["model"]
    baseline = tfx.dsl.Resolver(
        tfx.dsl.experimental.LatestBlessedModelStrategy,
        model=tfx.dsl.Channel(type=kinds.Model),
        model_blessing=tfx.dsl.Channel(type=kinds.ModelBlessing),
    ).with_id("Baseline")
    evaluator = stock.Evaluator(examples, model, baseline.outputs["model"], eval_config=_gate())
    destination = tfx.proto.PushDestination(filesystem={"base_directory": f"{output}/serving"})
    pusher = stock.Pusher(model, evaluator.outputs["blessing"], push_destination=destination)
    return tfx.dsl.Pipeline(
        "stock",
        f"{output}/artifacts",
        tfx.orchestration.metadata.sqlite_metadata_connection_config(f"{output}/metadata.db"),
        [example_gen, statistics_gen, schema_gen, validator, transform, trainer, baseline, evaluator, pusher],
        enable_cache=True,
        beam_pipeline_args=list(BEAM_ARGUMENTS),
    )


def _gate() -> tfma.EvalConfig:
    """TFMA's COCO metrics are far slower than this, and fail beside a baseline."""
    threshold = {
        "value_threshold": {"lower_bound": {"value": 0}},
        "change_threshold": {"direction": "HIGHER_IS_BETTER", "absolute": {"value": -1e-10}},
    }
    return tfma.EvalConfig(
        model_specs=[{"signature_name": "serving_default", "label_key": "image/height"}],  # The label is not used.
        slicing_specs=[{}],
        metrics_specs=[{"metrics": [{"class_name": "MeanPrediction", "threshold": threshold}]}],
    )


def describe(node: Any, output: str) -> dict[str, Any]:
    """What TFX's entry point for one executor takes."""
    outputs = {key: [channel.type()] for key, channel in node.outputs.items()}
    for key, (artifact,) in outputs.items():
        artifact.uri = f"{output}/{node.id}/{key}"
    return {
        "executor": node.executor_spec.class_path,
        "properties": node.exec_properties,
        "inputs": {key: [channel.producer_component_id, channel.output_key] for key, channel in node.inputs.items()},
        "outputs": artifact_utils.jsonify_artifact_dict(outputs),
    }


def main(action: str, side: str, data: str, output: str) -> None:
    pipeline = create_pipeline(side == "tuned", data, output)
    if action == "run":
        tfx.orchestration.LocalDagRunner().run(pipeline)
    else:
        data_steps = [node for node in pipeline.components if node.id not in MODEL_STEPS]
        print(json.dumps({node.id: describe(node, output) for node in data_steps}))


if __name__ == "__main__":
    main(*sys.argv[1:])
