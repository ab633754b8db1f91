import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from PIL import ExifTags, Image

from pipefit.cli import main
from pipefit.serving.saved_model import save_frozen
from tests.components.helpers import encode, picture

BOX = [16, 8, 64, 32]
UPRIGHT = picture((160, 80), BOX)


def save_finder_of_white(folder, name):
    """Has the detector's signature, and an answer that can be checked to the pixel."""

    @tf.function(input_signature=[tf.TensorSpec([1], tf.string, name="images")], autograph=False)
    def serve(images):
        pixels = tf.io.decode_image(images[0], channels=3, expand_animations=False)[:, :, 0]
        white = tf.cast(tf.where(pixels > 128), tf.int32)
        corners = tf.stack([tf.reduce_min(white, axis=0), tf.reduce_max(white, axis=0) + 1]) / tf.shape(pixels)
        return {
            "boxes": tf.tile(tf.reshape(corners[:, ::-1], (1, 1, 4)), (1, 3, 1)),
            "class_names": tf.constant([[name, "faint", ""]]),
            "scores": tf.constant([[0.9, 0.1, 0]]),
            "count": tf.constant([2]),
        }

    save_frozen(serve.get_concrete_function(), str(folder))


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict") / "serving [1]"
    save_finder_of_white(folder / "9", "old")
    save_finder_of_white(folder / "10", "café au lait")
    return folder


@pytest.fixture
def photo(tmp_path):
    UPRIGHT.save(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


def predict(*arguments):
    return CliRunner().invoke(main, ["predict", *map(str, arguments)], catch_exceptions=False)


def test_prints_the_newest_models_boxes_and_nothing_else(serving, photo):
    command = [sys.executable, "-c", "from pipefit.cli import main; main()", "predict", serving, photo]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == [
        f"{photo}: 1 object with a score of 0.3 or more",
        "  café au lait  0.90     16     8    64    32",
    ]
    assert result.stderr == ""


def test_json_from_one_version(serving, photo):
    detections = [{"class_name": "old", "score": 0.9, "box": BOX}, {"class_name": "faint", "score": 0.1, "box": BOX}]
    result = predict(serving / "9", photo, "--json", "--min-score", "0")
    assert json.loads(result.stdout) == [{"image": str(photo), "width": 160, "height": 80, "detections": detections}]


def test_boxes_are_on_the_upright_image_whatever_the_format(serving, tmp_path):
    turns = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 5: "TRANSPOSE", 6: "ROTATE_90", 8: "ROTATE_270"}
    files = {"palette.bmp": encode(UPRIGHT.quantize(2), "BMP"), "scan.tif": encode(UPRIGHT, "TIFF")}
    for orientation, turn in turns.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        files[f"{orientation}.jpg"] = encode(UPRIGHT.transpose(Image.Transpose[turn]), exif=exif)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    results = json.loads(predict(serving, *(tmp_path / name for name in files), "--json").stdout)
    assert [(each["width"], each["detections"][0]["box"]) for each in results] == [(160, BOX)] * len(files)


def test_drawings_replace_no_image_and_no_other_drawing(serving, photo, tmp_path):
    images = [photo, tmp_path / "a.png", tmp_path / "a_boxes.jpg"]
    for image in images:
        UPRIGHT.save(image)
    results = json.loads(predict(serving, *images, "--json", "--draw", tmp_path).stdout)
    assert len({each["drawing"] for each in results} - set(map(str, images))) == 3
    with Image.open(results[0]["drawing"]) as drawing:
        assert max(drawing.getpixel((40, 32))) > 60  # The box's lower edge, on black.


def test_a_drawing_is_upright_and_keeps_16_bit_greys(serving, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    greys = np.where(np.asarray(UPRIGHT.convert("L")) > 128, 65535, 50 * 257).astype(">u2")
    Image.fromarray(np.rot90(greys)).save(scan := tmp_path / "scan.tif", exif=exif)
    predict(serving, scan, "--draw", tmp_path)
    with Image.open(tmp_path / "scan_boxes.jpg") as drawing:
        assert (drawing.size, drawing.getpixel((150, 70))) == ((160, 80), (50, 50, 50))


def test_a_bad_image_is_named_and_the_others_are_still_done(serving, photo, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(photo.read_bytes()[:-40])
    (tmp_path / "notes.jpg").write_text("not an image")
    result = predict(serving, tmp_path / "cut.jpg", tmp_path / "notes.jpg", tmp_path / "gone.jpg", photo, "--json")
    assert result.exit_code == 1
    assert [each["image"] for each in json.loads(result.stdout)] == [str(photo)]
    cut, notes, gone = result.stderr.splitlines()
    assert "cut.jpg: the image cannot be decoded" in cut
    assert "notes.jpg: the image cannot be decoded" in notes
    assert "gone.jpg: No such file" in gone


def test_a_missing_or_broken_model_is_explained(photo, tmp_path):
    assert "nowhere does not exist" in predict(tmp_path / "nowhere", photo).stderr
    assert "holds no pushed model" in predict(tmp_path, photo).stderr
    (tmp_path / "saved_model.pb").write_text("broken")
    result = predict(tmp_path, photo)
    assert result.exit_code == 1
    assert f"Cannot load the model in {tmp_path}" in result.stderr
