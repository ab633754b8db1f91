"""Gives TFX's `fileio` the buckets that `pipefit.storage` can open, and local files without TensorFlow."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from tfx.dsl.io import filesystem, filesystem_registry
from tfx.dsl.io.plugins import local, tensorflow_gfile

from pipefit.storage import PROTOCOLS, address, locate


@contextmanager
def _located(location: str) -> Iterator[tuple[Any, str]]:
    try:
        yield locate(location)
    except FileNotFoundError as error:
        raise filesystem.NotFoundError(location) from error


class Buckets(filesystem.Filesystem):
    SUPPORTED_SCHEMES = tuple(f"{scheme}://" for scheme in PROTOCOLS)

    @staticmethod
    def open(name: str, mode: str = "r") -> Any:
        with _located(name) as (store, path):
            return store.open(path, mode)

    @staticmethod
    def copy(src: str, dst: str, overwrite: bool = False) -> None:
        if not overwrite and Buckets.exists(dst):
            raise FileExistsError(dst)
        with _located(src) as (store, path):
            store.cp_file(path, locate(dst)[1])

    @staticmethod
    def exists(path: str) -> bool:
        with _located(path) as (store, key):
            return store.exists(key)

    @staticmethod
    def glob(pattern: str) -> list[str]:
        with _located(pattern) as (store, path):
            return [address(match, like=pattern) for match in store.glob(path)]

    @staticmethod
    def isdir(path: str) -> bool:
        with _located(path) as (store, key):
            return store.isdir(key)

    @staticmethod
    def listdir(path: str) -> list[str]:
        with _located(path) as (store, key):
            return [entry.rstrip("/").rpartition("/")[2] for entry in store.ls(key, detail=False)]

    @staticmethod
    def makedirs(path: str) -> None:
        """A bucket has no folders to make."""

    mkdir = makedirs

    @staticmethod
    def remove(path: str) -> None:
        with _located(path) as (store, key):
            store.rm_file(key)

    @staticmethod
    def rename(src: str, dst: str, overwrite: bool = False) -> None:
        if not overwrite and Buckets.exists(dst):
            raise FileExistsError(dst)
        with _located(src) as (store, path):
            store.mv(path, locate(dst)[1], recursive=True)

    @staticmethod
    def rmtree(path: str) -> None:
        with _located(path) as (store, key):
            store.rm(key, recursive=True)

    @staticmethod
    def stat(path: str) -> Any:
        with _located(path) as (store, key):
            # The two fields of TensorFlow's result that TFX reads.
            return SimpleNamespace(length=store.size(key), mtime_nsec=int(store.modified(key).timestamp() * 1e9))

    @staticmethod
    def walk(
        top: str, topdown: bool = True, onerror: Callable[..., None] | None = None
    ) -> Iterator[tuple[str, list[str], list[str]]]:
        with _located(top) as (store, path):
            for folder, folders, files in store.walk(path, topdown=topdown):
                yield address(folder, like=top), folders, files


class LocalFiles:
    """Python's file system until TensorFlow is loaded; then TensorFlow's, whose ways stock components rely on."""

    SUPPORTED_SCHEMES = ("",)

    def __getattr__(self, name: str) -> Any:
        if tensorflow_gfile.tf is None and "tensorflow" in sys.modules:
            importlib.reload(tensorflow_gfile)
        return getattr(tensorflow_gfile.TensorflowFilesystem or local.LocalFilesystem, name)


def register() -> None:
    for file_system in (Buckets, LocalFiles()):
        filesystem_registry.DEFAULT_FILESYSTEM_REGISTRY.register(file_system, priority=5)
