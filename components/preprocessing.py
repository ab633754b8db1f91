"""What Transform runs, and how an encoded image becomes the model's input."""

from typing import Any

import tensorflow as tf
import tensorflow_transform as tft

from pipefit.detection.convention import BOX_KEYS, CLASS_TEXT, ENCODED, IS_CROWD
from pipefit.detection.images import ImageSize
from pipefit.serving.image_ops import decode_image

CLASS_ID, VOCABULARY = "class_id", "classes"


def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, Any]:
    return {
        # A text vocabulary would leave out a name that holds a line break.
        CLASS_ID: tft.compute_and_apply_vocabulary(
            inputs[CLASS_TEXT], vocab_filename=VOCABULARY, file_format="tfrecord_gzip"
        ),
        **{key: inputs[key] for key in (ENCODED, *BOX_KEYS, IS_CROWD) if key in inputs},
    }


def flat_values(feature: Any) -> tf.Tensor:
    """The schema decides whether a feature is dense, sparse or ragged."""
    return tf.reshape(feature, [-1]) if isinstance(feature, tf.Tensor) else feature.values


def input_image(encoded: tf.Tensor, size: ImageSize) -> tf.Tensor:
    """Upright RGB values of 0 to 255, resized to `size`. The SavedModel calls this too, and a server does the same."""
    return decode_image(encoded, size)
