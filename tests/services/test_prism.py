"""The Beam steps behind a real job server, Prism, with their workers in a process that we did not start for the job."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest

from benchmarks.data import Data, folder_of
from tests.services.seaweedfs import ACCESS_KEY, SECRET_KEY, object_store
from tests.steps.beam_results import assert_same_results

pytestmark = pytest.mark.services

ROOT = Path(__file__).parents[2]
WORKER_POOL = """
import sys
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer
_, server = BeamFnExternalWorkerPoolServicer.start(port=int(sys.argv[1]), host="127.0.0.1")
server.wait_for_termination()
"""
# The same path is another folder for a process that runs elsewhere, as it would be on another machine.
UNSHARED = "/proc/self/cwd"


@contextmanager
def serving(command, folder, **variables):
    """Starts `command` with a free port in place of PORT, and yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [part.replace("PORT", str(port)) for part in command]
    with (folder / "server.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log)
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.max_reconnect_backoff_ms", 500)]) as channel:
            grpc.channel_ready_future(channel).result(timeout=120)
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("store"), ["data", "temporary"]) as started:
        yield started


def access_to(store):
    keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    return keys | {"AWS_ENDPOINT_URL": store.endpoint, "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="module")
def engine(tmp_path_factory, store):
    """The Beam arguments for the job server and its workers, which have this checkout's code."""
    assert shutil.which("prism"), "prism is not on PATH; .ci/run installs it"
    prism, pool = ["prism", "--job_port=PORT", "--serve_http=false"], [sys.executable, "-c", WORKER_POOL, "PORT"]
    with (
        serving(prism, tmp_path_factory.mktemp("prism")) as jobs,
        serving(pool, tmp_path_factory.mktemp("workers"), PYTHONPATH=str(ROOT), **access_to(store)) as workers,
    ):
        environment = f"--environment_type=EXTERNAL --environment_config={workers}"
        yield f"--runner=PortableRunner --job_endpoint={jobs} {environment}"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return folder_of(Data(110), tmp_path_factory.mktemp("data"))  # Enough for two tasks and many shards.


@pytest.fixture(scope="module")
def expected(tmp_path_factory, data):
    project = Project(tmp_path_factory.mktemp("alone"), data)
    return project.results("ExampleValidator", "Transform")


class Project:
    def __init__(self, folder, data, beam_args="", output=None, **variables):
        for name in ("pipeline", "components"):
            shutil.copytree(ROOT / name, folder / name)
        shutil.copy(ROOT / "local_runner.py", folder)
        self.folder = folder
        self.variables = variables | {"PIPEFIT_BEAM_ARGS": beam_args, "PIPEFIT_DATA": str(data)}
        self.variables["PIPEFIT_OUTPUT"] = f"{output or folder}/output"

    def run(self, until):
        command = [sys.executable, "local_runner.py", "--until", until]
        return subprocess.run(command, cwd=self.folder, env=os.environ | self.variables, capture_output=True, text=True)

    def results(self, *steps):
        for done in map(self.run, steps):
            assert done.returncode == 0, done.stdout + done.stderr
        return {folder.name: folder for folder in self.folder.glob("output/artifacts/*/*/*")}

    def refusal(self, until):
        done = self.run(until)
        assert done.returncode == 1 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stderr


def test_workers_that_share_the_disk_give_the_same_results_and_must_have_the_same_code(
    tmp_path, data, engine, expected
):
    project = Project(tmp_path, data, engine)
    results = project.results("ExampleValidator", "Transform")
    assert results.keys() == {"examples", "statistics", "schema", "anomalies", "transform_graph"}
    assert_same_results(results, expected)

    with (tmp_path / "components" / "preprocessing.py").open("a") as file:
        file.write("CHANGED = True\n")
    assert "Beam's workers have another version of components.preprocessing." in project.refusal("Transform")


def test_loopback_workers_give_the_same_results(tmp_path, data, engine, expected):
    project = Project(tmp_path, data, f"{engine} --environment_type=LOOPBACK --environment_config=", UNSHARED)
    assert_same_results(project.results("ExampleValidator", "Transform"), expected)


def test_workers_with_another_disk_are_refused(tmp_path, data, engine):
    assert f"Beam's workers cannot see {UNSHARED}/output/" in Project(tmp_path, data, engine, UNSHARED).refusal(
        "SchemaGen"
    )
    assert not list(tmp_path.glob("output/artifacts/*/*/*/*"))


def test_workers_with_another_disk_work_through_a_bucket(tmp_path, data, engine, store, expected):
    store.files.put(f"{data}/", "data/", recursive=True)
    project = Project(tmp_path, "s3://data", f"{engine} --temp_location=s3://temporary", UNSHARED, **access_to(store))
    results = project.results("ExampleValidator")
    shutil.rmtree(results["examples"] / "Origins")  # These name the input files, which have another address.
    shutil.copytree(expected["examples"] / "Origins", results["examples"] / "Origins")
    assert_same_results(results, {key: expected[key] for key in ("examples", "statistics", "schema", "anomalies")})
    assert store.files.find("temporary") == []
    assert "TensorFlow cannot open s3://temporary" in project.refusal("Transform")
