"""Puts new values into the resources file: all of them, or none."""

import copy
import json
import os
import shutil
import tempfile
from collections.abc import Container, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from pipefit.errors import UserError
from pipefit.resources import load_resources
from pipefit.resources.document import Document
from pipefit.sizing.yaml_edit import Value, as_block, set_value

Key = tuple[str, ...]
MOST_ROUNDS = 8  # Each round mends the aliases of what the last one changed.


def write_values(file: Path, values: Mapping[Key, Value]) -> None:
    """A key is such as ("components", "Trainer", "memory"). No other value changes, even one that shares its anchor."""
    target = file.expanduser().resolve()  # A link stays a link.
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
            draft = Path(scratch, target.name)
            if not target.exists():
                draft.write_text(as_block(_with({}, values)), encoding="utf-8")
            else:
                shutil.copy(target, draft)  # With its permissions, so a read-only file is refused.
                if not _edit(draft, values):
                    lines = "".join(f"\n  {'.'.join(key)}: {value}" for key, value in values.items())
                    raise UserError(
                        f"{file} was left as it is: it is laid out so that other values would change too. "
                        f"Set these by hand:{lines}"
                    )
                _check(draft)
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            os.replace(draft, target)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}. It was left as it is.") from None


def _check(draft: Path) -> None:
    try:
        load_resources(draft)
    except UserError as error:
        problems = str(error).replace(f"{draft.parent.name}/", "")
        raise UserError(f"The file was left as it is. With the new values it would be wrong:\n{problems}") from None


def _edit(draft: Path, values: Mapping[Key, Value]) -> bool:
    """Edits until the file reads as it should. False if it never does."""
    data, content = draft.read_bytes(), _content(draft)
    wanted = _with(content, values)
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # Python would write this machine's byte order, and not the file's.
        encoding += "-le" if data.startswith(b"\xff\xfe") else "-be"
    text = data.decode(encoding, "surrogateescape")
    mark, text = text[: text.startswith("\ufeff")], text.removeprefix("\ufeff")
    try:
        for _ in range(MOST_ROUNDS):
            for key, value in _differences(content, wanted, values):
                text = set_value(text, key, value)
            draft.write_bytes((mark + text).encode(encoding, "surrogateescape"))
            if (content := _content(draft)) == wanted:
                return True
    except (UserError, YAMLError):
        pass
    return False


def _content(file: Path) -> dict[str, Any]:
    """Without the `x-` sections, which only hold anchors."""
    content = Document(str(file)).content or {}
    return {name: section for name, section in content.items() if not name.startswith("x-")}


def _with(content: dict[str, Any], values: Mapping[Key, Value]) -> dict[str, Any]:
    content = copy.deepcopy(content)
    for (*parents, name), value in values.items():
        reduce(lambda mapping, key: mapping.setdefault(key, {}), parents, content)[name] = value
    return content


def _differences(
    content: dict[str, Any], wanted: dict[str, Any], whole: Container[Key], at: Key = ()
) -> Iterator[tuple[Key, Value]]:
    for name, value in wanted.items():
        if isinstance(value, dict) and isinstance(content.get(name), dict) and (*at, name) not in whole:
            yield from _differences(content[name], value, whole, (*at, name))
        elif content.get(name) != value:
            yield (*at, name), value
