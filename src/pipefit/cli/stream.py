"""pipefit stream"""

from pathlib import Path

import click

from pipefit.cli._options import memory_option, min_score_option, name_option


@click.command(context_settings={"show_default": True})
@click.argument("model_dir", required=False)
@click.option("--brokers", metavar="B", help="HOST:PORT, or several with commas.")
@click.option("--input", "source", metavar="TOPIC", required=True, help="Each message's value is an image file.")
@click.option("--output", metavar="TOPIC", required=True, help="Gets JSON for each image, with its key and headers.")
@click.option("--dead-letter", metavar="TOPIC", help="Gets each bad message.  [default: OUTPUT.dead-letter]")
@click.option("--group", metavar="NAME", help="Workers in a group share the input.  [default: pipefit.INPUT.OUTPUT]")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="librdkafka's settings, as key=value lines. Variables such as PIPEFIT_KAFKA_SASL_PASSWORD are laid over them.",
)
@click.option("--endpoint", metavar="URL", help="Predict on this Open Inference server, in place of MODEL_DIR.")
@name_option
@min_score_option
@click.option("--batch-size", type=click.IntRange(1, 1000), default=64, metavar="N", help="The most messages in hand.")
@memory_option
def command(
    model_dir: str | None,
    brokers: str | None,
    source: str,
    output: str,
    dead_letter: str | None,
    group: str | None,
    config: Path | None,
    endpoint: str | None,
    name: str,
    min_score: float,
    batch_size: int,
    memory: str | None,
) -> None:
    """Read images from one Kafka topic, and write detections to another.

    MODEL_DIR is one version, or the serving folder, whose newest version is then followed. It may be in a bucket.
    A message is committed only once its result is delivered, so none is lost. After a crash, some come twice.
    """
    import logging
    import os
    from contextlib import suppress

    from pipefit.errors import needing_extra

    if bool(model_dir) == bool(endpoint):
        raise click.UsageError("Give either MODEL_DIR or --endpoint.")
    if endpoint and memory:
        raise click.UsageError("--memory is for a model in this process. With --endpoint, give it to the server.")
    is_name_given = click.get_current_context().get_parameter_source("name") != click.core.ParameterSource.DEFAULT
    if is_name_given and (not endpoint or "/v2/models/" in endpoint):
        raise click.UsageError("--name selects the model on an --endpoint whose URL names none. Remove --name.")
    for option, value in {"--brokers": brokers, "--group": group, "--dead-letter": dead_letter}.items():
        if value == "":  # Usually an unset shell variable. With the default group, the whole topic would be read again.
            raise click.BadParameter("it is empty. Give a value, or omit the option.", param_hint=option)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with needing_extra("kafka"):
        if model_dir:
            import onnxruntime  # noqa: F401

        from pipefit.resources import parse_memory
        from pipefit.serving.server.watcher import exit_if_loading
        from pipefit.serving.stream.clients import Topics
        from pipefit.serving.stream.models import LocalModel
        from pipefit.serving.stream.remote import TOKEN_VARIABLE, RemoteModel
        from pipefit.serving.stream.settings import kafka_settings
        from pipefit.serving.stream.waiting import Stop, Stopped
        from pipefit.serving.stream.worker import Worker

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("pipefit").setLevel(logging.INFO)
    limit = None if memory is None else parse_memory(memory)
    topics = Topics(source, output, dead_letter or f"{output}.dead-letter")
    settings = kafka_settings(config, os.environ, brokers, group, default_group=f"pipefit.{source}.{output}")
    stop = Stop()
    worker = Worker(settings, topics, stop, batch_size, min_score)
    stop.on_signals()
    with suppress(Stopped):
        token = os.environ.get(TOKEN_VARIABLE, "")
        model = LocalModel(model_dir, limit) if model_dir else RemoteModel(str(endpoint), name, token, stop)
        worker.check_topics()
        worker.run(model)
    exit_if_loading()
