import io
import random

import pytest
from PIL import Image

from pipefit.detection.images import ImageError
from pipefit.detection.normalization import normalize_image
from pipefit.detection.orientation import parse_header
from tests.image_cases import build_cases, build_exif, build_xmp, encode_image

CASES = [case for case in build_cases(seed=1) if not case.name.startswith("TIFF")]
PICTURE = Image.new("RGB", (8, 4))


@pytest.fixture(scope="module")
def read_in_graph():
    import tensorflow as tf

    from pipefit.serving.orientation_ops import read_orientation

    function = tf.function(read_orientation, [tf.TensorSpec([], tf.string)], autograph=False)
    return lambda encoded: int(function(encoded))


def test_both_parsers_agree_with_pillow(read_in_graph):
    for name, encoded, _ in CASES:
        expected = Image.open(io.BytesIO(encoded)).getexif()[0x0112]
        assert (parse_header(encoded).orientation, read_in_graph(encoded)) == (expected, expected), name


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("image_format", ["JPEG", "WEBP", "PNG"])
def test_both_parsers_agree_on_corrupt_exif(read_in_graph, image_format):
    rng, orientations = random.Random(image_format), set()
    for _ in range(150):
        exif = bytearray(build_exif(rng.randint(1, 8), rng.choice("<>")))
        exif[rng.randrange(6, len(exif))] = rng.choice([0, 1, 3, 4, 255, rng.randrange(256)])
        exif = bytes(exif[: rng.choice([len(exif), rng.randint(7, len(exif))])])
        encoded = encode_image(PICTURE, image_format, exif=exif, xmp=rng.choice([b"", build_xmp(rng.randint(0, 9))]))
        orientations.add(orientation := parse_header(encoded).orientation)
        assert read_in_graph(encoded) == orientation, exif
    assert orientations == set(range(1, 9))


def test_the_graph_reads_a_truncated_file_without_an_error(read_in_graph):
    rng = random.Random(0)
    for name, encoded, _ in CASES:
        if "compressed" not in name and "raw profile" not in name:
            assert read_in_graph(encoded[: rng.randrange(120)]) in (1, parse_header(encoded).orientation)


def test_exif_takes_precedence_over_xmp(read_in_graph):
    encoded = encode_image(PICTURE, "JPEG", exif=build_exif(1), xmp=build_xmp(6))
    assert (parse_header(encoded).orientation, read_in_graph(encoded)) == (1, 1)
    assert normalize_image(encoded).encoded is encoded


@pytest.mark.parametrize(
    ("max_pixels", "expected_size"), [(320_000, (400, 800)), (80_000, (200, 400)), (79_999, (100, 200))]
)
def test_a_large_rotated_jpeg_is_scaled_down(max_pixels, expected_size):
    encoded = encode_image(Image.new("RGB", (800, 400)), "JPEG", exif=build_exif(6))
    normalized = normalize_image(encoded, max_pixels)
    assert normalized.size == Image.open(io.BytesIO(normalized.encoded)).size == expected_size


def test_a_large_rotated_png_is_refused():
    with pytest.raises(ImageError, match=r"PNG with an EXIF rotation.*16 megapixels.*save it upright"):
        normalize_image(encode_image(Image.new("1", (5000, 4000)), "PNG", exif=build_exif(6)))
