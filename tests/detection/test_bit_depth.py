import numpy as np
import pytest
from PIL import Image, ImageDraw

from pipefit.detection.images import ImageError, ImageSize
from pipefit.detection.normalization import normalize_image
from pipefit.detection.pixels import decoding_bytes, upright_pixels
from tests.image_cases import encode_16_bit_png, encode_16_bit_tiff, encode_image

SIZE = ImageSize(200, 160)
ENCODERS = {
    "PNG": encode_16_bit_png,
    "TIFF": encode_16_bit_tiff,
    "JPEG 2000": lambda samples: encode_image(Image.fromarray(samples.astype(np.uint16)), "JPEG2000"),
    "PGM": lambda samples: b"P5 %d %d 65535 " % SIZE + samples.astype(">u2").tobytes(),
}


def build_frame(background, target):
    samples = np.full(SIZE[::-1], background)
    samples[40:60, 40:60] = target
    return samples


def read_levels(encoded):
    """The 8-bit levels of the background and the target."""
    pixels, _ = upright_pixels(encoded, SIZE)
    return pixels.getpixel((100, 100))[0], pixels.getpixel((50, 50))[0]


@pytest.mark.parametrize("image_format", ENCODERS)
def test_a_narrow_range_keeps_its_contrast_despite_dead_and_hot_pixels(image_format):
    samples = build_frame(6950, 7150)
    samples[0, :3], samples[1, :3] = 0, 65535
    encoded = ENCODERS[image_format](samples)
    assert read_levels(encoded) == read_levels(normalize_image(encoded).encoded) == (28, 228)


@pytest.mark.parametrize(
    ("values", "expected_levels"),
    [((0, 16383), (0, 255)), ((0, 16384), (0, 64)), ((50 * 257, 200 * 257), (50, 200)), ((65535, 65535), (255, 255))],
)
def test_only_a_narrow_range_is_stretched(values, expected_levels):
    assert read_levels(encode_16_bit_png(build_frame(*values))) == expected_levels


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_a_corrupt_colour_image_gives_pixels_or_an_image_error(image_format):
    rng, refused_count = np.random.default_rng(0), 0
    original = ENCODERS[image_format](rng.integers(6950, 7150, (2, 3, 3)))
    for _ in range(150):
        corrupt = bytearray(original)
        corrupt[rng.integers(len(corrupt))] = rng.integers(17)
        try:
            if decoding_bytes(bytes(corrupt), SIZE) < 8 << 20:
                assert upright_pixels(normalize_image(bytes(corrupt)).encoded, SIZE)[0].size == SIZE
        except ImageError:
            refused_count += 1
    assert 0 < refused_count < 150


DEFECTS = {
    "one pixel": np.s_[0, 0],
    "scattered pixels": np.s_[1::25, 2::17],
    "cluster": np.s_[3:6, 3:6],
    "row": np.s_[7, :],
    "two columns": np.s_[:, 7:9],
}


@pytest.fixture(scope="module")
def decode_in_both_libraries():
    import tensorflow as tf

    from pipefit.serving.image_ops import decode_image

    decode = tf.function(decode_image)

    def decode_samples(samples):
        encoded, size = encode_16_bit_png(samples), ImageSize(*samples.shape[1::-1])
        pixels = np.asarray(upright_pixels(encoded, size)[0])
        np.testing.assert_array_equal(decode(tf.constant(encoded), size).numpy().round(), pixels)
        return pixels[..., 0]

    return decode_samples


@pytest.mark.parametrize("defect", DEFECTS)
@pytest.mark.parametrize("shape", [(60, 80), (160, 200, 3)])
@pytest.mark.parametrize("target_side", [4, 30])
def test_defects_do_not_change_other_pixels(decode_in_both_libraries, defect, shape, target_side):
    for value in (0, 16383, 65535):
        samples = np.full(shape, 6950)
        samples[20 : 20 + target_side, 20 : 20 + target_side] = 7150
        samples[DEFECTS[defect]] = value
        pixels = decode_in_both_libraries(samples)
        assert (pixels[55, 70], pixels[22, 22]) == (28, 228)


def test_a_small_object_across_two_strips_sets_the_range(decode_in_both_libraries):
    samples = np.full((200, 256), 3000)
    samples[126:130, 10:14], samples[20:60, 20:60], samples[0] = 9000, 4000, 65535
    pixels = decode_in_both_libraries(samples)
    assert (pixels[100, 100], pixels[30, 30], pixels[127, 11]) == (0, 42, 255)


def test_a_scan_with_sparse_text_equals_its_8_bit_copy(decode_in_both_libraries):
    page = Image.new("L", SIZE, 235)
    ImageDraw.Draw(page).text((10, 10), "Invoice 2048, page 3", fill=20)
    samples = np.asarray(page, int) * 256 + np.random.default_rng(0).integers(256, size=SIZE[::-1])
    np.testing.assert_array_equal(decode_in_both_libraries(samples), page)


def test_an_image_smaller_than_a_block_is_stretched(decode_in_both_libraries):
    assert decode_in_both_libraries(np.array([[6950, 7150]])).tolist() == [[28, 228]]


def test_a_wide_range_is_imported_unchanged():
    encoded = encode_16_bit_png(build_frame(0, 60_000))
    assert normalize_image(encoded).encoded is encoded


def test_tensorflow_and_pillow_give_identical_levels(decode_in_both_libraries):
    rng = np.random.default_rng(0)
    for index in range(40):
        samples = rng.normal(rng.integers(65536), 2 ** rng.uniform(0, 13), (*SIZE[::-1], 1 + index % 4))
        outlier_count = rng.integers(300)
        samples.flat[rng.integers(samples.size, size=outlier_count)] = rng.integers(65536, size=outlier_count)
        assert decode_in_both_libraries(samples.clip(0, 65535)).shape == SIZE[::-1]


@pytest.mark.parametrize(
    "read", [normalize_image, lambda encoded: upright_pixels(encoded, SIZE)], ids=["import", "serve"]
)
@pytest.mark.parametrize(
    ("encoded", "message"),
    [
        (encode_16_bit_tiff(np.full((4, 4, 4), 6950)), "16-bit CMYK TIFF"),
        (b"P6 4 4 65535 " + np.full((4, 4, 3), 6950, ">u2").tobytes(), "16-bit RGB PPM"),
        (encode_image(Image.new("F", (4, 4)), "TIFF"), "TIFF of 32-bit values"),
    ],
    ids=["cmyk", "ppm", "float"],
)
def test_other_depths_are_refused_by_name(read, encoded, message):
    with pytest.raises(ImageError, match=message):
        read(encoded)
