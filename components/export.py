"""The model that Evaluator scores and Pusher publishes: a SavedModel, and the same as ONNX."""

import keras
import tensorflow as tf

from components.model import MAX_DETECTIONS, detect
from components.preprocessing import input_image
from pipefit.detection.images import ImageSize
from pipefit.serving.onnx_export import check_agreement, save_onnx
from pipefit.serving.saved_model import save_frozen, traced


def export(detector: keras.Model, size: ImageSize, class_names: list[str], folder: str, images: list[bytes]) -> None:
    """The two forms are compared on `images`."""

    def from_pixels(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        return detect(detector, tf.cast(pixels, tf.float32))

    def from_file(encoded: tf.Tensor) -> dict[str, tf.Tensor]:
        boxes, scores, class_ids = from_pixels(input_image(encoded, size)[None])
        found = {"boxes": boxes, "class_names": tf.gather(class_names, class_ids), "scores": scores}
        return {name: _padded(values) for name, values in found.items()} | {"count": tf.size(scores)}

    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        kinds = {"boxes": tf.float32, "class_names": tf.string, "scores": tf.float32, "count": tf.int32}
        return tf.map_fn(from_file, images, fn_output_signature=kinds, parallel_iterations=1)

    function, weights = traced(serve, tf.TensorSpec([None], tf.string, "images"), detector)
    save_frozen(function, folder, weights)
    function, weights = traced(from_pixels, tf.TensorSpec([1, *size[::-1], 3], tf.uint8, "pixels"), detector)
    save_onnx(function, folder, weights, class_names)
    check_agreement(folder, images)


def _padded(values: tf.Tensor) -> tf.Tensor:
    shape = (MAX_DETECTIONS, *values.shape[1:])
    return tf.ensure_shape(tf.concat([values, tf.zeros(shape, values.dtype)], axis=0)[:MAX_DETECTIONS], shape)
