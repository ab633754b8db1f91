"""Reading summary.json, on files that release 0.2.0 wrote."""

import json

import pytest

from pipefit.history import DamagedSummaryError, read_history, read_summary
from tests.release.helpers import RUN_IDS, unpack_release


@pytest.fixture
def summary_paths(tmp_path):
    return sorted(unpack_release(tmp_path).glob("output/runs/*/summary.json"))


def test_every_stored_field_is_read_with_its_value(summary_paths):
    assert len(summary_paths) == 5
    for path in summary_paths:
        loaded = read_summary(path).model_dump(mode="json", exclude_unset=True, by_alias=True)
        assert loaded == json.loads(path.read_text())


def test_every_released_field_is_required(summary_paths):
    path = summary_paths[1]
    stored = json.loads(path.read_text())
    for fields in (stored, stored["steps"]["Trainer"]):
        for name in list(fields):
            value = fields.pop(name)
            path.write_text(json.dumps(stored))
            with pytest.raises(DamagedSummaryError, match=rf"summary.json is damaged .*\b{name}\b"):
                read_summary(path)
            fields[name] = value


@pytest.mark.parametrize("content", [b"", b"\0" * 4096, b"{}", b"[]", b'{"format": 1, "run_id": "2027', b"\xff\xfe"])
def test_a_damaged_summary_is_named_and_skipped(summary_paths, tmp_path, capsys, content):
    summary_paths[0].write_bytes(content)
    assert [run.run_id for run in read_history(tmp_path / "output")] == RUN_IDS[1:]
    assert f"{summary_paths[0]} is damaged" in capsys.readouterr().err
