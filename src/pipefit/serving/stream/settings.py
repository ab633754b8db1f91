"""librdkafka's settings: ours, then a properties file, then PIPEFIT_KAFKA_* variables. No message repeats a value."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipefit.errors import UserError

PREFIX = "PIPEFIT_KAFKA_"
MAX_FILE_BYTES = 1 << 20
PREFETCH_BYTES = 8 << 20
_COMMON_DEFAULTS = {
    "client.id": "pipefit",
    "enable.metrics.push": "false",  # By default, librdkafka sends client telemetry to a broker that subscribes to it.
}
_DEFAULTS = {
    "consumer": {
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": "1000",
        "queued.max.messages.kbytes": str(PREFETCH_BYTES >> 10),
        "fetch.queue.backoff.ms": "20",  # By default, a full queue stops fetching for a second.
    },
    "producer": {
        "enable.idempotence": "true",
        "message.timeout.ms": "0",  # Outlasts any outage of the brokers.
        "message.max.bytes": str(64 << 20),  # The topic's own limit decides.
        "partitioner": "murmur2_random",  # Sends a key where Java's producer does.
    },
}
# An offset is stored once its result is delivered, and librdkafka commits only what is stored.
_FIXED = {
    "consumer": {"enable.auto.offset.store": "false", "enable.auto.commit": "true"},
    "producer": {"acks": "all", "request.required.acks": "all"},
}
_LINE = re.compile(r"([a-z][a-z0-9._]{1,63})\s*[=:]\s*(.*)")
_FROM_KUBERNETES = re.compile(r"PORT($|_)|SERVICE_")  # What a Service named pipefit-kafka puts in every pod.


@dataclass(frozen=True, repr=False)
class Settings:
    consumer: dict[str, str]
    producer: dict[str, str]


def kafka_settings(
    file: Path | None, environment: Mapping[str, str], brokers: str | None, group: str | None, default_group: str
) -> Settings:
    sides = {side: {**_COMMON_DEFAULTS, **_DEFAULTS[side], **_FIXED[side]} for side in _DEFAULTS}
    sides["consumer"]["group.id"] = default_group
    given = [*(_from_file(file) if file else ()), *_from_environment(environment)]
    given += [(flag, key, value) for flag, key, value in [("--brokers", "bootstrap.servers", brokers)] if value]
    # A setting for one side beats one for both, wherever it stands.
    for place, key, value in sorted(given, key=lambda setting: setting[1].partition(".")[0] in sides):
        side, _, rest = key.partition(".")
        for name, setting in [(side, rest)] if side in sides else [(name, key) for name in sides]:
            _check(place, setting, value)
            sides[name][setting] = value
    if group:
        sides["consumer"]["group.id"] = group
    if not all(settings.get("bootstrap.servers") for settings in sides.values()):
        raise UserError("No brokers are named. Give --brokers HOST:PORT, or bootstrap.servers in the --config file.")
    return Settings(**sides)


def _check(place: str, key: str, value: str) -> None:
    fixed = {**_FIXED["consumer"], **_FIXED["producer"], "transactional.id": None, "delivery.report.only.error": None}
    if key in fixed and value.lower().replace("-1", "all") != fixed[key]:
        raise UserError(f"{place}: the worker sets {key} itself, so that no message is lost. Remove it.")
    if key == "bootstrap.servers" and "@" in value:
        raise UserError(f"{place}: brokers are HOST:PORT. Put a login in sasl.username and sasl.password.")


def _from_file(file: Path) -> Iterator[tuple[str, str, str]]:
    try:
        with file.expanduser().open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{file} is over {MAX_FILE_BYTES >> 20} MiB, so it is not a file of settings.")
    for number, raw in enumerate(re.split(r"\r\n?|\n", data.decode(json.detect_encoding(data), "replace")), start=1):
        line, place = raw.strip(), f"{file}:{number}"
        if not line or line.startswith(("#", "!")):
            continue
        if not (found := _LINE.fullmatch(line)):
            raise UserError(f"{place}: expected a librdkafka setting on one line, as in security.protocol=SASL_SSL.")
        if "\ufffd" in line:
            raise UserError(f"{place}: this line is not UTF-8. Save the file as UTF-8.")
        if re.fullmatch(r"(['\"]).*\1", found[2]):
            raise UserError(f"{place}: remove the quotes. If they belong to the value, give it as a {PREFIX} variable.")
        yield place, found[1], found[2]


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    for variable, value in sorted(environment.items()):
        name = variable.removeprefix(PREFIX)
        if variable.startswith(PREFIX) and value.strip() and not _FROM_KUBERNETES.match(name):
            key = name.lower().replace("_", ".").replace("..", "_")
            yield variable, key, value.strip("\r\n")  # A secret made from a file often ends in a line break.
