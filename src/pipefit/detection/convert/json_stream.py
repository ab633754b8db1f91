"""Walks the top-level lists of a JSON object one item at a time. COCO files reach gigabytes."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

MAX_ITEM_CHARACTERS = 64 << 20  # The most detailed masks take a few megabytes.

_CHUNK_CHARACTERS = 1 << 20
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_LONGEST_TOKEN = 32  # A number or a word that is cut this close to the buffer's end may go on in the next chunk.
_decode = json.JSONDecoder().raw_decode


def list_items(file: IO[str]) -> Iterator[tuple[str, Any]]:
    """Yields (key, item) for each item of each list in the object. Damage is a ValueError that names the line."""
    cursor = _Cursor(file)
    for _ in cursor.members("{", "}"):
        key = cursor.value()
        cursor.take(":")
        if cursor.peek() == "[":
            for _ in cursor.members("[", "]"):
                yield key, cursor.value()
        else:
            cursor.value()
    if cursor.peek():
        raise cursor.error("more text follows the closing brace")


class _Cursor:
    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self._lines_before = 0

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops at each member of a list or an object, for the caller to read it."""
        self.take(opening)
        if self.peek() == closing:
            self.take(closing)
            return
        yield
        while self.take("," + closing) == ",":
            yield

    def peek(self) -> str:
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, allowed: str) -> str:
        found = self.peek()
        if not found:
            raise self.error("the file is cut short")
        if found not in allowed:
            raise self.error(f"expected {' or '.join(map(repr, allowed))}, found {found!r}")
        self._at += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except RecursionError:
                raise self.error("the brackets are nested too deeply") from None
            except json.JSONDecodeError as error:
                at_end = len(self._text) - error.pos < _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if at_end and self._read_more():
                    continue
                self._at = error.pos
                is_cut = at_end and not self._text.rstrip().endswith("}")
                raise self.error("the file is cut short" if is_cut else error.msg) from None
            if len(self._text) - end >= _LONGEST_TOKEN or not self._read_more():
                self._at = end
                return value

    def error(self, cause: str) -> ValueError:
        line = self._lines_before + self._text.count("\n", 0, self._at) + 1
        return ValueError(f"line {line}: {cause}")

    def _read_more(self) -> bool:
        unread = len(self._text) - self._at
        if unread > MAX_ITEM_CHARACTERS:
            raise self.error(f"one item is over the limit of {MAX_ITEM_CHARACTERS >> 20} MiB")
        # Doubling keeps the repeated parsing of one long item linear.
        chunk = self._file.read(max(_CHUNK_CHARACTERS, unread))
        if chunk:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + chunk, 0
        return bool(chunk)
