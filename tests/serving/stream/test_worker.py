"""The whole command against librdkafka's mock brokers. tests/services/test_kafka.py has a real one."""

import json
from contextlib import closing

import pytest

from tests.cluster.helpers import pipefit
from tests.serving.stream.helpers import Pipe, grey, level_in, mock_brokers, push_model


@pytest.fixture
def pipe(tmp_path):
    with mock_brokers() as brokers, closing(Pipe(brokers, "photos", tmp_path)) as pipe:
        yield pipe


def test_results_dead_letters_and_tombstones(pipe, tmp_path):
    headers = [("trace", b"\x00\xff"), ("trace", b"again"), ("empty", None)]
    pipe.send(
        {"key": b"text", "value": b"not an image", "headers": headers, "partition": 0},
        {"key": b"good", "value": grey(200), "headers": headers, "partition": 0},
        {"key": b"cut", "value": grey(9, kind="JPEG")[:-20]},
        {"key": b"empty", "value": b""},
        {"key": b"gone", "value": None, "partition": 1},
        {"key": None, "value": None, "partition": 1},
        {"key": None, "value": grey(7), "partition": 1},
    )
    with pipe.worker(push_model(tmp_path / "serving/7").parent) as worker:
        worker.says("Assigned")
        results, dead = pipe.by_key(pipe.output, 3), pipe.by_key(pipe.dead_letter, 4)
        assert worker.stop() == 0

    assert json.loads(results[b"good"].value()) == {
        "width": 40,
        "height": 20,
        "detections": [{"class_name": "café", "score": 0.7843, "box": [0, 5, 20, 20]}],
        "model_version": "7",
        "source": {"topic": "photos.in", "partition": 0, "offset": 1},
    }
    assert results[b"good"].headers() == headers
    assert results[b"gone"].value() is None
    assert level_in(results[None]) == 7
    assert dead.keys() == {b"text", b"cut", b"empty", None}
    assert dead[b"text"].value() == b"not an image"
    assert dead[b"text"].headers() == [
        *headers,
        ("pipefit.reason", b"The image cannot be decoded: its 12 bytes are in no known format, starting b'not an i'."),
        ("pipefit.topic", b"photos.in"),
        ("pipefit.partition", b"0"),
        ("pipefit.offset", b"0"),
    ]
    assert "Stopped: 3 results, 4 dead letters." in worker.log
    assert pipe.committed() == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "b"], "either MODEL_DIR or --endpoint"),
        (["model", "--output", "b", "--endpoint", "http://127.0.0.1:1"], "either MODEL_DIR or --endpoint"),
        (["model", "--output", "a"], "three different topics"),
        (["model", "--output", "b", "--dead-letter", "a"], "three different topics"),
        (["model", "--output", "^b.*"], "not a Kafka topic's name"),
        (["model", "--output", "b"], "No brokers are named"),
    ],
)
def test_mistakes_on_the_command_line(arguments, message):
    result = pipefit("stream", "--input", "a", *arguments)
    assert result.exit_code
    assert message in result.output
