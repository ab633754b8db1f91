import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from pipefit.errors import UserError
from pipefit.serving.loading import find_model, local_copy
from pipefit.versions import find_served_version, newest_first, read_description
from pipefit.versions.checksums import compute_digest
from pipefit.versions.publisher import inspect_served_model, open_publisher
from tests.versions.helpers import publish_model, write_model


def test_version_numbers_rise_within_one_second_and_are_never_reused(tmp_path):
    serving = str(tmp_path / "serving [1]")
    versions = [publish_model(write_model(tmp_path / name, name), serving, run=name) for name in "abc"]
    assert [read_description(version).run for version in newest_first(serving)] == ["c", "b", "a"]
    shutil.rmtree(versions[2])
    assert publish_model(write_model(tmp_path / "d", "d"), serving) > versions[2]


def test_digest_ignores_files_that_differ_between_equal_models(tmp_path):
    digests = [
        compute_digest(write_model(tmp_path / str(index), *files))
        for index, files in enumerate([("a", "one"), ("a", "other"), ("b", "one")])
    ]
    assert digests[0] == digests[1] != digests[2]


def test_description_holds_a_checksum_of_every_file(tmp_path):
    version = Path(publish_model(write_model(tmp_path / "a", "a"), tmp_path / "serving"))
    files = [path for path in version.rglob("*") if path.is_file() and path.name != "pipefit.json"]
    expected = {str(path.relative_to(version)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    stored = json.loads((version / "pipefit.json").read_text())
    assert len(expected) == 4
    assert (stored["format"], stored["checksums"]) == (2, expected)


def test_failed_copy_leaves_no_version(tmp_path, monkeypatch):
    def fail_after_the_marker(source, target):
        target.mkdir()
        shutil.copy(source / "saved_model.pb", target)
        raise OSError("disk full")

    monkeypatch.setattr(shutil, "copytree", fail_after_the_marker)
    with pytest.raises(OSError, match="disk full"):
        publish_model(write_model(tmp_path / "a", "a"), tmp_path / "serving")
    assert [path.name for path in (tmp_path / "serving").rglob("*")] == [".pushes", "lock"]


def test_push_killed_after_its_commit_is_completed_and_not_taken_for_withdrawn(tmp_path, monkeypatch):
    model, serving = write_model(tmp_path / "a", "a"), str(tmp_path / "serving")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "rename", interrupt)
        publish_model(model, serving)
    assert find_served_version(serving) is None
    with open_publisher(serving) as publisher:
        assert publisher.served.digest == compute_digest(model)
        assert publisher.find_withdrawn_version(compute_digest(model)) is None


def test_versions_are_the_complete_numeric_directories_with_leading_zeros_too(tmp_path):
    for name in ("0001", "9", "10", "notes"):
        write_model(tmp_path / name, name)
    (tmp_path / "11").mkdir()
    assert list(newest_first(str(tmp_path))) == [str(tmp_path / name) for name in ("10", "9", "0001")]
    assert find_served_version(str(tmp_path / "absent")) is None


@pytest.mark.parametrize("name", ["model.onnx", "saved_model.pb", "variables/data"])
@pytest.mark.parametrize(("content", "expected"), [(b"\0", "does not match its checksum"), (None, "is missing")])
def test_damage_to_any_file_is_named(tmp_path, name, content, expected):
    serving = str(tmp_path / "serving")
    file = Path(publish_model(write_model(tmp_path / "a", "a"), serving), name)
    file.write_bytes(content) if content else file.unlink()
    assert inspect_served_model(serving).damage.startswith(f"{name} {expected}")
    if name == "model.onnx":
        with pytest.raises(UserError, match=f"is damaged: model.onnx {expected}"), local_copy(find_model(serving)):
            pass


@pytest.mark.parametrize("content", [None, "", "[]", '{"format": 2, "checksums": 3}'])
def test_lost_description_is_named_and_recovered_from_the_push_log(tmp_path, caplog, content):
    serving = str(tmp_path / "serving")
    file = Path(publish_model(write_model(tmp_path / "a", "a"), serving), "pipefit.json")
    original = file.read_bytes()
    file.unlink() if content is None else file.write_text(content)
    file.with_name("model.onnx").write_text("damaged")
    assert inspect_served_model(serving).damage.startswith("model.onnx does not match")
    assert f"{file} is damaged or missing" in caplog.text
    with open_publisher(serving):
        assert file.read_bytes() == original


def test_newer_format_is_an_error(tmp_path):
    version = publish_model(write_model(tmp_path / "a", "a"), tmp_path / "serving")
    Path(version, "pipefit.json").write_text('{"format": 3, "checksums": []}')
    with pytest.raises(UserError, match=r"pipefit.json has format 3, .* Upgrade pipefit"), local_copy(version):
        pass
