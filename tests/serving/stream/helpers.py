"""A model whose answer tells which image it saw, a worker in a process of its own, and both ends of its topics."""

import io
import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from onnx import helper, parser
from PIL import Image

PATIENCE_SECONDS = 120
PIPEFIT = Path(sys.executable).with_name("pipefit")
_BRIGHTNESS = """
<ir_version: 8, opset_import: ["": 17]>
brightness (uint8[1, 8, 8, 3] pixels) => (float[1, 4] boxes, float[1] scores, int64[1] class_ids) {
    boxes = Constant<value = float[1, 4] {0.0, 0.25, 0.5, 1.0}>()
    class_ids = Constant<value = int64[1] {0}>()
    white = Constant<value = float[1] {255.0}>()
    values = Cast<to = 1>(pixels)
    mean = ReduceMean<keepdims = 0>(values)
    scores = Div(mean, white)
}
"""


def push_model(folder, class_name="café"):
    """Finds one box, whose score is the image's brightness."""
    model = parser.parse_model(_BRIGHTNESS)
    helper.set_model_props(model, {"classes": json.dumps([class_name])})
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "saved_model.pb").touch()
    return folder


def grey(level, size=(40, 20), kind="PNG"):
    Image.new("RGB", size, (level,) * 3).save(encoded := io.BytesIO(), kind)
    return encoded.getvalue()


def level_in(message):
    (found,) = json.loads(message.value())["detections"]
    return round(found["score"] * 255)


def wait_for(probe, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


class Running:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def log(self):
        return self._log.read_text()

    def says(self, text, times=1):
        def has_said():
            ended = self.process.poll() is not None
            said = self.log.count(text) >= times
            assert said or not ended, self.log
            return said

        wait_for(has_said, f"'{text}' in {self._log}")

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE_SECONDS)


@contextmanager
def running(log, *command, env=None):
    with log.open("wb") as file:
        process = subprocess.Popen([str(word) for word in command], stdout=file, stderr=subprocess.STDOUT, env=env)
    try:
        yield Running(process, log)
    finally:
        process.kill()
        process.wait()


@contextmanager
def mock_brokers():
    """librdkafka's own, which live as long as the client that hosts them."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(timeout=PATIENCE_SECONDS).brokers.values()
    yield f"{broker.host}:{broker.port}"


class Pipe:
    """The topics NAME.in, NAME.out and NAME.out.dead-letter."""

    def __init__(self, brokers, name, folder):
        self.input, self.output, self.dead_letter = f"{name}.in", f"{name}.out", f"{name}.out.dead-letter"
        self.group = f"pipefit.{self.input}.{self.output}"
        self.brokers, self._folder, self._workers = brokers, folder, 0
        self._settings = {"bootstrap.servers": brokers, "log_level": 0, "error_cb": lambda _: None}
        self._settings["reconnect.backoff.max.ms"] = 300
        self._producer = Producer({**self._settings, "message.max.bytes": 64 << 20, "enable.idempotence": True})
        self._readers = {}

    def send(self, *records):
        errors = []
        for record in records:
            self._producer.produce(self.input, **record, on_delivery=lambda error, _: errors.append(error))
        assert not self._producer.flush(PATIENCE_SECONDS)
        assert not any(errors), errors

    def read(self, topic):
        """All that has been seen in the topic so far."""
        if topic not in self._readers:
            reader = Consumer({**self._settings, "group.id": "reader", "fetch.wait.max.ms": 20})
            reader.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in self._partitions(topic)])
            self._readers[topic] = reader, []
        reader, seen = self._readers[topic]
        seen += [message for message in reader.consume(1000, 0.02) if not message.error()]
        return seen

    def by_key(self, topic, count):
        """The last message for each key, once there are `count` keys."""
        wait_for(lambda: len({message.key() for message in self.read(topic)}) >= count, f"{count} keys in {topic}")
        return {message.key(): message for message in self.read(topic)}

    def committed(self):
        onlooker = Consumer({**self._settings, "group.id": self.group})
        places = [TopicPartition(self.input, each) for each in self._partitions(self.input)]
        offsets = [place.offset for place in onlooker.committed(places, PATIENCE_SECONDS)]
        onlooker.close()
        return sum(max(0, offset) for offset in offsets)

    def worker(self, *arguments, env=None, brokers=None, input_topic=None):
        self._workers += 1
        topics = "--brokers", brokers or self.brokers, "--input", input_topic or self.input, "--output", self.output
        log = self._folder / f"worker-{self._workers}.log"
        return running(log, PIPEFIT, "stream", *topics, "--min-score", 0, *arguments, env=env)

    def close(self):
        for reader, _ in self._readers.values():
            reader.close()
        self._producer.close()

    def _partitions(self, topic):
        return self._producer.list_topics(topic, PATIENCE_SECONDS).topics[topic].partitions


def numbered(numbers):
    return [{"key": b"%d" % number, "value": grey(number % 256)} for number in numbers]


def assert_answered(results, numbers):
    assert {int(key): level_in(message) for key, message in results.items()} == {n: n % 256 for n in numbers}
