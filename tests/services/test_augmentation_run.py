"""Training with the default augmentation, on classes that one of its changes would confuse."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from pipefit.detection.convention import Box, LabelledImage
from pipefit.records import RecordWriter
from pipefit.serving.predictor import Predictor
from tests.components.helpers import encode
from tests.detection.drawn_objects import CLASS_NAMES, IMAGE_SIZE, draw_images

pytestmark = pytest.mark.services
RUNNER = Path(__file__).parents[2] / "local_runner.py"


def create_examples(difference, image_count, seed):
    return [
        LabelledImage(
            encode(Image.fromarray(pixels), "PNG"),
            f"{seed}-{index}.png",
            IMAGE_SIZE,
            IMAGE_SIZE,
            tuple(Box(*box) for box in objects.boxes),
            tuple(objects.class_names),
            tuple(CLASS_NAMES.index(name) + 1 for name in objects.class_names),
        )
        for index, (pixels, objects) in enumerate(draw_images(difference, image_count, seed))
    ]


@pytest.mark.parametrize(("difference", "expected_message"), [("arrow", "No mirror: "), ("size", "No zoom: ")])
def test_each_object_is_detected_as_its_own_class_only(difference, expected_message, tmp_path):
    (tmp_path / "data").mkdir()
    for seed, (split, image_count) in enumerate({"train": 120, "val": 30}.items()):
        with (tmp_path / "data" / f"{split}.record").open("wb") as file, RecordWriter(file) as writer:
            for example in create_examples(difference, image_count, seed):
                writer.write(example.serialize())
    arguments = ["--data", "data", "--output", "output", "--train-steps", "200", "--summary", "summary.json"]
    environment = os.environ | {"PIPEFIT_BACKBONE": "none", "PIPEFIT_IMAGE_SIZE": str(IMAGE_SIZE)}

    output = subprocess.check_output(
        [sys.executable, RUNNER, *arguments], cwd=tmp_path, env=environment, text=True, stderr=subprocess.STDOUT
    )

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["metrics"]["map50"] > 0.95
    test_examples = create_examples(difference, 30, seed=2)
    results = Predictor(summary["pushed_model"]).predict([example.encoded for example in test_examples])
    correct_count = sum(
        sorted(result.class_names[: (result.scores > 0.4).sum()]) == sorted(example.class_names)
        for example, result in zip(test_examples, results, strict=True)
    )
    assert correct_count >= 25
    assert expected_message in output
