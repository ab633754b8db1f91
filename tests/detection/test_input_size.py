import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pipefit.detection.input_size import choose_input_size
from pipefit.detection.metrics import Objects
from tests.components.helpers import encode


def images(size, **sides):
    objects = Objects([(0, 0, side, side) for side in sides.values()], list(sides))
    return [(encode(Image.new("1", size), "PNG"), objects)] * 3


@pytest.mark.parametrize(
    ("size", "sides", "expected"),
    [
        ((1000, 1000), {"cat": 0.5}, (256, 256)),
        ((1000, 1000), {"cat": 0.5, "flea": 0.01}, (384, 384)),
        ((100, 100), {"flea": 0.01}, (256, 256)),  # More pixels would show no more.
        ((1600, 400), {"cat": 0.5}, (512, 128)),
        ((400, 1600), {}, (128, 512)),
    ],
)
def test_the_size_follows_the_shape_of_the_images_and_the_smallest_class(size, sides, expected):
    assert choose_input_size(images(size, **sides)) == expected


def test_one_odd_image_does_not_change_the_shape():
    assert choose_input_size(images((500, 500), cat=0.5) + images((5000, 10))[:1]) == (256, 256)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(1, 40))
def test_a_given_side_sets_the_area_for_any_shape(width, height, cells):
    size = choose_input_size(images((width, height)), 32 * cells)
    assert size.width % 32 == size.height % 32 == 0 and (size.width - size.height) * (width - height) >= 0
    assert size.width * size.height == pytest.approx((32 * cells) ** 2, rel=0.15)
