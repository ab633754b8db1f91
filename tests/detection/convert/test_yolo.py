import pytest

from tests.detection.convert.helpers import FRACTIONS, JPEG, ROW, Result, refusal


def labelled(images, labels, *names, row=f"1 {ROW}\n"):
    return {f"{images}/{name}.jpg": JPEG for name in names} | {f"{labels}/{name}.txt": row for name in names}


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        pytest.param(
            labelled("images/train", "labels/train", "a")
            | labelled("images/val", "labels/val", "a")
            | {"pets.yaml": "path: ../x\ntrain: images/train\nval: images/val\ntest:\nnames:\n  0: cat\n  1: dog"},
            {"train": ["a"], "val": ["a"]},
            id="ultralytics",
        ),
        pytest.param(
            labelled("train/images", "train/labels", "a")
            | labelled("valid/images", "valid/labels", "b")
            | {"data.yaml": "train: ../train/images\rval: ../valid/images\r\rnc: 2\rnames: ['cat', 'dog']"},
            {"train": ["a"], "valid": ["b"]},
            id="roboflow",
        ),
        pytest.param(
            labelled("day/images", "day/labels", "a")
            | labelled("dusk/images", "dusk/labels", "b")
            | labelled("night/images", "night/labels", "c")
            | {"data.yaml": "train: [/content/x/day/images, dusk]\nval: D:\\x\\night\\images\nnames: [cat, dog]"},
            {"train": ["a", "b"], "val": ["c"]},
            id="paths from another machine",
        ),
        pytest.param(
            labelled("obj", "obj", "a", "b")
            | {"obj.data": "classes = 2\ntrain  = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names"}
            | {"train.txt": "data/obj/a.jpg\n", "test.txt": "data/obj/b.jpg\n", "obj.names": "cat\ndog\n"},
            {"train": ["a"], "valid": ["b"]},
            id="darknet",
        ),
        pytest.param(
            labelled("train", "train", "a") | {"train/_darknet.labels": "cat\ndog", "README.roboflow.txt": "Pets"},
            {"train": ["a"]},
            id="roboflow's darknet",
        ),
        pytest.param(
            labelled(".", ".", "a", "test", row=f"\ufeff\r\n 1.0\t{ROW.replace('.', ',')} \r\n\r\n")
            | {"classes.txt": "cat\r\ndog \r\n\r\n".encode("utf-16")},
            {"data": ["a", "test"]},
            id="labelImg, saved again on Windows",
        ),
    ],
)
def test_usual_layouts(tmp_path, files, splits):
    result = Result(tmp_path, files)
    assert (result.splits, result.warnings) == (splits, "")
    for image in result.images:
        assert (image.class_names, image.boxes) == (("dog",), (pytest.approx(FRACTIONS),))


def test_each_folder_has_its_own_classes_txt(tmp_path):
    files = (
        labelled("x", "x", "a") | labelled("y", "y", "b") | {"x/classes.txt": "cat\ndog", "y/classes.txt": "dog\ncat"}
    )
    assert Result(tmp_path, files).classes == {"a.jpg": ("dog",), "b.jpg": ("cat",)}


def test_rival_configurations_are_refused_until_one_is_chosen(tmp_path):
    files = labelled("images", "labels", "a") | {"a.yaml": "names: [cat, dog]", "b.yaml": "names: [yes, no]"}
    assert "name its classes differently" in refusal(tmp_path, files)
    assert Result(tmp_path, files, "b.yaml").classes == {"a.jpg": ("no",)}


def test_classes_without_names_keep_their_numbers_order(tmp_path):
    result = Result(tmp_path, labelled(".", ".", "a", row=f"10 {ROW}\n2 {ROW}"))
    assert list(result.report.classes) == ["class_2", "class_10"]


def test_an_image_without_a_label_file_is_a_background_only_to_ultralytics(tmp_path):
    files = labelled("images/train", "labels/train", "a") | labelled("images/train", "labels/train", "empty", row="")
    files |= {"images/train/bare.jpg": JPEG, "images/test/unlabelled.jpg": JPEG}
    assert Result(tmp_path, files).splits == {"train": ["a", "empty"]}
    with_yaml = Result(tmp_path, {"data.yaml": "names: [cat, dog]"}, overwrite=True)
    assert with_yaml.classes == {"a.jpg": ("dog",), "empty.jpg": (), "bare.jpg": ()}


@pytest.mark.parametrize(
    ("config", "row"),
    [("", "0 .1 .1 .4 .2 .2 .5"), ("kpt_shape: [2, 2]", f"0 {ROW} .2 .2 .3 .3")],
    ids=["polygon", "pose"],
)
def test_rows_for_other_tasks_give_their_boxes(tmp_path, config, row):
    result = Result(tmp_path, labelled(".", ".", "a", row=row) | {"data.yaml": f"names: [cat]\n{config}"})
    assert result.images[0].boxes == (pytest.approx(FRACTIONS),)


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"a.txt": f"0 {ROW}\n2 {ROW}"}, "a.txt: line 2: class 2 is not in classes.txt, which ends at 1"),
        ({"a.txt": f"0 {ROW} 0.97"}, "line 1: expected 5 values"),
        ({"a.txt": f"cat {ROW}"}, "a value is 'cat', not a number"),
        ({"a.txt": f"-1 {ROW}"}, "the class is -1"),
        ({"a.txt": "0 20 12 24 16"}, "seem to be in pixels"),
        ({"classes.txt": "cat\n\ndog"}, "classes.txt: line 2 is empty"),
        ({"data.yaml": "names: [cat"}, "data.yaml: the YAML is damaged"),
        ({"data.yaml": "names: cat, dog"}, "`names` must be a list"),
    ],
)
def test_damage_is_named(tmp_path, changed, expected):
    assert expected in refusal(tmp_path, labelled(".", ".", "a", "b") | {"classes.txt": "cat\ndog"} | changed)
