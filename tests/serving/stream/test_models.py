import threading

import pytest

from pipefit.serving.predictor import Predictor
from pipefit.serving.server.engine import Engine
from pipefit.serving.stream import models
from tests.serving.stream.helpers import grey, push_model, wait_for


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "engine_within", lambda _: Engine(1 << 40, 1))
    monkeypatch.setattr("pipefit.serving.server.engine.resident_bytes", lambda: 0)  # It collects, which is slow here.
    return models.LocalModel(str(push_model(tmp_path / "7").parent), None)


def test_a_store_that_hangs_holds_up_no_message(model, tmp_path, monkeypatch):
    answers, looks = threading.Event(), []

    def find_versions(_):
        looks.append(answers.wait(10))
        return [str(push_model(tmp_path / "8"))]

    monkeypatch.setattr(models, "CHECK_SECONDS", 0)
    monkeypatch.setattr("pipefit.serving.server.watcher.find_versions", find_versions)
    for _ in range(2):
        model.refresh()
        assert model.predict([grey(1)])[0][1] == "7"
    answers.set()
    wait_for(lambda: model.predict([grey(1)])[0][1] == "8", "the new version")
    assert looks == [True]


def test_an_unforeseen_error_is_the_images_fault_only_if_the_model_still_works(model, monkeypatch):
    usual = Predictor.predict_photo
    monkeypatch.setattr(Predictor, "predict_photo", lambda own, image: 1 / (image != grey(1)) and usual(own, image))
    odd, (_, version) = model.predict([grey(1), grey(2)])
    assert (odd, version) == ("The model fails on the image: ZeroDivisionError: division by zero", "7")
    monkeypatch.setattr(Predictor, "predict_photo", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.predict([grey(2)])
