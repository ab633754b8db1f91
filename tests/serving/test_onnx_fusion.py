import numpy as np
import onnx
import onnxruntime
import pytest

from pipefit.serving.onnx_fusion import fuse_hard_sigmoids, scale_whole_rows


@pytest.mark.parametrize(
    ("shift", "factor", "kinds"),
    [
        (3.0, "x", ["HardSigmoid", "Mul"]),
        (2.0, "x", ["Add", "Clip", "Mul", "Mul"]),
        (3.0, "clipped", ["Add", "Clip", "Mul", "Mul"]),  # Something else needs a value from inside.
    ],
)
def test_only_a_true_hard_sigmoid_is_fused_and_the_result_stays(shift, factor, kinds):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        swish (float[41] x) => (float[41] y)
        <float shift = {{{shift}}}, float low = {{0.0}}, float high = {{6.0}}, float sixth = {{0.16666667}}>
        {{
            shifted = Add(x, shift)
            clipped = Clip(shifted, low, high)
            gate = Mul(clipped, sixth)
            y = Mul(gate, {factor})
        }}
    """)

    def result():
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return session.run(None, {"x": np.linspace(-5, 5, 41, dtype=np.float32)})[0]

    before = result()
    fuse_hard_sigmoids(model.graph)
    assert [node.op_type for node in model.graph.node] == kinds
    assert result() == pytest.approx(before, abs=1e-5)


def test_colours_are_scaled_a_row_at_a_time_to_the_same_values():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        rescale (uint8[1, 2, 5, 3] pixels) => (float[1, 2, 5, 3] y) <float[3] both = {2.0, 3.0, 5.0}>
        {
            floats = Cast<to = 1>(pixels)
            scaled = Mul(floats, both)
            y = Add(scaled, both)
        }
    """)
    scale_whole_rows(model.graph, "pixels")
    assert [list(each.dims) for each in model.graph.initializer] == [[3], [5, 3], [5, 3]]
    pixels = np.arange(30, dtype=np.uint8).reshape(1, 2, 5, 3)
    (result,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"pixels": pixels})
    assert result == pytest.approx((pixels + 1) * [2, 3, 5])
