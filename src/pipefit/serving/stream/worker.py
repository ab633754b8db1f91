"""The loop: take a batch, predict, deliver, and only then let its offsets be committed."""

import json
import time
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from pipefit.serving.stream.clients import Client, Topics
from pipefit.serving.stream.delivery import Courier, Received, Reply
from pipefit.serving.stream.models import Model, Outcome
from pipefit.serving.stream.settings import Settings
from pipefit.serving.stream.waiting import Stop, Stopped, log, warn_now_and_then
from pipefit.serving.wire import as_json

BATCH_BYTES = 4 << 20
REPORT_SECONDS = 60


class Worker:
    def __init__(self, settings: Settings, topics: Topics, stop: Stop, batch_size: int, min_score: float) -> None:
        self._topics, self._stop, self._batch_size, self._min_score = topics, stop, batch_size, min_score
        self._group = settings.consumer["group.id"]
        self._consumer, self._producer = Client(Consumer, settings.consumer), Client(Producer, settings.producer)
        self._courier = Courier(self._producer, topics)
        self._batch: list[Received] = []
        self._results = self._dead_letters = 0

    def check_topics(self) -> None:
        self._consumer.check_topic(self._topics.input, "--input", self._stop)
        self._producer.check_topic(self._topics.output, "--output", self._stop)
        self._producer.check_topic(self._topics.dead_letter, "--dead-letter", self._stop)

    def run(self, model: Model) -> None:
        self._consumer.kafka.subscribe([self._topics.input], on_assign=self._assigned, on_revoke=self._revoked)
        log.info("Joining the group %s. Results go to %s.", self._group, self._topics.output)
        reported = time.monotonic()
        try:
            with suppress(Stopped):
                while not self._stop.is_asked:
                    model.refresh()
                    self._gather()
                    if self._batch:
                        self._finish(self._courier.deliver(self._replies(model)))
                        if time.monotonic() - reported > REPORT_SECONDS:
                            reported = time.monotonic()
                            self._report("So far")
        finally:
            self._consumer.kafka.close()  # Commits what is stored, and hands the partitions on at once.
            self._report("Stopped")

    def _gather(self) -> None:
        """Takes what has arrived, and never waits to fill a batch."""
        size = 0
        while len(self._batch) < self._batch_size and size < BATCH_BYTES:
            message = self._consumer.kafka.poll(0 if self._batch else 0.2)
            if message is None:
                break
            if error := message.error():
                self._consumer.report(error)
                break
            self._batch.append(received := _received(message))
            size += sum(len(part or b"") for part in (received.key, received.value, *(v for _, v in received.headers)))
        self._producer.kafka.poll(0)  # Or its errors and remarks would pile up while the topic is quiet.
        self._consumer.raise_if_failed()
        self._producer.raise_if_failed()

    def _assigned(self, _: Any, partitions: list[TopicPartition]) -> None:
        numbers = ", ".join(str(each.partition) for each in partitions) or "none"
        log.info("Assigned partitions of %s: %s.", self._topics.input, numbers)

    def _revoked(self, _: Any, partitions: list[TopicPartition]) -> None:
        """Their next owner starts at the committed offset, and so gets these."""
        gone = {each.partition for each in partitions}
        self._batch[:] = [message for message in self._batch if message.partition not in gone]

    def _replies(self, model: Model) -> list[Reply]:
        images = {index: each.value for index, each in enumerate(self._batch) if each.value and not each.fault}
        outcomes = dict(zip(images, model.predict(list(images.values())), strict=True))
        return [self._reply(message, outcomes.get(index)) for index, message in enumerate(self._batch)]

    def _reply(self, message: Received, outcome: Outcome | None) -> Reply:
        if outcome is None:
            if message.value is None and message.key is not None and not message.fault:
                return Reply(message)  # A tombstone, which in a compacted output deletes the key's result too.
            return Reply(message, reason=message.fault or "The message is empty.")
        if isinstance(outcome, str):
            return Reply(message, reason=outcome)
        result, version = outcome
        content = {**as_json(result, self._min_score), "model_version": version, "source": message.source}
        return Reply(message, json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode())

    def _finish(self, delivered: list[Reply]) -> None:
        following = {message.partition: message.offset + 1 for message in self._batch}
        for partition, offset in following.items():
            with suppress(KafkaException):  # The partition has gone to another worker, which does these again.
                self._consumer.kafka.store_offsets(offsets=[TopicPartition(self._topics.input, partition, offset)])
        self._batch.clear()
        dead = [reply for reply in delivered if reply.reason]
        self._results += len(delivered) - len(dead)
        self._dead_letters += len(dead)
        if dead:
            where = f"Offset {dead[0].to.offset} of partition {dead[0].to.partition}"
            warn_now_and_then("dead letter", f"{where} went to {self._topics.dead_letter}, where a header says why.")

    def _report(self, when: str) -> None:
        log.info("%s: %d results, %d dead letters.", when, self._results, self._dead_letters)


def _received(message: Any) -> Received:
    parts = message.topic(), message.partition(), message.offset(), message.key(), message.value()
    try:
        return Received(*parts, headers=message.headers() or ())
    except (UnicodeDecodeError, SystemError):  # The binding reports the first as the second.
        return Received(*parts, headers=(), fault="The name of a header is not UTF-8, so the headers are left out.")
