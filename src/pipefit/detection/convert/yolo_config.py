"""The files that name a YOLO data set's classes and splits: data.yaml, obj.data and lists of names."""

import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from pipefit.detection.convert.tree import Tree, Unreadable
from pipefit.records.splits import Split, split_of_name

MAX_CLASSES = 100_000

_NAMES_FILE = re.compile(r"(\.names|\.labels|class(es|_?names|_?list)\.txt|(^|/)(labels|names)\.txt)$", re.IGNORECASE)
_YAML_KEY = re.compile(r"""^\s*["']?(names|nc|train)["']?\s*:""", re.MULTILINE)
_DATA_LINE = re.compile(r"^[ \t]*(train|valid|test)[ \t]*=(.+)$", re.MULTILINE)


@dataclass
class Config:
    file: str
    names: dict[int, str] = field(default_factory=dict)
    splits: list[tuple[Split, str]] = field(default_factory=list)  # Each with a folder or a list of images.
    is_ultralytics: bool = False
    has_keypoints: bool = False


def is_names_file(path: str) -> bool:
    return bool(_NAMES_FILE.search(path))


def config_files(tree: Tree, chosen: str | None) -> list[str]:
    """A file that the user chose takes the place of the others of its kind."""
    yamls = [path for path in tree.files(".yaml", ".yml") if _describes_data(tree.head(path))]
    darknet = [path for path in tree.files(".data") if _DATA_LINE.search(tree.head(path))]
    names = list(filter(is_names_file, tree.files(".names", ".labels", ".txt")))
    if chosen in darknet:
        return [chosen, *names]
    if chosen in names:
        return [chosen, *darknet]
    return [chosen] if chosen else [*yamls, *darknet, *names]


def read_config(tree: Tree, path: str) -> Config:
    text = tree.text(path)
    if path.lower().endswith((".yaml", ".yml")):
        return _ultralytics(path, text)
    if path.lower().endswith(".data"):
        return Config(path, splits=_splits(dict(_DATA_LINE.findall(text))))
    lines = text.rstrip().splitlines()
    if not all(map(str.strip, lines)):
        # Tools disagree on whether an empty line takes a number, and every later class depends on it.
        raise Unreadable(f"line {[line.strip() for line in lines].index('') + 1} is empty; remove it or name a class")
    return Config(path, names=dict(enumerate(lines)))


def _describes_data(start: str) -> bool:
    keys = set(_YAML_KEY.findall(start))
    return "names" in keys or keys >= {"nc", "train"}  # A model's own YAML has `nc` alone.


def _ultralytics(path: str, text: str) -> Config:
    from ruamel.yaml import YAML, YAMLError

    try:
        # The base loader keeps every value as text: classes may be called `no`, `null` or `007`.
        content = YAML(typ="base", pure=True).load(text)
    except (YAMLError, RecursionError) as error:
        raise Unreadable(f"the YAML is damaged: {' '.join(str(error).split()):.300}") from None
    if not isinstance(content, dict):
        raise Unreadable("expected keys such as `names`, `train` and `val`")
    root = content.get("path")
    splits = _splits(content, root.replace("\\", "/") if isinstance(root, str) else "")
    return Config(path, _names(content), splits, is_ultralytics=True, has_keypoints="kpt_shape" in content)


def _names(content: dict[str, Any]) -> dict[int, str]:
    names, count = content.get("names"), content.get("nc")
    if not names and isinstance(count, str) and count.isdecimal() and len(count) < 9 and int(count) <= MAX_CLASSES:
        return {index: f"class_{index}" for index in range(int(count))}
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        isinstance(index, str) and index.isdecimal() and isinstance(name, str) for index, name in names.items()
    ):
        raise Unreadable("`names` must be a list such as [cat, dog], or lines such as `0: cat`")
    return dict(sorted((int(index), name) for index, name in names.items()))


def _splits(content: dict[str, Any], root: str = "") -> list[tuple[Split, str]]:
    return [
        (split, posixpath.join(root, location.strip()))
        for key in ("train", "val", "valid", "validation", "test")
        for location in (content[key] if isinstance(content.get(key), list) else [content.get(key)])
        if (split := split_of_name(key)) and isinstance(location, str) and location.strip() not in ("", "null", "~")
    ]
