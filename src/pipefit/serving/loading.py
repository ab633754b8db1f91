"""Finds a pushed model, and loads it without TensorFlow's remarks."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pipefit.errors import UserError
from pipefit.serving.predictor import Predictor, has_onnx, require_tensorflow
from pipefit.storage import address, download, locate, reading, scheme_of
from pipefit.versions import COMPLETE_MARKER, ONNX_FILE, newest_first, read_description
from pipefit.versions.checksums import find_damage


def find_model(location: str) -> str:
    return next(find_versions(location))


def find_versions(location: str) -> Iterator[str]:
    """`location` itself if it holds a model, and otherwise the versions in it, newest first."""
    with reading(location):
        store, path = locate(location)
        is_model = any(store.exists(f"{path}/{name}") for name in (COMPLETE_MARKER, ONNX_FILE))
        versions = iter([location]) if is_model else newest_first(location)
        if not (newest := next(versions, None)):
            problem = "holds no pushed model" if store.exists(path) else "does not exist"
            raise UserError(
                f"{location} {problem}. Give the serving folder, such as output/serving, or one numbered version in "
                "it. A run pushes a model only when Evaluator blesses it."
            )
        yield newest
        yield from versions


def onnx_file(version: str) -> str | None:
    with reading(version):
        store, path = locate(version)
        return address(file, like=version) if store.exists(file := f"{path}/{ONNX_FILE}") else None


@contextmanager
def local_copy(version: str) -> Iterator[str]:
    """A directory that holds the version, verified. Only the ONNX model is fetched and verified, if there is one."""
    with ExitStack() as stack:
        with reading(version):
            description, directory = read_description(version), locate(version)[1]
            if scheme_of(version):
                directory = stack.enter_context(tempfile.TemporaryDirectory())
                download(onnx_file(version) or version, directory)
            names = [ONNX_FILE] if ONNX_FILE in description.checksums else None
            if description.checksums and (damage := find_damage(Path(directory), description, names)):
                raise UserError(f"{version} is damaged: {damage}. Run the pipeline again to repair it.")
        yield directory


def load_quietly(version: str) -> Predictor:
    with local_copy(version) as folder:
        if has_onnx(folder):
            return Predictor(folder)
        require_tensorflow(version)
        import_tensorflow()
        with _no_standard_error():
            return Predictor(folder)


def import_tensorflow() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _no_standard_error():
        import tensorflow  # noqa: F401


@contextmanager
def _no_standard_error() -> Iterator[None]:
    """TensorFlow's native code writes about CUDA as it loads, whatever its log level."""
    original = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
