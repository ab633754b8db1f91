"""A real Apache Kafka broker on loopback, in KRaft mode, from the jars on Maven Central."""

import os
import shutil
import subprocess
import tempfile
import uuid
from base64 import urlsafe_b64encode
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka.admin import AdminClient, NewTopic

from tests.services.kubernetes import _free_ports
from tests.serving.stream.helpers import PATIENCE_SECONDS, running

VERSION = "4.4.0"
USER, PASSWORD = "worker", "not=a#real:password"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pipefit-services"
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion><groupId>pipefit</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>"""


def _jars():
    if not (jars := CACHE / f"kafka-{VERSION}").exists():
        assert shutil.which("mvn"), "mvn (Maven 3.10, with Java 25) is not on PATH"
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            Path(folder, "pom.xml").write_text(_POM)
            subprocess.run(["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies"], cwd=folder, check=True)
            Path(folder, "target/dependency").rename(jars)
    return jars


class Broker:
    """`plain` is open to all. `secure` wants TLS under `certificate`, and USER's PASSWORD."""

    def __init__(self, folder):
        self.plain, self.secure, controller = (f"127.0.0.1:{port}" for port in _free_ports(3))
        self.certificate, self._folder, self._running = folder / "broker.crt", folder, ExitStack()
        self._java = "java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{_jars()}/*"
        self._settings = folder / "server.properties"
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        files = "-keyout broker.key -out broker.crt"
        subprocess.run(["openssl", *request.split(), *files.split()], cwd=folder, check=True, capture_output=True)
        (folder / "broker.pem").write_text((folder / "broker.key").read_text() + self.certificate.read_text())
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        listeners = f"PLAINTEXT://{self.plain},SASL_SSL://{self.secure},CONTROLLER://{controller}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "log.dirs": folder / "data",
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }
        self._settings.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        cluster_id = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        formatting = "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "--config", self._settings
        subprocess.run([*self._java, *formatting], check=True, capture_output=True)

    def start(self):
        server = running(self._folder / "broker.log", *self._java, "kafka.Kafka", self._settings)
        self._running.enter_context(server).says("Kafka Server started")

    def kill(self):
        self._running.close()

    def create(self, topic, partitions=4, **settings):
        admin = AdminClient({"bootstrap.servers": self.plain})
        config = {key.replace("_", "."): str(value) for key, value in settings.items()}
        admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result(PATIENCE_SECONDS)


@contextmanager
def kafka_broker(folder):
    broker = Broker(folder)
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
