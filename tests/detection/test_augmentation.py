import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipefit.detection import descriptors
from pipefit.detection.augmentation import Augmentation, choose_augmentation
from pipefit.detection.convention import LabelledImage
from pipefit.detection.descriptors import describe_objects
from pipefit.detection.metrics import Objects
from pipefit.records.streams import sample
from tests.detection.drawn_objects import CLASS_NAMES, draw_images

REQUESTED = Augmentation(mirror=True, zoom=1.3, stretch=1.15, shift=0.12, contrast=1.25, brightness=25, tint=1.08)
SAMPLE_FILE = Path(__file__).parents[2] / "data" / "sample" / "train.tfrecord"


@pytest.mark.parametrize(
    ("difference", "expected_disabled"),
    [
        ("shape", []),
        ("hue", []),
        ("arrow", ["mirror"]),
        ("letter", ["mirror"]),
        ("rotated letter", ["mirror"]),
        ("side", ["mirror"]),
        ("size", ["zoom"]),
        ("aspect", ["stretch"]),
        ("brightness", ["contrast", "brightness"]),
    ],
)
def test_only_the_change_that_alters_a_class_is_disabled(difference, expected_disabled):
    choice = choose_augmentation(REQUESTED, draw_images(difference, 40), CLASS_NAMES)
    assert " or ".join(choice.disabled) == " or ".join(expected_disabled)
    assert vars(choice.limits) == vars(REQUESTED) | {name: getattr(Augmentation(), name) for name in expected_disabled}


@pytest.mark.parametrize(
    ("difference", "expected_mirror"), [("letter", False), ("rotated letter", False), ("side", False), ("shape", True)]
)
def test_a_single_class_is_not_mirrored_if_its_mirror_image_is_background(difference, expected_mirror):
    images = draw_images(difference, 40, labelled_classes=["first"])
    assert choose_augmentation(REQUESTED, images, ["first"]).limits.mirror == expected_mirror


def test_classes_that_the_check_cannot_separate_are_not_mirrored():
    choice = choose_augmentation(REQUESTED, draw_images("direction ignored", 40), CLASS_NAMES)
    assert choice.describe() == (
        "Augmentation: zoom, stretch, shift, contrast, brightness, tint. "
        "No mirror: the check cannot rule out that the classes 'first' and 'second' differ by orientation."
    )


@pytest.mark.parametrize(("image_count", "rare_name"), [(0, "first"), (1, "first"), (5, "first"), (30, "unsampled")])
def test_a_class_with_too_few_images_disables_only_mirroring(image_count, rare_name):
    choice = choose_augmentation(REQUESTED, draw_images("shape", image_count), [*CLASS_NAMES, "unsampled"])
    assert choice.disabled == {"mirror": f"the class {rare_name!r} is in fewer than 8 sampled images, too few to check"}


def test_a_change_that_was_not_requested_stays_disabled():
    assert choose_augmentation(Augmentation(), draw_images("shape", 30), CLASS_NAMES) == (Augmentation(), {})


def test_the_sample_gets_every_change():
    def decode(record):
        example = LabelledImage.parse(record)
        with Image.open(io.BytesIO(example.encoded)) as image:
            return np.asarray(image.resize((256, 256))), Objects(example.boxes, example.class_names)

    images = map(decode, sample([str(SAMPLE_FILE)], 200))
    assert choose_augmentation(REQUESTED, images, ["circle", "rectangle", "triangle"]) == (REQUESTED, {})


@pytest.mark.parametrize("seed", range(5))
def test_mirrored_descriptors_equal_those_of_the_mirrored_image(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 256, (9, 12, 3)).repeat(8, axis=0).repeat(8, axis=1)
    boxes = (rng.uniform(-0.1, 0.5, (4, 4)) + np.array([0, 0, 0.6, 0.6])).clip(0, 1)
    mirrored_boxes = boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]
    actual = describe_objects([(pixels, Objects(boxes, "abcd"))]).mirror()
    expected = describe_objects([(pixels[:, ::-1], Objects(mirrored_boxes, "abcd"))])
    for name, tolerance in {"edges": 1e-3, "colors": 0.1, "centers": 1e-9, "log_sizes": 1e-9}.items():
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=tolerance)


def test_crowds_and_empty_boxes_are_skipped_and_tiny_boxes_are_described():
    boxes = [(0, 0, 1, 1), (0.5, 0.5, 0.5, 0.6), (1 - 1e-7, 1 - 1e-7, 1, 1)]
    objects = describe_objects([(np.zeros((32, 32, 3)), Objects(boxes, ["crowd", "empty", "tiny"], [1]))])
    assert objects.class_names.tolist() == ["tiny"]
    assert all(np.isfinite(field).all() for field in objects[:4])


def test_the_number_of_descriptors_is_bounded(monkeypatch):
    monkeypatch.setattr(descriptors, "MAX_OBJECTS_PER_CLASS", 6)
    monkeypatch.setattr(descriptors, "MAX_OBJECTS", 9)
    images = [(np.zeros((32, 32, 3)), Objects([(0, 0, 1, 1)] * 50, [name] * 50)) for name in "aaabb"]
    assert describe_objects(images).image_indices.tolist() == [0, 0, 0, 0, 1, 1, 3, 3, 3]
