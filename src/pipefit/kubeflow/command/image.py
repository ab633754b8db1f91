"""Builds and pushes the pipeline's image with docker, podman or buildah."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from pipefit.errors import UserError
from pipefit.presets import name_or_folder
from pipefit.redaction import redact_uri

BUILDERS = ("docker", "podman", "buildah")
BUILDER = "PIPEFIT_BUILDER"
BUILD_FLAGS = "PIPEFIT_BUILD_FLAGS"
BACKBONE = "PIPEFIT_BACKBONE"

_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?P<repository>(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::\d+)?/)?{_WORD}(?:/{_WORD})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@sha256:[0-9a-f]{64})?",
    re.ASCII,
)


def build_and_push(image: str, project: Path, base: str | None = None, gpu: bool = False) -> str:
    """Gives the pushed image's name by digest, which is what lets Kubeflow cache steps safely."""
    repository, tag = repository_and_tag(image)
    if not (project / "Dockerfile").is_file():
        raise UserError(f"--build-image needs a Dockerfile, and there is none in {project}.")
    if not (project / ".dockerignore").is_file():
        raise UserError(
            f"{project} has no .dockerignore, so every file in it, including any keys, could be pushed with the image. "
            "Add one that lists what the pods need: see docs/adopting.md."
        )
    builder, name = _builder(), f"{repository}:{tag}"
    is_docker = Path(builder).name == "docker"
    # TFX has no wheels for Linux on Arm, which is what an Apple laptop would build for.
    flags = ["--platform=linux/amd64", f"--tag={name}"]
    flags += [] if is_docker else ["--layers"]
    flags += [f"--build-arg=BASE={base}"] if base else []
    flags += ["--build-arg=GPU=1"] if gpu else []
    flags += [f"--build-arg=BACKBONE={backbone}"] if (backbone := _backbone()) else []
    remedy = f"Its output is above. To use another of {', '.join(BUILDERS)}, set {BUILDER}."
    _call([builder, "build", *flags, *_own_flags(), str(project)], remedy)

    remedy = f"Check that {repository} is in a registry of yours, and run `{Path(builder).name} login`."
    if is_docker:
        report = _call([builder, "push", name], remedy)
    else:
        with tempfile.TemporaryDirectory() as folder:
            _call([builder, "push", f"--digestfile={folder}/digest", name], remedy)
            report = Path(folder, "digest").read_text()
    if not (digests := re.findall(r"sha256:[0-9a-f]{64}", report)):
        raise UserError(
            f"{builder} pushed {name} and reported no digest. If it is really podman, set {BUILDER}=podman."
        )
    return f"{repository}@{digests[-1]}"


def repository_and_tag(image: str) -> tuple[str, str]:
    if not (found := _REFERENCE.fullmatch(image)):
        raise UserError(
            f"'{redact_uri(image)}' is not an image name. Use lower case and no https://, as in registry.example.com/a."
        )
    return found["repository"], found["tag"] or "latest"


def _backbone() -> str | None:
    """A folder needs no download, and the Dockerfile could take a bare one for a name."""
    if not (backbone := os.environ.get(BACKBONE, "").strip()):
        return None
    return name_or_folder(backbone)[0] or "none"


def _own_flags() -> list[str]:
    try:
        return shlex.split(os.environ.get(BUILD_FLAGS, ""))
    except ValueError as error:
        raise UserError(f"{BUILD_FLAGS} cannot be read: {error}. Quote it as you would in a shell.") from None


def _builder() -> str:
    candidates = [os.environ[BUILDER]] if os.environ.get(BUILDER) else BUILDERS
    if found := next(filter(None, map(shutil.which, candidates)), None):
        return found
    raise UserError(f"--build-image needs {' or '.join(candidates)} on PATH.")


def _call(command: list[str], remedy: str) -> str:
    """Shows the program's output as it comes, and gives the last line of it."""
    last = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr, flush=True)
            last = line.strip() or last
    if process.returncode:
        raise UserError(f"`{Path(command[0]).name} {command[1]}` failed. {remedy}")
    return last
