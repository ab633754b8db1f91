"""Builds a new project's images with buildah. Opt-in, since it takes minutes and gigabytes:

PIPEFIT_TEST_BASE_IMAGE=docker.io/library/python:3.13-slim-trixie ./run pytest tests/test_dockerfile.py
"""

import json
import os
import shlex
import subprocess
from contextlib import contextmanager

import pytest

from pipefit.project.create import create_project
from pipeline.configs import PRETRAINED, PROJECT

BASE = os.environ.get("PIPEFIT_TEST_BASE_IMAGE")
pytestmark = [
    pytest.mark.skipif(not BASE, reason="set PIPEFIT_TEST_BASE_IMAGE to build the images with buildah"),
    pytest.mark.timeout(3600),
]
# Each download goes to a closed port, since not every way of running buildah can take the network away.
OFFLINE = [f"--env={name}=http://127.0.0.1:9" for name in ("HF_ENDPOINT", "https_proxy", "http_proxy")]
PIPELINE_SCRIPT = """
test "$(id -u)" = 54321
test -z "$(find /app /opt/venv ! -type l -writable)"
test ! -e /app/.venv
test -f /app/components/__pycache__/model.*.pyc
grep -q own /app/weights/mine/config.json
python local_runner.py --output /tmp/output --summary /tmp/summary.json >&2
test -f /tmp/output/serving/*/saved_model.pb
cat /tmp/summary.json
"""
SERVING_SCRIPT = """
test "$(id -u)" != 0
test ! -e /app
pipefit serve --help >&2
python -c 'import aiohttp, confluent_kafka, onnxruntime'
pip list --format=freeze
"""


def buildah(*arguments):
    return subprocess.run(["buildah", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def build(folder, image, *flags):
    own_flags = shlex.split(os.environ.get("PIPEFIT_BUILD_FLAGS", ""))
    buildah(
        "build",
        "--platform=linux/amd64",
        "--layers",
        f"--build-arg=BASE={BASE}",
        "-t",
        image,
        *flags,
        *own_flags,
        folder,
    )
    return image


@contextmanager
def container_of(image):
    container = buildah("from", "--pull=never", image)
    try:
        yield container
    finally:
        buildah("rm", container)


@pytest.fixture
def project(tmp_path):
    create_project(tmp_path)
    (tmp_path / "weights/mine").mkdir(parents=True, mode=0o700)
    (tmp_path / "weights/mine/config.json").write_text('"own"')
    return tmp_path


def test_the_pipeline_trains_from_the_images_backbone_offline_as_an_unknown_user(project):
    settings = {"BACKBONE": PRETRAINED, "TRAIN_STEPS": 2, "IMAGE_SIZE": 64, "MIN_MAP50": 0}
    flags = ["--user=54321:54321", *OFFLINE, *(f"--env=PIPEFIT_{name}={value}" for name, value in settings.items())]
    with container_of(build(project, "localhost/pipefit-test")) as container:
        summary = json.loads(buildah("run", *flags, container, "sh", "-exc", PIPELINE_SCRIPT))
    assert {step["status"] for step in summary["steps"].values()} == {"succeeded"}


@pytest.mark.parametrize("backbone", ["hf://timm/no-such-backbone", "resnet_18_imagenet"])
def test_a_backbone_that_cannot_go_into_the_image_fails_the_build(project, backbone, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        build(project, "localhost/pipefit-test", f"--build-arg=BACKBONE={backbone}")
    assert f"Cannot put the backbone {backbone} into the image" in capfd.readouterr().err


@pytest.mark.parametrize("of_the_repository", [False, True])
def test_the_serving_image_has_no_tensorflow(project, of_the_repository):
    image = build(PROJECT if of_the_repository else project, "localhost/pipefit-test-serving", "--target=serving")
    config = json.loads(buildah("inspect", "--type=image", image))["OCIv1"]["config"]
    assert [*config["Entrypoint"], *config["Cmd"]] == ["pipefit", "serve", "/mnt/models", "--host", "0.0.0.0"]
    with container_of(image) as container:
        listed = buildah("run", container, "sh", "-exc", SERVING_SCRIPT)
    packages = {line.partition("==")[0] for line in listed.splitlines()}
    assert "pipefit" in packages and not packages & {"tensorflow", "tfx", "keras"}
