"""Which failures of an endpoint are an image's fault. Real servers are in tests/services."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from PIL import Image

from pipefit.detection.images import ImageError
from pipefit.errors import UserError
from pipefit.serving.predictor import Predictor
from pipefit.serving.server.protocol import HEADER_LENGTH, HttpCall
from pipefit.serving.stream.remote import RemoteModel
from pipefit.serving.stream.waiting import Stop, Stopped
from tests.serving.server.helpers import saved
from tests.serving.stream.helpers import grey, push_model

DROP = 0
NOT_THIS_ONE = "The endpoint takes other images, but not this one: "


class Endpoint(HTTPServer):
    """Answers with each of `script` in turn, where None is a true answer, and from then on truly."""

    def __init__(self, predictor):
        super().__init__(("127.0.0.1", 0), Handler)
        self.predictor, self.script, self.for_bad_image, self.seen = predictor, [], 400, []
        self.fails_on = {}  # The status, for any request that holds the image.
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = HttpCall(self.rfile.read(int(self.headers["Content-Length"])), int(self.headers[HEADER_LENGTH]))
        self.server.seen.append((self.path, self.headers["Authorization"]))
        status, body = self.server.script.pop(0) if self.server.script else None, b'{"error": "trouble"}'
        status = next((code for image, code in self.server.fails_on.items() if image in call.images), status)
        if status is None:
            try:
                results = [self.server.predictor.predict_photo(image) for image in call.images]
                status, (body, _) = 200, call.answer("detector", "7", results)
            except ImageError as error:
                status, body = self.server.for_bad_image, json.dumps({"error": f"The image {error}."}).encode()
        if status != DROP:
            self.send_response(status)
            self.send_header("Retry-After", "3" if status == 429 else "0")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class NoWait(Stop):
    def __init__(self):
        super().__init__()
        self.pauses = []

    def pause(self, seconds):
        self.pauses.append(seconds)
        assert len(self.pauses) < 100, "it would wait for ever"
        super().pause(0)


@pytest.fixture
def endpoint(tmp_path):
    with Endpoint(Predictor(str(push_model(tmp_path / "7")))) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def levels(outcomes):
    return [each if isinstance(each, str) else round(each[0].detections.scores[0] * 255) for each in outcomes]


@pytest.mark.parametrize("status", [DROP, 400, 404, 429, 500, 502, 503])
@pytest.mark.parametrize("pattern", ["x", "x" * 30, "xx.x.x.x.x", "xxxxx.xxxx.xx"])
def test_a_good_image_outlasts_any_outage(endpoint, status, pattern):
    model = RemoteModel(endpoint.url, "detector", "", NoWait())
    endpoint.script = [status if mark == "x" else None for mark in pattern]
    assert levels(model.predict([grey(10), grey(20)])) == [10, 20]


@pytest.mark.parametrize("status", [400, 500])
def test_a_bad_image_costs_the_others_nothing(endpoint, status):
    endpoint.for_bad_image = status
    first, bad, last = levels(RemoteModel(endpoint.url, "a", "", NoWait()).predict([grey(10), b"text", grey(20)]))
    assert (first, last) == (10, 20)
    assert "The image cannot be decoded" in bad


def test_an_image_that_is_too_large_for_the_endpoint_is_given_up_at_once(endpoint):
    model = RemoteModel(endpoint.url, "detector", "", NoWait())
    endpoint.script = [413, 413]
    assert levels(model.predict([grey(10), grey(20)])) == [f"{NOT_THIS_ONE}413: trouble", 20]


@pytest.mark.parametrize("status", [DROP, 400, 500, 504])
def test_a_sound_image_on_which_a_well_endpoint_always_fails_blocks_nothing(endpoint, status):
    model = RemoteModel(endpoint.url, "detector", "", stop := NoWait())
    endpoint.fails_on = {grey(10): status}
    given_up, other = levels(model.predict([grey(10), grey(20)]))
    assert (given_up.startswith(NOT_THIS_ONE), other) == (True, 20)
    assert sum(stop.pauses) < 1  # A batch of them ends well within max.poll.interval.ms.


def test_the_worker_decodes_nothing_that_is_large(endpoint, monkeypatch):
    model = RemoteModel(endpoint.url, "detector", "", NoWait())
    monkeypatch.setattr("pipefit.serving.stream.remote.upright_pixels", lambda *_: 1 / 0)
    wide_canvas, many_pixels = (
        b"GIF89a" + (11000).to_bytes(2, "little") * 2,
        saved(Image.new("1", (9000, 9000)), "PNG", compress_level=1),
    )
    endpoint.fails_on = dict.fromkeys([wide_canvas, many_pixels, grey(1)], 400)
    *large, small = model.predict(list(endpoint.fails_on))
    assert large == [f"{NOT_THIS_ONE}400: trouble"] * 2
    assert small == "The image cannot be decoded: ZeroDivisionError: division by zero"


def test_a_full_endpoint_is_given_the_time_that_it_asks_for(endpoint):
    model = RemoteModel(endpoint.url, "detector", "", stop := NoWait())
    endpoint.script = [429, 429]
    assert levels(model.predict([grey(10)])) == [10]
    assert stop.pauses == [3, 3]


def test_a_stop_ends_the_wait(endpoint):
    model = RemoteModel(endpoint.url, "detector", "", stop := NoWait())
    endpoint.script, stop.is_asked = [503], True
    with pytest.raises(Stopped):
        model.predict([grey(10)])


@pytest.mark.parametrize("path", ["", "/", "/v2", "/v2/models/a", "/v2/models/a/infer"])
def test_the_address_and_the_token(endpoint, path):
    RemoteModel(f"{endpoint.url}/gateway{path}", "a", "hunter2\n", NoWait())
    assert endpoint.seen == [("/gateway/v2/models/a/infer", "Bearer hunter2")]


@pytest.mark.parametrize(
    ("address", "token", "status", "message"),
    [
        ("http://{}", "hunter2", 401, "answered 401"),
        ("http://{}", "", 200, "does not answer with a detector's outputs"),
        ("http://{}", "Bearer hunter2", None, "no token has"),
        ("http://me:hunter2@{}", "", None, "--endpoint takes an address"),
        ("{}", "", None, "--endpoint takes an address"),
    ],
)
def test_what_waiting_cannot_mend_is_an_error(endpoint, address, token, status, message):
    endpoint.script = [status]
    with pytest.raises(UserError, match=message) as refusal:
        RemoteModel(address.format(endpoint.url.removeprefix("http://")), "a", token, NoWait())
    assert "hunter2" not in str(refusal.value)
