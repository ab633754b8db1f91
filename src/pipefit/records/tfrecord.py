"""The TFRecord container. A record is its length, the length's checksum, the payload and the payload's checksum."""

import io
import re
import struct
from collections.abc import Iterator
from os import PathLike
from typing import IO, Any, Literal, Self

from google_crc32c import value as crc32c
from zlib_ng import zlib_ng as zlib

from pipefit.errors import UserError
from pipefit.storage import locate, scheme_of

Compression = Literal["none", "gzip", "zlib"]

MAX_RECORD_BYTES = 256 << 20  # An uncompressed 48-megapixel photo is 144 MB.
HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
FRAMING_BYTES = HEADER.size + FOOTER.size

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_CHUNK_BYTES = 1 << 16
_REMOTE_BLOCK_BYTES = 8 << 20
# A length that is neither zero nor past 512 MiB, followed by room for its checksum.
_LIKELY_HEADER = re.compile(rb"(?=(?!\0{4})...[\0-\x1f]\0{4}....)", re.DOTALL)


class DamagedFile(Exception):
    """The next record cannot be read, and so neither can those after it."""


def _checksum(data: bytes) -> int:
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_header(data: bytes) -> bool:
    return len(data) >= HEADER.size and HEADER.unpack_from(data)[1] == _checksum(data[:8])


def find_header(data: bytes) -> int | None:
    """The position of the first valid record header in `data`."""
    starts = (match.start() for match in _LIKELY_HEADER.finditer(data))
    return next((start for start in starts if is_header(data[start : start + HEADER.size])), None)


def compression_of(head: bytes) -> Compression:
    """Judges by a file's first bytes. A plain file can begin like a compressed one, so its checksum goes first."""
    if len(head) < 2 or is_header(head):
        return "none"
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    is_zlib = head[0] & 0x8F == 8 and not head[1] & 0x20 and int.from_bytes(head[:2]) % 31 == 0
    return "zlib" if is_zlib else "none"


class _Inflater(io.RawIOBase):
    """Decompresses no more than is asked for, through any number of joined streams."""

    def __init__(self, file: IO[bytes], compression: Compression) -> None:
        self._file = file
        self._compression = compression
        self._stream = zlib.decompressobj(_WINDOW_BITS[compression])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            unused = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            packed = unused or self._file.read(_CHUNK_BYTES)
            if self._stream.eof:
                if not packed:
                    return 0
                self._stream = zlib.decompressobj(_WINDOW_BITS[self._compression])
            try:
                data = self._stream.decompress(packed, min(len(buffer), 16 * _CHUNK_BYTES))
            except zlib.error as error:  # type: ignore[misc]  # Its stub calls the class an instance.
                raise DamagedFile(f"the {self._compression} stream is corrupt ({error})") from None
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not packed and not self._stream.eof:
                raise DamagedFile(f"the {self._compression} stream is truncated")


def decompressed(file: IO[bytes], compression: Compression) -> IO[bytes]:
    return file if compression == "none" else io.BufferedReader(_Inflater(file, compression), _CHUNK_BYTES)


def open_file(location: str) -> IO[bytes]:
    """Opens for reading in many small steps."""
    file_system, path = locate(location)
    if not scheme_of(location):
        return open(path, "rb", buffering=_CHUNK_BYTES)
    return io.BufferedReader(file_system.open(path, "rb", block_size=_REMOTE_BLOCK_BYTES), _CHUNK_BYTES)


def payloads(stream: IO[bytes], within: float = float("inf")) -> Iterator[bytes | None]:
    """Yields the records that begin in the next `within` bytes, and None for one that fails its checksum."""
    read = stream.read
    while within > 0 and (header := read(HEADER.size)):
        if len(header) < HEADER.size:
            raise DamagedFile("the file is truncated inside a record's header")
        length, length_checksum = HEADER.unpack(header)
        if length_checksum != _checksum(header[:8]):
            raise DamagedFile("the record's length is corrupt: it fails its checksum")
        if length > MAX_RECORD_BYTES:
            raise DamagedFile(f"the record has {length:,} bytes, over the limit of {MAX_RECORD_BYTES >> 20} MiB")
        payload, footer = read(length), read(FOOTER.size)
        if len(footer) < FOOTER.size:
            raise DamagedFile(f"the file is truncated inside a record of {length:,} bytes")
        within -= length + FRAMING_BYTES
        yield payload if FOOTER.unpack(footer)[0] == _checksum(payload) else None


def read_records(location: str | PathLike[str]) -> Iterator[bytes]:
    """Streams the payloads of a plain, gzip or zlib file. Damage is a UserError that names the record."""
    number = 1
    try:
        with open_file(str(location)) as file:
            compression = compression_of(file.read(HEADER.size))
            file.seek(0)
            for payload in payloads(decompressed(file, compression)):
                if payload is None:
                    raise DamagedFile("the record is corrupt: it fails its checksum")
                yield payload
                number += 1
    except DamagedFile as damage:
        raise UserError(f"{location}, record {number}: {damage}. Copy or write the file again.") from None
    except OSError as error:
        raise UserError(f"Cannot read {location}: {error.strerror or error}.") from None


class RecordWriter:
    """Writes records to an open binary file. Closing it ends the compressed stream and leaves the file open.

    Level 0 gives gzip's framing without its work, which suits images: they are compressed already.
    """

    def __init__(self, file: IO[bytes], compression: Compression = "none", level: int = 6) -> None:
        self._file = file
        self._stream = None if compression == "none" else zlib.compressobj(level, wbits=_WINDOW_BITS[compression])
        self._pending = bytearray()

    def write(self, payload: bytes) -> None:
        size = len(payload)
        if size > MAX_RECORD_BYTES:
            raise UserError(f"A record of {size:,} bytes is over the limit of {MAX_RECORD_BYTES >> 20} MiB.")
        self._pending += HEADER.pack(size, _checksum(size.to_bytes(8, "little")))
        if size < _CHUNK_BYTES:
            self._pending += payload
        else:
            self._flush()
            for start in range(0, size, 16 * _CHUNK_BYTES):
                self._emit(memoryview(payload)[start : start + 16 * _CHUNK_BYTES])
        self._pending += FOOTER.pack(_checksum(payload))
        if len(self._pending) >= _CHUNK_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        if self._stream:
            self._file.write(self._stream.flush())
            self._stream = None

    def _flush(self) -> None:
        self._emit(bytes(self._pending))
        self._pending.clear()

    def _emit(self, data: bytes | memoryview) -> None:
        self._file.write(self._stream.compress(data) if self._stream else data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
