"""Sets one value in YAML text and leaves every other character as it was.

A round trip through a YAML library would also change indentation, flow style, the spaces before comments and the line
endings. So the library only says where things are.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events

Value = str | list["Value"] | Mapping[str, "Value"] | None


@dataclass
class _Node:
    opening: Any  # The parser's event.
    stop: int
    """Where its own text ends, before any comment."""
    members: dict[str, tuple["_Node", "_Node"]] = field(default_factory=dict)
    """A mapping's keys and values, as written: nothing is merged in, and an alias is not followed."""

    @property
    def start(self) -> int:
        return self.opening.start_mark.index

    @property
    def end(self) -> int:
        """Of a scalar, an alias or an opening brace."""
        return self.opening.end_mark.index


def set_value(text: str, path: Sequence[str], value: Value) -> str:
    """Adds what is missing from `path`. An alias on the way becomes a merge, so that its anchor stays as it is."""
    stream = iter(YAML(typ="safe", pure=True).parse(_readable(text)))
    node = _node(next(event for event in stream if isinstance(event, events.NodeEvent)), stream)
    for depth, name in enumerate(path):
        rest = _nested(path[depth:], value)
        if isinstance(node.opening, events.AliasEvent):
            return _splice(text, node.start, node.end, _flow({"<<": text[node.start : node.end]} | rest))
        if name not in node.members:
            return _add(text, node, rest)
        node = node.members[name][1]
    if not isinstance(node.opening, events.ScalarEvent):
        return _splice(text, node.start, node.stop, _flow(value))
    end = node.end - bool(node.opening.style)  # Its anchor, tag and quotes stay.
    return _splice(text, end - len(node.opening.value), end, _flow(value))


def as_block(members: Mapping[str, Value], indent: str = "") -> str:
    lines = (
        f"{indent}{key}:\n{as_block(value, indent + '  ')}"
        if isinstance(value, Mapping)
        else f"{indent}{key}: {value}\n"
        for key, value in members.items()
    )
    return "".join(lines)


def _readable(text: str) -> str:
    """What the resources file's reader forgives, such as tabs and pasted spaces, with no character moved."""

    def plain(found: re.Match[str]) -> str:
        same = unicodedata.normalize("NFKC", found[0]).replace("\t", " ")
        return same if len(same) == 1 and same.isprintable() else "?"

    return re.sub(r"[^ -~\r\n]", plain, text)


def _node(opening: events.Event, stream: Iterator[events.Event]) -> _Node:
    children, stop = [], opening.end_mark.index
    if isinstance(opening, events.CollectionStartEvent):
        while not isinstance(event := next(stream), events.CollectionEndEvent):
            children.append(_node(event, stream))
        stop = event.end_mark.index if opening.flow_style else children[-1].stop
    if not isinstance(opening, events.MappingStartEvent):
        return _Node(opening, stop)
    pairs = zip(children[::2], children[1::2], strict=True)
    members = {unicodedata.normalize("NFKC", getattr(k.opening, "value", "")): (k, v) for k, v in pairs}
    return _Node(opening, stop, members)


def _nested(path: Sequence[str], value: Value) -> dict[str, Value]:
    return {path[0]: _nested(path[1:], value) if path[1:] else value}


def _flow(value: Value) -> str:
    if value is None or isinstance(value, str):
        return value or "null"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return "{" + ", ".join(f"{key}: {_flow(member)}" for key, member in value.items()) + "}"


def _splice(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]


def _add(text: str, mapping: _Node, member: dict[str, Value]) -> str:
    """It goes first: where a mapping ends, and whose the comments there are, is a matter of taste."""
    ((name, value),) = member.items()
    if mapping.opening.flow_style:
        as_json = any(key.opening.style == '"' for key, _ in mapping.members.values())
        written = f'"{name}": "{value}"' if as_json and isinstance(value, str) else f"{name}: {_flow(value)}"
        return _splice(text, mapping.end, mapping.end, written + (", " if mapping.members else ""))
    first, _ = next(iter(mapping.members.values()))
    lines = text[: first.start].splitlines(keepends=True)
    indent = lines.pop()
    newline = lines[-1][len(lines[-1].rstrip("\r\n")) :]
    while lines[-1].lstrip().startswith("#"):  # A comment above the first key is about that key.
        lines.pop()
    at = sum(map(len, lines))
    return _splice(text, at, at, f"{indent}{name}: {_flow(value)}{newline}")
