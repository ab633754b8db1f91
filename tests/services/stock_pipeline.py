"""A pipeline of stock components, a Python function component and the stock resolver."""

from pathlib import Path

import pipefit.steps  # noqa: F401  # isort: skip
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Model, ModelBlessing

from pipefit.steps.messages import set_fact

MODULE = """
import tensorflow as tf
from scaling import scale

def preprocessing_fn(inputs):
    return {"x": scale(inputs["x"])}

def run_fn(fn_args):
    import tensorflow_transform as tft
    assert "x" in tft.TFTransformOutput(fn_args.transform_output).transformed_feature_spec()
    records = tf.data.TFRecordDataset(tf.io.gfile.glob(fn_args.train_files + fn_args.eval_files), "GZIP")
    model = tf.Module()
    model.records = tf.Variable(sum(1 for _ in records))
    print("records:", int(model.records))
    tf.saved_model.save(model, fn_args.serving_model_dir)
"""
MODULE_BESIDE_IT = "from tensorflow_transform import scale_to_0_1 as scale"


@component
def Bless(
    model: InputArtifact[Model],
    blessing: OutputArtifact[ModelBlessing],
    baseline_model: InputArtifact[Model] = None,
    note: Parameter[str] = "",
):
    assert model.id
    blessing.set_int_custom_property("blessed", 1)
    has_baseline = bool(baseline_model) and Path(baseline_model.uri, "Format-Serving/saved_model.pb").exists()
    set_fact(blessing, "verdict", f"{note} baseline: {has_baseline}")


def stock_pipeline(data, module_file, serving_folder, root):
    from tfx import v1 as tfx

    examples = tfx.components.CsvExampleGen(input_base=data)
    statistics = tfx.components.StatisticsGen(examples.outputs["examples"])
    schema = tfx.components.SchemaGen(statistics.outputs["statistics"])
    transform = tfx.components.Transform(examples.outputs["examples"], schema.outputs["schema"], module_file)
    trainer = tfx.components.Trainer(
        examples=transform.outputs["transformed_examples"],
        transform_graph=transform.outputs["transform_graph"],
        module_file=module_file,
    )
    baseline = tfx.dsl.Resolver(
        strategy_class=tfx.dsl.experimental.LatestBlessedModelStrategy,
        model=tfx.dsl.Channel(type=Model),
        model_blessing=tfx.dsl.Channel(type=ModelBlessing),
    ).with_id("latest_blessed_model_resolver")
    bless = Bless(model=trainer.outputs["model"], baseline_model=baseline.outputs["model"], note="stock")
    pusher = tfx.components.Pusher(
        model=trainer.outputs["model"],
        model_blessing=bless.outputs["blessing"],
        push_destination=tfx.proto.PushDestination(filesystem={"base_directory": serving_folder}),
    )
    nodes = [examples, statistics, schema, transform, trainer, baseline, bless, pusher]
    return tfx.dsl.Pipeline("stock", root, components=nodes, enable_cache=True)
