"""Sends a step the classes and functions that the running script defines, and that it therefore cannot import.

They go by value, with the globals that they use as these stand when the runner is called. Importing the script again
would repeat whatever else it does, and would miss what it set under `if __name__ == "__main__"`.
"""

import base64
import io
import os
import pickle
import pickletools
import re
import sys
import zlib
from collections.abc import Iterable
from typing import Any

import cloudpickle

from pipefit.errors import UserError

SCRIPT = "__main__"
_ENVIRON = "environ"
_PYTHON = "{}.{}".format(*sys.version_info)


class _Pickler(cloudpickle.Pickler):
    """Gives the same bytes on every run, since they are part of the cache key."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or not isinstance(value, type):
            return reduced
        make, arguments, *rest = reduced
        # cloudpickle tags each class with a random id, which it can do without.
        untagged = (
            None if isinstance(each, str) and re.fullmatch("[0-9a-f]{32}", each) else each for each in arguments
        )
        return make, tuple(untagged), *rest

    def persistent_id(self, value: Any) -> Any:
        if value is os.environ:  # After `from os import environ`. The step has its own, and this one holds secrets.
            return _ENVIRON
        is_shuffled = type(value) in (set, frozenset) and value and all(isinstance(item, str) for item in value)
        return (type(value), sorted(value)) if is_shuffled else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, stand_in: Any) -> Any:
        if stand_in == _ENVIRON:
            return os.environ
        kind, items = stand_in
        return kind(items)


def _definitions(paths: Iterable[str]) -> dict[str, Any]:
    names = sorted({name for module, _, name in (path.rpartition(".") for path in paths) if module == SCRIPT})
    return {name: getattr(sys.modules[SCRIPT], name) for name in names}


def pack(step_id: str, paths: Iterable[str]) -> str:
    """Those of `paths` that are in the script, as text. Empty if none is."""
    try:
        if not (definitions := _definitions(paths)):
            return ""
        _Pickler(packed := io.BytesIO()).dump(definitions)
    except Exception as error:  # Each library has its own way to refuse.
        raise UserError(
            f"{step_id} is defined in the script that runs it, and uses something that cannot be sent to its "
            f"process: {str(error).rstrip('.')}. Make or import that inside the component, or move the component "
            "to a module."
        ) from None
    return f"{_PYTHON} {base64.b64encode(zlib.compress(packed.getvalue())).decode()}"


def unpack(script: str) -> None:
    """Makes the definitions importable under their old names."""
    if not script:
        return
    if (python := script.partition(" ")[0]) != _PYTHON:
        raise UserError(
            f"This step is defined in the runner script, which ran on Python {python}, and the image has {_PYTHON}. "
            "Use the same version for both, or move the component to a module in the image."
        )
    vars(sys.modules[SCRIPT]).update(_Unpickler(io.BytesIO(_pickle(script))).load())


def texts_in(script: str) -> set[str]:
    """Every name and string that goes along."""
    values = [value for _, value, _ in pickletools.genops(_pickle(script))] if script else []
    return {
        each if isinstance(each, str) else each.decode("latin-1") for each in values if isinstance(each, str | bytes)
    }


def named_values(paths: Iterable[str]) -> list[tuple[str, Any]]:
    """Every global, attribute and dictionary entry that goes along with `paths`, at any depth."""
    found: list[tuple[str, Any]] = []

    class Watching(_Pickler):
        def persistent_id(self, value: Any) -> Any:
            entries = value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else value
            if isinstance(entries, dict):
                found.extend((key, item) for key, item in entries.items() if isinstance(key, str))
            return super().persistent_id(value)

    Watching(io.BytesIO()).dump(_definitions(paths))
    return found


def _pickle(script: str) -> bytes:
    return zlib.decompress(base64.b64decode(script.partition(" ")[2]))
