"""Tells record files from the side files around them, by content. A damaged record file is never a side file."""

import io
import mimetypes
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from pipefit.records.findings import Findings, Kind, Place
from pipefit.records.listing import File
from pipefit.records.tfrecord import (
    HEADER,
    Compression,
    DamagedFile,
    compression_of,
    decompressed,
    find_header,
    is_header,
    open_file,
)
from pipefit.storage import locate, scheme_of

DAMAGED_FILE = Kind("Damaged record files", "Copy or write each file again, or move it out of the data.", fatal=True)
EMPTY_FILE = Kind("Empty record files", "If they should hold records, write them again.")
LEFTOVER = Kind("Backups and unfinished copies were passed over", "To use one, give it an ordinary name.")
PACKED = Kind("Archives that are named like records were passed over", "To use one, unpack it.")
MISSING_SHARD = Kind("Shards are missing from a numbered set", "If that is not meant, copy them again.")

_HEAD_BYTES = 4096
_SEARCHED_BYTES = 4 << 20
_SEARCHES_PER_FAMILY = 3  # A search is too slow for thousands of arrays or masks.
_BATCH = 256
_RECORD_NAME = re.compile(r"(\.rec|\.records?|tfrec(ords?)?)([-_.]?\d+(-of-\d+)?)?(\.(gz|gzip|z|zz|zlib))?$", re.I)
_LEFTOVER_NAME = re.compile(r"(~|\.(bak|backup|old|orig|tmp|temp|part|partial|crdownload|download))$", re.I)
_PACKED_NAME = re.compile(r"(\.(tar|tgz|zip|7z|rar|bz2|xz|zst|lz4|gz))+$", re.I)
# TensorBoard's logs are TFRecords too.
_LOG_NAME = re.compile(r"events\.out\.tfevents\.")
_SHARD_NAME = re.compile(r"(.*\D)(\d+)-of-(\d+)(\D*)")
_IMPOSTORS = {
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull`",
    b"<!doctype": "it is a web page, as a failed download leaves",
    b"<html": "it is a web page, as a failed download leaves",
    b"pk\3\4": "it is a zip archive; unpack it",
}


class RecordFile(NamedTuple):
    location: str
    relative: str
    size: int
    compression: Compression


def record_files(files: Sequence[File], findings: Findings, *, certain: bool = False) -> list[RecordFile]:
    """The record files, empty and damaged ones included. `certain` says that the user named each one."""
    found: dict[str, RecordFile] = {}
    doubtful: list[tuple[RecordFile, str]] = []
    candidates = [file for file in files if certain or not _LOG_NAME.search(file.relative)]
    for file, head in _heads(candidates):
        compression = compression_of(head) if isinstance(head, bytes) else "none"
        record_file = RecordFile(*file, compression)
        fault = _fault(head, compression)
        if fault is not None:
            doubtful.append((record_file, fault))
        elif _LEFTOVER_NAME.search(file.relative) and not certain:
            findings.add(LEFTOVER, Place(file.location))
        else:
            found[file.location] = record_file
    families = {_family(file) for file in found.values()}
    searches: Counter[str] = Counter()
    for suspect, fault in doubtful:
        family = _family(suspect)
        if fault and family not in families and searches[family] < _SEARCHES_PER_FAMILY:
            searches[family] += 1
            families |= {family} if _holds_records(suspect) else set()
    for suspect, fault in doubtful:
        if certain or _RECORD_NAME.search(suspect.relative) or _family(suspect) in families:
            findings.add(DAMAGED_FILE if fault else EMPTY_FILE, Place(suspect.location), fault)
            found[suspect.location] = suspect._replace(size=0)  # There is nothing to read in it.
        elif _RECORD_NAME.search(_PACKED_NAME.sub("", suspect.relative)):
            findings.add(PACKED, Place(suspect.location))
    _check_numbering(list(found), findings)
    return [found[file.location] for file in candidates if file.location in found]


def _heads(files: Sequence[File]) -> Iterator[tuple[File, bytes | Exception]]:
    for batch in batched(files, _BATCH, strict=False):
        if scheme_of(batch[0].location):
            # A bucket answers many requests at once, but none for a range of an empty object.
            paths = [locate(file.location)[1] for file in batch if file.size]
            heads = iter(locate(batch[0].location)[0].cat_ranges(paths, 0, _HEAD_BYTES))
            yield from ((file, next(heads) if file.size else b"") for file in batch)
        else:
            yield from ((file, _local_head(file.location)) for file in batch)


def _local_head(path: str) -> bytes | Exception:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        return error


def _fault(head: bytes | Exception, compression: Compression) -> str | None:
    """Why a file does not begin with a record: None if it does, and "" if it is empty."""
    if isinstance(head, Exception):
        return f"it cannot be read ({getattr(head, 'strerror', None) or head})"
    try:
        header = decompressed(io.BytesIO(head), compression).read(HEADER.size)
    except DamagedFile as damage:
        return str(damage)
    if is_header(header):
        return None
    if len(header) < HEADER.size:
        return "it is truncated inside the first record's header" if header else ""
    start = head[:64].lstrip().lower()
    impostor = next((what for signature, what in _IMPOSTORS.items() if start.startswith(signature)), None)
    return impostor or "it is not a TFRecord file, or the header of record 1 is corrupt"


def _family(file: RecordFile) -> str:
    """The same for the shards of one set, and for files that share a telling extension."""
    stem, _, extensions = re.sub(r"\d+", "0", posixpath.basename(file.relative).lower()).partition(".")
    return stem + "." + extensions if extensions in ("", "gz", "txt", "json") else extensions


def _holds_records(file: RecordFile) -> bool:
    """Looks past a damaged start. Archives hold records too, so a file of any well-known type is left alone."""
    well_known = mimetypes.MimeTypes().guess_type(file.relative)[0] not in (None, "application/octet-stream")
    if well_known or _LEFTOVER_NAME.search(file.relative):
        return False
    try:
        with open_file(file.location) as stream:
            return find_header(decompressed(stream, file.compression).read(_SEARCHED_BYTES)) is not None
    except DamagedFile:
        return file.compression == "gzip"  # Whatever it held is lost, and it may have been records.
    except OSError:
        return False


def _check_numbering(locations: Sequence[str], findings: Findings) -> None:
    sets: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for location in locations:
        if match := _SHARD_NAME.fullmatch(location):
            sets[match[1], match[3], match[4]].append(location)
    for (prefix, total, suffix), present in sets.items():
        if len(present) < int(total):
            findings.add(
                MISSING_SHARD, Place(f"{prefix}*-of-{total}{suffix}"), f"{len(present)} of {int(total)} are here"
            )
