"""Random changes to a training image, with its boxes kept on their objects."""

import tensorflow as tf

from pipefit.detection.augmentation import Augmentation

# Trainer disables each of these that would invalidate the labels, such as `mirror` for left and right arrows.
AUGMENTATION = Augmentation(mirror=True, zoom=1.3, stretch=1.15, shift=0.12, contrast=1.25, brightness=25, tint=1.08)
MIN_VISIBLE = 0.4  # A box with less of its area in view is dropped.


def augment(
    image: tf.Tensor, boxes: tf.Tensor, class_ids: tf.Tensor, seed: tf.Tensor, limits: Augmentation
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The result depends on `seed` alone, so images can be prepared in parallel."""
    draws = tf.random.stateless_uniform([10], seed, -1, 1)
    zoom, stretch, shift, mirror, contrast, brightness, tint = tf.split(draws, [1, 1, 2, 1, 1, 1, 3])

    # The view runs from `start` to `start + extent`, in x and y. A negative extent mirrors it.
    extent = limits.zoom**zoom * limits.stretch ** (stretch * [1, -1])
    extent *= tf.where((mirror > 0) & [limits.mirror, False], -1.0, 1.0)
    start = 0.5 + limits.shift * shift - extent / 2
    view = tf.concat([start[::-1], (start + extent)[::-1]], axis=0)
    image = tf.image.crop_and_resize(image[None], [view], [0], image.shape[:2], extrapolation_value=127.5)[0]

    gain = limits.contrast**contrast * limits.tint**tint
    image = tf.clip_by_value(image * gain + (127.5 * (1 - gain) + limits.brightness * brightness), 0, 255)

    corners = (tf.reshape(boxes, (-1, 2, 2)) - start) / extent
    low, high = tf.reduce_min(corners, axis=1), tf.reduce_max(corners, axis=1)
    seen_low, seen_high = tf.clip_by_value(low, 0, 1), tf.clip_by_value(high, 0, 1)
    keep = tf.reduce_prod(seen_high - seen_low, axis=1) > MIN_VISIBLE * tf.reduce_prod(high - low, axis=1)
    return image, tf.concat([seen_low, seen_high], axis=1)[keep], class_ids[keep]
