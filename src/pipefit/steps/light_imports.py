"""Keeps a step from loading libraries that it will not use."""

import gc
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def hidden(*modules: str) -> Iterator[None]:
    """Inside the block, those of `modules` that are not loaded yet look as if they were not installed."""
    unloaded = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(unloaded))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in unloaded:
            del sys.modules[name]


@contextmanager
def postponed(module: str) -> Iterator[None]:
    """Code that imports `module` inside the block gets a stand-in, which loads it when it is first used."""

    def attribute(name: str) -> object:
        if name.startswith("__"):  # Python's own tools probe every module for these.
            raise AttributeError(name)
        return getattr(importlib.import_module(module), name)

    stand_in = ModuleType(module)
    vars(stand_in)["__getattr__"] = attribute
    sys.modules.setdefault(module, stand_in)
    try:
        yield
    finally:
        if sys.modules[module] is stand_in:
            del sys.modules[module]


def preload(libraries: Iterable[str]) -> None:
    """Modules live for good, so looking for garbage among them, during the import or after it, only costs time."""
    gc.disable()
    try:
        for library in libraries:
            importlib.import_module(library)
    finally:
        gc.freeze()
        gc.enable()


def load_tfx_without_tensorflow() -> None:
    """TFX's core loads TensorFlow (700 MiB) if it can, only to open files and mark docs. It works without."""
    with hidden("tensorflow"):
        for module in ("tfx.dsl.io.fileio", "tfx.utils.doc_controls"):
            importlib.import_module(module)
