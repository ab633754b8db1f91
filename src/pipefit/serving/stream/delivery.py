"""Sends what each message became, and returns only when the brokers hold all of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from pipefit.errors import UserError
from pipefit.serving.stream.clients import Client, Topics
from pipefit.serving.stream.waiting import warn_now_and_then

MAX_REASON = 500
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
# The second is for a sound record in a batch with an invalid one, such as one with no key for a compacted topic.
_INVALID = (KafkaError.INVALID_RECORD, KafkaError._INVALID_DIFFERENT_RECORD)

Headers = Sequence[tuple[str, bytes | None]]


@dataclass(frozen=True)
class Received:
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    fault: str = ""  # What is wrong with the message itself, apart from its image.

    @property
    def source(self) -> dict[str, Any]:
        return {"topic": self.topic, "partition": self.partition, "offset": self.offset}


@dataclass(frozen=True)
class Reply:
    """A result for the output topic, or with a `reason`, a dead letter."""

    to: Received
    result: bytes | None = None
    reason: str = ""
    left_out: tuple[str, ...] = ()

    def record(self, topics: Topics) -> dict[str, Any]:
        if not self.reason:
            return {"topic": topics.output, "key": self.to.key, "value": self.result, "headers": list(self.to.headers)}
        about = {"reason": self.reason[:MAX_REASON], **self.to.source}
        about |= {"left_out": ",".join(self.left_out)} if self.left_out else {}
        own = [(f"pipefit.{name}", str(value).encode(errors="replace")) for name, value in about.items()]
        kept = {"key": self.to.key, "value": self.to.value, "headers": list(self.to.headers)}
        kept |= dict.fromkeys(self.left_out)
        return {"topic": topics.dead_letter, **kept, "headers": [*(kept["headers"] or []), *own]}

    def smaller(self) -> "Reply | None":
        """What to send when this is too large. A dead letter says where the original is, so it can do without it."""
        if not self.reason:
            return Reply(self.to, reason="The result, with the key and headers, is too large for the output topic.")
        parts = ("value", "headers", "key")[: len(self.left_out) + 1]
        return replace(self, left_out=parts) if parts != self.left_out else None


class Courier:
    def __init__(self, producer: Client, topics: Topics) -> None:
        self._producer, self._topics = producer, topics

    def deliver(self, replies: Sequence[Reply]) -> list[Reply]:
        """Gives the replies as they were finally delivered."""
        # The brokers refuse a whole batch for one record or for its size, so each of those is first tried alone.
        refused, delivered = self._send(replies), []
        overtaken: set[bytes | None] = set()
        for index, reply in enumerate(replies):
            if index in refused or reply.to.key in overtaken:  # So that a key's last result still comes last.
                overtaken |= {reply.to.key} - {None}
                reply = self._deliver_alone(reply)
            delivered.append(reply)
        return delivered

    def _deliver_alone(self, reply: Reply) -> Reply:
        while failure := self._send([reply]).get(0):
            if failure.code() in _INVALID and reply.reason:
                raise UserError(f"{self._topics.dead_letter} finds a dead letter invalid. It must not be compacted.")
            if failure.code() in _INVALID:
                reply = Reply(reply.to, reason="The output topic refuses the result. A compacted one needs a key.")
            elif smaller := reply.smaller():
                reply = smaller
            else:
                raise UserError(f"{self._topics.dead_letter} refuses even a bare reason. Raise its max.message.bytes.")
        return reply

    def _send(self, replies: Sequence[Reply]) -> dict[int, KafkaError]:
        """Gives, by position, the refusals that may be a record's own fault."""
        errors: dict[int, KafkaError | None] = {}

        def note(index: int, error: KafkaError | None, _: object = None) -> None:
            errors[index] = error

        records = [reply.record(self._topics) for reply in replies]
        for index, record in enumerate(records):
            try:
                self._produce(record, partial(note, index))
            except KafkaException as error:
                note(index, error.args[0])
        self._flush()
        for index, record in enumerate(records):
            if (failure := errors[index]) and failure.code() not in _TOO_LARGE + _INVALID:
                raise UserError(
                    f"Cannot deliver to {record['topic']}: {failure.str()}. "
                    "The batch is not committed, and is read again once you have fixed that."
                )
        return {index: failure for index, failure in errors.items() if failure}

    def _produce(self, record: dict[str, Any], on_delivery: Any) -> None:
        try:
            self._producer.kafka.produce(**record, on_delivery=on_delivery)
        except BufferError:
            self._flush()
            self._producer.kafka.produce(**record, on_delivery=on_delivery)

    def _flush(self) -> None:
        seconds = 0
        while waiting := self._producer.kafka.flush(1):
            self._producer.raise_if_failed()
            if (seconds := seconds + 1) >= 5:
                warn_now_and_then("delivery", f"Waiting for Kafka to take {waiting} messages, after {seconds} s.")
