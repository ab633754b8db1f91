"""Two exact rewrites of an ONNX graph. Each saves a MobileNet about a seventh of its time."""

import math
from collections import Counter

import numpy as np
import onnx

# Keras writes a hard sigmoid as clip(x + 3, 0, 6) / 6. These are its operations, last first, with their constants.
_HARD_SIGMOID = (("Mul", [0.166667]), ("Clip", [0, 6]), ("Add", [3]))


def fuse_hard_sigmoids(graph: onnx.GraphProto) -> None:
    """TensorFlow has no operation for this activation, and ONNX has."""
    scalars = {
        each.name: onnx.numpy_helper.to_array(each).item() for each in graph.initializer if math.prod(each.dims) == 1
    }
    makers = {node.output[0]: node for node in graph.node}
    uses = Counter([*(name for node in graph.node for name in node.input), *(each.name for each in graph.output)])

    for last in list(graph.node):
        chain: list[onnx.NodeProto] = []
        node = last
        for kind, constants in _HARD_SIGMOID:
            given = [round(scalars.get(name, math.nan), 6) for name in node.input[1:]]
            if node.op_type != kind or given != constants or (chain and uses[node.output[0]] > 1):
                break
            chain.append(node)
            node = makers.get(node.input[0], onnx.NodeProto())
        else:
            last.CopyFrom(onnx.helper.make_node("HardSigmoid", chain[-1].input[:1], list(last.output), alpha=1 / 6))
            for replaced in chain[1:]:
                graph.node.remove(replaced)


def scale_whole_rows(graph: onnx.GraphProto, image: str) -> None:
    """Repeats each colour's scale and offset along a row. ONNX Runtime would otherwise loop for every three numbers."""
    (width,) = (each.type.tensor_type.shape.dim[2].dim_value for each in graph.input if each.name == image)
    constants, images = {each.name: each for each in graph.initializer}, {image}
    for node in graph.node:
        if node.op_type in ("Cast", "Mul", "Add") and node.input[0] in images:
            images.add(node.output[0])
            if (constant := constants.get(node.input[-1])) and list(constant.dims) == [3]:
                row = np.tile(onnx.numpy_helper.to_array(constant), (width, 1))
                node.input[-1] = f"{node.output[0]}/row"
                graph.initializer.append(onnx.numpy_helper.from_array(row, node.input[-1]))
