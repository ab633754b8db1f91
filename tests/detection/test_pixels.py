import io
import random
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from pipefit.detection.images import ImageError, ImageSize
from pipefit.detection.pixels import decoding_bytes, upright_pixels
from tests.image_cases import encode_16_bit_png
from tests.serving.server.helpers import UPRIGHT, saved

SIZE = ImageSize(64, 32)
KINDS = ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "JPEG2000", "PPM"]
MEASURE = """
import re, sys
from pathlib import Path
from PIL import Image
from pipefit.detection.pixels import ImageSize, upright_pixels
from pipefit.serving.server.memory import resident_bytes, tame_allocator
tame_allocator(), Image.init()
for file in sys.argv[1:]:
    encoded = Path(file).read_bytes()
    before = resident_bytes()
    Path("/proc/self/clear_refs").write_text("5")
    upright_pixels(encoded, ImageSize(64, 32))
    print(int(re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024 - before)
"""


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_as_a_viewer_turns_it(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    encoded = saved(UPRIGHT, kind, exif=exif)
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded)))
    pixels, size = upright_pixels(encoded, SIZE)
    assert size == shown.size
    assert abs(np.asarray(pixels, int) - shown.resize(SIZE, Image.Resampling.BILINEAR)).mean() < 2


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_every_mode_gives_the_same_rgb(mode):
    rgb = UPRIGHT.resize((1280, 640), Image.Resampling.NEAREST)  # Several strips.
    image = Image.fromarray(np.asarray(rgb, np.uint16)[..., 0] * 257) if mode == "I;16" else rgb.convert(mode)
    pixels, _ = upright_pixels(saved(image, "TIFF"), SIZE)
    assert abs(np.asarray(pixels, int) - rgb.resize(SIZE, Image.Resampling.BILINEAR)).max() <= 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_the_header_bounds_the_memory_of_decoding(tmp_path):
    image = Image.linear_gradient("L").resize((2400, 1800))
    files = {
        "baseline": saved(image.convert("RGB")),
        "progressive": saved(image.convert("RGB"), progressive=True),
        "progressive, four channels": saved(image.convert("CMYK"), progressive=True),
        "png": saved(image.convert("RGBA"), "PNG", compress_level=1),
        "16-bit grey": encode_16_bit_png(np.asarray(image, int) + 7000),
        "16-bit colour": encode_16_bit_png(np.asarray(image.convert("RGB"), int) + 7000),
        "webp": saved(image, "WEBP", lossless=True, method=0, quality=0),
        "tiff": saved(image.convert("RGBA"), "TIFF", compression="tiff_lzw", strip_size=1 << 30),
    }
    for name, encoded in files.items():
        (tmp_path / name).write_bytes(encoded)
    measured = subprocess.check_output([sys.executable, "-c", MEASURE, *files], cwd=tmp_path).split()
    for (name, encoded), used in zip(files.items(), map(int, measured), strict=True):
        assert used <= decoding_bytes(encoded, SIZE) <= 2 * used + (8 << 20), name


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_damage_gives_pixels_or_an_image_error(kind):
    whole, choices, refused = saved(UPRIGHT.resize((32, 16)), kind), random.Random(kind), 0
    for _ in range(100):
        damaged = bytearray(whole[: choices.choice([len(whole), choices.randrange(1, len(whole))])])
        damaged[choices.randrange(min(len(damaged), 300))] = choices.randrange(256)
        try:
            if decoding_bytes(bytes(damaged), SIZE) < 16 << 20:
                assert upright_pixels(bytes(damaged), SIZE)[0].size == SIZE
        except ImageError:
            refused += 1
    assert 0 < refused < 100
