"""A real Triton on loopback, from nvidia-pytriton, in an environment that has neither pipefit nor its libraries."""

import hashlib
import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.services.kafka import CACHE
from tests.services.kubernetes import _free_ports
from tests.serving.stream.helpers import running

PACKAGE = "nvidia-pytriton==0.7.0"
PYTHON = "3.12"  # As in NVIDIA's container.


def _environment(requirements):
    """Holds the server's binaries, and only what the export's requirements.txt asks for."""
    folder = (
        CACHE / f"triton-{hashlib.sha256((PACKAGE + PYTHON).encode() + requirements.read_bytes()).hexdigest()[:12]}"
    )
    if not (folder / "finished").exists():
        shutil.rmtree(folder, ignore_errors=True)
        assert shutil.which("micromamba"), "micromamba is not on PATH"
        channel = "--override-channels", "--channel", "conda-forge"
        subprocess.run(["micromamba", "create", "-qy", "-p", folder, *channel, f"python={PYTHON}", "pip"], check=True)
        install = folder / "bin/python", "-m", "pip", "install", "--quiet"
        subprocess.run([*install, "--no-deps", PACKAGE], check=True)
        subprocess.run([*install, "--no-warn-conflicts", "--requirement", requirements], check=True)
        (folder / "finished").touch()
    return folder


@contextmanager
def triton(folder, repository):
    """Gives the HTTP and gRPC addresses."""
    environment = _environment(repository / "detector/requirements.txt")
    packages = environment / f"lib/python{PYTHON}/site-packages"
    server, backend = packages / "pytriton/tritonserver", folder / "backends/python"
    for part in ("backends/python", f"python_backend_stubs/{PYTHON}"):
        shutil.copytree(server / part, backend, dirs_exist_ok=True)
    (backend / "triton_python_backend_stub").chmod(0o755)
    http, grpc = _free_ports(2)
    flags = {
        "model-repository": repository,
        "backend-directory": backend.parent,
        "allow-metrics": "false",
        "http-address": "127.0.0.1",
        "grpc-address": "127.0.0.1",
        "http-port": http,
        "grpc-port": grpc,
        "model-control-mode": "explicit",
        "load-model": "*",
    }
    variables = {
        "PATH": f"{environment}/bin:{os.defpath}",
        "LD_LIBRARY_PATH": f"{environment}/lib:{packages}/nvidia_pytriton.libs",
    }
    command = server / "bin/tritonserver", *(f"--{name}={value}" for name, value in flags.items())
    with running(folder / "triton.log", *command, env=variables) as started:
        try:
            started.says("Started HTTPService")
            yield f"127.0.0.1:{http}", f"127.0.0.1:{grpc}"
        finally:
            started.stop()  # Or its shared memory would be left behind.
