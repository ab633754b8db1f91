"""The push gate on a real S3 store, where a conditional write stands in for the lock."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pipefit.errors import UserError
from pipefit.serving.loading import local_copy
from pipefit.storage import locate
from pipefit.versions import newest_first
from pipefit.versions.publisher import Publisher, PushConflictError
from tests.cluster.helpers import pipefit
from tests.services.seaweedfs import ACCESS_KEY, SECRET_KEY, object_store
from tests.steps.gate.helpers import GateRun, make_splits
from tests.versions.helpers import write_model

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("seaweedfs"), ["models"]) as running:
        yield running


@pytest.fixture
def serving(store, monkeypatch, request):
    variables = {"MINIO_ENDPOINT_URL": store.endpoint, "MINIO_ACCESS_KEY": ACCESS_KEY, "MINIO_SECRET_KEY": SECRET_KEY}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return f"minio://models/{request.node.name}"


def test_second_publisher_of_the_same_state_conflicts(tmp_path, serving):
    first, second = Publisher(serving), Publisher(serving)
    version = first.add_version(write_model(tmp_path / "a", "a"), {})
    with pytest.raises(PushConflictError):
        second.add_version(write_model(tmp_path / "b", "b"), {})
    filesystem, path = locate(serving)
    assert list(newest_first(serving)) == [version]
    assert len(filesystem.glob(f"{path}/*/pipefit.json")) == 1


def test_one_of_several_simultaneous_runs_pushes(tmp_path, serving):
    runs = [GateRun(tmp_path / str(index), serving, make_splits(), index / 20).evaluate() for index in range(6)]
    with ThreadPoolExecutor(len(runs)) as pool:
        versions = [run.version for run in pool.map(GateRun.push, runs) if run.version]
    assert len(versions) == 1
    assert list(newest_first(serving)) == versions


def test_withdrawal_repair_and_promotion(tmp_path, serving):
    def run_gate(name, error):
        return GateRun(tmp_path / name, serving, make_splits(), error).evaluate().push()

    first, second = run_gate("first", 0.3), run_gate("second", 0.1)
    filesystem, path = locate(second.version)
    filesystem.rm(path, recursive=True)
    assert run_gate("withdrawn", 0.1).version is None

    filesystem.pipe_file(locate(f"{first.version}/model.onnx")[1], b"damaged")
    with pytest.raises(UserError, match=r"model\.onnx does not match"), local_copy(first.version):
        pass
    assert run_gate("repair", 0.3).version == first.version
    with local_copy(first.version) as directory, open(f"{directory}/model.onnx", "rb") as file:
        assert file.read() == (first.saved_model / "model.onnx").read_bytes()

    assert pipefit("models", "promote", serving, second.model.uri).exit_code == 0
    assert run_gate("promoted", 0.1).version == next(newest_first(serving)) != first.version
