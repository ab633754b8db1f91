import pytest

from pipefit.errors import UserError
from pipefit.kubeflow.command.image import BACKBONE, BUILD_FLAGS, BUILDER, build_and_push, repository_and_tag
from tests.kubeflow.command.helpers import DIGEST, stand_in_builder


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(BUILDER, raising=False)
    monkeypatch.delenv(BUILD_FLAGS, raising=False)
    monkeypatch.delenv(BACKBONE, raising=False)
    (tmp_path / "Dockerfile").touch()
    (tmp_path / ".dockerignore").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("image", "parts"),
    [
        ("me/detector", ("me/detector", "latest")),
        ("detector:5000", ("detector", "5000")),
        ("localhost:5000/detector", ("localhost:5000/detector", "latest")),
        ("registry.example.com:443/a/b_c--d:V1.2", ("registry.example.com:443/a/b_c--d", "V1.2")),
        (f"localhost:5000/detector:v1@{DIGEST}", ("localhost:5000/detector", "v1")),
    ],
)
def test_image_names(image, parts):
    assert repository_and_tag(image) == parts


@pytest.mark.parametrize("image", ["", "https://host/a", "host/Detector", "--push", "a b", "a:", "host/a/"])
def test_what_is_not_an_image_name(image):
    with pytest.raises(UserError, match="not an image name"):
        repository_and_tag(image)


@pytest.mark.parametrize("builder", ["docker", "podman", "buildah"])
def test_each_builder_gives_the_digest(project, builder, monkeypatch):
    calls = stand_in_builder(project, builder)
    monkeypatch.setenv(BUILD_FLAGS, "--network host")
    assert build_and_push("localhost:5000/a:v1", project, base="b", gpu=True) == f"localhost:5000/a@{DIGEST}"
    build, push = calls.read_text().splitlines()
    assert build.startswith("build --platform=linux/amd64 --tag=localhost:5000/a:v1 ")
    assert build.endswith(f"--build-arg=BASE=b --build-arg=GPU=1 --network host {project}")
    assert push.startswith("push ") and push.endswith(" localhost:5000/a:v1")


@pytest.mark.parametrize(
    ("setting", "passed"),
    [("hf://timm/other", "hf://timm/other"), ("resnet_18_imagenet",) * 2, ("None", "none"), ("mine", "none")],
)
def test_the_backbone_is_passed_on_unless_it_is_a_folder(project, monkeypatch, setting, passed):
    calls = stand_in_builder(project, "docker")
    (project / "mine").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setenv(BACKBONE, setting)
    build_and_push("me/a", project)
    assert f" --build-arg=BACKBONE={passed} " in calls.read_text()


def test_the_named_builder_wins(project, monkeypatch):
    stand_in_builder(project, "docker", fails_at="build")
    stand_in_builder(project, "buildah")
    with pytest.raises(UserError, match=f"`docker build` failed.*{BUILDER}"):
        build_and_push("me/a", project)
    monkeypatch.setenv(BUILDER, "buildah")
    assert build_and_push("me/a", project) == f"me/a@{DIGEST}"


def test_flags_with_an_open_quote(project, monkeypatch):
    stand_in_builder(project, "docker")
    monkeypatch.setenv(BUILD_FLAGS, "--label 'a b")
    with pytest.raises(UserError, match=f"{BUILD_FLAGS} cannot be read"):
        build_and_push("me/a", project)


def test_what_is_missing_is_named(project):
    with pytest.raises(UserError, match="docker or podman or buildah on PATH"):
        build_and_push("me/a", project)
    stand_in_builder(project, "podman", fails_at="push")
    with pytest.raises(UserError, match="podman login"):
        build_and_push("me/a", project)
    with pytest.raises(UserError, match="needs a Dockerfile"):
        build_and_push("me/a", project / "elsewhere")


def test_a_project_without_a_dockerignore_is_not_built(project):
    stand_in_builder(project, "podman")
    (project / ".dockerignore").unlink()
    with pytest.raises(UserError, match=r"has no \.dockerignore"):
        build_and_push("me/a", project)
