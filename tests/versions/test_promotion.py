from pathlib import Path

import pytest

from pipefit.errors import UserError
from pipefit.versions.checksums import compute_digest, record_checksums
from pipefit.versions.promotion import promote_model
from pipefit.versions.publisher import open_publisher
from tests.versions.helpers import publish_model, write_model


def test_promoting_an_older_version_withdraws_all_later_ones(tmp_path):
    serving, models = str(tmp_path / "serving"), [write_model(tmp_path / name, name) for name in "abcd"]
    versions = [publish_model(model, serving) for model in models]

    def list_withdrawn():
        with open_publisher(serving) as publisher:
            return [model.name for model in models if publisher.find_withdrawn_version(compute_digest(model))]

    promote_model(serving, versions[1], {})
    assert list_withdrawn() == ["c", "d"]
    promote_model(serving, versions[3], {})
    assert list_withdrawn() == ["b", "c"]


def test_damaged_artifact_is_not_promoted(tmp_path):
    model = write_model(tmp_path / "artifact/Format-Serving", "a")
    record_checksums(model.parent, model)
    (model / "model.onnx").write_text("b")
    with pytest.raises(UserError, match=r"is damaged: model\.onnx does not match"):
        promote_model(str(tmp_path / "serving"), str(model.parent), {})


def test_copy_with_other_files_is_promoted_despite_an_equal_digest(tmp_path):
    serving, model = str(tmp_path / "serving"), write_model(tmp_path / "a", "a")
    publish_model(model, serving)
    (model / "model.onnx").write_text("intact")
    version, is_new = promote_model(serving, str(model), {})
    assert is_new
    assert Path(version, "model.onnx").read_text() == "intact"
