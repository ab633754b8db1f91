"""Runs the sample and every offline command under strace, in a network namespace that has only loopback."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.services

ROOT = Path(__file__).parents[2]
UNSHARE = ("unshare", "--user", "--map-root-user", "--net", "--mount")
# DNS queries go to loopback, so that the trace shows each name. The ioctl is SIOCSIFFLAGS with IFF_UP.
CONFIGURE_NAMESPACE = """
echo 'nameserver 127.0.0.1' > resolv.conf
mount --bind resolv.conf /etc/resolv.conf
python -c 'import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'
exec strace --follow-forks --seccomp-bpf --quiet=all --signal=none --string-limit=100 --output=trace \
    --trace=connect,sendto,sendmsg,sendmmsg sh -exc "$1"
"""
WORKFLOW = f"""
python {ROOT}/local_runner.py --output output
python -c 'from pipefit.detection.pixels import sample_photo; open("image.jpg", "wb").write(sample_photo())'
pipefit inspect {ROOT}/data/sample
pipefit predict output/serving image.jpg
pipefit report --output output
pipefit export triton output/serving models
pipefit export kserve pvc://models/serving detector.yaml --resources {ROOT}/pipeline/resources.yaml
python {ROOT}/kubeflow_runner.py --image registry.example.com/detector:1
pipefit serve output/serving --grpc-port 8081 & server=$!
trap 'kill $server' EXIT
python -c 'import requests, sys, urllib3
session = requests.Session()
retry = urllib3.Retry(200, backoff_factor=0.1, backoff_max=0.5, status_forcelist=[503], allowed_methods=None)
session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
session.post("http://127.0.0.1:8080/predict", open("image.jpg", "rb").read()).raise_for_status()'
"""
SOCKET_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\),[^}]*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')


def trace_network_calls(script, directory):
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("unprivileged user namespaces are disabled")
    assert shutil.which("strace"), "strace is not on PATH"
    (directory / "home").mkdir()
    settings = {"PIPEFIT_TRAIN_STEPS": "2", "PIPEFIT_IMAGE_SIZE": "64", "PIPEFIT_MIN_MAP50": "0"}
    environment = settings | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "HOME": str(directory / "home"),
        "ORT_DISABLE_TELEMETRY": "1",  # tests/test_telemetry.py checks that pipefit sets it.
    }
    command = [*UNSHARE, "sh", "-ec", CONFIGURE_NAMESPACE, "-", script]
    subprocess.run(command, cwd=directory, env=environment, check=True)
    return (directory / "trace").read_text()


def find_external_calls(trace):
    """Returns the system calls that address a DNS server or any host other than loopback."""

    def is_external(port, host):
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
        return port == "53" or not (address.is_loopback or address.is_unspecified)

    return [line for line in trace.splitlines() if any(is_external(*match) for match in SOCKET_ADDRESS.findall(line))]


def test_the_sample_workflow_attempts_no_connection_and_no_dns_lookup(tmp_path):
    trace = trace_network_calls(WORKFLOW, tmp_path)
    assert "htons(8080)" in trace
    assert find_external_calls(trace) == [], f"The queried names are in {tmp_path / 'trace'}."
    assert not list((tmp_path / "home").rglob("deviceid*"))


def test_a_dns_lookup_is_detected(tmp_path):
    trace = trace_network_calls("getent hosts pipefit.invalid || true", tmp_path)
    assert find_external_calls(trace) and r"\7pipefit\7invalid" in trace


@pytest.mark.parametrize(
    "address",
    [
        '{sa_family=AF_INET, sin_port=htons(443), sin_addr=inet_addr("192.0.2.1")}',
        '{sa_family=AF_INET6, sin6_port=htons(443), sin6_flowinfo=htonl(0), inet_pton(AF_INET6, "2001:db8::1", &a)}',
    ],
)
def test_an_external_address_in_a_trace_is_detected(address):
    assert find_external_calls(f"7 connect(3, {address}, 16) = -1 ENETUNREACH")
