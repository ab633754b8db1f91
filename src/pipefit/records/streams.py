"""Batches and shuffles records in memory that is bounded in bytes."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from pipefit.errors import UserError
from pipefit.records.tfrecord import read_records

BATCH_BYTES = 4 << 20
# The order of training follows from these two, so they must not follow the grant.
SHUFFLE_BYTES = 64 << 20
OPEN_FILES = 64

_BYTES_OBJECT_OVERHEAD = 64


def batches(records: Iterable[bytes], max_records: int, max_bytes: int = BATCH_BYTES) -> Iterator[list[bytes]]:
    """A batch ends with the record that takes it to either limit."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record)
        if len(batch) >= max_records or size >= max_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def shuffled_forever(files: Sequence[str], seed: int, buffer_bytes: int = SHUFFLE_BYTES) -> Iterator[bytes]:
    """Every record once per pass, each pass in a new order."""
    chance = random.Random(seed)
    while True:
        record = None
        for record in _shuffled(_interleaved(files, chance, buffer_bytes), chance, buffer_bytes):
            yield record
        if record is None:
            raise UserError(f"There are no records to train on in {', '.join(files) or 'the split'}.")


def sample(files: Sequence[str], count: int) -> Iterator[bytes]:
    """Up to `count` different records from across the files, and the same ones each time."""
    chance = random.Random(0)
    return islice(_shuffled(_interleaved(files, chance, SHUFFLE_BYTES), chance, SHUFFLE_BYTES), count)


def _interleaved(files: Sequence[str], chance: random.Random, held_bytes: int) -> Iterator[bytes]:
    waiting = chance.sample(files, len(files))
    readers: list[Iterator[bytes]] = []
    largest = 0
    while waiting or readers:
        # A reader holds on to its last record, so fewer are open when records are large.
        if waiting and (not readers or (len(readers) < OPEN_FILES and len(readers) * largest < held_bytes)):
            index = len(readers)
            readers.append(read_records(waiting.pop()))
        else:
            index = chance.randrange(len(readers))
        if (record := next(readers[index], None)) is None:
            del readers[index]
        else:
            largest = max(largest, len(record))
            yield record


def _shuffled(records: Iterable[bytes], chance: random.Random, buffer_bytes: int) -> Iterator[bytes]:
    buffer, size = [], 0
    for record in records:
        buffer.append(record)
        size += len(record) + _BYTES_OBJECT_OVERHEAD
        while size > buffer_bytes:
            index = chance.randrange(len(buffer))
            buffer[index], buffer[-1] = buffer[-1], buffer[index]
            size -= len(buffer[-1]) + _BYTES_OBJECT_OVERHEAD
            yield buffer.pop()
    chance.shuffle(buffer)
    while buffer:
        yield buffer.pop()
