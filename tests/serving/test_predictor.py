import threading

import pytest

from pipefit.serving.predictor import OnnxModel, Predictor
from tests.serving.stream.helpers import grey, push_model


@pytest.mark.parametrize(("size", "together"), [((40, 20), True), ((5000, 4000), False)])
def test_images_keep_their_order_and_a_large_one_is_decoded_alone(tmp_path, monkeypatch, size, together):
    threads, detect = set(), OnnxModel.detect

    def noting_the_thread(model, encoded):
        threads.add(threading.current_thread())
        return detect(model, encoded)

    monkeypatch.setattr(OnnxModel, "detect", noting_the_thread)
    images = [grey(250, size), *map(grey, range(10, 200, 10))]
    found = Predictor(str(push_model(tmp_path / "1"))).predict(images, at_once=3)
    assert [round(each.scores[0] * 255) for each in found] == [250, *range(10, 200, 10)]
    assert (threading.current_thread() not in threads) == together
