import subprocess
import sys

import pytest
from PIL import Image

from pipefit.detection.convert import convert, is_annotation_folder, output
from pipefit.detection.label_map import read_label_map
from pipefit.errors import UserError
from tests.detection.convert.helpers import (
    BOX,
    CAT,
    JPEG,
    ROW,
    SIZE,
    Result,
    assert_box_covers_the_white,
    cats,
    coco,
    encoded,
    picture,
    refusal,
    voc,
    write,
)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"x/y/a.xml": CAT}, True),
        ({"a.json": coco("a.jpg")}, True),
        ({"a.jpg": JPEG, "a.txt": f"0 {ROW}"}, True),
        ({"a.jpg": JPEG, "a.txt": "a caption", "a.xml": "<meta/>", "a.json": '{"shapes": []}'}, False),
        ({"train.record": b"\0", "losses.txt": "1 0.5 0.5 0.5 0.5"}, False),
        ({}, False),
    ],
)
def test_is_annotation_folder(tmp_path, files, expected):
    assert is_annotation_folder(write(tmp_path / "in", files)) is expected


def test_of_two_formats_the_fuller_is_used_unless_one_is_chosen(tmp_path):
    files = cats("a") | {"b.jpg": JPEG, "a.txt": f"0 {ROW}", "b.txt": f"0 {ROW}"}
    result = Result(tmp_path, files)
    assert (result.report.format, result.report.images) == ("YOLO", 2)
    assert "Pascal VOC labels 1" in result.warnings
    assert Result(tmp_path, files, format="voc", overwrite=True).classes == {"a.jpg": ("cat",)}


@pytest.mark.parametrize(
    ("source", "expected"), [("", "Found 1 images and no"), ("x", "does not exist"), ("a.jpg", "not a folder")]
)
def test_a_wrong_source(tmp_path, source, expected):
    assert expected in refusal(tmp_path, {"a.jpg": JPEG}, source)


def test_shards_are_numbered_and_the_same_for_any_number_of_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "SHARD_BYTES", 100_000)
    files = cats(*range(10, 30)) | {f"{name}.jpg": JPEG + bytes(70_000) for name in range(10, 15)}
    steps = []
    result = Result(tmp_path, files, progress=lambda *step: steps.append(step))
    assert result.report.files == [f"data-0000{index}-of-00003.tfrecord" for index in range(3)]
    assert result.splits == {"data": list(map(str, range(10, 30)))}
    assert steps[-1] == ("Writing records", 20, 20)
    convert(tmp_path / "in", tmp_path / "again", threads=3)
    assert contents(tmp_path / "again") == contents(result.folder)


def test_overwrites_only_when_told_to_and_only_its_own_files(tmp_path):
    (tmp_path / "out").mkdir()
    before = contents(Result(tmp_path, cats("train/a", "val/b")).folder)
    with pytest.raises(UserError, match="--overwrite"):
        convert(tmp_path / "in", tmp_path / "out")
    with pytest.raises(UserError, match="XML is damaged"):
        convert(write(tmp_path / "bad", cats("a") | {"a.xml": CAT[:40]}), tmp_path / "out", overwrite=True)
    assert contents(tmp_path / "out") == before
    with pytest.raises(UserError, match="already holds other files"):
        convert(tmp_path / "in", tmp_path / "in", overwrite=True)
    assert Result(tmp_path, {}, "train", overwrite=True).splits == {"data": ["a"]}


def test_the_current_folder_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="Give a new folder"):
        convert(write(tmp_path / "in", cats("a")), tmp_path)


STALLS = """
import sys
from pathlib import Path
from pipefit.detection.convert import convert

def stall(stage, done, total):
    if total and done == 2:
        print("writing", flush=True)
        sys.stdin.read()

convert(Path("in"), Path("out"), stall)
"""


def test_a_second_run_waits_its_turn_and_a_killed_one_leaves_no_data_set(tmp_path):
    write(tmp_path / "in", cats("a", "b", "c"))
    with subprocess.Popen(
        [sys.executable, "-c", STALLS], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        assert first.stdout.readline() == b"writing\n"
        with pytest.raises(UserError, match="Another conversion"):
            convert(tmp_path / "in", tmp_path / "out")
        first.kill()
    assert not (tmp_path / "out").exists()
    assert Result(tmp_path, {}).splits == {"data": ["a", "b", "c"]}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


NAMED = voc(("cat", BOX), filename="a.jpg")


@pytest.mark.parametrize(
    ("annotation", "content", "mask", "photo"),
    [
        ("annotations/xmls/a.xml", NAMED, "annotations/trimaps/a.png", "images/a.jpg"),
        ("annotations/xmls/a.xml", NAMED, "annotations/pixels/a.png", "images/a.jpg"),
        ("annotations/xmls/a.xml", CAT, "annotations/masks/a.png", "images/a.png"),
        ("annotations/train.json", coco("a.jpg"), "annotations/train/a.png", "images/train/a.jpg"),
        ("annotations/all.json", coco("a.jpg"), "annotations/a.png", "a.jpg"),
        ("labels/a.txt", f"0 {ROW}", "masks/a.png", "rgb/a.jpg"),
        ("labels/masks/a.txt", f"0 {ROW}", "images/hats/a.png", "images/masks/a.png"),
        ("one/a.xml", NAMED, "two/a.jpg", "one/a.png"),
        ("one/xml/a.xml", NAMED, "two/images/a.jpg", "one/images/a.png"),
    ],
)
def test_the_photo_is_taken_and_not_its_namesake(tmp_path, annotation, content, mask, photo):
    files = {annotation: content, mask: encoded(Image.new("L", SIZE), "PNG"), photo: JPEG}
    assert [image.encoded for image in Result(tmp_path, files).images] == [JPEG]


def test_an_image_with_two_extensions(tmp_path):
    files = {"data.yaml": "names: [cat]", "a.jpg.jpg": JPEG, "a.jpg.txt": f"0 {ROW}"}
    assert Result(tmp_path, files).classes == {"a.jpg.jpg": ("cat",)}


@pytest.mark.parametrize("orientation", [None, 6])
@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("L", "JPEG"), ("L", "PNG"), ("CMYK", "TIFF")])
def test_cmyk_and_greyscale_images_keep_their_boxes(tmp_path, mode, format, orientation):
    stored = picture().transpose(Image.Transpose.ROTATE_90) if orientation else picture()
    (record,) = Result(tmp_path, {"a.jpg": encoded(stored.convert(mode), format, orientation), "a.xml": CAT}).images
    assert_box_covers_the_white(record)


@pytest.mark.parametrize(
    "labels",
    [
        {"a.xml": CAT, "label_map.pbtxt": "item { id: 0 name: 'cat' }"},
        {"a.txt": f"0 {ROW}", "classes.txt": "cat"},
        {"a.json": coco("a.jpg").replace('y_id": 1', 'y_id": 0').replace('"id": 1', '"id": 0')},
    ],
)
def test_classes_that_start_at_0_are_numbered_from_1(tmp_path, labels):
    result = Result(tmp_path, labels | {"a.jpg": JPEG})
    assert (result.images[0].class_ids, read_label_map(result.folder / "label_map.pbtxt")) == ((1,), {1: "cat"})
