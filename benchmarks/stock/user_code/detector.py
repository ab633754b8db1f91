"""The template's own preprocessing and training. Only the exported signature differs, since TFMA needs another."""

from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from components import training
from components.model import detect
from components.preprocessing import input_image, preprocessing_fn
from pipefit.detection.convention import BOX_KEYS, ENCODED
from pipefit.detection.images import ImageSize
from pipefit.serving.saved_model import save_frozen, traced

__all__ = ["preprocessing_fn", "run_fn"]


def run_fn(fn_args: Any) -> None:
    with mock.patch.object(training, "export", _export_for_tfma):
        training.run_fn(fn_args)


def _export_for_tfma(
    detector: keras.Model, size: ImageSize, names: list[str], folder: str, images: list[bytes]
) -> None:
    features = {ENCODED: tf.io.FixedLenFeature([], tf.string), **dict.fromkeys(BOX_KEYS, tf.io.VarLenFeature("float"))}

    def area(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        return tf.reduce_prod(tf.nn.relu(high - low), axis=-1)

    def best_overlap(example: tf.Tensor) -> tf.Tensor:
        """The best IoU of the first detection: a number that TFMA can compare with a baseline's."""
        parsed = tf.io.parse_single_example(example, features)
        low, high = tf.split(detect(detector, input_image(parsed[ENCODED], size)[None])[0][:1, None], 2, axis=-1)
        true_low, true_high = tf.split(tf.stack([parsed[key].values for key in BOX_KEYS], -1), 2, axis=-1)
        both = area(tf.maximum(low, true_low), tf.minimum(high, true_high))
        overlaps = tf.math.divide_no_nan(both, area(low, high) + area(true_low, true_high) - both)
        return tf.nn.relu(tf.reduce_max(overlaps))[None]

    def serve(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"overlap": tf.map_fn(best_overlap, examples, fn_output_signature=tf.TensorSpec([1]))}

    function, weights = traced(serve, tf.TensorSpec([None], tf.string, "examples"), detector)
    save_frozen(function, folder, weights)
