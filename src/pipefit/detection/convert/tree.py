"""The files of a labelled folder, and which image a name in an annotation means."""

import json
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import filterfalse, groupby, takewhile
from operator import eq
from pathlib import Path
from typing import IO

from pipefit.records.listing import IMAGE_SUFFIX, matching
from pipefit.records.splits import Split, split_of_path

MAX_TEXT_BYTES = 64 << 20  # A list of a million image paths fits.
LIST_SUFFIXES = (".txt", ".list")

_IMAGE_FOLDER = re.compile(r"image|img|photo", re.IGNORECASE)
# VOC's and COCO's masks carry the names of the photos that they belong to.
_MASK_FOLDER = re.compile(r"(^|/)(Segmentation(Class|Object)\w*|annotations/panoptic_\w+)/")
_DERIVED_FOLDER = re.compile(r"(masks|trimaps|segmentations?|depths?|visuali[sz]ations?|thumb(nail)?s)$")
_LINE_END = re.compile(r"\r\n?")
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_FEW_FOLDERS = 8


class Unreadable(Exception):
    """A fault in one file. The message follows the file's name and a colon."""


class Tree:
    """Paths are relative to the root, with forward slashes, and sorted."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.images: list[str] = []
        self._others: list[str] = []
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for _, path, _ in matching(str(root)):
            if not IMAGE_SUFFIX.search(path):
                self._others.append(path)
            elif not _MASK_FOLDER.search(path):
                self.images.append(path)
                self._by_stem[image_key(path)].append(path)
        self._image_folders = sorted(set(map(posixpath.dirname, self.images)))
        self._labelled_in_place = set(self._image_folders) & set(map(posixpath.dirname, self.files(".xml")))
        self._all_folders_ranked = lru_cache(64)(lambda *wanted: _ranked(self._image_folders, *wanted))
        self._by_folder = lru_cache(None)(self._group_by_folder)

    def files(self, *suffixes: str) -> list[str]:
        return [path for path in self._others if path.lower().endswith(suffixes)]

    def has_image(self, name: str) -> bool:
        return self._key(name) in self._by_stem

    def find_images(self, name: str, near: str, split: Split | None = None) -> list[str]:
        """The images that best fit `name`, as written in the file `near`. More than one is a tie.

        The name may come from another machine, and may have the wrong case or extension, or none.
        """
        name = name.replace("\\", "/")
        key = self._key(name)
        paths = self._by_stem.get(key, [])
        wanted = (posixpath.dirname(name), posixpath.dirname(near), split)
        if len(paths) > _FEW_FOLDERS:  # Such as video frames, numbered from 1 in each of a thousand folders.
            by_folder, ranks = self._by_folder(key), self._all_folders_ranked(*wanted)
        else:
            by_folder = self._group_by_folder(key)
            ranks = _few_folders_ranked(tuple(by_folder), *wanted)
        if near.lower().endswith(".xml") and wanted[1] in self._labelled_in_place:
            # a/1.xml has lost its image if a/1.jpg is missing: b/1.jpg belongs with the annotations in b.
            others = self._labelled_in_place
            ranks = [[folder for folder in rank if folder == wanted[1] or folder not in others] for rank in ranks]
        groups = filter(None, ([path for folder in folders for path in by_folder.get(folder, ())] for folders in ranks))
        found = next(groups, [])
        found = found if len(found) == 1 else best_named(found, name)
        if 1 < len(paths) <= _FEW_FOLDERS and all(_may_be_mask(path, name, near) for path in found):
            photos = ([path for path in group if path.lower().endswith(_JPEG_SUFFIXES)] for group in groups)
            return next(filter(None, photos), found)
        return found

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        try:
            with open(os.path.join(self.root, path), "rb") as file:
                yield file
        except OSError as error:
            raise Unreadable(error.strerror) from None

    def read(self, path: str, limit: int = MAX_TEXT_BYTES) -> bytes:
        with self.open(path) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise Unreadable(f"the file is over the limit of {limit >> 20} MiB")
            return file.read()

    def text(self, path: str) -> str:
        return _LINE_END.sub("\n", decoded(self.read(path)))

    def head(self, path: str) -> str:
        """Enough of a file to tell what it is, or "" if it cannot be opened."""
        try:
            with self.open(path) as file:
                start = file.read(1 << 16)
        except Unreadable:
            return ""
        return _LINE_END.sub("\n", start.decode(json.detect_encoding(start), errors="replace"))

    def _key(self, name: str) -> str:
        """Windows hides extensions, so a.jpg may really be called a.jpg.jpg."""
        key = image_key(name)
        return key if key in self._by_stem else image_key(f"{name}.jpg")

    def _group_by_folder(self, key: str) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for path in self._by_stem.get(key, ()):
            groups[posixpath.dirname(path)].append(path)
        return groups


def decoded(content: bytes, encoding: str | None = None) -> str:
    encoding = encoding or json.detect_encoding(content)
    try:
        return content.decode(encoding)
    except (UnicodeError, LookupError):
        raise Unreadable(f"the file is not {encoding.upper()} text; save it as UTF-8") from None


def is_image_name(name: str) -> bool:
    return bool(IMAGE_SUFFIX.search(name))


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def image_key(name: str) -> str:
    return _folded(IMAGE_SUFFIX.sub("", name.replace("\\", "/").rpartition("/")[2]))


def best_named(paths: list[str], name: str) -> list[str]:
    """Of images with one stem, those that `name` spells most exactly."""
    base = name.replace("\\", "/").rpartition("/")[2]
    exact = [path for path in paths if base in (posixpath.basename(path), stem(path))]
    return exact or [path for path in paths if _folded(posixpath.basename(path)) == _folded(base)] or paths


def _may_be_mask(path: str, name: str, near: str) -> bool:
    """A PNG where a JPEG was asked for, which nothing else marks as the photo."""
    if not (path.lower().endswith(".png") and name.lower().endswith(_JPEG_SUFFIXES)):
        return False
    is_beside = posixpath.splitext(path)[0] == posixpath.splitext(near)[0]
    return not is_beside and not _IMAGE_FOLDER.search(posixpath.dirname(path))


def only(images: list[str]) -> str | None:
    if len(images) > 1:
        raise Unreadable(f"it could describe {images[0]} or {images[1]}; rename or remove one of them")
    return images[0] if images else None


def shared_depth(first: Iterable[str], second: Iterable[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


folder_split = lru_cache(4096)(split_of_path)


def _ranked(folders: Iterable[str], written: str, near: str, split: Split | None) -> list[list[str]]:
    """Groups the folders from the likeliest to hold the image to the least."""
    written_parts, near_parts = _parts(written)[::-1], _parts(near)

    def likelihood(folder: str) -> tuple[int, ...]:
        parts, own = _parts(folder), folder_split(folder)
        return (
            shared_depth(parts[::-1], written_parts),
            not any(map(_DERIVED_FOLDER.match, set(parts) - set(near_parts))),
            parts == near_parts,
            bool(own and split and own.role == split.role),
            shared_depth(parts, near_parts),
            len(set(parts) & set(near_parts)),
            bool(_IMAGE_FOLDER.search(folder)),
        )

    def is_other_split(folder: str) -> bool:
        """labels/val/1.txt must not fall back on images/train/1.jpg when its own image is missing."""
        depth = shared_depth(folder.split("/"), near.split("/"))
        first, second = (folder_split("/".join(path.split("/")[depth:])) for path in (folder, near))
        return bool(first and second and first.role != second.role)

    possible = filterfalse(is_other_split, folders)
    return [list(group) for _, group in groupby(sorted(possible, key=likelihood, reverse=True), likelihood)]


_few_folders_ranked = lru_cache(4096)(_ranked)


def _parts(folder: str) -> list[str]:
    return [part for part in _folded(folder).split("/") if part not in ("", ".", "..")]


def _folded(text: str) -> str:
    # macOS stores accents apart from their letters, and neither it nor Windows minds case.
    return unicodedata.normalize("NFC", text).casefold()
