"""From an encoded image to the model's input, with TensorFlow ops alone. `detection.pixels` does it with Pillow."""

from functools import partial

import tensorflow as tf

from pipefit.detection.bit_depth import (
    LEVEL_COUNT,
    MAX_OUTLIER_LINES,
    MIN_HIGH_BYTE_RANGE,
    MIN_PIXELS_PER_OUTLIER,
    MIN_WINDOW_WIDTH,
    reduce_blocks,
)
from pipefit.detection.images import MAX_SIDE, ImageSize
from pipefit.serving.orientation_ops import (
    JPEG_SIGNATURE,
    PNG_SIGNATURE,
    WEBP_SIGNATURE,
    has_prefix,
    read_orientation,
    transpose_image,
)

__all__ = ["decode_image"]

DECODE_IMAGE_NODE = "pipefit_decode_image"

_JPEG_RATIOS = (1, 2, 4, 8)
_PNG_DEPTH_OFFSET = 24  # The colour type follows it.
_PNG_16_BIT_GRAY, _PNG_16_BIT_COLOR = (b"\x10\0", b"\x10\4"), (b"\x10\2", b"\x10\6")


@tf.autograph.experimental.do_not_convert
def decode_image(encoded: tf.Tensor, size: ImageSize) -> tf.Tensor:
    """Upright float32 RGB values of 0 to 255, resized to `size`, from a JPEG, PNG, WebP, GIF or BMP."""
    orientation = read_orientation(encoded)
    stored_shape = tf.where(orientation > 4, [size.width, size.height], [size.height, size.width])
    resized = tf.image.resize(_decode_stored_pixels(encoded, stored_shape), stored_shape, antialias=True)
    return tf.ensure_shape(transpose_image(resized, orientation), (size.height, size.width, 3), DECODE_IMAGE_NODE)


def normalize_encoded_image(encoded: tf.Tensor) -> tf.Tensor:
    """Re-encodes a rotated or 16-bit image as an upright 8-bit PNG, as the import does. Passes any other through."""

    def encode_upright() -> tf.Tensor:
        pixels = _decode_stored_pixels(encoded, tf.constant([MAX_SIDE, MAX_SIDE]))
        return tf.io.encode_png(transpose_image(pixels, orientation), compression=0)

    orientation = read_orientation(encoded)
    is_16_bit = tf.cond(
        has_prefix(encoded, PNG_SIGNATURE), lambda: has_prefix(_read_png_pixel_format(encoded), b"\x10"), lambda: False
    )
    return tf.cond(is_16_bit | (orientation > 1), encode_upright, lambda: encoded)


def _decode_stored_pixels(encoded: tf.Tensor, min_shape: tf.Tensor) -> tf.Tensor:
    decoders = [
        (has_prefix(encoded, JPEG_SIGNATURE), lambda: _decode_jpeg(encoded, min_shape)),
        (has_prefix(encoded, PNG_SIGNATURE), lambda: _decode_png(encoded)),
        # tf.io.decode_image refuses a WebP that has an alpha channel.
        (has_prefix(encoded, WEBP_SIGNATURE), lambda: tf.io.decode_webp(encoded)[0, :, :, :3]),
    ]
    pixels = tf.case(decoders, lambda: tf.io.decode_image(encoded, channels=3, expand_animations=False))
    return tf.ensure_shape(pixels, (None, None, 3))


def _decode_jpeg(encoded: tf.Tensor, min_shape: tf.Tensor) -> tf.Tensor:
    """Decodes at the smallest scale that covers `min_shape`, which for a large photo is a 64th of the memory."""
    max_ratio = tf.reduce_min(tf.image.extract_jpeg_shape(encoded)[:2] // min_shape)
    decode = partial(tf.io.decode_jpeg, encoded, channels=3, dct_method="INTEGER_ACCURATE")  # As Pillow does.
    ratio_index = tf.reduce_sum(tf.cast(max_ratio >= _JPEG_RATIOS[1:], tf.int32))
    return tf.switch_case(ratio_index, [partial(decode, ratio=ratio) for ratio in _JPEG_RATIOS])


def _read_png_pixel_format(encoded: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(encoded, _PNG_DEPTH_OFFSET, 2)


def _decode_png(encoded: tf.Tensor) -> tf.Tensor:
    pixel_format = _read_png_pixel_format(encoded)
    decoders = [
        (tf.reduce_any(pixel_format == _PNG_16_BIT_GRAY), lambda: tf.tile(_decode_16_bit_png(encoded, 1), [1, 1, 3])),
        (tf.reduce_any(pixel_format == _PNG_16_BIT_COLOR), lambda: _decode_16_bit_png(encoded, 3)),
    ]
    return tf.case(decoders, lambda: tf.io.decode_png(encoded, channels=3))


def _decode_16_bit_png(encoded: tf.Tensor, channel_count: int) -> tf.Tensor:
    """Maps the samples to uint8 by the rules of `detection.bit_depth`."""
    samples = tf.cast(tf.io.decode_png(encoded, channel_count, tf.uint16), tf.int32)
    low, high = _find_range(samples, channel_count)
    is_narrow = _has_narrow_range(low, high)
    width = tf.where(is_narrow, tf.maximum(high - low + 1, MIN_WINDOW_WIDTH), LEVEL_COUNT)
    start = tf.clip_by_value((low + high + 1 - width) // 2, 0, LEVEL_COUNT - width)
    table = tf.clip_by_value((tf.range(LEVEL_COUNT) - start) * 256 // width, 0, 255)
    return tf.gather(tf.cast(table, tf.uint8), samples)


def _has_narrow_range(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return high // 256 - low // 256 < MIN_HIGH_BYTE_RANGE


def _find_range(samples: tf.Tensor, channel_count: int) -> tuple[tf.Tensor, tf.Tensor]:
    def extend_range() -> tuple[tf.Tensor, tf.Tensor]:
        first_byte = tf.minimum(low, tf.reduce_min(reduce_blocks(samples, tf.maximum))) // 256
        last_byte = tf.maximum(high, tf.reduce_max(reduce_blocks(samples, tf.minimum))) // 256
        margin, levels = last_byte - first_byte + 1, tf.range(LEVEL_COUNT)
        is_kept = (histogram > 0) & (levels // 256 >= first_byte - margin) & (levels // 256 <= last_byte + margin)
        return tf.reduce_min(tf.where(is_kept, levels, LEVEL_COUNT)), tf.reduce_max(tf.where(is_kept, levels, 0))

    histogram = tf.raw_ops.Bincount(arr=samples, size=LEVEL_COUNT, weights=tf.zeros([0], tf.int32))
    cumulative, height, width = tf.cumsum(histogram), tf.shape(samples)[0], tf.shape(samples)[1]
    outlier_count = tf.minimum(MAX_OUTLIER_LINES * (width + height), width * height // MIN_PIXELS_PER_OUTLIER)
    outlier_count *= channel_count
    low = tf.math.count_nonzero(cumulative <= outlier_count, dtype=tf.int32)
    high = tf.math.count_nonzero(cumulative < cumulative[-1] - outlier_count, dtype=tf.int32)
    shade_count = tf.math.count_nonzero(tf.reduce_sum(tf.reshape(histogram, (256, 256)), axis=1)[: low // 256])
    low = tf.where(shade_count >= MIN_HIGH_BYTE_RANGE, 0, low)
    return tf.cond(_has_narrow_range(low, high), extend_range, lambda: (low, high))
