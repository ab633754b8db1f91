"""pipefit serve"""

import click

from pipefit.cli._options import NumberRange, memory_option, name_option


@click.command(context_settings={"show_default": True})
@click.argument("model_dir")
@click.option("--host", default="127.0.0.1", metavar="H", help="The address to listen on. In a container, 0.0.0.0.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, metavar="N", help="For HTTP. 0 takes a free one.")
@click.option("--grpc-port", type=click.IntRange(0, 65535), metavar="N", help="Also speak gRPC, on this port.")
@memory_option
@name_option
@click.option(
    "--poll-seconds",
    type=NumberRange(0),
    default=5,
    metavar="S",
    help="How often to look for a new version. 0 is never.",
)
def command(
    model_dir: str, host: str, port: int, grpc_port: int | None, memory: str | None, name: str, poll_seconds: float
) -> None:
    """Serve a pushed model over HTTP, inside a memory limit.

    MODEL_DIR is one version, or the serving folder, whose newest version is then followed. It may be in a bucket.
    The server speaks the Open Inference Protocol, as KServe and Triton do, and also takes a plain image:

    \b
      curl --data-binary @photo.jpg http://127.0.0.1:8080/predict
    """
    import logging
    import os
    import re

    from pipefit.errors import needing_extra

    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise click.BadParameter("use letters, digits, dots, dashes and underscores.", param_hint="--name")
    if not host:  # An unset variable in a script, which the socket would take for every address.
        raise click.BadParameter("it is empty. Give an address, such as 0.0.0.0 for all.", param_hint="--host")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each of the node's cores.
    with needing_extra("serve"):
        import onnxruntime  # noqa: F401

        from pipefit.resources import parse_memory
        from pipefit.serving.server.run import Options, serve

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("pipefit.serve").setLevel(logging.INFO)
    limit = None if memory is None else parse_memory(memory)
    serve(Options(model_dir, name, host, port, grpc_port, limit, poll_seconds))
