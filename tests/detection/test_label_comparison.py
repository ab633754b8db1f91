"""A directory that has both TFRecords and annotation files."""

import json

import pytest
from click.testing import CliRunner

from pipefit.cli import main
from pipefit.detection.convert import convert
from pipefit.records import Example, RecordWriter, input_files, read_records
from tests.detection.convert.helpers import BOX, CAT, cats, voc, write


def inspect_data(location):
    return json.loads(CliRunner().invoke(main, ["inspect", str(location), "--json"], catch_exceptions=False).stdout)


@pytest.fixture
def photos(tmp_path):
    directory = write(tmp_path / "photos", cats(*(f"cat{index}" for index in range(12))))
    convert(directory, directory / "records")
    return directory


def test_records_that_match_the_annotations_are_read(photos):
    report = inspect_data(photos)
    assert (report["records"], report["errors"]) == (12, [])


@pytest.mark.parametrize(
    ("files", "difference"),
    [
        (cats("new1", "new2"), "the records lack 2 labelled images, such as 'new1'"),
        ({"cat3.xml": voc(("dog", BOX))}, "'cat3' has other labels"),
        ({"cat3.xml": voc(("cat", (8, 4, 35, 20)))}, "'cat3' has other labels"),
        ({"cat3.xml": voc(("cat", BOX), ("cat", (40, 4, 60, 20)))}, "'cat3' has other labels"),
        ({"cat3.xml": voc()}, "'cat3' is only in the records"),
        ({"cat3.xml": CAT[:40]}, "the annotations cannot be converted"),
    ],
)
def test_labels_that_changed_after_converting_are_an_error_that_names_both_sources(photos, files, difference):
    (error,) = inspect_data(write(photos, files))["errors"]
    assert error.startswith(f"{photos} has two sources")
    assert f"{photos}/records/" in error
    assert difference in error
    assert inspect_data(photos / "records")["errors"] == []


def test_converting_again_reads_every_image(photos):
    convert(write(photos, cats("new1", "new2")), photos / "records", overwrite=True)
    report = inspect_data(photos)
    assert (report["records"], report["errors"]) == (14, [])


def test_another_converter_may_differ_by_one_pixel(photos):
    for path in photos.glob("records/*.tfrecord"):
        examples = list(map(Example.FromString, read_records(path)))
        with path.open("wb") as file, RecordWriter(file) as writer:
            for example in examples:
                example.features.feature["image/object/bbox/ymin"].float_list.value[0] += 1 / 40
                writer.write(example.SerializeToString())
    assert inspect_data(photos)["errors"] == []


def test_a_training_image_that_convert_excluded_as_a_copy_is_no_difference(tmp_path):
    photos = write(tmp_path / "photos", cats("train/a", "train/b", "train/c", "val/d"))
    (photos / "train/c.jpg").write_bytes((photos / "val/d.jpg").read_bytes())
    assert convert(photos, photos / "records").images == 3
    assert inspect_data(photos)["errors"] == []


def test_an_image_and_a_text_file_are_not_a_second_source(photos):
    write(photos / "records", {"preview.jpg": (photos / "cat0.jpg").read_bytes(), "README.txt": "Cats."})
    assert inspect_data(photos / "records")["errors"] == []


def test_the_cache_key_covers_the_annotations(photos):
    assert {f"{photos}/cat0.xml", f"{photos}/cat0.jpg"} < set(input_files(str(photos)))
