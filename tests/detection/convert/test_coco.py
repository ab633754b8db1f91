import pytest

from pipefit.detection.convention import IS_CROWD
from pipefit.detection.label_map import read_label_map
from pipefit.records import Example
from pipefit.records.example import values
from tests.detection.convert.helpers import FRACTIONS, JPEG, Result, coco, refusal

BBOX = [8, 4, 24, 16]
DOWNLOAD = {
    "annotations/instances_train2017.json": coco("a.jpg", "b.jpg"),
    "annotations/instances_val2017.json": coco("a.jpg"),
    "annotations/captions_val2017.json": coco("a.jpg", annotations=[{"id": 1, "image_id": 0, "caption": "a cat"}]),
    "train2017/a.jpg": JPEG,
    "train2017/b.jpg": JPEG,
    "val2017/a.jpg": JPEG + b"val",
}


def test_cocos_own_layout(tmp_path):
    result = Result(tmp_path, DOWNLOAD)
    assert (result.splits, result.warnings) == ({"train": ["a", "b"], "val": ["a"]}, "")
    assert result.images[2].encoded.endswith(b"val")
    assert result.images[0].boxes == (pytest.approx(FRACTIONS),)


def test_one_file_as_the_source(tmp_path):
    result = Result(tmp_path, DOWNLOAD, "annotations/instances_val2017.json")
    assert (result.splits, result.warnings) == ({"val": ["a"]}, "")


def test_roboflows_layout_and_its_unused_category_zero(tmp_path):
    categories = [{"id": 0, "name": "pets", "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": "pets"}]
    files = {f"{split}/_annotations.coco.json": coco("a.jpg", categories=categories) for split in ("train", "valid")}
    result = Result(tmp_path, files | {"train/a.jpg": JPEG, "valid/a.jpg": JPEG})
    assert result.splits == {"train": ["a"], "valid": ["a"]}
    assert read_label_map(result.folder / "label_map.pbtxt") == {1: "cat"}


def test_a_file_of_everything_beside_its_splits_doubles_nothing(tmp_path):
    files = {"result.json": coco("x\\a.jpg", "x\\b.jpg"), "train.json": coco("a.jpg"), "test.json": coco("b.jpg")}
    files |= {"images/a.jpg": JPEG, "images/b.jpg": JPEG, "notes.json": '{"images": 2}'}
    assert Result(tmp_path, files).splits == {"train": ["a"], "test": ["b"]}


def test_crowds_polygons_loose_ids_and_empty_images(tmp_path):
    annotations = [
        {"image_id": "0", "category_id": 90, "bbox": list(map(str, BBOX)), "iscrowd": 1},
        {"image_id": 0.0, "category_id": "7", "bbox": [], "segmentation": [[8, 4, 32, 10, 9, 20]]},
        {"image_id": 5, "category_id": 7, "bbox": BBOX},
    ]
    categories = [{"id": 90, "name": "ant"}, {"id": 7, "name": "zebra"}]
    content = coco("a.jpg", "b.jpg", annotations=annotations, categories=categories)
    result = Result(tmp_path, {"labels.json": content, "a.jpg": JPEG, "b.jpg": JPEG})
    assert result.classes == {"a.jpg": ("ant", "zebra"), "b.jpg": ()}
    assert (result.images[0].class_ids, result.images[0].boxes) == ((2, 1), (pytest.approx(FRACTIONS),) * 2)
    assert values(Example.FromString(result.payloads[0]), IS_CROWD) == [1, 0]
    assert "does not list (1): labels.json: image_id 5" in result.warnings


def test_a_withheld_test_split_is_not_taken_for_empty_images(tmp_path):
    files = {"train.json": coco("a.jpg"), "test.json": coco("b.jpg", annotations=[]), "a.jpg": JPEG, "b.jpg": JPEG}
    assert Result(tmp_path, files).splits == {"train": ["a"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings(tmp_path, encoding):
    content = coco("é.jpg", categories=[{"id": 1, "name": "café"}]).replace("\n", "\r\n").encode(encoding)
    assert Result(tmp_path, {"a.json": content, "é.jpg": JPEG}).classes == {"é.jpg": ("café",)}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (coco("a.jpg")[:-30], "cut short"),
        ("", "line 1: the file is cut short"),
        ('[{"image_id": 1}]', "expected '{', found '['"),
        (coco("a.jpg", categories=[]), "category_id 1 is not among"),
        (
            coco("a.jpg", categories=[{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]),
            "categories, id 1: its id is used",
        ),
        (coco(images=[{"id": 0, "file_name": name} for name in "ab"]), "images, id 0: its id is used twice"),
        (coco("a.jpg", images=[{"id": 0}]), "it has no 'file_name'"),
        (coco("a.jpg", annotations=[7]), "annotations, 7: it is not in COCO's form"),
        (coco("a.jpg", annotations=[{"id": 3, "image_id": 0, "category_id": 1, "bbox": [1, 2]}]), "id 3: its bbox is"),
        (coco("a.jpg", categories=[{"id": 1, "name": None}]), "no class name"),
        (coco("a.jpg").replace("24", "NaN"), "not a number"),
        (coco("a.jpg").replace("24", "-6"), "Inverted boxes"),
    ],
    ids=range(12),
)
def test_damage_is_named(tmp_path, content, expected):
    message = refusal(tmp_path, {"instances_default.json": content, "a.jpg": JPEG})
    assert "instances_default.json" in message
    assert expected in message
