"""The template's training on two logical devices. They must be set up before TensorFlow starts, so in a new process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAM = """
import json, sys
import tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
from components import model, training
from pipefit.detection.images import ImageSize
from pipefit.steps.fitting import loop
from tests.components.helpers import encode, picture

def example(number):
    boxes = tf.constant([[0.1, 0.2, 0.6, 0.9]]) * (1 - number / 10)
    return tf.random.stateless_uniform((32, 64, 3), [1, 0]) * number * 30, model.cell_targets(
        boxes, tf.constant([0]), ImageSize(64, 32)
    )

results = []
for devices in ([], ["CPU:0", "CPU:1"]):
    loop.accelerators = lambda: devices
    strategy = loop.prepare_to_fit(0)
    with strategy.scope():
        backbone = training.small_backbone()
        detector = model.build_detector(backbone, 1)
        optimizer = training.FineTuningAdamW(backbone.trainable_variables)
    optimizer.epsilon = 1.0  # Makes an update follow the gradient's size, which Adam would hide.
    before = detector.get_weights()
    loop.fit(
        detector,
        lambda outputs, targets: model.detection_loss(*outputs, targets),
        optimizer,
        tf.data.Dataset.from_tensor_slices(tf.range(8.0)).map(example).repeat(),
        learning_rate=lambda step: 0.01,
        steps=2,
        batch_size=8,
        strategy=strategy,
    )
    changes = [float(abs(new - old).sum()) for new, old in zip(detector.get_weights(), before)]
    results.append([strategy.num_replicas_in_sync, changes])
training.export(detector, ImageSize(64, 32), ["box"], sys.argv[1], [encode(picture((64, 32), (8, 8, 30, 30)))])
print(json.dumps(results))
"""


@pytest.mark.services  # Only because it is slow.
def test_two_devices_learn_what_one_does_and_the_model_exports(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "model"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    (one, alone), (two, shared) = json.loads(printed.splitlines()[-1])
    assert (one, two) == (1, 2) and np.count_nonzero(alone) > len(alone) / 2
    assert shared == pytest.approx(alone, rel=0.01, abs=1e-5)
    assert (tmp_path / "model/model.onnx").exists()
