"""Idle and slow clients cannot block the probes, fill the log, or keep their connections."""

import http.client
import socket
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
import requests
import tritonclient.grpc

from pipefit.serving.wire import LIVE_PATH, READY_PATH
from tests.serving.server.helpers import push, saved, serving

FILE_LIMIT = 128
SET_FILE_LIMIT = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({FILE_LIMIT}, {FILE_LIMIT}))"
UPLOAD_HEADER = b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: 5000\r\n\r\n"
HTTP_PAYLOADS = {
    "no data": b"",
    "partial header": b"GET /v2 HTTP/1.1\r\nHost: a",
    "idle keep-alive": b"GET /v2 HTTP/1.1\r\nHost: a\r\n\r\n",
    "partial body": UPLOAD_HEADER + b"a",
    "partial rejected body": UPLOAD_HEADER.replace(b"predict", b"unknown") + b"a",
}
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HTTP2_HANDSHAKE = HTTP2_PREFACE + bytes.fromhex("000000 04 00 00000000 000000 04 01 00000000")  # SETTINGS and its ACK.
GRPC_PAYLOADS = {
    "no data": b"",
    "partial preface": HTTP2_PREFACE[:10],
    "idle after handshake": HTTP2_HANDSHAKE,
    "partial frame": HTTP2_HANDSHAKE + bytes.fromhex("0000ff 01 04 00000001 83"),
}
TIMEOUT_SECONDS = 15


@contextmanager
def start_server(directory):
    with serving(push(directory / "1"), "--grpc-port", 0, prelude=SET_FILE_LIMIT) as server:
        server.grpc_port = int(server.logged(r"gRPC on 127.0.0.1:(\d+)")[1])
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("serving")) as started:
        yield started


def open_connection(stack, port, payload):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS))
    with suppress(ConnectionError):
        connection.sendall(payload)
    return connection


def assert_responsive(server):
    for path in (LIVE_PATH, READY_PATH):
        assert requests.get(server.url + path, timeout=TIMEOUT_SECONDS).ok


@pytest.mark.parametrize("name", HTTP_PAYLOADS)
def test_probes_answer_while_http_connections_exceed_the_file_limit(server, name):
    with ExitStack() as stack:
        for _ in range(2):
            for _ in range(FILE_LIMIT + 12):
                open_connection(stack, server.port, HTTP_PAYLOADS[name])
            assert_responsive(server)
        assert psutil.Process(server.process.pid).num_fds() < FILE_LIMIT
    assert len(server.log.read_text().splitlines()) < 20


def test_probes_and_open_channels_answer_while_grpc_connections_exceed_the_file_limit(server):
    with ExitStack() as stack:
        client = stack.enter_context(tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{server.grpc_port}"))
        assert client.is_server_live()
        for payload in list(GRPC_PAYLOADS.values()) * FILE_LIMIT:
            open_connection(stack, server.grpc_port, payload)
        assert_responsive(server)
        assert client.is_server_live(client_timeout=TIMEOUT_SECONDS)
    assert len(server.log.read_text().splitlines()) < 20


def test_invalid_requests_do_not_fill_the_log(server):
    for _ in range(100):
        with ExitStack() as stack:
            assert b" 400 " in open_connection(stack, server.port, b"GET / HTTP/1.1\r\nno colon\r\n\r\n").recv(100)
    assert 1 <= server.log.read_text().count("not valid HTTP") <= 2


@pytest.mark.services
def test_idle_and_slow_connections_are_closed_and_a_steady_upload_is_not(tmp_path):
    with start_server(tmp_path) as server, ExitStack() as stack:
        clients = {name: open_connection(stack, server.port, data) for name, data in HTTP_PAYLOADS.items()}
        clients |= {
            f"gRPC {name}": open_connection(stack, server.grpc_port, data) for name, data in GRPC_PAYLOADS.items()
        }
        slow_senders = {
            "slow header": open_connection(stack, server.port, HTTP_PAYLOADS["partial header"]),
            "slow body": open_connection(stack, server.port, UPLOAD_HEADER),
        }
        clients |= slow_senders
        clients["not reading"] = open_connection(stack, server.port, b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n" * 2000)
        names_by_port = {client.getsockname()[1]: name for name, client in clients.items()}

        def list_open_clients():
            sockets = [each for each in psutil.net_connections() if each.pid == server.process.pid and each.raddr]
            return [names_by_port[each.raddr.port] for each in sockets if each.raddr.port in names_by_port]

        channel = stack.enter_context(tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{server.grpc_port}"))
        assert channel.is_server_live()
        chunk, second_count = bytes(4096), 30
        upload = http.client.HTTPConnection("127.0.0.1", server.port)
        upload.request("POST", "/predict", saved(), {"Content-Length": len(saved()) + second_count * len(chunk)})
        for _ in range(second_count):
            time.sleep(1)
            upload.send(chunk)
            for connection in slow_senders.values():
                with suppress(ConnectionError):
                    connection.send(b"a")
        assert upload.getresponse().status == 200
        assert list_open_clients() == []
        assert channel.is_server_live()  # It reconnects.
        assert b" 408 " in clients["partial body"].recv(100)
        assert "Traceback" not in server.log.read_text()
