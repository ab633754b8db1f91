"""Writes the ONNX model beside a SavedModel, and makes sure that the two agree."""

import io
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tf2onnx

from pipefit.detection.images import ImageSize
from pipefit.detection.metrics import Detections
from pipefit.detection.pixels import upright_pixels
from pipefit.errors import UserError
from pipefit.serving.onnx_fusion import fuse_hard_sigmoids, scale_whole_rows
from pipefit.serving.predictor import CLASSES, INPUT, OUTPUTS, STRETCH_CONTRAST_KEY, OnnxModel
from pipefit.serving.saved_model import SavedModel, Weights, frozen_graph
from pipefit.versions import ONNX_FILE

OPSET = 17
PIXEL_TOLERANCE = 3  # Of 255, on average. Pillow rounds, and TensorFlow does not.
# A GPU multiplies with fewer digits, which now and then lets a neighbouring box win.
CONFIDENT, SCORE_TOLERANCE, EDGE_TOLERANCE, LEAST_SHARE, TIE = 0.3, 0.02, 0.005, 0.8, 1e-5


def save_onnx(function: Any, folder: str, weights: Weights, class_names: Sequence[str]) -> None:
    """`function` is `traced`. It takes one image as `pixels`, and returns a tuple of boxes, scores and class ids."""
    frozen, graph_def = frozen_graph(function)
    inputs, outputs = ([tensor.name for tensor in tensors] for tensors in (frozen.inputs, frozen.outputs))
    names = {name: name.partition(":")[0] for name in inputs} | dict(zip(outputs, OUTPUTS, strict=True))
    model, _ = tf2onnx.convert.from_graph_def(
        graph_def, input_names=inputs, output_names=outputs, tensors_to_rename=names, opset=OPSET
    )
    fuse_hard_sigmoids(model.graph)
    scale_whole_rows(model.graph, INPUT)
    model.metadata_props.add(key=CLASSES, value=json.dumps(list(class_names)))
    model.metadata_props.add(key=STRETCH_CONTRAST_KEY, value="true")
    for given in list(model.graph.input):
        if given.name in weights:
            model.graph.input.remove(given)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights[given.name].numpy(), given.name))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as unfolded:
        onnx.save(model, unfolded.name)
        del model, given
        # Folds batch normalisation and the kernels' layout into the weights. At this level the result is plain ONNX.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.intra_op_num_threads = os.path.join(folder, ONNX_FILE), 1
        try:
            onnxruntime.InferenceSession(unfolded.name, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise UserError(f"The model does not convert to ONNX: {error}") from None


def check_pixels(prepare: Callable[[bytes], Any], size: ImageSize, images: Iterable[bytes]) -> None:
    """That training sees an image as a server will show it to the ONNX model. It needs no model, so call it first."""
    gaps = [abs(np.asarray(prepare(image), float) - upright_pixels(image, size)[0]).mean() for image in images]
    if (gap := np.quantile(gaps, 0.75)) > PIXEL_TOLERANCE:
        raise UserError(
            f"Training would see other pixels than a server gives the model: they differ by {gap:.0f} of 255. A server "
            "prepares an image as pipefit.serving.image_ops.decode_image does, so make input_image call that, and move "
            "any other preparation into the Keras model."
        )


def check_agreement(folder: str, images: Sequence[bytes]) -> None:
    """Both forms get the very same pixels, so only the conversion can set them apart."""
    model = OnnxModel(folder)
    bitmaps = [_bitmap(image, model.size) for image in images]
    first = list(map(model.detect, bitmaps))
    del model
    pairs = list(zip(first, map(SavedModel(folder).detect, bitmaps), strict=True))
    gap = np.median([abs(one.scores.max(initial=0) - other.scores.max(initial=0)) for one, other in pairs])
    shared = np.concatenate([_also_found(*each) for pair in pairs for each in (pair, pair[::-1])])
    if gap > SCORE_TOLERANCE or (~shared).sum() > max(2, (1 - LEAST_SHARE) * len(shared)):
        raise UserError(
            f"The ONNX model and the SavedModel disagree on {len(images)} images: best scores differ by {gap:.3f}, "
            f"and only one of them finds {(~shared).sum()} of {len(shared)} boxes. Export the same steps in both. "
            "If you do, a layer of the model does not survive the conversion."
        )


def _bitmap(encoded: bytes, size: ImageSize) -> bytes:
    upright_pixels(encoded, size)[0].save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def _also_found(found: Detections, other: Detections) -> Any:
    """For the best detection and each confident one, whether `other` has its like. Of equals, either may win."""
    alike = abs(found.boxes[:, None] - other.boxes).max(axis=2) <= EDGE_TOLERANCE
    alike &= abs(found.scores[:, None] - other.scores) <= SCORE_TOLERANCE
    alike &= np.array(found.class_names, object)[:, None] == np.array(other.class_names, object)
    is_tied = (abs(found.scores[:, None] - found.scores) < TIE).sum(axis=1) > 1
    return alike.any(axis=1)[~is_tied & (found.scores >= found.scores.max(initial=0).clip(max=CONFIDENT))]
