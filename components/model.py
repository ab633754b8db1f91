"""An anchor-free detector: every cell of one grid scores each class and proposes one box.

Boxes are (xmin, ymin, xmax, ymax), as fractions of the image.
"""

import math

import keras
import tensorflow as tf
from keras import layers

from components.backbone import STRIDES, convolve
from pipefit.detection.images import ImageSize

STRIDE = STRIDES[0]  # Input pixels for each cell of the grid.
MAX_DETECTIONS = 100
MAX_CANDIDATES = 3000
MIN_SCORE = 0.01
MAX_OVERLAP = 0.45  # Of two boxes of one class with a higher IoU, the weaker is dropped.


def build_detector(backbone: keras.Model, class_count: int) -> keras.Model:
    """Gives, for each cell, a logit for each class and four numbers for `cell_boxes`."""
    images = keras.Input((None, None, 3))
    levels = backbone(images)
    width = min(64, levels[0].shape[-1])
    *finer_levels, features = (convolve(level, width, size=1) for level in levels)
    for level in reversed(finer_levels):
        features = convolve(layers.Add()([layers.UpSampling2D()(features), level]), width)
    features = convolve(features, width)
    nearly_all_background = keras.initializers.Constant(math.log(0.02))
    small = keras.initializers.RandomNormal(stddev=0.01)
    logits = layers.Conv2D(class_count, 1, kernel_initializer=small, bias_initializer=nearly_all_background)(features)
    offsets = layers.Conv2D(4, 1, kernel_initializer="zeros")(features)
    return keras.Model(images, [logits, offsets], name="detector")


def _grid(columns: int, rows: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The centre of each cell, and the size of one."""
    cell = tf.constant([1 / columns, 1 / rows])
    places = tf.stack(tf.meshgrid(tf.range(columns, dtype=tf.float32), tf.range(rows, dtype=tf.float32)), axis=-1)
    return (tf.reshape(places, (-1, 2)) + 0.5) * cell, cell


def _per_cell(grid: tf.Tensor) -> tf.Tensor:
    return tf.reshape(grid, (-1, grid.shape[1] * grid.shape[2], grid.shape[3]))


def cell_boxes(offsets: tf.Tensor) -> tf.Tensor:
    """Reads each cell's four numbers as a shift from its centre and a log size, so corners are always in order."""
    centres, cell = _grid(offsets.shape[2], offsets.shape[1])
    shift, log_size = tf.split(_per_cell(offsets), 2, axis=-1)
    centre, half_size = centres + shift * cell, tf.exp(tf.minimum(log_size, 6.0)) * 2 * cell
    return tf.concat([centre - half_size, centre + half_size], axis=-1)


def cell_targets(boxes: tf.Tensor, class_ids: tf.Tensor, size: ImageSize) -> dict[str, tf.Tensor]:
    """Gives each cell of one image the nearest object, and a `heat` that falls from 1 at that object's centre."""
    centres, cell = _grid(size.width // STRIDE, size.height // STRIDE)
    # One more box, without heat, for the cells of an image that has none.
    heat_scale = tf.pad(tf.ones(tf.shape(class_ids)), [[0, 1]])
    boxes, class_ids = tf.concat([boxes, [[0.0, 0.0, 1.0, 1.0]]], axis=0), tf.pad(class_ids, [[0, 1]])
    low, high = boxes[:, :2], boxes[:, 2:]
    spread = tf.clip_by_value((high - low) / 6, 0.5 * cell, 1.5 * cell)
    distance = tf.reduce_sum(tf.square((centres[:, None] - (low + high) / 2) / spread), axis=-1)
    heat = tf.exp((tf.reduce_min(distance, axis=0) - distance) / 2)
    share = heat / tf.reduce_sum(heat, axis=0) * heat_scale  # Small and large objects weigh the same.
    owner = tf.argmax(heat * heat_scale, axis=1)
    return {
        "heat": tf.reduce_max(heat * heat_scale, axis=1),
        "share": tf.gather(share, owner, batch_dims=1),
        "class_id": tf.gather(class_ids, owner),
        "box": tf.gather(boxes, owner),
    }


def _generalised_iou(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    def area(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        width, height = tf.unstack(tf.nn.relu(high - low), axis=-1)
        return width * height

    (low, high), (other_low, other_high) = tf.split(first, 2, axis=-1), tf.split(second, 2, axis=-1)
    overlap = area(tf.maximum(low, other_low), tf.minimum(high, other_high))
    union = area(low, high) + area(other_low, other_high) - overlap + 1e-9
    hull = area(tf.minimum(low, other_low), tf.maximum(high, other_high)) + 1e-9
    return overlap / union - (hull - union) / hull


def detection_loss(logits: tf.Tensor, offsets: tf.Tensor, targets: dict[str, tf.Tensor]) -> tf.Tensor:
    """Quality focal loss on the scores, and generalised IoU on the boxes of cells near an object's centre."""
    logits = _per_cell(logits)
    fit = _generalised_iou(cell_boxes(offsets), targets["box"])
    # A cell with a poor box should not outscore a neighbour with a good one.
    quality = targets["heat"] * tf.stop_gradient((1 + tf.nn.relu(fit)) / 2)
    wanted = tf.one_hot(targets["class_id"], logits.shape[-1]) * quality[..., None]
    focal = tf.square(tf.sigmoid(logits) - wanted) * tf.nn.sigmoid_cross_entropy_with_logits(wanted, logits)
    misfit = targets["share"] * (1 - fit)
    objects = tf.maximum(tf.reduce_sum(targets["share"]), 1.0)
    return (tf.reduce_sum(focal) + 4 * tf.reduce_sum(misfit)) / objects


def select_detections(logits: tf.Tensor, offsets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The boxes, scores and class ids in a batch of one image, best first."""
    class_count, flat_logits = logits.shape[-1], tf.reshape(logits, [-1])
    best_logits, places = tf.math.top_k(flat_logits, min(MAX_CANDIDATES, flat_logits.shape[0]))
    scores, cells = tf.sigmoid(best_logits), places // class_count
    boxes, class_ids = tf.clip_by_value(tf.gather(cell_boxes(offsets)[0], cells), 0, 1), places - cells * class_count
    apart = boxes + tf.cast(class_ids, tf.float32)[:, None]  # So that classes do not suppress each other.
    kept = tf.image.non_max_suppression(apart, scores, MAX_DETECTIONS, MAX_OVERLAP, MIN_SCORE)
    return tf.gather(boxes, kept), tf.gather(scores, kept), tf.gather(class_ids, kept)


def detect(detector: keras.Model, image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    return select_detections(*detector(image, training=False))
