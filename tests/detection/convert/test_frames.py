import io

import pytest
from PIL import Image, ImageOps

from tests.detection.convert.helpers import (
    BOX,
    JPEG,
    ROW,
    SIZE,
    Result,
    assert_box_covers_the_white,
    encoded,
    picture,
    refusal,
    voc,
)

SQUARE = (40, 40)


def photo(name, orientation, labelled, format="JPEG", size=SIZE, stated=None, box=BOX):
    """A photo with an EXIF rotation, and its annotation as drawn on the "upright" or the "stored" picture."""
    seen = picture(size, box)
    if labelled == "upright":
        with Image.open(io.BytesIO(encoded(seen, "PNG", orientation))) as tagged:
            seen = ImageOps.exif_transpose(tagged)
    xml = voc(("cat", seen.getbbox()), size=stated or seen.size)
    return {f"{name}.jpg": encoded(picture(size, box), format, orientation), f"{name}.xml": xml}


@pytest.mark.parametrize("labelled", ["upright", "stored"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_every_orientation_under_both_conventions(tmp_path, format, labelled):
    """Sizes tell the convention for the quarter turns, and those settle it for the half turns and mirrors."""
    files = {}
    for orientation in range(1, 9):
        files |= photo(orientation, orientation, labelled, format)
    images = Result(tmp_path, files).images
    assert [image.width for image in images] == [80] * 4 + [40] * 4
    for image in images:
        assert_box_covers_the_white(image)


def test_a_photo_gets_the_same_pixels_however_it_was_labelled(tmp_path):
    upright, stored = Result(tmp_path, photo("a", 6, "upright") | photo("b", 6, "stored")).images
    assert upright.encoded == stored.encoded


def test_both_conventions_in_one_folder(tmp_path):
    result = Result(tmp_path, photo("new", 6, "upright") | photo("old", 6, "stored"))
    assert [image.width for image in result.images] == [40, 40]
    assert "labelled upright (1): new.jpg" in result.warnings
    for image in result.images:
        assert_box_covers_the_white(image)


@pytest.mark.parametrize("labelled", ["upright", "stored"])
@pytest.mark.parametrize(
    "case",
    [
        {"orientation": 3},
        {"orientation": 6, "size": SQUARE},
        {"orientation": 8, "stated": (0, 0), "box": (8, 4, 32, 20), "size": (44, 40)},
    ],
)
def test_without_evidence_it_asks(tmp_path, case, labelled):
    files = photo("a", labelled=labelled, **case)
    assert "--exif upright" in refusal(tmp_path, files)
    assert_box_covers_the_white(Result(tmp_path, files, exif=labelled).images[0])


def test_evidence_that_disagrees_settles_nothing(tmp_path):
    files = photo("new", 6, "upright") | photo("old", 6, "stored") | photo("half", 3, "upright")
    assert "were labelled (1):\n  half.jpg" in refusal(tmp_path, files)
    for image in Result(tmp_path, files, exif="upright").images:
        assert_box_covers_the_white(image)


@pytest.mark.parametrize("stated", [(0, 0), SIZE])
def test_a_box_that_fits_only_one_way_tells_the_convention(tmp_path, stated):
    [image] = Result(tmp_path, photo("a", 6, "upright", stated=stated, box=(50, 4, 70, 20))).images
    assert_box_covers_the_white(image)


def test_ultralytics_labels_are_upright_and_other_yolo_labels_ask(tmp_path):
    stored = encoded(picture().transpose(Image.Transpose.ROTATE_90), orientation=6)
    assert "--exif" in refusal(tmp_path, {"a.jpg": stored, "a.txt": f"0 {ROW}"})
    assert_box_covers_the_white(Result(tmp_path, {"data.yaml": "names: [cat]"}).images[0])


def test_broken_exif_data_counts_as_none(tmp_path):
    broken = encoded(orientation=6).replace(b"Exif\0\0MM", b"Exif\0\0??")
    assert Result(tmp_path, {"a.jpg": broken, "a.xml": voc(("cat", BOX))}).images[0].width == 80


def test_images_shrunk_after_labelling(tmp_path):
    far = {"far.jpg": encoded(picture(box=(50, 4, 70, 20))), "far.xml": voc(("cat", (100, 8, 140, 40)), size=(160, 80))}
    near = {"near.jpg": JPEG, "near.xml": voc(("cat", (16, 8, 64, 40)), size=(160, 80))}
    assert "it says 160x80, the image is 80x40" in refusal(tmp_path, near)
    result = Result(tmp_path, far)
    assert "resized after labelling (2)" in result.warnings
    for image in result.images:
        assert_box_covers_the_white(image)


@pytest.mark.parametrize(("size", "box"), [("stated", (4, 4, 16, 20)), ("actual", BOX)])
def test_the_user_settles_a_wrong_size(tmp_path, size, box):
    files = {"a.jpg": JPEG, "a.xml": voc(("cat", box), size=SQUARE)}
    assert "--size stated" in refusal(tmp_path, files)
    assert_box_covers_the_white(Result(tmp_path, files, size=size).images[0])


def test_boxes_past_the_stated_size_show_that_it_is_wrong(tmp_path):
    files = {"a.jpg": encoded(picture(box=(50, 4, 70, 20))), "a.xml": voc(("cat", (50, 4, 70, 20)), size=(40, 80))}
    assert_box_covers_the_white(Result(tmp_path, files).images[0])


def test_a_resized_neighbour_does_not_vouch_for_a_cropped_image(tmp_path):
    files = {"far.jpg": JPEG, "far.xml": voc(("cat", (100, 8, 140, 40)), size=(160, 80))}
    files |= {"crop.jpg": JPEG, "crop.xml": voc(("cat", BOX), size=(80, 80))}
    assert "their image has (1):\n  crop.xml" in refusal(tmp_path, files)


def test_a_box_a_hair_over_the_stated_size_is_no_evidence(tmp_path):
    files = {"a.jpg": encoded(picture((400, 200))), "a.xml": voc(("cat", (8, 4, 204, 20)), size=(200, 100))}
    assert "--size stated" in refusal(tmp_path, files)
