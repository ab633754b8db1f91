"""Following a bucket, here one in memory. tests/services/test_serving.py has a real one."""

from types import SimpleNamespace

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from pipefit.errors import UserError
from pipefit.serving.loading import local_copy
from pipefit.serving.server.watcher import Watcher
from tests.cluster.helpers import pipefit

FOLDER = "s3://ml/serving"


class Refused(Exception):
    """Like botocore's errors, it is no OSError."""


class Bucket(MemoryFileSystem):
    cachable, root_marker = False, ""

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs, self.asked = {}, [""], []

    @classmethod
    def _strip_protocol(cls, path):
        return path

    def exists(self, path):
        self.asked.append(path)
        return super().exists(path)

    def push(self, number, content=b"good"):
        for name in ("model.onnx", "saved_model.pb"):
            self.pipe_file(f"ml/serving/{number}/{name}", content)


def refuse(*_):
    raise Refused("no credentials")


@pytest.fixture
def bucket(monkeypatch):
    bucket = Bucket()
    monkeypatch.setattr("fsspec.filesystem", lambda *_, **__: bucket)
    bucket.push(1)
    return bucket


@pytest.fixture
def loaded():
    return []


@pytest.fixture
def watcher(bucket, loaded):
    def load(version):
        with local_copy(version) as folder, open(f"{folder}/model.onnx", "rb") as file:
            if file.read() != b"good":
                raise UserError("broken")
        loaded.append(int(version.rpartition("/")[2]))

    return Watcher(FOLDER, SimpleNamespace(load=load))


def test_a_look_costs_the_same_however_many_versions_there_are(bucket, watcher):
    for number in range(2, 100):
        bucket.push(number)
    watcher.update()
    bucket.asked.clear()
    assert not watcher.look_again()
    assert len(bucket.asked) == 3


def test_overwriting_the_version_in_use_does_not_bring_back_an_older_one(bucket, watcher, loaded):
    bucket.push(2)
    watcher.update()
    bucket.push(2, b"go")
    assert not watcher.look_again() and not watcher.look_again()
    bucket.push(2)
    assert watcher.look_again()
    assert loaded == [2, 2]


def test_a_failed_download_is_logged_once_and_tried_again(bucket, watcher, loaded, caplog):
    watcher.update()
    bucket.push(2)
    bucket.get_file = refuse
    assert not watcher.look_again() and not watcher.look_again()
    del bucket.get_file
    assert watcher.look_again()
    assert (loaded, caplog.text.count("no credentials")) == ([1, 2], 1)


@pytest.mark.parametrize("step", ["exists", "get_file"])
def test_every_command_explains_a_bucket_that_refuses(bucket, watcher, step, tmp_path):
    setattr(bucket, step, refuse)
    for words in (["predict", FOLDER, "photo.jpg"], ["export", "triton", FOLDER, tmp_path]):
        assert f"Cannot read {FOLDER}" in pipefit(*words).stderr
    with pytest.raises(UserError, match=r"Cannot read .*: no credentials"):
        watcher.update()
