"""`pipefit serve` under a flood, from a real bucket, to KServe's own client, and on a version without ONNX."""

import asyncio
import subprocess
import sys

import pytest

from benchmarks.serving.clients import awkward_images, flood
from pipefit.resources import MI
from tests.services.seaweedfs import ACCESS_KEY, SECRET_KEY, object_store
from tests.serving.server.helpers import BOX, eventually, push, saved, serving

pytestmark = pytest.mark.services
# In a process of its own: kserve and tritonclient define the same protobuf messages, so only one can be imported.
KSERVES_CLIENTS = """
import asyncio, base64, sys, kserve

def request(element):
    return kserve.InferRequest("detector", [kserve.InferInput("images", [1], "BYTES", [element])], "id")

async def ask(url, address, image):
    rest, rpc = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")), kserve.InferenceGRPCClient(address)
    assert await rest.is_server_live(url) and await rest.is_server_ready(url)
    assert await rest.is_model_ready(url, "detector") and await rpc.is_model_ready("detector")
    for call in (rest.infer(url, request(base64.b64encode(image).decode()), "detector"), rpc.infer(request(image))):
        print((await call).get_output_by_name("image_size").as_numpy().tolist())

asyncio.run(ask(*sys.argv[1:], sys.stdin.buffer.read()))
"""


def test_64_clients_for_a_minute_all_get_answers_inside_512mi(tmp_path):
    images = awkward_images()
    right = {kind: 400 if kind == "no image" or kind.endswith("cut short") else 200 for kind in images}
    with serving(push(tmp_path / "1"), "--memory", "512Mi", "--poll-seconds", 5) as server:
        outcomes = asyncio.run(flood(server.url, images, seconds=60))
        assert server.metric("pipefit_memory_reserved_bytes") == 0
        assert {kind: server.post(image).status_code for kind, image in images.items()} == right
        assert server.peak_bytes() < 512 * MI
    assert outcomes["small", 200]
    assert {(kind, status) for kind, status in outcomes if status != 429} <= right.items()


def test_follows_a_bucket(tmp_path, monkeypatch):
    with object_store(tmp_path, ["models"]) as store:
        keys = {"ENDPOINT_URL": store.endpoint, "ACCESS_KEY_ID": ACCESS_KEY, "SECRET_ACCESS_KEY": SECRET_KEY}
        for name, value in (keys | {"EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)

        def upload(number, name):
            for file in sorted(push(tmp_path / name, [name, "faint"]).iterdir()):
                store.files.pipe_file(f"models/serving/{number}/{file.name}", file.read_bytes())

        upload(1, "first")
        with serving("s3://models/serving", "--memory", "512Mi", "--poll-seconds", 0.5) as server:
            assert server.best_class() == "first"
            upload(2, "second")
            eventually(lambda: server.best_class() == "second")
            eventually(lambda: server.metric('pipefit_model_loads_total{outcome="loaded"}') == 2)


def test_kserves_clients_work(tmp_path):
    with serving(push(tmp_path / "1"), "--grpc-port", 0) as server:
        addresses = server.url, server.logged(r"gRPC on (\S+)")[1]
        printed = subprocess.check_output([sys.executable, "-c", KSERVES_CLIENTS, *addresses], input=saved())
    assert printed.splitlines()[-2:] == [b"[[160, 80]]"] * 2


def test_serves_a_saved_model_and_then_its_onnx_successor(tmp_path):
    from tests.cli.test_predict import save_finder_of_white

    save_finder_of_white(tmp_path / "1", "old")
    with serving(tmp_path, "--memory", "2Gi", prelude="pass") as server:
        assert server.post(saved()).json()["detections"] == [{"class_name": "old", "score": 0.9, "box": BOX}]
        assert server.post(saved()[:-40]).status_code == 400
        push(tmp_path / "2")
        eventually(lambda: server.best_class() == "café")
