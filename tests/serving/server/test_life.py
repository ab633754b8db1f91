import http.client
import json
import re
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipefit.resources import MI
from pipefit.serving.wire import LIVE_PATH, READY_PATH
from tests.serving.server.helpers import command, eventually, push, saved, serving

WAITS_FOR_A_FILE = """
import os, time, onnxruntime
load = onnxruntime.InferenceSession
def slowly(*arguments):
    while not os.path.exists({!r}):
        time.sleep(0.01)
    return load(*arguments)
onnxruntime.InferenceSession = slowly
"""


def refusal(*arguments, port=0):
    result = subprocess.run(command("serve", "--port", port, *arguments), capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return result.stderr


def test_live_while_loading_and_drained_on_sigterm(tmp_path):
    prelude = WAITS_FOR_A_FILE.format(str(tmp_path / "go"))
    with serving(push(tmp_path / "1"), ready=False, prelude=prelude) as server:
        assert server.get(LIVE_PATH).ok and server.get(READY_PATH).status_code == 503
        answer = server.post(saved())
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
        (tmp_path / "go").touch()
        eventually(lambda: server.get(READY_PATH).ok)

        photo, begun = saved(), http.client.HTTPConnection("127.0.0.1", server.port)
        begun.request("POST", "/predict", photo[:100], {"Content-Length": str(len(photo))})
        eventually(lambda: server.metric("pipefit_requests_in_flight") == 1)
        server.process.terminate()
        eventually(lambda: server.get(READY_PATH).status_code == 503)
        assert server.post(photo).status_code == 503
        begun.send(photo[100:])
        assert json.load(begun.getresponse())["width"] == 160
        assert server.process.wait() == 0


def test_sigterm_ends_a_load_that_hangs(tmp_path):
    with serving(push(tmp_path / "1"), ready=False, prelude=WAITS_FOR_A_FILE.format("")) as server:
        assert server.get(LIVE_PATH).ok
        server.process.terminate()
        assert server.process.wait() == 0


def test_follows_versions_that_work_and_drops_no_request(tmp_path):
    folder, finished = tmp_path / "serving", threading.Event()

    def arrives(number, name, damage=None, **options):
        version = push(tmp_path / "staging", **{"classes": [name, "faint"]} | options)
        if damage:
            (version / "model.onnx").write_bytes(damage)
        version.rename(folder / str(number))

    def keep_asking():
        names = set()
        while not finished.wait(0.01):
            names.add(server.best_class())
        return names

    push(folder / "1", ["first", "faint"])
    arrives(2, "broken at the start", b"no model")
    with serving(folder, "--memory", "256Mi") as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            assert server.best_class() == "first"
            arrives(3, "second")
            eventually(lambda: server.best_class() == "second")
            arrives(4, "half copied", b"no model")
            server.logged("Cannot load the model in .*4")
            arrives(5, "a class short", classes=["one"])
            server.logged("fails on an image")
            arrives(6, "too large", ballast_mib=40)
            server.logged(r"beside the model in use needs about \d+Mi")
            assert server.best_class() == "second"
            assert server.metric('pipefit_model_loads_total{outcome="failed"}') == 4
            (push(tmp_path / "whole", ["mended", "faint"]) / "model.onnx").rename(folder / "4/model.onnx")
            eventually(lambda: server.best_class() == "mended")
            (folder / "4").rename(tmp_path / "withdrawn")
            eventually(lambda: server.best_class() == "second")
            shutil.move(folder, tmp_path / "gone")
            server.logged("the model in use stays")
            assert server.best_class() == "second"
        finally:
            finished.set()
        assert set().union(*(client.result() for client in clients)) <= {"first", "second", "mended"}
        assert server.peak_bytes() < 256 * MI


@pytest.mark.parametrize("limit", ["64Mi", "160Mi"], ids=["too little to load", "too little for a request"])
def test_refuses_too_little_memory_and_names_enough(tmp_path, limit):
    needed = re.search(r"needs about (\d+)Mi of memory", refusal(push(tmp_path / "1"), "--memory", limit))[1]
    with serving(tmp_path, "--memory", f"{needed}Mi") as server:
        assert server.best_class() == "café"
        assert server.peak_bytes() < int(needed) * MI


def test_explains_why_it_cannot_start(tmp_path):
    assert "holds no pushed model" in refusal(tmp_path)
    (tmp_path / "saved_model.pb").touch()
    assert "has no model.onnx, so it needs tensorflow" in refusal(tmp_path, "--memory", "128Mi")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in refusal(tmp_path, port=taken.getsockname()[1])
