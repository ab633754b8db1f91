"""One property: for the same file, training, Evaluator, the SavedModel and every server see the same pixels."""

import base64
import io
import json
import runpy
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tritonclient.grpc
from click.testing import CliRunner
from PIL import Image

from components import export
from components.preprocessing import input_image
from pipefit.cli import main
from pipefit.detection.classes import Classes
from pipefit.detection.convention import ENCODED, LabelledImage
from pipefit.detection.images import ImageSize
from pipefit.detection.mending import Mender
from pipefit.records.example import values
from pipefit.records.findings import Findings, Place
from pipefit.serving.pictures import picture_of
from pipefit.serving.predictor import Predictor
from pipefit.serving.saved_model import SavedModel
from pipefit.serving.stream.models import LocalModel
from tests.image_cases import build_cases, encode_16_bit_png
from tests.serving.server.helpers import serving

SIZE = ImageSize(12, 8)
BOX_COUNT = SIZE.width * SIZE.height * 3 // 4
# Of 255, for any one value. Pillow rounds after each axis. A JPEG is lossy, and is decoded at a reduced scale.
TOLERANCE, JPEG_TOLERANCE = 2, 8
CASES = build_cases(seed=0)
FILES = [case.encoded for case in CASES]


def detect_pixels_as_boxes(detector, pixels):
    boxes = tf.reshape(pixels, (BOX_COUNT, 4)) / 255
    return boxes, tf.linspace(0.2, 0.1, BOX_COUNT), tf.zeros(BOX_COUNT, tf.int32)


def export_model(directory):
    """The template's export of a model whose boxes are its input pixels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "detect", detect_pixels_as_boxes)
        export.export(SimpleNamespace(variables=[]), SIZE, ["pixel"], str(directory), FILES[:1])
    return directory


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return export_model(tmp_path_factory.mktemp("serving") / "1")


@pytest.fixture(scope="module")
def server(model_directory):
    with serving(model_directory, "--grpc-port", 0) as served:
        yield served


@pytest.fixture
def paths(tmp_path):
    for index, encoded in enumerate(FILES):
        (tmp_path / str(index)).write_bytes(encoded)
    return [str(tmp_path / str(index)) for index in range(len(FILES))]


def import_image(encoded):
    example = LabelledImage(encoded, "image", 0, 0).to_example()
    Mender(example, Place("file"), Findings()).mend(Classes(), decode=True)
    return values(example, ENCODED)[0]


def boxes_to_pixels(boxes):
    return 255 * np.reshape(boxes[:BOX_COUNT], (SIZE.height, SIZE.width, 3))


def json_to_pixels(answer):
    boxes = [detection["box"] for detection in answer["detections"]]
    return boxes_to_pixels(np.divide(boxes, [answer["width"], answer["height"]] * 2))


def resize_image(image):
    return np.asarray(image.resize(SIZE, Image.Resampling.BILINEAR), float)


def assert_expected_pixels(images, cases=CASES, *, is_jpeg_output=False):
    errors = {}
    for case, pixels in zip(cases, images, strict=True):
        tolerance = JPEG_TOLERANCE if case.name.startswith("JPEG") else TOLERANCE
        error = round(float(abs(np.asarray(pixels, float) - resize_image(case.expected)).max()))
        if error > tolerance + is_jpeg_output * JPEG_TOLERANCE:
            errors[case.name] = error
    assert errors == {}


def test_training():
    prepare = tf.function(lambda encoded: input_image(encoded, SIZE), autograph=False)
    assert_expected_pixels([prepare(tf.constant(import_image(encoded))) for encoded in FILES])


def decode_stored_high_bytes(encoded, size):
    """Like the `input_image` of a project that was made before `decode_image`."""
    pixels = tf.cond(
        tf.strings.substr(encoded, 0, 4) == b"RIFF",
        lambda: tf.io.decode_webp(encoded)[0, :, :, :3],
        lambda: tf.io.decode_image(encoded, channels=3, expand_animations=False),
    )
    return tf.image.resize(tf.ensure_shape(pixels, (None, None, 3)), size[::-1], antialias=True)


def test_training_of_an_earlier_project():
    assert_expected_pixels([decode_stored_high_bytes(import_image(encoded), SIZE) for encoded in FILES])


@pytest.mark.services
def test_saved_model_of_an_earlier_project(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "input_image", decode_stored_high_bytes)
    assert_saved_model_pixels(export_model(tmp_path))


@pytest.mark.parametrize("prepare", [import_image, bytes], ids=["imported", "original"])
def test_evaluator(model_directory, prepare):
    detections = Predictor(str(model_directory)).predict(list(map(prepare, FILES)))
    assert_expected_pixels([boxes_to_pixels(each.boxes) for each in detections])


def assert_saved_model_pixels(model_directory):
    model = SavedModel(str(model_directory))
    cases = [case for case in CASES if not case.name.startswith("TIFF")]  # TensorFlow has no TIFF decoder.
    assert_expected_pixels([boxes_to_pixels(model.detect(case.encoded).boxes) for case in cases], cases)


def test_saved_model(model_directory):
    assert_saved_model_pixels(model_directory)
    assert b"EncodePng" not in (model_directory / "saved_model.pb").read_bytes()  # It needs no re-encoding.


def test_a_version_without_onnx(model_directory, tmp_path):
    shutil.copytree(model_directory, tmp_path / "1", ignore=shutil.ignore_patterns("*.onnx"))
    predictor = Predictor(str(tmp_path / "1"))
    assert_expected_pixels([boxes_to_pixels(predictor.predict_photo(encoded).detections.boxes) for encoded in FILES])


def test_predict_command_and_its_drawings(model_directory, paths, tmp_path):
    def run_predict(*options):
        return json.loads(
            CliRunner().invoke(main, ["predict", str(model_directory), *paths, "--json", *options]).stdout
        )

    assert_expected_pixels(map(json_to_pixels, run_predict("--min-score", "0")))
    drawings = [Image.open(answer["drawing"]) for answer in run_predict("--draw", str(tmp_path / "drawn"))]
    assert [drawing.size for drawing in drawings] == [case.expected.size for case in CASES]
    assert_expected_pixels(map(resize_image, drawings), is_jpeg_output=True)


def test_thumbnails():
    thumbnails = [base64.b64decode(picture_of(encoded, "", []).jpeg) for encoded in FILES]
    assert_expected_pixels([resize_image(Image.open(io.BytesIO(jpeg))) for jpeg in thumbnails], is_jpeg_output=True)


def test_http(server):
    assert_expected_pixels([json_to_pixels(server.post(encoded, "/predict?min_score=0").json()) for encoded in FILES])


def test_grpc(server):
    def infer(encoded):
        tensor = tritonclient.grpc.InferInput("images", [1], "BYTES").set_data_from_numpy(np.array([encoded], object))
        return boxes_to_pixels(client.infer("detector", [tensor]).as_numpy("boxes")[0])

    port = server.logged(r"gRPC on 127.0.0.1:(\d+)")[1]
    with tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{port}") as client:
        assert_expected_pixels(map(infer, FILES))


def test_stream(model_directory):
    outcomes = LocalModel(str(model_directory), 64 << 30).predict(FILES)
    assert_expected_pixels([boxes_to_pixels(result.detections.boxes) for result, _ in outcomes])


def test_triton_model(model_directory, tmp_path, monkeypatch):
    """Runs the exported model.py on a stub of Triton's Python backend."""
    backend = SimpleNamespace(
        get_input_tensor_by_name=lambda request, name: SimpleNamespace(as_numpy=lambda: request),
        Tensor=lambda name, array: (name, array),
        InferenceResponse=dict,
    )
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", backend)
    monkeypatch.setattr(sys, "path", list(sys.path))
    CliRunner().invoke(main, ["export", "triton", str(model_directory), str(tmp_path)], catch_exceptions=False)
    model = runpy.run_path(str(tmp_path / "detector/1/model.py"))["TritonPythonModel"]()
    model.initialize({"model_config": '{"instance_group": [{"count": 1}]}'})
    responses = model.execute([[encoded] for encoded in FILES])
    assert_expected_pixels([boxes_to_pixels(response["boxes"][0]) for response in responses])


@pytest.mark.parametrize("prepare", [import_image, bytes], ids=["evaluated", "served"])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_a_model_from_an_earlier_release_still_gets_the_high_bytes(model_directory, tmp_path, prepare, channel_count):
    model = onnx.load(model_directory / "model.onnx")
    onnx.helper.set_model_props(model, {"classes": '["pixel"]'})
    onnx.save(model, tmp_path / "model.onnx")
    samples = np.random.default_rng(0).integers(3000, 15_000, (SIZE.height, SIZE.width, channel_count))
    (detections,) = Predictor(str(tmp_path)).predict([prepare(encode_16_bit_png(samples))])
    assert abs(boxes_to_pixels(detections.boxes).round() - (samples >> 8)).max() <= 1
