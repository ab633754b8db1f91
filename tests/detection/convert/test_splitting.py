import pytest

from tests.detection.convert.helpers import CAT, JPEG, ROW, Result, cats

DEVKIT = {f"Annotations/{name}.xml": CAT for name in "abcd"} | {f"JPEGImages/{name}.jpg": JPEG for name in "abcd"}


@pytest.mark.parametrize(
    ("lists", "splits", "warning"),
    [
        (
            {"train": "a\nb", "val": "c", "trainval": "a\nb\nc", "test": "d", "cat_test": "a -1", "train_val": "a 1"},
            {"train": "ab", "val": "c", "test": "d"},
            "",
        ),
        ({"trainval": "a\nb\nc", "test": "d"}, {"trainval": "abc", "test": "d"}, ""),
        ({"trainval": "a\nb\nc\nd", "val": "d"}, {"train": "abc", "val": "d"}, ""),
        (
            {"train": "\ufeff# ours\r\n a.jpg \r\n\r\nb\r\nb\r\nc", "valid": r"C:\x\d.JPG"},
            {"train": "abc", "valid": "d"},
            "",
        ),
        ({"cat_train": "a.jpg 1\nb.jpg -1\nc.jpg  1", "cat_val": "d.jpg 1"}, {"train": "abc", "val": "d"}, ""),
        ({"train": "a\nb", "val": "c"}, {"train": "ab", "val": "c"}, "no split (1): JPEGImages/d.jpg. They were left"),
        ({"test": "d"}, {"train": "abc", "test": "d"}, "put into the training split"),
        ({"train": "a\nb\nc\nd", "test": "d"}, {"train": "abc", "test": "d"}, "two splits (1): JPEGImages/d.jpg"),
        ({"train": "a\nb\nc\nd", "val": "a\nb\nc\nd"}, {"data": "abcd"}, "written with no split"),
        ({"train": "a\nb\nc\nd", "test": "a\nb\nc\nd"}, {"data": "abcd"}, "written with no split"),
        ({"train": "a\nb\nc", "val": "a\nb\nc", "test": "d"}, {"train": "abc", "test": "d"}, "kept for training"),
        ({"train": "a\nb\nc\nz", "val": "d"}, {"train": "abc", "val": "d"}, "(1): ImageSets/Main/train.txt: z"),
        ({"default": "a\nb\nc\nd"}, {"data": "abcd"}, ""),
    ],
)
def test_voc_lists(tmp_path, lists, splits, warning):
    files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    result = Result(tmp_path, DEVKIT | files | {"ImageSets/Segmentation/val.txt": "a"})
    assert result.splits == {name: list(images) for name, images in splits.items()}
    assert warning in result.warnings
    assert len(result.report.warnings) == bool(warning)


@pytest.mark.parametrize(
    ("stems", "splits"),
    [
        ("train/a valid/b test/c", {"train": "a", "valid": "b", "test": "c"}),
        ("images/Training/a images/Validation/a", {"training": "a", "validation": "a"}),
        ("a b train/a test/b", {"train": "a", "test": "b"}),
        ("V-train/a V-val/b V-test-dev/c", {"train": "a", "val": "b", "test": "c"}),
        ("trainimgs/a testimgs/b", {"train": "a", "test": "b"}),
        ("train/a", {"train": "a"}),
        ("bus/a car/b train/c", {"train": "abc"}),
        ("test_kits/red/a test_kits/blue/b", {"data": "ba"}),
        ("train_1 test_1", {"data": ["test_1", "train_1"]}),
    ],
)
def test_folder_names(tmp_path, stems, splits):
    assert Result(tmp_path, cats(*stems.split())).splits == {name: list(images) for name, images in splits.items()}


def test_each_year_of_a_devkit_has_its_own_lists(tmp_path):
    files = {f"{year}/{name}": content for year in ("VOC2007", "VOC2012") for name, content in DEVKIT.items()}
    files |= {"VOC2007/ImageSets/Main/test.txt": "a\nb\nc\nd", "VOC2012/ImageSets/Main/train.txt": "a\nb\nc\nd"}
    assert Result(tmp_path, files).report.splits == {"train": 4, "test": 4}


def test_an_annotation_never_takes_another_splits_image(tmp_path):
    files = {"xml/train/b.xml": CAT, "xml/val/a.xml": CAT, "img/train/a.jpg": JPEG, "img/train/b.jpg": JPEG}
    result = Result(tmp_path, files)
    assert result.splits == {"train": ["b"]}
    assert "missing (1): xml/val/a.xml" in result.warnings


@pytest.mark.parametrize("held_out", ["val", "test"])
def test_pointing_val_at_train_does_not_train_on_a_held_out_folder(tmp_path, held_out):
    files = {"train/a.jpg": JPEG, "train/a.txt": f"0 {ROW}", f"{held_out}/b.jpg": JPEG, f"{held_out}/b.txt": f"0 {ROW}"}
    result = Result(tmp_path, files | {"data.yaml": "train: train\nval: train\nnames: [cat]"})
    assert result.splits == {"train": ["a"], held_out: ["b"]}


def test_lists_may_end_in_list(tmp_path):
    result = Result(tmp_path, cats("a", "b") | {"train.list": "a.jpg", "test.list": "b.jpg"})
    assert result.splits == {"train": ["a"], "test": ["b"]}


@pytest.mark.parametrize(
    "tables",
    [
        {
            "train_labels.csv": "filename,width,class\r\na.jpg,80,cat\r\na.jpg,80,cat\r\nb.jpg,80,cat\r\nc.jpg,80,cat",
            "test_labels.csv": '\ufeff;"filename"\n0;"d.jpg"\n',
        },
        {"train/list.txt": "a.jpg\nb.jpg\nc.jpg", "test/list.txt": "d.jpg"},
    ],
)
def test_tables_give_the_split_when_nothing_else_does(tmp_path, tables):
    assert Result(tmp_path, DEVKIT | tables).splits == {"train": list("abc"), "test": ["d"]}


def test_an_annotation_that_lost_its_image_takes_none_from_another_labelled_folder(tmp_path):
    result = Result(tmp_path, cats("day1/2", "day2/3") | {"day1/1.xml": CAT, "day2/1.jpg": JPEG})
    assert result.splits == {"data": ["2", "3"]}
    assert "image is missing (1): day1/1.xml" in result.warnings
