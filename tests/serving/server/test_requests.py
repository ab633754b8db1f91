import base64
import gzip
import http.client
import json
import socket
import subprocess
import zlib
from contextlib import suppress

import numpy as np
import psutil
import pytest
import tritonclient.grpc
import tritonclient.http
from PIL import Image
from tritonclient.utils import InferenceServerException

from pipefit.resources import MI
from pipefit.serving import wire
from tests.serving.server.helpers import BOX, UPRIGHT, command, eventually, push, saved, serving

INFER = "/v2/models/detector/infer"
ANSWER = {"width": 160, "height": 80, "detections": [{"class_name": "café", "score": 0.9, "box": BOX}]}
LIMIT = 256 * MI


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return push(tmp_path_factory.mktemp("serving") / "7")


@pytest.fixture(scope="module")
def server(model):
    # With the collector off, a body that only a cycle keeps shows up as memory.
    with serving(model.parent, "--memory", "256Mi", "--grpc-port", 0, prelude="import gc; gc.disable()") as served:
        yield served
        eventually(lambda: served.metric("pipefit_memory_reserved_bytes") == 0)
        assert served.peak_bytes() < LIMIT
        assert "Traceback" not in served.log.read_text()


@pytest.fixture(params=[tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def triton(request, server):
    port = server.port if request.param is tritonclient.http else server.logged(r"gRPC on 127.0.0.1:(\d+)")[1]
    with request.param.InferenceServerClient(f"127.0.0.1:{port}") as client:

        def infer(images, model="detector", outputs=(), **options):
            tensor = request.param.InferInput("images", [len(images)], "BYTES")
            tensor.set_data_from_numpy(np.array(images, object))
            wanted = [request.param.InferRequestedOutput(name) for name in outputs]
            return client.infer(model, [tensor], outputs=wanted or None, **options)

        yield client, infer


def in_json(*texts, **changes):
    return json.dumps(
        {"inputs": [{"name": "images", "datatype": "BYTES", "shape": [len(texts)], "data": texts} | changes]}
    )


def test_a_plain_image_gets_what_predict_prints(server, model, tmp_path):
    for path in ("/predict", "/", INFER):
        assert server.post(saved(), path).json() == ANSWER
    assert server.post(iter([saved()[:100], saved()[100:]])).json() == ANSWER
    assert len(server.post(saved(), "/predict?min_score=0").json()["detections"]) == 2
    UPRIGHT.save(photo := tmp_path / "a.jpg")
    printed = subprocess.check_output(command("predict", model, photo, "--json"))
    assert json.loads(printed) == [{"image": str(photo), **ANSWER}]


def test_it_listens_on_loopback_alone(server):
    sockets = [each for each in psutil.net_connections() if each.pid == server.process.pid]
    addresses = [each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"]
    assert addresses == ["127.0.0.1"] * 2


def test_tritonclient_sees_the_model(triton):
    client, _ = triton
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("detector") and client.is_model_ready("detector", "7")
    assert not client.is_model_ready("other") and not client.is_model_ready("detector", "6")
    assert "pipefit" in str(client.get_server_metadata())
    described = client.get_model_metadata("detector")
    boxes = described["outputs"][0]["shape"] if isinstance(described, dict) else described.outputs[0].shape
    assert boxes == [-1, 100, 4]


def test_tritonclient_gets_padded_tensors(triton):
    _, infer = triton
    answer = infer([saved(), saved(UPRIGHT.resize((320, 160)), "PNG")], request_id="a")
    arrays = {tensor.name: answer.as_numpy(tensor.name) for tensor in wire.OUTPUTS}
    assert [array.shape for array in arrays.values()] == [(2, 100, 4), (2, 100), (2, 100), (2,), (2, 2)]
    assert arrays["count"].tolist() == [2, 2] and not arrays["boxes"][:, 2:].any()
    first, second = map(wire.as_json, wire.from_arrays(arrays))
    assert first == ANSWER and second["detections"][0]["box"] == [2 * edge for edge in BOX]
    only_count = infer([saved()], outputs=["count"])
    assert only_count.as_numpy("count").tolist() == [2] and only_count.as_numpy("boxes") is None


def test_tritonclient_is_told_what_is_wrong(triton):
    _, infer = triton
    for message, images, options in [
        ("Image 2 of 2 cannot be decoded", [saved(), b"text"], {}),
        ("This server has 'detector'", [saved()], {"model": "other"}),
        ("There is no output `masks`", [saved()], {"outputs": ["masks"]}),
        ("over the limit of 64", [b"x"] * 65, {}),
        ("over the limit|larger than max", [bytes(40 * MI)], {}),
    ]:
        with pytest.raises(InferenceServerException, match=message):
            infer(images, **options)


def test_json_takes_base64_and_gives_flat_lists(server):
    answer = server.post(in_json(base64.encodebytes(saved()).decode()), INFER).json()
    assert (answer["model_name"], answer["model_version"]) == ("detector", "7")
    arrays = {each["name"]: np.reshape(each["data"], each["shape"]) for each in answer["outputs"]}
    assert list(map(wire.as_json, wire.from_arrays(arrays))) == [ANSWER]
    assert server.post(in_json(), INFER).json()["outputs"][0]["shape"] == [0, 100, 4]


@pytest.mark.parametrize(
    ("body", "path", "headers", "status", "message"),
    [
        (b"", "/predict", {}, 400, "it is empty"),
        (saved()[:-40], "/predict", {}, 400, "truncated"),
        (saved(), "/predict?min_score=nan", {}, 400, "min_score"),
        (saved(), "/predict?min-score=0.7", {}, 400, "'min-score'. This route accepts: min_score"),
        (saved(), "/?threshold=0.7", {}, 400, "'threshold'"),
        (saved(), f"{INFER}?minscore", {}, 400, "'minscore'"),
        (saved(), "/predict?min_score=0&min_score=1", {}, 400, "is repeated"),
        (in_json(), f"{INFER}?min_score=0.7", {}, 400, "filter them by `scores`"),
        (in_json(parameters={"binary_size_data": 1, "binary_datasize": 1}), INFER, {}, 400, "mean 'binary_data_size'"),
        (in_json(paramters={}), INFER, {}, 400, "Did you mean 'parameters'"),
        (saved(), "/predict", {"Content-Type": "multipart/form-data; boundary=x"}, 400, "--data-binary"),
        (saved(), "/detect", {}, 404, "/predict"),
        (b"{", INFER, {}, 400, "Invalid JSON"),
        (b"{}", INFER, {}, 400, "inputs: Field required"),
        (in_json("a"), INFER, {}, 400, "base64"),
        (in_json("YQ==", shape=[2]), INFER, {}, 400, "`data` holds 1"),
        (in_json("YQ==", name="image"), INFER, {}, 400, "must be `images`"),
        (in_json(*[0] * 100_000), INFER, {}, 400, "not pixels"),
        (in_json(shape=[1], parameters={"binary_data_size": 9}), INFER, {}, 400, "0 bytes follow"),
        (saved(), INFER, {"Inference-Header-Content-Length": "-1"}, 400, "number of bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_request_is_explained(server, body, path, headers, status, message):
    answer = server.post(body, path, headers=headers)
    assert answer.status_code == status and message in answer.json()["error"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"parameters": {"binary-data-output": True}}, "Did you mean 'binary_data_output'"),
        ({"parameters": {"binary_data": True}}, "Did you mean 'binary_data_output'"),
        ({"output": [{"name": "count"}]}, "Did you mean 'outputs'"),
        ({"binary_data_output": True}, "belongs in `parameters`"),
        ({"min_score": 0.7}, "filter them by `scores`"),
        ({"outputs": [{"name": "count", "parameters": {"binaryData": True}}]}, "Did you mean 'binary_data'"),
        ({"outputs": [{"name": "scores", "parameters": {"classification": 3}}]}, "`class_names`"),
    ],
    ids=str,
)
def test_a_misspelt_or_unsupported_protocol_field_is_rejected(server, fields, message):
    response = server.post(json.dumps(json.loads(in_json()) | fields), INFER)
    assert response.status_code == 400 and message in response.json()["error"]


def test_client_parameters_are_accepted_unless_they_resemble_ours(triton):
    _, infer = triton
    options = {"priority": 1, "timeout": 10**8, "sequence_id": 3, "parameters": {"content_type": "image", "team": "a"}}
    assert infer([saved()], outputs=["count"], **options).as_numpy("count").tolist() == [2]
    for name in ("min_score", "minScore"):
        with pytest.raises(InferenceServerException, match=f"'{name}' is not supported"):
            infer([saved()], parameters={name: "0.7"})


@pytest.mark.parametrize(
    "path", ["/v2", "/v2/models/detector", "/v2/models/detector/ready", wire.LIVE_PATH, wire.READY_PATH, "/metrics"]
)
def test_a_get_route_rejects_query_parameters(server, path):
    response = server.get(f"{path}?version=6")
    assert response.status_code == 400 and "'version'" in response.json()["error"]


def test_what_is_not_valid_http_stays_out_of_the_log(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"GET /v2 HTTP/1.1\r\nAuthorization Bearer hunter2\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert server.post(saved(), headers={"Content-Encoding": "gzip"}).status_code == 400
    server.logged("not valid HTTP")
    assert "hunter2" not in server.log.read_text()


def test_too_much_is_refused_however_it_is_sent(server):
    packer = zlib.compressobj(1, wbits=31)
    packed = b"".join([*(packer.compress(bytes(MI)) for _ in range(200)), packer.flush()])
    for answer in (
        server.post(bytes(70 * MI)),
        server.post(bytes(MI) for _ in range(70)),
        server.post(packed, headers={"Content-Encoding": "gzip"}),
        server.post(saved(Image.new("1", (11000, 11000)), "PNG")),
        server.post(b"GIF89a" + (11000).to_bytes(2, "little") * 2),
    ):
        assert answer.status_code == 413 and "raise the server's memory" in answer.json()["error"]
    assert server.post(gzip.compress(saved()), headers={"Content-Encoding": "gzip"}).json() == ANSWER


@pytest.mark.parametrize("start", [saved(), saved()[:200], b"GIF89a\xff\xff\xff\xff"], ids=["200", "400", "413"])
def test_no_body_outlives_its_request(server, triton, start):
    _, infer = triton
    process, body = psutil.Process(server.process.pid), start + bytes(4 * MI)
    before = process.memory_info().rss
    for _ in range(8):
        server.post(body)
        with suppress(InferenceServerException):
            infer([body])
    assert process.memory_info().rss < before + 24 * MI


def test_a_full_server_says_when_to_retry_and_recovers(server):
    stalled = [http.client.HTTPConnection("127.0.0.1", server.port) for _ in range(400)]
    for number, connection in enumerate(stalled):
        connection.request("POST", "/predict", headers={"Content-Length": str(MI if number < 50 else 1)})
    eventually(lambda: server.post(saved()).status_code != 200)
    answer = server.post(saved())
    assert (answer.status_code, answer.headers["Retry-After"]) == (429, "1")
    assert server.get(wire.LIVE_PATH).ok and server.get(wire.READY_PATH).ok
    assert server.metric('pipefit_requests_total{code="429"}') > 0
    for connection in stalled:
        connection.close()
    eventually(lambda: server.metric("pipefit_requests_in_flight") == 0)
    assert server.post(saved()).json() == ANSWER
