"""Writes a SavedModel whose bytes depend on the model alone, and runs one."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2_as_graph

from pipefit.detection.metrics import Detections
from pipefit.errors import UserError
from pipefit.serving.image_ops import DECODE_IMAGE_NODE, normalize_encoded_image
from pipefit.versions import COMPLETE_MARKER

SIGNATURE = "serving_default"
OUTPUTS = ("boxes", "class_names", "scores", "count")
# A graph with this node was trained on 16-bit images with stretched contrast. One without it, on their high bytes.
STRETCH_CONTRAST_NODE = "pipefit_stretch_contrast"
LARGE_WEIGHT = 4096  # Numbers.

Weights = Mapping[str, Any]


def traced(function: Callable[..., Any], spec: tf.TensorSpec, model: Any) -> tuple[Any, Weights]:
    """A concrete function of `spec` and of the Keras model's large weights, and those weights by input name.

    Freezing and converting copy a graph dozens of times, so the weights join it only as it is written.

    The import makes training images upright and 8-bit. So if `function` decodes a batch of `images` without
    `decode_image`, they are normalised likewise before it gets them.
    """
    concrete, weights = _trace_with_weights(function, spec, model)
    takes_encoded_images = spec.dtype == tf.string and spec.name == "images"
    if not takes_encoded_images or DECODE_IMAGE_NODE.encode() in concrete.graph.as_graph_def().SerializeToString():
        return concrete, weights
    return _trace_with_weights(
        lambda images: function(tf.map_fn(normalize_encoded_image, images, parallel_iterations=1)), spec, model
    )


def _trace_with_weights(function: Callable[..., Any], spec: tf.TensorSpec, model: Any) -> tuple[Any, Weights]:
    import keras

    large = [variable for variable in model.variables if math.prod(variable.shape) > LARGE_WEIGHT]
    weights = {f"weight_{number}": variable for number, variable in enumerate(large)}

    def with_weights(argument: tf.Tensor, *values: tf.Tensor) -> Any:
        with keras.StatelessScope(list(zip(large, values, strict=True))):
            return function(argument)

    specs = [tf.TensorSpec(variable.shape, variable.dtype, name) for name, variable in weights.items()]
    tf.config.run_functions_eagerly(True)  # Or Keras leaves grouped convolutions to XLA, out of ONNX's reach.
    try:
        return tf.function(with_weights, autograph=False).get_concrete_function(spec, *specs), weights
    finally:
        tf.config.run_functions_eagerly(False)


def frozen_graph(function: Any) -> tuple[Any, Any]:
    """The concrete function with its weights as constants, and its GraphDef."""
    frozen, graph_def = convert_variables_to_constants_v2_as_graph(function, aggressive_inlining=True)
    graph_def.ClearField("library")  # Every function has been inlined.
    for node in graph_def.node:
        node.ClearField("experimental_debug_info")  # It holds those functions' names.
    return frozen, graph_def


def save_frozen(function: Any, folder: str, weights: Weights | None = None) -> None:
    """Saves a concrete function that returns a dict as the serving signature, with its weights as constants.

    `tf.saved_model.save` names functions after a counter of all that the process has done, so equal models would
    differ. It also writes a checkpoint, which TensorFlow cannot find again in a folder whose name holds a `[`.
    """
    weights = weights or {}
    frozen, graph_def = frozen_graph(function)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        tf.no_op(STRETCH_CONTRAST_NODE)
        inputs = {tensor.op.name: graph.get_tensor_by_name(tensor.name) for tensor in frozen.inputs}
        inputs = {name: tensor for name, tensor in inputs.items() if name not in weights}
        outputs = [graph.get_tensor_by_name(tensor.name) for tensor in frozen.outputs]
        signature = tf.compat.v1.saved_model.predict_signature_def(
            inputs, tf.nest.pack_sequence_as(function.structured_outputs, outputs)
        )
        builder = tf.compat.v1.saved_model.Builder(folder)
        builder.add_meta_graph_and_variables(session, [tf.saved_model.SERVING], {SIGNATURE: signature})
        builder.save()
    _fill_in(Path(folder, COMPLETE_MARKER), weights)


def _fill_in(file: Path, weights: Weights) -> None:
    """Turns the inputs that stand for weights into constants."""
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    for node in saved.meta_graphs[0].graph_def.node:
        if node.name in weights:
            value = tf.make_tensor_proto(weights[node.name].numpy())
            node.ClearField("attr")
            node.op, node.attr["dtype"].type = "Const", value.dtype
            node.attr["value"].tensor.CopyFrom(value)
    file.write_bytes(saved.SerializeToString(deterministic=True))


class SavedModel:
    def __init__(self, model_dir: str) -> None:
        # `tf.saved_model.load` and the graph optimiser would each make several copies of the weights.
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        try:
            loaded = tf.compat.v1.saved_model.load(self._session, [tf.saved_model.SERVING], os.fspath(model_dir))
        except (OSError, ValueError, RuntimeError, tf.errors.OpError) as error:
            raise UserError(f"Cannot load the model in {model_dir}: {error}") from error
        self.stretch_contrast = any(node.name == STRETCH_CONTRAST_NODE for node in loaded.graph_def.node)
        signature = loaded.signature_def[SIGNATURE]
        if "images" not in signature.inputs or not set(OUTPUTS) <= signature.outputs.keys():
            raise UserError(f"The model in {model_dir} is no detector: {SIGNATURE} must give {', '.join(OUTPUTS)}.")
        self._input, self._outputs = signature.inputs["images"].name, [signature.outputs[key].name for key in OUTPUTS]

    def detect(self, encoded: bytes) -> Detections:
        images = np.array([encoded], object)
        boxes, names, scores, count = (each[0] for each in self._session.run(self._outputs, {self._input: images}))
        return Detections(boxes[:count], [name.decode(errors="replace") for name in names[:count]], scores[:count])
