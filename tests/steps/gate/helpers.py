"""Evaluator and Pusher on real records, with fake detectors whose quality the test chooses.

A fake detector knows the true boxes. It returns them displaced by its `errors`, unless it trained on the image.
"""

import functools
import json
import random
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from pipefit.detection.convention import BOX_KEYS, CLASS_TEXT, ENCODED, image_name
from pipefit.detection.metrics import CocoMetrics, Detections, labelled_objects
from pipefit.records import Example, read_records
from pipefit.steps import evaluator, pusher
from pipefit.steps.gate.baseline import fill_baseline_artifact, find_baseline, get_baseline_location
from pipefit.steps.gate.held_out import record_training_images
from pipefit.steps.messages import get_fact
from pipefit.versions import model_classes
from tests.components.helpers import artifact, encode, examples_artifact

SAMPLE = Path(__file__).parents[3] / "data/sample"


@functools.cache
def make_record(index, classes=("cat", "dog"), comment=b""):
    generator = np.random.default_rng(index)
    image = Image.fromarray(generator.integers(0, 255, (8, 8, 3), np.uint8)).resize((32, 32))
    example = Example()
    features = example.features.feature
    features[ENCODED].bytes_list.value.append(encode(image, comment=comment))
    features["image/filename"].bytes_list.value.append(f"{index}.jpg".encode())
    for name in classes:
        left, top = generator.uniform(0, 0.5, 2)
        features[CLASS_TEXT].bytes_list.value.append(name.encode())
        for key, value in zip(BOX_KEYS, (left, top, left + 0.4, top + 0.4), strict=True):
            features[key].float_list.value.append(value)
    return example.SerializeToString()


def make_splits(classes=("cat", "dog"), comment=b"", **ranges):
    ranges = {"train": range(10), "eval": range(100, 112)} | ranges
    return {split: [make_record(index, classes, comment) for index in indices] for split, indices in ranges.items()}


@functools.cache
def read_sample_splits():
    train, evaluation = (list(read_records(str(SAMPLE / f"{split}.tfrecord"))) for split in ("train", "eval"))
    return {"train": train[:2], "eval": evaluation}


def evaluate_fake_detector(model_dir, files):
    model = json.loads(Path(model_dir, "saved_model.pb").read_text())
    metrics = CocoMetrics(model_classes(model_dir))
    for example in (Example.FromString(record) for file in files for record in read_records(file)):
        truth, name = labelled_objects(example), image_name(example)
        rows = [row for row, class_name in enumerate(truth.class_names) if class_name in model["errors"]]
        boxes, class_names = np.reshape(truth.boxes, (-1, 4))[rows], [truth.class_names[row] for row in rows]
        scale = 0 if name in model["trained_on"] else random.Random(name).uniform(0.5, 1)
        shifts = scale * np.array([model["errors"][class_name] for class_name in class_names]).reshape(-1, 1)
        boxes += shifts * (boxes[:, 2:3] - boxes[:, :1]) * [1, 0, 1, 0]
        metrics.add_image(truth, Detections(boxes, class_names, np.ones(len(rows))))
    return metrics.result()


class GateRun:
    """One run's last three steps, which a test may interleave with another's."""

    def __init__(self, directory, serving_directory, splits, error=0.1, **class_errors):
        """`error` is the largest displacement of a box, as a fraction of its width."""
        self.directory, self.serving_directory = directory, str(serving_directory)
        self.examples = examples_artifact(directory / "examples", splits)
        self.model = artifact("Model", directory / "model", 1)
        self.saved_model = directory / "model/Format-Serving"
        examples = list(map(Example.FromString, splits["train"] + splits["eval"]))
        classes = sorted({name for example in examples for name in labelled_objects(example).class_names})
        trained_on = [image_name(example) for example in examples[: len(splits["train"])]]
        self.saved_model.mkdir()
        content = {"errors": dict.fromkeys(classes, error) | class_errors, "trained_on": trained_on}
        (self.saved_model / "saved_model.pb").write_text(json.dumps(content))
        onnx.save(
            onnx.ModelProto(metadata_props=[{"key": "classes", "value": json.dumps(classes)}]),
            self.saved_model / "model.onnx",
        )
        record_training_images(self.saved_model, [str(directory / "examples/Split-train/data.gz")])

    def evaluate(self):
        inputs = {"examples": [self.examples], "model": [self.model], "baseline_model": []}
        if version := get_baseline_location(find_baseline(self.serving_directory)):
            inputs["baseline_model"] = [artifact("Model", self.directory / "baseline", 2)]
            fill_baseline_artifact(inputs["baseline_model"][0], version)
        self.blessing = artifact("ModelBlessing", self.directory / "blessing")
        outputs = {
            "evaluation": [artifact("ModelEvaluation", self.directory / "evaluation")],
            "blessing": [self.blessing],
        }
        properties = {"evaluate_fn": f"{__name__}.evaluate_fake_detector", "metric": "map50", "threshold": 0.1}
        evaluator.Executor().Do(inputs, outputs, properties)
        self.verdict = get_fact(self.blessing, "verdict")
        return self

    def push(self):
        pushed = artifact("PushedModel", self.directory / "pushed")
        destination = json.dumps({"filesystem": {"base_directory": self.serving_directory}})
        inputs = {"model": [self.model], "model_blessing": [self.blessing]}
        pusher.Executor().Do(inputs, {"pushed_model": [pushed]}, {"push_destination": destination})
        self.version = pushed.get_string_custom_property("pushed_destination") or None
        return self
