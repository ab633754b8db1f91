"""pipefit export"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from pipefit.cli._options import name_option, profile_option, resources_option
from pipefit.errors import UserError

DEFAULT_IMAGE = "pipefit-serving"


@click.group("export")
def command() -> None:
    """Write what KServe or Triton needs to serve a pushed model."""


@command.command()
@click.argument("model_dir")
@click.argument("out")
@click.option(
    "--image",
    metavar="NAME",
    envvar="PIPEFIT_SERVING_IMAGE",
    show_envvar=True,
    help="The Dockerfile's `serving` target, as the cluster pulls it.",
)
@name_option
@resources_option
@profile_option
@click.option("-n", "--namespace", metavar="NAME", help="Where the server runs.  [default: kubectl's]")
@click.option("--service-account", metavar="NAME", help="The pod's identity, such as one that may read the bucket.")
@click.option("--secret", metavar="NAME", help="A Kubernetes secret whose keys become the server's variables.")
@click.option(
    "--pull-secret", metavar="NAME", envvar="PIPEFIT_PULL_SECRET", show_envvar=True, help="For a private registry."
)
def kserve(
    model_dir: str, out: str, image: str | None, name: str, resources_file: Path, profile: str | None, **names: str
) -> None:
    """Write an InferenceService, sized by `serving` in the resources file.

    MODEL_DIR is the serving folder or one version, as the cluster finds it: pvc://CLAIM/FOLDER, gs://, s3:// or
    minio://. A local folder is to be copied to the claim NAME-models. OUT is a file, a folder, or - to print it.
    """
    from pipefit.resources import SERVING_RESOURCES, format_cpu, format_memory, load_resources
    from pipefit.serving.exports.files import output_path, write_stamped
    from pipefit.serving.exports.kserve import Service, as_yaml, inference_service
    from pipefit.serving.exports.triton import onnx_version
    from pipefit.storage import scheme_of

    resources = load_resources(resources_file, profile)
    needs, model, notes = resources.serving or SERVING_RESOURCES, model_dir, []
    if not scheme_of(model_dir):
        onnx_version(model_dir)
        model = f"pvc://{name}-models/"
        notes.append(
            f"The cluster cannot see {model_dir}. Copy what it holds to the top of a volume claim named {name}-models, "
            "or export again with the address of a copy, such as s3://BUCKET/serving or pvc://CLAIM/serving."
        )
    if not image:
        notes.append(f"The image is named {DEFAULT_IMAGE}. Give --image for one that the cluster can pull.")
    if not resources.serving:
        size = f"{format_cpu(needs.cpu_millis)} CPU and {format_memory(needs.memory_bytes)}"
        notes.append(f"{resources.path} has no `serving` entry beside `components`, so the server gets {size}.")
    if needs.gpu:
        notes.append(
            "The pod holds a GPU, and the Dockerfile's serving image computes on the CPU only. "
            "Use an image with onnxruntime-gpu, as docs/deploying.md shows."
        )
    text = as_yaml(inference_service(Service(name, (image or DEFAULT_IMAGE).strip(), model, needs, **names)))
    if out == "-":
        click.echo(text, nl=False)
    else:
        file = output_path(out)
        file = file / f"{name}.yaml" if file.is_dir() or out.endswith("/") else file
        with _writing(file):
            if not write_stamped(file, text):
                raise UserError(f"{file} is edited or not pipefit's, so it was left alone. Remove it, or name another.")
        click.echo(f"Wrote {file}. Apply it with `kubectl apply -f`.")
    for note in notes:
        click.echo(f"Note: {note}", err=True)


@command.command()
@click.argument("model_dir")
@click.argument("out")
@name_option
def triton(model_dir: str, out: str, name: str) -> None:
    """Write a model repository for Triton, or add a version to one.

    MODEL_DIR is one version, or the serving folder, whose newest version is then used. OUT is the repository's
    folder, and may hold other models.
    """
    from pipefit.serving.exports.files import output_path
    from pipefit.serving.exports.triton import export_repository

    with _writing(repository := output_path(out)):
        done = export_repository(model_dir, repository, name)
    click.echo(f"Wrote {done.version}." if done.is_new else f"{done.version} holds this model already.")
    for file in done.kept:
        click.echo(f"{file} is edited, and was left as it is.")
    if str(done.newest) != done.version.name:
        click.echo(f"Triton serves the highest version, {done.newest}, unless config.pbtxt has a version_policy.")
    click.echo(
        "In Triton's container, with the repository at /models:\n"
        f"  pip install -r /models/{name}/requirements.txt && tritonserver --model-repository=/models"
    )


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot export to {target}: {error}.") from None
