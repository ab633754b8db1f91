import random

import pytest
from confluent_kafka import Producer

from pipefit.errors import UserError
from pipefit.serving.stream.clients import Client
from pipefit.serving.stream.settings import kafka_settings

FILE = """\
# Zugänge
bootstrap.servers = 127.0.0.1:1
consumer.client.id=reader
client.id: mine

sasl.password=a=b#c:é\\d
"""


@pytest.fixture
def read(tmp_path):
    def read(text, environment=None, brokers=None, group=None):
        (file := tmp_path / "kafka.properties").write_bytes(text if isinstance(text, bytes) else text.encode())
        return kafka_settings(file, environment or {}, brokers, group, "usual")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", " \r\n", "\r"])
def test_a_file_as_editors_save_it(read, encoding, ending):
    settings = read(FILE.replace("\n", ending).encode(encoding))
    assert settings.producer["sasl.password"] == settings.consumer["sasl.password"] == "a=b#c:é\\d"
    assert (settings.consumer["client.id"], settings.producer["client.id"]) == ("reader", "mine")
    assert (settings.consumer["group.id"], settings.producer["bootstrap.servers"]) == ("usual", "127.0.0.1:1")


def test_variables_beat_the_file_and_options_beat_both(read):
    environment = {
        "PIPEFIT_KAFKA_SASL_PASSWORD": "other\n",
        "PIPEFIT_KAFKA_GROUP_ID": "theirs",
        "PIPEFIT_KAFKA_PRODUCER_LOG__LEVEL": "3",
        "PIPEFIT_KAFKA_SERVICE_HOST": "from Kubernetes",
    }
    settings = read(FILE, environment, "127.0.0.1:2", "ours")
    assert settings.producer.items() >= {"sasl.password": "other", "log_level": "3"}.items()
    assert settings.consumer.items() >= {"bootstrap.servers": "127.0.0.1:2", "group.id": "ours"}.items()
    assert not {"service.host", "log_level"} & settings.consumer.keys()


@pytest.mark.parametrize("line", ["acks=0", "enable.auto.offset.store=true", "producer.transactional.id=a"])
def test_settings_that_could_lose_a_message_are_refused(read, line):
    with pytest.raises(UserError, match=r"kafka.properties:7: the worker sets"):
        read(FILE + line)
    assert read(FILE + "acks=-1")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hunter2", ":7: expected"),
        ("MIIEvhunter2==", ":7: expected"),
        ("sasl.password hunter2", ":7: expected"),
        ('sasl.password="hunter2"', ":7: remove the quotes"),
        ("sasl.passwort=hunter2", 'No such configuration property: "sasl.passwort"'),
        ("bootstrap.servers=me:hunter2@127.0.0.1:1", ":7: brokers are HOST:PORT"),
        ('sasl.jaas.config=PlainLoginModule required password="hunter2";', "JAAS configuration is not supported"),
    ],
)
def test_no_refusal_repeats_a_secret(read, line, message):
    with pytest.raises(UserError, match=message) as refusal:
        Client(Producer, read(FILE + line).producer)
    assert "hunter2" not in str(refusal.value)


def test_any_value_comes_through_as_written(read):
    rng = random.Random(8)
    for _ in range(100):
        value = "x" + "".join(rng.choices("a =:#!\\\"'$é\u2028", k=rng.randrange(12))).rstrip()
        assert read(f"{FILE}sasl.password={value}\n").consumer["sasl.password"] == value
