"""What Transform runs: every column of a record becomes part of one row of numbers."""

from typing import Any

import tensorflow as tf
import tensorflow_transform as tft

LABEL = "label"  # The column to predict, of text or whole numbers.
ROW, CLASS_ID, CLASSES = "row", "class_id", "classes"
MOST_CATEGORIES = 100


def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, Any]:
    return {
        ROW: tf.concat([_numbers(inputs[name]) for name in sorted(inputs) if name != LABEL], axis=1),
        CLASS_ID: tft.compute_and_apply_vocabulary(_first_value(inputs[LABEL]), vocab_filename=CLASSES),
    }


def _numbers(column: Any) -> tf.Tensor:
    """A missing number counts as the mean, and a missing or rare text as no category."""
    if column.dtype != tf.string:
        return _first_value(tft.scale_to_z_score(tf.cast(column, tf.float32)))
    ids = tft.compute_and_apply_vocabulary(_first_value(column), top_k=MOST_CATEGORIES)
    return tf.one_hot(ids[:, 0], MOST_CATEGORIES)


def _first_value(column: Any) -> tf.Tensor:
    """Of shape [records, 1]. A column that some records lack is sparse."""
    if isinstance(column, tf.SparseTensor):
        column = tf.RaggedTensor.from_sparse(column).to_tensor(shape=[None, 1])
    return column[:, :1]
