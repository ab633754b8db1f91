"""A model whose answer can be checked to the pixel, and `pipefit serve` in a process of its own."""

import io
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import requests
from onnx import helper, numpy_helper, parser
from PIL import Image

BOX = [16, 8, 64, 32]
UPRIGHT = Image.new("RGB", (160, 80))
UPRIGHT.paste("white", BOX)
_FINDER_OF_WHITE = """
<ir_version: 8, opset_import: ["": 17]>
finder (uint8[1, 80, 160, 3] pixels) => (float[2, 4] boxes, float[2] scores, int64[2] class_ids)
<float[2] confidences = {0.9, 0.1}, float[1] half = {128.0}, float[4] size = {160.0, 80.0, 160.0, 80.0},
 int64[4] beyond = {0, 0, 1, 1}, int64[2] twice = {2, 4}, int64[2] both = {0, 1}> {
    values = Cast<to = 1>(pixels)
    is_white = Greater(values, half)
    white = Cast<to = 1>(is_white)
    columns = ReduceMax<axes = [1, 3], keepdims = 0>(white)
    rows = ReduceMax<axes = [2, 3], keepdims = 0>(white)
    left = ArgMax<axis = 1, keepdims = 0>(columns)
    top = ArgMax<axis = 1, keepdims = 0>(rows)
    right = ArgMax<axis = 1, keepdims = 0, select_last_index = 1>(columns)
    bottom = ArgMax<axis = 1, keepdims = 0, select_last_index = 1>(rows)
    places = Concat<axis = 0>(left, top, right, bottom)
    edges = Add(places, beyond)
    in_pixels = Cast<to = 1>(edges)
    box = Div(in_pixels, size)
    boxes = Expand(box, twice)
    scores = Identity(confidences)
    class_ids = Identity(both)
}
"""


def push(folder, classes=("café", "faint"), ballast_mib=0):
    model = parser.parse_model(_FINDER_OF_WHITE)
    helper.set_model_props(model, {"classes": json.dumps(classes)})
    model.graph.initializer.append(numpy_helper.from_array(np.ones(ballast_mib << 20, np.uint8), "ballast"))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "saved_model.pb").touch()
    return folder


def saved(image=UPRIGHT, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def command(*arguments, prelude="", python=sys.executable):
    """TensorFlow is hidden, as it is where only the `serve` extra is installed."""
    prelude = prelude or "import sys; sys.modules['tensorflow'] = None"
    return [python, "-c", f"{prelude}\nfrom pipefit.cli import main; main()", *map(str, arguments)]


def eventually(probe):
    for _ in range(6000):
        if result := probe():
            return result
        time.sleep(0.02)
    raise AssertionError("it never happened")


class Served:
    def __init__(self, process, log):
        self.process, self.log = process, log
        self.port = int(self.logged(r"Listening on http://127.0.0.1:(\d+)")[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def logged(self, pattern):
        eventually(lambda: self.process.poll() is not None or re.search(pattern, self.log.read_text()))
        match = re.search(pattern, self.log.read_text())
        assert match, self.log.read_text()
        return match

    def get(self, path):
        return requests.get(self.url + path)

    def post(self, body, path="/predict", **options):
        return requests.post(self.url + path, body, **options)

    def best_class(self):
        return self.post(saved()).json()["detections"][0]["class_name"]

    def metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (\S+)", self.get("/metrics").text, re.MULTILINE)[1])

    def peak_bytes(self):
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) << 10


@contextmanager
def serving(model_dir, *options, ready=True, **how):
    with tempfile.NamedTemporaryFile() as log:
        polling = () if "--poll-seconds" in options else ("--poll-seconds", 0.05)
        arguments = ("serve", model_dir, "--port", 0, *polling, *options)
        process = subprocess.Popen(command(*arguments, **how), stderr=log)
        try:
            served = Served(process, Path(log.name))
            served.logged("Ready" if ready else "Listening")
            yield served
        finally:
            process.kill()
            process.wait()
