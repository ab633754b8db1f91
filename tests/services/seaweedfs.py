"""A real SeaweedFS on loopback: the S3 store that Kubeflow installs."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import s3fs

ACCESS_KEY, SECRET_KEY = "dummy", "dummysecret"
PATIENCE_SECONDS = 120
SERVERS = ("master", "volume", "filer", "s3")


@dataclass(frozen=True)
class ObjectStore:
    endpoint: str
    files: s3fs.S3FileSystem


@contextmanager
def object_store(folder, buckets):
    assert shutil.which("weed"), "weed (SeaweedFS) is not on PATH; .ci/run installs it"
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as stack:
        flags = {
            f"{server}.{port}": stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for server in SERVERS
            for port in ("port", "port.grpc")
        }
    flags |= {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 64,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
        "s3.config": "identities.json",
    }
    endpoint = f"http://127.0.0.1:{flags['s3.port']}"
    files = s3fs.S3FileSystem(key=ACCESS_KEY, secret=SECRET_KEY, endpoint_url=endpoint, use_listings_cache=False)
    with (folder / "weed.log").open("wb") as log:
        command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    try:
        _wait_for_port(flags["s3.port"], process, folder)
        for bucket in buckets:
            files.mkdir(bucket)
        yield ObjectStore(endpoint, files)
    finally:
        process.kill()  # Nothing is worth keeping, and it takes up to 30 s over SIGTERM.
        process.wait()


def _wait_for_port(port, process, folder):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise AssertionError(f"SeaweedFS did not start; its log is in {folder}")
