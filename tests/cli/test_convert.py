import pytest
from click.testing import CliRunner

from pipefit.cli import main
from tests.detection.convert.helpers import BOX, JPEG, cats, voc, write


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = {"train/b.xml": voc(("Cat", BOX), ("a\u009b2Jb", BOX)), "train/new.jpg": JPEG}
    write(tmp_path / "photos", cats("train/a", "train/b", "val/c") | odd)


def run(*arguments):
    return CliRunner().invoke(main, ["convert", *arguments])


def test_prints_the_counts_and_the_next_command():
    result = run("photos", "my records", "--rename", "Cat=cat")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "Converted Pascal VOC labels to TFRecords in my records.",
        "Images: 3 (train 2, val 1)",
        r"Boxes:  4 (a\x9b2Jb 1, cat 3)",
        "Next:   python local_runner.py --data 'my records'",
    ]
    assert result.stderr.startswith("Warning: Images with no annotation (1): train/new.jpg.")


@pytest.mark.parametrize(
    ("arguments", "code", "expected"),
    [
        (["photos", "gs://bucket/records"], 1, "not a local path"),
        (["photos", "out", "--format", "coco"], 1, "no COCO annotations"),
        (["photos", "out", "--rename", "cat"], 2, "OLD=NEW"),
        (["photos", "photos/val/c.jpg/out"], 1, "Cannot write"),
    ],
)
def test_mistakes(arguments, code, expected):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (code, "")
    assert expected in result.stderr
