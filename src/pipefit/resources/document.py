"""A YAML file as plain text values, with the line of each, and the problems found in it.

Scalars are kept as they were typed. YAML's own guesses would turn the labels `true`, `no` and `1.10` into other text.
"""

import difflib
import json
import re
import unicodedata
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from pipefit.errors import UserError

MAX_FILE_BYTES = 256 * 1024
MAX_VALUES = 100_000
MAX_DEPTH = 20

Place = tuple[str | int, ...]


def suggest(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest of `known`, or else all of them."""
    folded = {choice.casefold(): choice for choice in known}
    for near in difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.65):
        return f"Did you mean '{folded[near]}'?"
    return f"Use one of: {', '.join(known)}."


def dotted(place: Place) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")


class Document:
    def __init__(self, file: str) -> None:
        self.file = file
        self._lines: dict[Place, int] = {(): 1}
        self._problems: dict[tuple[int, str], Place] = {}
        self._visited = 0
        root = self._compose(self._read())
        self.content = None if root is None else self._plain(root, ())

    def line(self, place: Place) -> int:
        """The line of `place`, or of its nearest parent that is in the file."""
        while place not in self._lines:
            place = place[:-1]
        return self._lines[place]

    def complain(self, place: Place, problem: str) -> None:
        # By line, so that a mistake under an anchor is told once and not for each use.
        self._problems.setdefault((self.line(place), problem), place)

    def raise_problems(self) -> None:
        problems, self._problems = self._problems, {}
        if problems:
            raise UserError(
                "\n".join(
                    f"{self.file}:{line}: {dotted(place)}{': ' if place else ''}{problem}"
                    for (line, problem), place in sorted(problems.items(), key=lambda item: item[0][0])
                )
            )

    def _read(self) -> str:
        try:
            with Path(self.file).open("rb") as stream:
                data = stream.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise UserError(
                f"Cannot read the resources file {self.file}: {error.strerror}. "
                "Run from the project's folder, or name the file with --resources or PIPEFIT_RESOURCES."
            ) from None
        if len(data) > MAX_FILE_BYTES:
            raise UserError(f"{self.file} is over {MAX_FILE_BYTES // 1024} KiB. Check that it is the resources file.")
        # NFKC makes one form of accents, and plain spaces of those pasted from a web page.
        text = unicodedata.normalize("NFKC", data.decode(json.detect_encoding(data), errors="replace"))
        text = re.sub(r"\r\n?", "\n", text)
        tabbed = re.search(r"^ *\t[ \t]*[^\s#]", text, re.MULTILINE)
        if tabbed and re.search(r"^ [ \t]*[^\s#]", text, re.MULTILINE):
            line = text.count("\n", 0, tabbed.start()) + 1
            raise UserError(f"{self.file}:{line}: the indentation mixes tabs and spaces. Indent with spaces only.")
        return text.replace("\t", "  ")

    def _compose(self, text: str) -> Node | None:
        try:
            with warnings.catch_warnings(action="ignore"):  # Reusing an anchor's name is valid YAML.
                return YAML(typ="safe", pure=True).compose(text)
        except MarkedYAMLError as error:
            began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            raise UserError(
                f"{self.file}:{error.problem_mark.line + 1}: this is not valid YAML: {error.problem}{began}. "
                "Check the indentation, brackets and quotes, and that a space follows each colon."
            ) from None
        except (YAMLError, RecursionError, AssertionError):
            raise UserError(f"{self.file} is not YAML text. Check that it is the resources file.") from None

    def _plain(self, node: Node, place: Place) -> Any:
        if isinstance(node, SequenceNode):
            children: dict[Any, tuple[Node, Node]] = {index: (item, item) for index, item in enumerate(node.value)}
        elif isinstance(node, MappingNode):
            children = self._members(node, place, len(place))
        else:
            return None if str(node.tag).endswith(":null") else node.value.strip()
        self._count(node, len(place))
        plain = {}
        for name, (start, child) in children.items():
            self._lines[(*place, name)] = start.start_mark.line + 1
            plain[name] = self._plain(child, (*place, name))
        return plain if isinstance(node, MappingNode) else list(plain.values())

    def _members(self, mapping: MappingNode, place: Place, depth: int) -> dict[str, tuple[Node, Node]]:
        """The key and value nodes by name, with `<<` merged in."""
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in mapping.value:
            line = key.start_mark.line + 1
            if not isinstance(key.value, str):
                self._problems[line, "a key must be a plain name. Remove the brackets around it."] = place
            elif key.value == "<<":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if isinstance(source, MappingNode):
                        self._count(source, depth)
                        merged = self._members(source, place, depth + 1) | merged
                    else:
                        self._problems[line, "'<<' merges mappings only. Write it as <<: *anchor."] = place
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                self._problems[line, f"'{key.value}' is already given on line {first}. Keep one of them."] = place
            else:
                own[key.value] = (key, value)
        return merged | own

    def _count(self, node: Node, depth: int) -> None:
        self._visited += len(node.value) + 1
        if depth > MAX_DEPTH or self._visited > MAX_VALUES:
            raise UserError(
                f"{self.file}:{node.start_mark.line + 1}: this nests deeper than {MAX_DEPTH} levels or expands to over "
                f"{MAX_VALUES:,} values. Look for an alias that refers to itself."
            )
