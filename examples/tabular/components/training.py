"""What Trainer runs: a small network, exported to take serialized tf.Examples."""

from typing import Any

import keras
import tensorflow as tf
import tensorflow_transform as tft
from tfx_bsl.public.tfxio import TensorFlowDatasetOptions

from .preprocessing import CLASS_ID, CLASSES, LABEL, ROW


def run_fn(fn_args: Any) -> None:
    config, graph = fn_args.custom_config, tft.TFTransformOutput(fn_args.transform_graph_path)
    keras.utils.set_random_seed(config["seed"])
    options = TensorFlowDatasetOptions(config["batch_size"], label_key=CLASS_ID, shuffle_seed=config["seed"])
    batches = fn_args.data_accessor.tf_dataset_factory(fn_args.train_files, options, graph.transformed_metadata.schema)
    classes = graph.vocabulary_by_name(CLASSES)
    model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(len(classes), "softmax")])
    model.compile(keras.optimizers.Adam(config["learning_rate"]), "sparse_categorical_crossentropy")
    rows = batches.map(lambda features, class_id: (features[ROW], class_id))
    model.fit(rows, steps_per_epoch=fn_args.train_steps, verbose=2)
    _export(model, graph, classes, fn_args.serving_model_dir)


def _export(model: keras.Model, graph: tft.TFTransformOutput, classes: list[bytes], folder: str) -> None:
    saved = tf.Module()
    saved.weights = [variable.value for variable in model.variables]
    saved.transform = graph.transform_features_layer()
    records = [tf.TensorSpec([None], tf.string, "examples")]

    @tf.function(input_signature=records)
    def classify(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        columns = {name: spec for name, spec in graph.raw_feature_spec().items() if name != LABEL}
        probabilities = model(saved.transform(tf.io.parse_example(examples, columns))[ROW])
        return {"probabilities": probabilities, "class": tf.gather(classes, tf.argmax(probabilities, axis=1))}

    @tf.function(input_signature=records)
    def transform(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        """Tells Evaluator this model's own number for each record's class."""
        return {CLASS_ID: saved.transform(tf.io.parse_example(examples, graph.raw_feature_spec()))[CLASS_ID]}

    tf.saved_model.save(saved, folder, signatures={"serving_default": classify, "transform_features": transform})
