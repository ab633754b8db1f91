"""Tells the user's code, and pipefit's, from installed libraries, for cache keys and error messages."""

import functools
import os
import site
import sys
import sysconfig
from typing import Literal

import pipefit

_OURS = os.path.dirname(pipefit.__file__) + os.sep
_PACKAGE_FOLDERS = (*site.getsitepackages(), site.getusersitepackages())
_INSTALLED = tuple(folder + os.sep for folder in _PACKAGE_FOLDERS)
_STDLIB = sysconfig.get_path("stdlib") + os.sep
LIBRARY_PREFIXES = (_OURS, *_INSTALLED, _STDLIB)


def is_library(path: str) -> bool:
    return path.startswith(LIBRARY_PREFIXES) or not os.path.isfile(path)


def classify_source_file(path: str) -> Literal["pipefit", "installed", "stdlib", "user"]:
    if path.startswith(_OURS):
        return "pipefit"
    if path.startswith(_INSTALLED):
        return "installed"
    return "stdlib" if path.startswith((_STDLIB, "<")) else "user"  # "<string>" and "<frozen os>" are not files.


def loaded_code() -> list[str]:
    """The imported files that no package version stands for. pipefit's own count too: it may be a clone."""
    files = {vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")}
    paths = {os.path.abspath(file) for file in files if isinstance(file, str)}
    # AutoGraph writes the modules that it generates to the scratch folder, which has gone by now.
    return sorted(path for path in paths if path.startswith(_OURS) or not is_library(path))


@functools.cache
def installed_packages() -> list[str]:
    """As NAME-VERSION."""
    names = (name for folder in _PACKAGE_FOLDERS if os.path.isdir(folder) for name in os.listdir(folder))
    return sorted(name.removesuffix(".dist-info") for name in names if name.endswith(".dist-info"))
