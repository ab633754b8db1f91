import pytest

from pipefit.errors import UserError
from pipefit.resources import MI
from pipefit.serving.server import engine
from tests.serving.server.helpers import push


def test_tensorflow_is_counted_even_if_the_version_that_brought_it_is_broken(tmp_path, monkeypatch):
    def fail(_):
        raise UserError("broken")

    resident = [100 * MI]
    monkeypatch.setattr(engine, "resident_bytes", lambda: sum(resident))
    monkeypatch.setattr(engine, "import_tensorflow", lambda: resident.append(700 * MI))
    served = engine.Engine(2048 * MI, 1)
    served.load(str(push(tmp_path / "1")))
    (push(tmp_path / "2") / "model.onnx").unlink()
    monkeypatch.setattr(engine, "load_quietly", fail)
    with pytest.raises(UserError, match="broken"):
        served.load(str(tmp_path / "2"))
    assert served.shares.waiting + served.shares.bodies + served.decoding.capacity < (2048 - 800) * MI
