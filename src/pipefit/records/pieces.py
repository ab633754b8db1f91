"""Cuts the input into tasks that can be read apart. The cuts depend on the files alone, and so does the output."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

from pipefit.records.recognise import RecordFile
from pipefit.records.tfrecord import (
    HEADER,
    Compression,
    DamagedFile,
    decompressed,
    find_header,
    open_file,
    payloads,
)
from pipefit.storage import locate, scheme_of

TASK_BYTES = 64 << 20
_SEARCH_BYTES = 1 << 18
_FETCHED_TOGETHER_BYTES = 8 << 20


class Piece(NamedTuple):
    """The records of one file that begin between two bytes."""

    file: str
    start: int
    end: int
    size: int  # Of the whole file.
    compression: Compression
    split: str

    @property
    def is_whole(self) -> bool:
        return self.end - self.start == self.size


class Task(NamedTuple):
    number: int
    pieces: list[Piece]


@dataclass
class Extent:
    """What reading a piece came to."""

    piece: Piece
    records: int = 0
    first: int | None = None  # The byte at which its first record begins.
    length: int = 0


def plan_tasks(files: Iterable[tuple[RecordFile, str]], uncut: frozenset[str] = frozenset()) -> list[Task]:
    """Small files share a task, and a large plain file is cut into several."""
    tasks: list[Task] = []
    room = 0
    for file, split in files:
        count = 1 if file.compression != "none" or file.location in uncut else max(1, round(file.size / TASK_BYTES))
        for part in range(count if file.size else 0):
            start, end = file.size * part // count, file.size * (part + 1) // count
            if end - start > room:
                tasks.append(Task(len(tasks), []))
                room = TASK_BYTES
            tasks[-1].pieces.append(Piece(file.location, start, end, file.size, file.compression, split))
            room -= end - start
    return tasks


def open_pieces(pieces: Sequence[Piece]) -> Iterator[tuple[Piece, bytes | None]]:
    """Pairs each piece with its content, if that is a small object in a bucket. These are fetched many at a time."""
    index = 0
    while index < len(pieces):
        end, room = index, _FETCHED_TOGETHER_BYTES
        while end < len(pieces) and scheme_of(pieces[end].file) and (room := room - pieces[end].size) > 0:
            end += 1
        batch = pieces[index : max(end, index + 1)]
        contents = [None]
        if end > index:
            paths = [locate(piece.file)[1] for piece in batch]
            contents = locate(batch[0].file)[0].cat_ranges(paths, 0, [piece.size for piece in batch])
        # After a failure, opening the file in the ordinary way succeeds or says why not.
        yield from zip(batch, (item if isinstance(item, bytes) else None for item in contents), strict=True)
        index += len(batch)


def read_piece(extent: Extent, content: bytes | None = None) -> Iterator[bytes | None]:
    """Yields as `payloads` does, and fills in `extent`: while a record is out, `records` is its position."""
    piece = extent.piece
    try:
        with open_file(piece.file) if content is None else io.BytesIO(content) as file:
            extent.first = _first_header(file, piece) if piece.start else 0
            if extent.first is None:
                return
            file.seek(extent.first)
            within = float("inf") if piece.is_whole else piece.end - extent.first
            for payload in payloads(decompressed(file, piece.compression), within):
                yield payload
                extent.records += 1
            extent.length = 0 if piece.is_whole else file.tell() - extent.first
    except (FileNotFoundError, PermissionError) as error:
        raise DamagedFile(f"the file cannot be read ({error.strerror or error})") from None


def _first_header(file: IO[bytes], piece: Piece) -> int | None:
    for start in range(piece.start, piece.end, _SEARCH_BYTES):
        file.seek(start)
        found = find_header(file.read(min(_SEARCH_BYTES, piece.end - start) + HEADER.size - 1))
        if found is not None:
            return start + found
    return None


def badly_cut(extents: Iterable[Extent]) -> frozenset[str]:
    """The files in which a piece did not begin where the one before it stopped.

    That means damage, or a payload that itself holds records. Either way the file must be read from end to end.
    """
    stops: dict[str, int] = defaultdict(int)
    files = set()
    for extent in extents:
        piece = extent.piece
        if not piece.is_whole:
            if extent.first != (stops[piece.file] if stops[piece.file] < piece.end else None):
                files.add(piece.file)
            stops[piece.file] += extent.length
    return frozenset(files)


def records_before(extents: Iterable[Extent]) -> dict[str, dict[int, int]]:
    """For each file that was cut, and each of its pieces, how many records come earlier."""
    totals: dict[str, int] = defaultdict(int)
    before: dict[str, dict[int, int]] = defaultdict(dict)
    for extent in extents:
        if not extent.piece.is_whole:
            before[extent.piece.file][extent.piece.start] = totals[extent.piece.file]
            totals[extent.piece.file] += extent.records
    return dict(before)
