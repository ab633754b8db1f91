"""Opens the Kafka clients, checks the topics, and puts librdkafka's complaints in the log."""

import logging
import re
import time
from dataclasses import astuple, dataclass
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from pipefit.errors import UserError
from pipefit.serving.stream.waiting import Stop, log, warn_now_and_then

CONNECT_SECONDS = 20
_REFUSALS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


@dataclass(frozen=True)
class Topics:
    input: str
    output: str
    dead_letter: str

    def __post_init__(self) -> None:
        for name in astuple(self):
            if not re.fullmatch(r"[\w.-]{1,249}", name, re.ASCII):
                raise UserError(f"'{name}' is not a Kafka topic's name. Use letters, digits, '.', '_' or '-'.")
        if len(set(astuple(self))) < 3:
            raise UserError("--input, --output and --dead-letter must be three different topics.")


class Client:
    """A consumer or a producer, as `kafka`, with what went wrong behind it."""

    def __init__(self, kind: type[Consumer] | type[Producer], settings: dict[str, str]) -> None:
        self._brokers = settings["bootstrap.servers"]
        self._last_error: KafkaError | None = None
        self._fatal: KafkaError | None = None
        remarks = log.getChild("kafka")
        remarks.addFilter(_is_news)
        remarks.setLevel(logging.DEBUG if "debug" in settings else logging.WARNING)
        try:
            self.kafka: Any = kind({**settings, "error_cb": self.report, "logger": remarks})
        except KafkaException as error:
            raise UserError(f"Kafka's client refuses its settings: {error.args[0].str()}") from None
        except (TypeError, ValueError) as error:  # For the settings that only Python code can give.
            raise UserError(f"Kafka's client refuses its settings: {error}") from None

    def report(self, error: KafkaError) -> None:
        if error.fatal() or error.code() in _REFUSALS:
            self._fatal = error
        elif error.code() not in (KafkaError._PARTITION_EOF, KafkaError._ALL_BROKERS_DOWN):  # Neither names a cause.
            self._last_error = error
            warn_now_and_then(error.code(), f"Kafka: {error.str()}")

    def raise_if_failed(self) -> None:
        if self._fatal:
            raise UserError(f"Kafka: {self._fatal.str()}. What was not delivered is not committed, and is read again.")

    def check_topic(self, name: str, flag: str, stop: Stop) -> None:
        for _ in range(15):  # A broker that creates topics on demand takes a moment over it.
            problem = self._ask_about(name, stop).error
            if problem is None or problem.code() == KafkaError.LEADER_NOT_AVAILABLE:
                return
            stop.pause(0.2)
        is_missing = problem.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
        remedy = f"Create it, or name another with {flag}." if is_missing else "Check its name and its ACLs."
        raise UserError(f"Cannot use the topic {name}: {problem.str().removeprefix('Broker: ')}. {remedy}")

    def _ask_about(self, topic: str, stop: Stop) -> Any:
        deadline = time.monotonic() + CONNECT_SECONDS
        while time.monotonic() < deadline:
            try:
                return self.kafka.list_topics(topic, timeout=2).topics[topic]
            except KafkaException:
                self.kafka.poll(0)  # Hears why. A consumer has not subscribed yet, so no message is passed over.
            if self._last_error and self._last_error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
                break
            stop.pause(0.1)
        cause = self._last_error.str() if self._last_error else f"no answer in {CONNECT_SECONDS} s"
        raise UserError(f"Cannot connect to Kafka at {self._brokers}: {cause}\nCheck --brokers and the settings.")


def _is_news(record: logging.LogRecord) -> bool:
    """Failures also come as errors, and both clients are given all settings."""
    text = record.getMessage()
    return not (text.startswith("FAIL ") or "property and will be ignored by this" in text)
