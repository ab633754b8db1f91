"""`pipefit stream` against Apache Kafka."""

import json
import os
import random
import signal
import sys
from contextlib import ExitStack, closing
from itertools import islice

import pytest

from tests.services.kafka import PASSWORD, USER, kafka_broker
from tests.services.kubernetes import _free_ports
from tests.serving.stream.helpers import (
    PATIENCE_SECONDS,
    PIPEFIT,
    Pipe,
    assert_answered,
    grey,
    level_in,
    numbered,
    push_model,
    running,
    wait_for,
)

pytestmark = pytest.mark.services
MI = 2**20
QUICK = os.environ | {
    "PIPEFIT_KAFKA_SESSION_TIMEOUT_MS": "4000",
    "PIPEFIT_KAFKA_HEARTBEAT_INTERVAL_MS": "300",
    "PIPEFIT_KAFKA_RECONNECT_BACKOFF_MAX_MS": "300",
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with kafka_broker(tmp_path_factory.mktemp("kafka")) as started:
        yield started


@pytest.fixture
def model(tmp_path):
    return push_model(tmp_path / "serving/7").parent


@pytest.fixture
def new_pipe(broker, tmp_path):
    with ExitStack() as pipes:

        def new_pipe(**settings):
            """A keyword is one of the pipe's topics, with its settings, or None to leave it uncreated."""
            pipe = pipes.enter_context(closing(Pipe(broker.plain, tmp_path.name, tmp_path)))
            for topic in ("input", "output", "dead_letter"):
                if (own := settings.get(topic, {})) is not None:
                    broker.create(getattr(pipe, topic), **own)
            return pipe

        yield new_pipe


def test_none_is_lost_to_kill_9_a_rebalance_or_a_broker_restart(broker, new_pipe, model):
    pipe, numbers = new_pipe(), range(2000)
    images = [grey(level, (600, 400)) for level in range(256)]  # Large enough that each blow finds work in hand.
    records = ({"key": b"%d" % number, "value": images[number % 256]} for number in numbers)

    def trickle_until_joined():
        pipe.send(*islice(trickle, 5))
        return "Assigned" in third.log

    pipe.send(*islice(records, 600), {"key": b"bad", "value": b"text"})
    with pipe.worker(model, env=QUICK) as first:
        pipe.by_key(pipe.output, 100)
        first.process.send_signal(signal.SIGKILL)
    assert pipe.committed() < 600
    with pipe.worker(model, env=QUICK) as second:
        second.says("Assigned")
        with pipe.worker(model, env=QUICK) as third:
            trickle = islice(records, 600)
            wait_for(trickle_until_joined, "the rebalance")
            second.says("Assigned", times=2)
            pipe.send(*records)
            pipe.by_key(pipe.output, 1300)
            broker.kill()
            wait_for(lambda: "Waiting for Kafka to take" in second.log + third.log, "results with no broker")
            broker.start()
            results = pipe.by_key(pipe.output, len(numbers))
            wait_for(lambda: pipe.committed() == len(numbers) + 1, "the commits")
            assert (second.stop(), third.stop()) == (0, 0)

    assert_answered(results, numbers)
    assert pipe.by_key(pipe.dead_letter, 1).keys() == {b"bad"}
    print(f"{len(pipe.read(pipe.output)) - len(numbers)} results came twice")


def test_sigterm_repeats_nothing_and_a_new_version_is_taken_up(new_pipe, model):
    pipe = new_pipe()
    image = grey(1, (600, 400))
    pipe.send(*({"key": b"%d" % n, "value": image} for n in range(400)))
    with pipe.worker(model, "--batch-size", 8) as worker:
        pipe.by_key(pipe.output, 1)
        assert worker.stop() == 0
    assert 0 < pipe.committed() < 400
    with pipe.worker(model) as worker:
        worker.says("Loaded")
        push_model(model / "8", "newer")
        (push_model(model / "9") / "model.onnx").write_text("broken")
        worker.says(f"Loaded {model / '8'}")
        pipe.send(*numbered([400]))
        last = json.loads(pipe.by_key(pipe.output, 401)[b"400"].value())
    assert (last["model_version"], last["detections"][0]["class_name"]) == ("8", "newer")
    assert len(pipe.read(pipe.output)) == 401


def test_what_is_too_large_for_a_topic_is_cut_down_and_blocks_nothing(new_pipe, model):
    pipe = new_pipe(
        input={"max_message_bytes": 32 * MI, "partitions": 1},
        output={"max_message_bytes": 2000, "partitions": 1},
        dead_letter={"max_message_bytes": 100_000},
    )
    pipe.send(
        {"key": b"junk", "value": bytes(20 * MI), "headers": [("trace", b"1")]},
        {"key": b"small junk", "value": bytes(50_000)},
        {"key": b"headers", "value": grey(1), "headers": [("trace", bytes(200_000))]},
        {"key": bytes(200_000), "value": grey(1)},
        {"key": b"100", "value": grey(100, (2000, 2000), "BMP")},
        *numbered(range(40)),  # Together, their results are over the output's limit.
    )
    with pipe.worker(model) as worker:
        worker.says("Assigned")
        results, dead = pipe.by_key(pipe.output, 41), pipe.by_key(pipe.dead_letter, 4)
        assert worker.stop() == 0

    assert_answered(results, [*range(40), 100])
    about = {key: dict(message.headers()) for key, message in dead.items()}
    assert {key: (headers["pipefit.offset"], headers.get("pipefit.left_out")) for key, headers in about.items()} == {
        b"junk": (b"0", b"value"),
        b"small junk": (b"1", None),
        b"headers": (b"2", b"value,headers"),
        None: (b"3", b"value,headers,key"),
    }
    assert about[b"junk"]["trace"] == b"1"
    assert pipe.committed() == 45


def test_no_key_for_a_compacted_output_blocks_nothing(new_pipe, model):
    pipe = new_pipe(input={"partitions": 1}, output={"cleanup_policy": "compact", "partitions": 1})
    pipe.send(*numbered(range(3)), {"value": grey(1)}, *numbered(range(3, 6)))
    with pipe.worker(model) as worker:
        worker.says("dead-letter")
        assert worker.stop() == 0
    assert_answered(pipe.by_key(pipe.output, 6), range(6))
    assert b"needs a key" in dict(pipe.by_key(pipe.dead_letter, 1)[None].headers())["pipefit.reason"]
    assert pipe.committed() == 7


def test_what_no_topic_takes_is_not_committed(new_pipe, model):
    pipe = new_pipe(output={"cleanup_policy": "compact"}, dead_letter={"cleanup_policy": "compact"})
    pipe.send({"value": grey(1)})
    with pipe.worker(model) as worker:
        assert worker.process.wait(PATIENCE_SECONDS) == 1
    assert "It must not be compacted" in worker.log
    assert pipe.committed() == 0


def test_a_missing_topic_is_named(new_pipe, model):
    pipe = new_pipe(dead_letter=None)
    with pipe.worker(model) as first, pipe.worker(model, input_topic="absent") as second:
        assert first.process.wait(PATIENCE_SECONDS) == second.process.wait(PATIENCE_SECONDS) == 1
    assert f"Cannot use the topic {pipe.dead_letter}: Unknown topic" in first.log
    assert "Cannot use the topic absent: Unknown topic" in second.log


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_backlog_larger_than_the_limit_stays_inside_it(new_pipe, model):
    pipe, noise = new_pipe(input={"partitions": 32}), random.Random(0).randbytes(900_000)
    pipe.send({"key": b"huge", "value": grey(1, (8000, 6000))})
    pipe.send(*({"key": b"%d" % n, "value": grey(1, kind="JPEG") + noise} for n in range(300)))
    with pipe.worker(model, "--memory", "256Mi") as worker:
        worker.says("Assigned")
        pipe.by_key(pipe.output, 300)
        reason = dict(pipe.by_key(pipe.dead_letter, 1)[b"huge"].headers())["pipefit.reason"]
        with open(f"/proc/{worker.process.pid}/status") as status:
            peak = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    print(f"peak {peak // MI}Mi")
    assert peak < 256 * MI
    assert b"memory" in reason


def test_tls_and_sasl(broker, new_pipe, model, tmp_path):
    pipe, file = new_pipe(), tmp_path / "kafka.properties"
    file.write_text(f"security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username={USER}\n")
    trusting = {"PIPEFIT_KAFKA_SSL_CA_LOCATION": str(broker.certificate)}
    pipe.send(*numbered([5]))

    def worker(password, **variables):
        variables = os.environ | variables | {"PIPEFIT_KAFKA_SASL_PASSWORD": password}
        return pipe.worker(model, "--config", file, brokers=broker.secure, env=variables)

    with worker(PASSWORD) as untrusting, worker(f"{PASSWORD}?", **trusting) as mistaken:
        assert untrusting.process.wait(PATIENCE_SECONDS) == mistaken.process.wait(PATIENCE_SECONDS) == 1
    with worker(PASSWORD, **trusting, PIPEFIT_KAFKA_DEBUG="all") as admitted:
        admitted.says("Assigned")
        assert level_in(pipe.by_key(pipe.output, 1)[b"5"]) == 5
        assert admitted.stop() == 0
    assert "certificate verify failed" in untrusting.log
    assert "Invalid username or password" in mistaken.log
    assert "sasl.password" in admitted.log
    assert PASSWORD not in untrusting.log + mistaken.log + admitted.log


def test_an_endpoint_that_goes_down_costs_no_message(new_pipe, model, tmp_path):
    pipe, (port,) = new_pipe(), _free_ports(1)
    serve = tmp_path / "server.log", PIPEFIT, "serve", model, "--port", port
    pipe.send(*numbered(range(50)), {"key": b"bad", "value": b"text"})
    with ExitStack() as stack:
        with running(*serve) as server:
            server.says("Ready")
            worker = stack.enter_context(pipe.worker("--endpoint", f"http://127.0.0.1:{port}"))
            wait_for(lambda: pipe.committed() == 51, "the commits")
        pipe.send(*numbered(range(50, 100)))
        worker.says("Connection refused")
        assert pipe.committed() == 51
        with running(*serve):
            assert_answered(pipe.by_key(pipe.output, 100), range(100))
            assert worker.stop() == 0
    assert "Stopped: 100 results, 1 dead letters." in worker.log
    assert pipe.by_key(pipe.dead_letter, 1).keys() == {b"bad"}
