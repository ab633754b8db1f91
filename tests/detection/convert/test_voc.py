import unicodedata

import pytest

from pipefit.detection.label_map import read_label_map
from tests.detection.convert.helpers import BOX, CAT, FRACTIONS, JPEG, Result, cats, encoded, refusal, voc


def test_a_labelimg_folder(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    two = voc(("dog", BOX, "<difficult>1</difficult>", part), ("cat", (0, 0, 80, 40), "<difficult>0</difficult>"))
    result = Result(tmp_path, {"a.jpg": JPEG, "a.xml": two, "b.jpg": JPEG, "b.xml": voc()})

    first, empty = result.images
    stored = next((tmp_path / "in").rglob("a.jpg")).read_bytes()
    assert (first.encoded, first.filename, first.width, first.height) == (stored, "a.jpg", 80, 40)
    assert (first.class_names, first.class_ids, first.difficult) == (("dog", "cat"), (2, 1), (True, False))
    assert first.boxes == (pytest.approx(FRACTIONS), (0, 0, 1, 1))
    assert empty.boxes == ()
    assert read_label_map(result.folder / "label_map.pbtxt") == {1: "cat", 2: "dog"}
    assert result.report.files == ["data-00000-of-00001.tfrecord"]
    assert (result.report.images, result.report.classes, result.warnings) == (2, {"cat": 1, "dog": 1}, "")


@pytest.mark.parametrize(
    ("image", "xml", "written"),
    [
        ("a.jpg", "a.xml", {"size": (0, 0), "filename": "a", "path": "/home/me/a.xml"}),
        ("a.JPG", "a.xml", {"filename": "a.jpg"}),
        ("a.jpg", "A.XML", {"filename": "IMG_0001.jpg"}),
        ("a.jpg", "a.jpg.xml", {}),
        ("a.rf.12.jpg", "a.rf.12.xml", {"filename": "a.rf.12.jpg"}),
        ("photos/a.jpg", "labels/7.xml", {"filename": "a.png"}),
        ("photos/a.jpg", "labels/7.xml", {"path": r"C:\Users\me\My Pictures\a.jpg"}),
        (unicodedata.normalize("NFD", "café [1].jpg"), "café [1].xml", {}),
    ],
)
def test_finds_the_image_whatever_the_annotation_calls_it(tmp_path, image, xml, written):
    result = Result(tmp_path, {image: JPEG, xml: voc(("cat", BOX), **written)})
    assert [record.boxes for record in result.images] == [(pytest.approx(FRACTIONS),)]
    assert result.warnings == ""


def test_the_files_own_name_outranks_a_stale_filename(tmp_path):
    result = Result(tmp_path, cats("a") | {"b.jpg": JPEG, "b.xml": voc(("dog", BOX), filename="a.jpg")})
    assert result.classes == {"a.jpg": ("cat",), "b.jpg": ("dog",)}


def test_filename_settles_which_of_two_extensions_is_meant(tmp_path):
    files = {"a.jpg": JPEG, "a.png": encoded(format="PNG")}
    assert "could describe a.jpg or a.png" in refusal(tmp_path, files | {"a.xml": CAT})
    assert Result(tmp_path, {"a.xml": voc(("cat", BOX), filename="a.png")}).classes == {"a.png": ("cat",)}


def test_masks_and_side_files_are_passed_over(tmp_path):
    files = {"Annotations/a.xml": CAT, "JPEGImages/a.jpg": JPEG, "SegmentationClass/a.png": encoded(format="PNG")}
    files |= {
        "Annotations/._a.xml": b"\0\5",
        "__MACOSX/a.xml": b"\0\5",
        "project.xml": "<project><annotation/></project>",
    }
    result = Result(tmp_path, files)
    assert (result.classes, result.warnings) == ({"a.jpg": ("cat",)}, "")


def test_frames_with_the_same_names_in_many_folders(tmp_path):
    files = {}
    for clip in range(12):
        files |= {f"clip{clip}/img/1.jpg": JPEG + bytes([clip]), f"clip{clip}/xml/1.xml": voc((str(clip), BOX))}
    pairs = [(image.encoded[-1], int(image.class_names[0])) for image in Result(tmp_path, files).images]
    assert sorted(pairs) == [(clip, clip) for clip in range(12)]


ACCENTED = voc(("café & thé", BOX))


@pytest.mark.parametrize(
    "content",
    [
        ACCENTED.replace("\n", "\r\n").encode("utf-8-sig"),
        ACCENTED.encode("utf-16"),
        f'<?xml version="1.0" encoding="ISO-8859-1"?>{ACCENTED}'.encode("latin-1"),
        f"<?xml version='1.0' encoding='utf8'?>{ACCENTED}".encode(),
        f'<?xml version="1.0" encoding="GBK"?>{ACCENTED}'.encode("gbk"),
        f'\n\n<?xml version="1.0"?><!-- <b> -->{ACCENTED}'.encode(),
        unicodedata.normalize("NFD", ACCENTED).replace(" th", "\xa0th").encode(),
        voc(("\n  café & thé\n", (" 8.0 ", "4,0", "3.2e1", "\n20\n")), size=("80.0", " 40")).encode(),
    ],
    ids=range(8),
)
def test_the_result_is_the_same_however_the_file_was_saved(tmp_path, content):
    [image] = Result(tmp_path, {"a.jpg": JPEG, "a.xml": content}).images
    assert (image.class_names, image.boxes) == (("café & thé",), (pytest.approx(FRACTIONS),))


def test_blemishes_are_mended_and_counted(tmp_path):
    xml = voc(("cat", (5, 5, 5, 5), "<difficult>1</difficult>"), ("cat", (-1, 4, 81, 20)))
    result = Result(tmp_path, cats("b", "c") | {"a.jpg": JPEG, "a.xml": xml, "gone.xml": CAT, "new.jpg": JPEG})
    assert (result.images[0].boxes, result.images[0].difficult) == ((pytest.approx((0, 0.1, 1, 0.5)),), (False,))
    assert (result.report.images, result.report.boxes, len(result.report.warnings)) == (3, 3, 4)
    for expected in ("dropped (1): a.xml", "clipped (1): a.xml", "missing (1): gone.xml", "annotation (1): new.jpg"):
        assert expected in result.warnings


def test_one_message_names_every_problem(tmp_path):
    bomb = '<!DOCTYPE annotation [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><annotation>&b;</annotation>'
    broken = {
        "swapped": (voc(("cat", (32, 4, 8, 20))), "Inverted boxes (1):\n  swapped.xml"),
        "outside": (voc(("cat", (8, 4, 500, 20))), "outside their image (1):\n  outside.xml"),
        "nameless": (voc(("", BOX)), "no class name (1):\n  nameless.xml: box 1"),
        "nan": (voc(("cat", ("nan", 4, 32, 20))), "nan.xml: <xmin> of object 1 is 'nan', not a number"),
        "comma": (voc(("cat", (8, 4, "1,250", 20))), "comma.xml: <xmax> of object 1 is '1,250'"),
        "cut": (CAT[:60], "cut.xml: the XML is damaged"),
        "blank": ("", "blank.xml: the file is empty"),
        "bomb": (bomb, "bomb.xml: it declares XML entities"),
        "latin": (ACCENTED.encode("latin-1"), "latin.xml: the file is not UTF-8"),
        "polygon": ("<annotation><object><polygon/></object></annotation>", "polygon.xml: object 1 has no <bndbox>"),
    }
    files = cats(*broken, "good", "short", "text") | {f"{name}.xml": xml for name, (xml, _) in broken.items()}
    message = refusal(tmp_path, files | {"short.jpg": JPEG[:-20], "text.jpg": "<html>"})
    for expected in [expected for _, expected in broken.values()] + ["cannot be used (2)", "short.jpg", "text.jpg"]:
        assert expected in message
    assert "good" not in message


def test_annotations_without_their_images_are_refused(tmp_path):
    assert "image is missing (2):\n  a.xml\n  b.xml" in refusal(tmp_path, {"a.xml": CAT, "b.xml": CAT})


def test_boxes_in_fractions_are_refused(tmp_path):
    assert "Boxes under one pixel (1)" in refusal(tmp_path, {"a.jpg": JPEG, "a.xml": voc(("cat", FRACTIONS))})


def test_a_set_with_no_boxes_is_refused(tmp_path):
    assert "No image has a box" in refusal(tmp_path, {"a.jpg": JPEG, "a.xml": voc()})


def test_two_annotations_of_one_image(tmp_path):
    message = refusal(tmp_path, cats("a") | {"old/a.xml": voc(("dog", BOX))})
    assert "two different annotations (1):\n  a.jpg: a.xml and old/a.xml" in message
    assert Result(tmp_path, {"old/a.xml": CAT}).splits == {"data": ["a"]}


def test_look_alike_classes_are_pointed_out_and_can_be_merged(tmp_path):
    files = {"a.jpg": JPEG, "a.xml": voc(*((name, BOX) for name in ("Cat", "cat", "cat ", "red car", "redcar")))}
    result = Result(tmp_path, files)
    assert result.report.classes == {"Cat": 1, "cat": 2, "red car": 1, "redcar": 1}
    for expected in ("'Cat' and 'cat'", "'red car' and 'redcar'", "'cat '"):
        assert expected in result.warnings
    merged = Result(tmp_path, files, renames={"Cat": "cat", "redcar": "red car"}, overwrite=True)
    assert (merged.report.classes, merged.images[0].class_ids) == ({"cat": 3, "red car": 2}, (1, 1, 1, 2, 2))


def test_renaming_a_class_that_is_not_there_is_refused(tmp_path):
    assert "Cannot rename 'Kat'" in refusal(tmp_path, cats("a"), renames={"Kat": "cat"})


@pytest.mark.parametrize(
    ("xml", "count"),
    [
        ('<?xml version="1.0" encoding="UTF-16"?>\n' + CAT, 1),
        (CAT.replace("<object>", "<objects><object>").replace("</object>", "</object></objects>"), 1),
        (CAT.replace("</object>", CAT[CAT.index("<bndbox>") : CAT.index("</annotation>")]), 2),
    ],
)
def test_what_other_writers_do_loses_no_box(tmp_path, xml, count):
    assert Result(tmp_path, {"a.jpg": JPEG, "a.xml": xml}).report.boxes == count
