"""TFRecords of photos with an EXIF rotation get the same treatment as in `pipefit convert`."""

import pytest
from click.testing import CliRunner

from pipefit.cli import main
from pipefit.detection.convention import LabelledImage
from pipefit.detection.intake import Request, take_in
from pipefit.detection.scan import scan
from pipefit.errors import UserError
from pipefit.records import RecordWriter, read_records
from pipefit.steps.beam import make_pipeline
from pipefit.steps.image_checks import check_images
from tests.components.helpers import examples_artifact
from tests.data_cases import make_record, write_records
from tests.detection.convert.helpers import assert_box_covers_the_white
from tests.image_cases import build_rotated_record

AMBIGUOUS_CASES = [
    {"orientation": 2},
    {"orientation": 3},
    {"orientation": 6, "size": (40, 40)},
    {"orientation": 8, "stated_size": (0, 0)},
]


def write_data(directory, records):
    """`records` are the test split, from which an import removes no copy."""
    write_records(directory, {"train.record": [make_record(0) | {"image/object/class/label": [5]}]})
    with (directory / "test.record").open("wb") as file, RecordWriter(file) as writer:
        for record in records:
            writer.write(record.serialize())
    return directory


def import_data(directory):
    examples = directory.with_name(f"{directory.name}-examples")
    verdict = take_in(Request(str(directory), examples=str(examples)), lambda tasks, job: [scan(t, job) for t in tasks])
    payloads = [payload for shard in examples.glob("Split-eval/*") for payload in read_records(shard)]
    return verdict, list(map(LabelledImage.parse, payloads))


def assert_upright(records, expected_count):
    assert len(records) == expected_count
    for record in records:
        assert_box_covers_the_white(record)
        assert [record.boxes[0].xmin * record.width, record.boxes[0].ymin * record.height] == pytest.approx([8, 4])


@pytest.mark.parametrize("label_frame", ["upright", "stored"])
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_quarter_turns_decide_the_frame_for_the_other_orientations(tmp_path, image_format, label_frame):
    records = [build_rotated_record(str(n), n, label_frame, image_format=image_format) for n in range(1, 9)]
    verdict, imported = import_data(write_data(tmp_path / "data", records))
    assert verdict.errors == []
    assert_upright(imported, 8)


@pytest.mark.parametrize("label_frame", ["upright", "stored"])
@pytest.mark.parametrize("case", AMBIGUOUS_CASES, ids=str)
def test_without_evidence_the_import_stops_and_its_remedy_works(tmp_path, case, label_frame):
    data = write_data(tmp_path / "data", [build_rotated_record("a.jpg", label_frame=label_frame, **case)])
    verdict, imported = import_data(data)
    assert imported == []
    assert "record 1, image a.jpg\n  Run `pipefit convert DATA OUT_DIR` with `--exif upright`" in "".join(
        verdict.errors
    )

    arguments = ["convert", str(data), str(tmp_path / "converted")]
    assert "--exif upright" in CliRunner().invoke(main, arguments).stderr
    assert "Images: 2 (train 1, test 1)" in CliRunner().invoke(main, [*arguments, "--exif", label_frame]).stdout
    assert_upright(import_data(tmp_path / "converted")[1], 1)


def test_conflicting_evidence_decides_nothing(tmp_path):
    records = [build_rotated_record("new", 6, "upright"), build_rotated_record("old", 8, "stored")]
    assert_upright(import_data(write_data(tmp_path / "clear", records))[1], 2)
    verdict, _ = import_data(write_data(tmp_path / "data", [*records, build_rotated_record("half", 3, "upright")]))
    assert "record 3, image half\n" in "".join(verdict.errors)


def test_the_validator_refuses_rotated_images_from_another_example_gen(tmp_path):
    examples = examples_artifact(tmp_path, {"train": [build_rotated_record("a.jpg", 3, "stored").serialize()]})
    with pytest.raises(UserError, match=r"a\.jpg: its orientation is 3\n  Import them with pipefit's"):
        check_images(examples, lambda: make_pipeline([]))
