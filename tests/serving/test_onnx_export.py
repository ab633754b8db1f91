from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from components.preprocessing import input_image
from pipefit.detection.images import ImageSize
from pipefit.detection.metrics import Detections
from pipefit.errors import UserError
from pipefit.serving import onnx_export
from pipefit.serving.onnx_export import check_agreement, check_pixels
from tests.components.helpers import encode

SIZE = ImageSize(64, 32)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))
PHOTO = NOISE.resize((301, 205))
BOX = np.array([0.1, 0.2, 0.5, 0.9])


def as_in_training(encoded):
    return input_image(tf.constant(encoded), SIZE)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("JPEG", mode) for mode in ("RGB", "L", "CMYK")]
    + [("PNG", mode) for mode in ("RGB", "RGBA", "LA", "P", "1", "I;16")]
    + [("BMP", "RGB"), ("WEBP", "RGB"), ("WEBP", "RGBA")],
)
def test_training_and_a_server_see_the_same_pixels_of_any_image(kind, mode):
    for size in (301, 205), (30, 20), (3000, 2), (1, 1):
        image = NOISE.resize(size, Image.Resampling.NEAREST)
        image = Image.fromarray(np.asarray(image, np.uint16)[..., 0] * 200) if mode == "I;16" else image.convert(mode)
        check_pixels(as_in_training, SIZE, [encode(image, kind)])


@pytest.mark.parametrize("change", [lambda image: image / 255, lambda image: image[..., ::-1]])
def test_a_preparation_that_no_server_repeats_is_refused(change):
    with pytest.raises(UserError, match="other pixels than a server"):
        check_pixels(lambda encoded: change(as_in_training(encoded)), SIZE, [encode(PHOTO)])


@pytest.fixture
def compare(monkeypatch):
    def check(scores, *boxes):
        for name, some in zip(("OnnxModel", "SavedModel"), boxes, strict=True):
            found = Detections(np.reshape(some, (-1, 4)), ["cat"] * len(scores), np.array(scores))
            model = SimpleNamespace(size=SIZE, detect=lambda _, found=found: found)
            monkeypatch.setattr(onnx_export, name, lambda _, model=model: model)
        check_agreement("folder", [encode(PHOTO)] * 8)

    return check


@pytest.mark.parametrize(("score", "other"), [(0.9, BOX + 0.02), (0.1, BOX[[1, 0, 3, 2]])])
def test_a_small_shift_is_noticed_and_so_is_any_in_a_weak_model(compare, score, other):
    compare([score], BOX, BOX + 0.001)
    with pytest.raises(UserError, match="only one of them finds 16 of 16 boxes"):
        compare([score], BOX, other)


def test_equal_scores_and_no_detections_are_no_disagreement(compare):
    compare([0.5, 0.5], [BOX, BOX / 2], [BOX / 3, BOX / 4])
    compare([], [], [])
