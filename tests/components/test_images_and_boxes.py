import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from components.augmentation import AUGMENTATION, augment
from components.model import cell_targets, detection_loss, select_detections
from components.preprocessing import input_image
from pipefit.detection.augmentation import Augmentation
from pipefit.detection.images import ImageSize
from pipefit.detection.pixels import upright_pixels
from pipefit.serving.image_ops import _decode_jpeg
from tests.components.helpers import encode, picture

GREY = picture((96, 64), (24, 16, 72, 48)).point(lambda value: 60 + value // 2).convert("L")
SEE_THROUGH = Image.merge("RGBA", [GREY, GREY, GREY, Image.new("L", GREY.size, 200)])
KINDS = {
    "grey": encode(GREY, quality=95),
    "cmyk": encode(GREY.convert("CMYK"), quality=95),
    "large": encode(GREY.resize((1200, 800), Image.Resampling.NEAREST), progressive=True),
    "rgba": encode(SEE_THROUGH, "PNG"),
    "16 bits": encode(Image.fromarray(np.asarray(GREY, np.uint16) * 257), "PNG"),
    "bmp": encode(GREY.convert("RGB"), "BMP"),
    "gif": encode(GREY, "GIF"),
    "webp": encode(GREY, "WEBP", lossless=True),
    "rgba webp": encode(SEE_THROUGH, "WEBP", lossless=True),
    "moving webp": encode(GREY, "WEBP", lossless=True, save_all=True, append_images=[GREY.rotate(40)]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_image_gives_the_same_pixels(kind):
    size = ImageSize(64, 32)
    pixels = input_image(tf.constant(KINDS[kind]), size).numpy()
    assert np.abs(pixels - np.asarray(GREY.resize(size, Image.Resampling.BILINEAR).convert("RGB"))).mean() < 1.5
    assert (
        np.abs(pixels - np.asarray(upright_pixels(KINDS[kind], size)[0])).max() < 2
    )  # What a server gives the ONNX model.


@pytest.mark.parametrize(("height", "decoded"), [(10, 10), (63, 63), (64, 32), (200, 50), (2000, 250)])
def test_a_jpeg_is_decoded_no_larger_than_needed(height, decoded):
    assert _decode_jpeg(tf.constant(encode(GREY.resize((2000, height)))), tf.constant([32, 96])).shape[0] == decoded


def test_boxes_stay_on_their_objects():
    image = tf.constant(np.asarray(picture((100, 100), (10, 30, 40, 90)), np.float32))
    lefts = []
    for seed in range(30):
        changed, boxes, ids = augment(
            image, tf.constant([[0.1, 0.3, 0.4, 0.9]]), tf.constant([5]), [seed, 0], AUGMENTATION
        )
        rows, columns = np.nonzero(changed.numpy().min(axis=2) > 185)
        assert ids.numpy().tolist() == [5]
        assert boxes[0].numpy() * 100 == pytest.approx(
            [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.6
        )
        lefts.append(columns.min())
    assert min(lefts) < 20 and max(lefts) > 50  # Mirrored now and then.


def test_disabled_augmentations_change_nothing():
    image = tf.constant(np.asarray(picture((100, 100), (10, 30, 40, 90)), np.float32))
    boxes = tf.constant([[0.1, 0.3, 0.4, 0.9]])
    for seed in range(8):
        actual_image, actual_boxes, _ = augment(image, boxes, tf.constant([5]), [seed, 0], Augmentation())
        np.testing.assert_allclose(actual_image, image, atol=0.01)
        np.testing.assert_allclose(actual_boxes, boxes)


def test_a_box_that_leaves_the_view_takes_its_class_along():
    boxes, ids = tf.constant([[0.0, 0.0, 0.03, 0.03], [0.4, 0.4, 0.6, 0.6]]), tf.constant([1, 2])
    kept = {tuple(augment(tf.zeros((32, 32, 3)), boxes, ids, [seed, 0], AUGMENTATION)[2].numpy()) for seed in range(20)}
    assert kept == {(1, 2), (2,)}


def test_outputs_that_equal_the_targets_have_no_loss_and_give_back_the_boxes():
    boxes = tf.constant([[0.1, 0.2, 0.6, 0.5], [0.8, 0.81, 0.82, 0.84]])  # The second is smaller than a cell.
    targets = tf.nest.map_structure(
        lambda tensor: tensor[None], cell_targets(boxes, tf.constant([2, 0]), ImageSize(96, 64))
    )
    wanted = np.clip(np.eye(3)[targets["class_id"]] * targets["heat"].numpy()[..., None], 1e-6, 1 - 1e-6)
    logits = tf.constant(np.log(wanted / (1 - wanted)).reshape(1, 8, 12, 3), tf.float32)
    low, high = np.split(targets["box"].numpy().reshape(1, 8, 12, 4) * [12, 8, 12, 8], 2, axis=-1)
    cells = np.stack(np.meshgrid(range(12), range(8)), axis=-1) + 0.5
    offsets = tf.constant(np.concatenate([(low + high) / 2 - cells, np.log((high - low) / 4)], axis=-1), tf.float32)

    assert detection_loss(logits, offsets, targets) < 1e-3 < detection_loss(logits, offsets + 0.1, targets)
    found, _, class_ids = select_detections(logits, offsets)
    assert found.numpy()[np.argsort(-class_ids)] == pytest.approx(boxes.numpy(), abs=1e-5)


def test_an_image_without_boxes_is_all_background():
    targets = cell_targets(tf.zeros((0, 4)), tf.zeros(0, tf.int64), ImageSize(32, 32))
    assert not targets["heat"].numpy().any() and not targets["share"].numpy().any()


def test_a_thousand_classes_on_one_spot_do_not_suppress_each_other():
    logits = np.full((1, 4, 4, 1000), -9, np.float32)
    logits[0, 1, 1:3, 997:] = 3  # Two neighbours, with nearly the same box.
    _, _, class_ids = select_detections(tf.constant(logits), tf.zeros((1, 4, 4, 4)))
    assert sorted(class_ids.numpy()) == [997, 998, 999]
