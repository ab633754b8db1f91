import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data.draw_sample import CLASSES, SPLIT_SIZES, draw_split
from pipefit.detection.convention import LabelledImage
from pipefit.detection.label_map import read_label_map
from pipefit.records import read_records

SAMPLE = Path(__file__).parents[2] / "data" / "sample"


def pixels(image):
    return np.asarray(Image.open(io.BytesIO(image.encoded)), dtype=float)


@pytest.mark.parametrize("split", SPLIT_SIZES)
def test_the_committed_records_hold_what_the_script_draws(split):
    stored = map(LabelledImage.parse, read_records(SAMPLE / f"{split}.tfrecord"))
    for kept, drawn in zip(stored, draw_split(split), strict=True):
        assert (kept.filename, kept.width, kept.height) == (drawn.filename, drawn.width, drawn.height)
        assert (kept.class_names, kept.class_ids) == (drawn.class_names, drawn.class_ids)
        assert 1 <= len(kept.boxes) <= 4
        assert np.allclose(kept.boxes, drawn.boxes, atol=1e-6)
        assert np.abs(pixels(kept) - pixels(drawn)).mean() < 2  # JPEG encoders differ a little.


def test_the_sample_is_small_and_has_its_label_map():
    assert sum(file.stat().st_size for file in SAMPLE.iterdir()) < 3_000_000
    assert read_label_map(SAMPLE / "label_map.pbtxt") == CLASSES
