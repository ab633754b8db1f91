"""Transform, Trainer and the exported model together, on a small and awkward data set."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from PIL import Image

from components.evaluation import evaluate
from pipefit.detection.convention import BOX_KEYS, CLASS_TEXT, ENCODED, IS_CROWD, Box, LabelledImage
from pipefit.errors import UserError
from pipefit.serving.onnx_export import check_agreement
from pipefit.steps import transform
from pipefit.steps.grant import Grant
from pipefit.versions.checksums import compute_digest
from tests.components.helpers import artifact, encode, examples_artifact

COLOURS = {"red panda": "red", "猫\r": "lime", "only in eval": "blue"}
KNOWN = list(COLOURS)[:2]
FEATURES = {**dict.fromkeys(BOX_KEYS, "FLOAT"), CLASS_TEXT: "BYTES", IS_CROWD: "INT"}
SCHEMA = f'feature {{ name: "{ENCODED}" type: BYTES presence {{ min_fraction: 1 }} shape {{ dim {{ size: 1 }} }} }}'
SCHEMA += "".join(f'feature {{ name: "{name}" type: {kind} }}' for name, kind in FEATURES.items())
TRAIN = """
import json, sys
from pipefit.steps.trainer import Executor
from tests.components.helpers import artifact

folder, name, properties = sys.argv[1:]
examples = artifact("Examples", f"{folder}/examples")
examples.split_names = '["train"]'
inputs = {"examples": [examples], "transform_graph": [artifact("TransformGraph", f"{folder}/graph")]}
outputs = {"model": [artifact("Model", f"{folder}/{name}")], "model_run": [artifact("ModelRun", f"{folder}/run")]}
Executor().Do(inputs, outputs, json.loads(properties))
assert "components.evaluation" not in sys.modules, "An edit to it would train again."
"""


def record(chance, name, crowd=False):
    width, height = chance.randint(60, 140), chance.randint(60, 140)
    image, x, y = Image.new("RGB", (width, height)), chance.uniform(0, 0.6), chance.uniform(0, 0.6)
    objects = ()
    if name:
        image.paste(COLOURS[name], [round(edge) for edge in np.array([x, y, x + 0.4, y + 0.4]) * (image.size * 2)])
        objects = ((Box(x, y, x + 0.4, y + 0.4),), (name,), (1,))
    encoded = encode(image, chance.choice(["JPEG", "PNG", "BMP", "WEBP"]))
    example = LabelledImage(encoded, "image", width, height, *objects).to_example()
    if crowd:
        example.features.feature[IS_CROWD].int64_list.value.append(1)
    return example.SerializeToString()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("detector") / "a [1]*", random.Random(0)
    train = [record(chance, name) for name in [KNOWN[0]] * 30 + [KNOWN[1]] * 20 + [None] * 3]
    train.append(record(chance, KNOWN[0], crowd=True))
    held_out = [record(chance, name) for name in [*COLOURS, None] * 5]
    inputs = {
        "examples": [examples_artifact(folder / "examples", {"train": train, "eval": held_out})],
        "schema": [artifact("Schema", folder / "schema")],
    }
    (folder / "schema" / "schema.pbtxt").write_text(SCHEMA)
    properties = {"preprocessing_fn": "components.preprocessing.preprocessing_fn"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(folder))
        transform.Executor().Do(inputs, {"transform_graph": [artifact("TransformGraph", folder / "graph")]}, properties)
    return folder


def train(folder, name, grant):
    config = {"backbone": None, "image_size": 64, "batch_size": 12, "learning_rate": 0.004, "seed": 0}
    properties = {
        "run_fn": "components.training.run_fn",
        "train_args": '{"num_steps": 80}',
        "custom_config": json.dumps(config),
    }
    command = [sys.executable, "-c", TRAIN, folder, name, json.dumps(properties)]
    subprocess.run(command, env=os.environ | grant.environment(), cwd=Path(__file__).parents[2], check=True)
    return folder / name / "Format-Serving"


@pytest.fixture(scope="module")
def model(folder):
    return train(folder, "model", Grant(cpu_millis=1000, memory_bytes=2 << 30))


def test_transform_writes_a_standard_graph_with_the_training_classes(folder):
    assert {path.name for path in (folder / "graph").iterdir()} == {"metadata", "transform_fn", "transformed_metadata"}
    graph = tft.TFTransformOutput(str(folder / "graph"))
    assert [name.decode() for name in graph.vocabulary_by_name("classes")] == KNOWN
    assert graph.raw_feature_spec().keys() == {ENCODED, *FEATURES}


def lengths(inputs):
    return {"length": tf.cast(tf.strings.length(inputs[ENCODED]), tf.int64)}


def test_transform_takes_a_function_with_no_config_and_no_analysis(folder, tmp_path):
    examples = artifact("Examples", folder / "examples")
    inputs = {"examples": [examples], "schema": [artifact("Schema", folder / "schema")]}
    outputs = {"transform_graph": [artifact("TransformGraph", tmp_path)]}
    transform.Executor().Do(inputs, outputs, {"preprocessing_fn": f"{__name__}.lengths"})
    features = tft.TFTransformOutput(str(tmp_path)).transform_raw_features({ENCODED: tf.constant([[b"abc"]])})
    assert features["length"].numpy().tolist() == [[3]]


def test_analysis_batches_hold_only_the_columns_asked_for(folder):
    schema = tft.tf_metadata.schema_utils.schema_from_feature_spec({CLASS_TEXT: tf.io.VarLenFeature(tf.string)})
    (batch,) = transform.read_columns(str(folder / "examples/Split-train/data.gz"), schema.SerializeToString())
    assert (batch.schema.names, batch.num_rows) == ([CLASS_TEXT], 54)


def test_the_model_learns_and_a_class_found_only_in_eval_scores_zero(folder, model):
    result = evaluate(str(model), [str(folder / "examples/Split-eval/data.gz")])
    assert (result["images"], result["boxes"]) == (20, 15)
    assert min(result["classes"][name]["ap50"] for name in KNOWN) > 0.8
    assert result["classes"]["only in eval"]["ap50"] == 0 and result["unknown_classes"] == ["only in eval"]
    assert "only in eval" in {mark.class_name for image in result["details"].worst_images for mark in image.marks}


def test_the_evaluation_does_not_depend_on_its_threads(folder, model, monkeypatch):
    def on(threads):
        monkeypatch.setenv("PIPEFIT_GRANT_MILLICPU", str(1000 * threads))
        return evaluate(str(model), [str(folder / "examples/Split-eval/data.gz")])

    assert on(1) == on(3)


def test_the_signature_is_plain_tensorflow(model):
    loaded = tf.saved_model.load(str(model))
    images = [encode(Image.new("RGB", (300, 7), "red")), encode(Image.new("RGB", (1, 1), "lime"), "PNG")]
    images.append(LabelledImage.parse(record(random.Random(1), KNOWN[1])).encoded)
    outputs = {key: value.numpy() for key, value in loaded.signatures["serving_default"](tf.constant(images)).items()}
    shapes = {key: value.shape for key, value in outputs.items()}
    assert shapes == {"boxes": (3, 100, 4), "class_names": (3, 100), "scores": (3, 100), "count": (3,)}
    low, high = np.split(outputs["boxes"], 2, axis=-1)
    assert ((low >= 0) & (low <= high) & (high <= 1)).all()
    assert (np.diff(outputs["scores"]) <= 0).all()
    assert ((outputs["class_names"] != b"").sum(axis=1) == outputs["count"]).all()
    assert outputs["class_names"][2, 0].decode() == KNOWN[1]


def test_another_grant_gives_the_same_bytes(folder, model):
    assert compute_digest(train(folder, "again", Grant(cpu_millis=3000, memory_bytes=8 << 30))) == compute_digest(model)


def test_an_onnx_model_that_disagrees_with_the_saved_model_is_refused(model, tmp_path):
    images = [LabelledImage.parse(record(random.Random(seed), KNOWN[0])).encoded for seed in range(8)]
    copy = str(shutil.copytree(model, tmp_path / "copy"))
    check_agreement(copy, images)
    changed = onnx.load(f"{copy}/model.onnx")
    assert {node.domain for node in changed.graph.node} == {""}  # Plain ONNX, for any runtime.
    next(each for each in changed.metadata_props if each.key == "classes").value = json.dumps(KNOWN[::-1])
    onnx.save(changed, f"{copy}/model.onnx")
    with pytest.raises(UserError, match="disagree on 8 images"):
        check_agreement(copy, images)
