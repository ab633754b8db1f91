"""Starts either server on loopback, and watches it from outside."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import requests

from benchmarks.measure import Family
from pipefit.serving.limits import cpu_limit
from pipefit.serving.wire import READY_PATH

BENTOML = ("bentoml==1.4.40", "tensorflow==2.21.0", "numpy<2.6", "pillow")  # This TensorFlow fails under NumPy 2.6.
START_SECONDS = 180


@dataclass(frozen=True)
class Server:
    name: str
    command: list[str]
    ready_path: str
    everything_path: str  # Gives every detection, where /predict gives the confident ones.
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Running:
    url: str
    ready_seconds: float
    family: Family


def pipefit(version: str, *options: str) -> Server:
    command = [str(Path(sys.executable).with_name("pipefit")), "serve", version, *options]
    return Server("pipefit", command, READY_PATH, "/predict?min_score=0")


def bentoml(version: str, environment: Path, workers: int) -> Server:
    command = [str(environment / "bin/bentoml"), "serve", "bento_service:Detector", "--host", "127.0.0.1"]
    variables = {"MODEL": version, "WORKERS": str(workers), "CORES": str(cpu_limit()), "BENTOML_DO_NOT_TRACK": "True"}
    name = f"BentoML, {workers} worker{'s' * (workers > 1)}"
    return Server(name, [*command, "--working-dir", str(Path(__file__).parent)], "/readyz", "/predict_all", variables)


def install_bentoml(environment: Path) -> None:
    python = str(environment / "bin/python")
    if not (environment / "bin/bentoml").exists():
        uv = shutil.which("uv") or str(Path(sys.prefix, ".tools/bin/uv"))
        subprocess.run([uv, "venv", "--clear", "--python", sys.executable, environment], check=True)
        subprocess.run([uv, "pip", "install", "--compile-bytecode", "--python", python, *BENTOML], check=True)
    # So that its first start does not read them from a cold disk.
    subprocess.run([python, "-c", "import bentoml, tensorflow"], check=True, capture_output=True)


@contextmanager
def running(server: Server) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as home, Path(home, "log").open("w+") as log:
        # TensorFlow's settings come through, so that they can be tried on BentoML.
        variables = {name: value for name, value in os.environ.items() if name.startswith("TF_")}
        variables |= {"PATH": os.defpath, "HOME": home, **server.variables}
        started, url = time.monotonic(), f"http://127.0.0.1:{port}"
        process = psutil.Popen([*server.command, "--port", str(port)], env=variables, stdout=log, stderr=log)
        family = Family(process)
        try:
            while not _is_ready(url + server.ready_path):
                if process.poll() is not None or time.monotonic() > started + START_SECONDS:
                    raise RuntimeError(f"{server.name} did not start:\n{Path(log.name).read_text()[-4000:]}")
                time.sleep(0.03)
            yield Running(url, time.monotonic() - started, family)
        finally:
            with suppress(psutil.NoSuchProcess):
                family.kill()
            process.wait()


def _is_ready(url: str) -> bool:
    with suppress(requests.RequestException):
        return requests.get(url, timeout=START_SECONDS).ok
    return False
