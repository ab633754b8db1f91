"""Lists the files under a folder, a pattern or a bucket prefix, keeping out of what is never data."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipefit.errors import UserError
from pipefit.storage import address, locate, scheme_of

IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|mpo|png|bmp|gif|webp|tiff?|avif|jp2|p[pg]m|heic)$", re.IGNORECASE)

_TOOL_FOLDERS = re.compile(
    r"__MACOSX|__pycache__|node_modules|@eaDir|\$RECYCLE\.BIN|lost\+found|_temporary|beam-temp-.*"
)
# A folder that holds one of these is a Python environment, or a pipeline's output.
_FOREIGN_MARKERS = {"pyvenv.cfg", "conda-meta", ".pipefit-lock", "ImportExampleGen", "saved_model.pb"}
_WILDCARD = re.compile(r"[*?\[]")


class File(NamedTuple):
    location: str
    relative: str  # The part of the path that can name a split.
    size: int


class _Child(NamedTuple):
    name: str
    is_folder: bool
    size: int


def normalised(location: str) -> str:
    return address(locate(location)[1], like=location)


def kind_of(location: str) -> str | None:
    """Returns "file", "directory", or None if nothing is there."""
    file_system, path = locate(location)
    try:
        return "directory" if file_system.info(path)["type"] == "directory" or file_system.isdir(path) else "file"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except Exception as error:  # Each bucket's client has errors of its own for credentials and endpoints.
        raise _unreachable(location, error) from None


def _unreachable(location: str, error: Exception) -> UserError:
    remedy = "the address and your credentials" if scheme_of(location) else "its permissions"
    return UserError(f"Cannot open {location}: {getattr(error, 'strerror', None) or error}. Check {remedy}.")


def one_file(location: str) -> File:
    file_system, path = locate(location)
    return File(location, posixpath.basename(path), file_system.size(path))


def split_pattern(location: str) -> tuple[str, str]:
    """Parts a location into the deepest folder that exists as it is written, and the pattern below it."""
    base = posixpath.dirname(location)
    while _WILDCARD.search(base) and kind_of(base) != "directory":
        base = posixpath.dirname(base)
    return base, location[len(base) :].lstrip("/")


def is_pattern(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def matching(base: str, pattern: str = "**") -> list[File]:
    """The files below `base` that match, in order. `**` stands for any number of folders."""
    return sorted(_walk(base, "", [tuple(pattern.split("/"))], frozenset()), key=lambda file: file.relative)


def list_directories(base: str, pattern: str) -> list[str]:
    """The directories below `base` that match, empty ones included, as sorted relative paths."""
    entries = _walk(base, "", [tuple(pattern.split("/"))], frozenset(), yield_directories=True)
    return sorted(entry.relative for entry in entries)


def _walk(
    folder: str,
    prefix: str,
    patterns: Sequence[tuple[str, ...]],
    above: frozenset[str],
    yield_directories: bool = False,
) -> Iterator[File]:
    identity = folder if scheme_of(folder) else os.path.realpath(folder)
    if identity in above:  # A link to a folder above it.
        return
    children = _children(folder)
    named = all(not is_pattern(pattern[0]) for pattern in patterns)
    if above and not named and any(child.name in _FOREIGN_MARKERS for child in children):
        return
    for child in children:
        rests = {rest for pattern in patterns for rest in _after(child.name, pattern)}
        location = posixpath.join(folder, child.name)
        if () in rests and child.is_folder == yield_directories:
            yield File(location, prefix + child.name, child.size)
        if child.is_folder and (deeper := list(filter(None, rests))):
            yield from _walk(location, f"{prefix}{child.name}/", deeper, above | {identity}, yield_directories)


def _after(name: str, pattern: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """What can remain of a pattern once `name` is taken off its front."""
    first, rest = pattern[0], pattern[1:]
    if first == name:
        yield rest
    elif name.startswith(".") or _TOOL_FOLDERS.fullmatch(name):
        return
    elif first == "**":
        yield pattern
        yield from _after(name, rest) if rest else [()]
    elif fnmatch.fnmatchcase(name, first):
        yield rest


def _children(folder: str) -> list[_Child]:
    try:
        if not scheme_of(folder):
            with os.scandir(folder) as entries:
                # A broken link stays in, so that reading it can say what is wrong. Pipes and sockets do not.
                return [
                    _Child(entry.name, entry.is_dir(), entry.stat(follow_symlinks=entry.is_file()).st_size)
                    for entry in entries
                    if entry.is_file() or entry.is_dir() or entry.is_symlink()
                ]
        file_system, path = locate(folder)
        return [
            _Child(posixpath.basename(entry["name"].rstrip("/")), entry["type"] == "directory", entry["size"] or 0)
            for entry in file_system.ls(path, detail=True)
            if entry["name"].rstrip("/") != path  # Some tools mark a folder with an empty object.
        ]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except Exception as error:
        raise _unreachable(folder, error) from None
