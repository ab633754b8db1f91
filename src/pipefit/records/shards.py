"""Writes an Examples folder: small gzip shards, each shuffled inside, with a note of where its records came from."""

import io
import json
import posixpath
import random
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, Self

from pipefit.records.findings import Place, Places
from pipefit.records.tfrecord import RecordWriter
from pipefit.storage import locate, scheme_of

SHARD_BYTES = 8 << 20
ORIGINS = "Origins"  # Beside the splits, where TFX does not look.
_SHARD_PREFIX = "data_tfrecord-{:05d}-"  # The task's number, which the shard's follows.


def split_folder(examples: str, split: str) -> str:
    return f"{examples}/Split-{split}"


def work_folder(examples: str) -> str:
    """For what workers leave while they run. It is the one place that all of them are sure to reach."""
    return f"{examples}/Work"


@contextmanager
def created(examples: str, location: str) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, even while a runner has a second copy of the task going."""
    file_system, path = locate(location)
    if scheme_of(location):
        content = io.BytesIO()
        yield content
        file_system.pipe_file(path, content.getvalue())
        return
    draft = Path(work_folder(examples), uuid.uuid4().hex)
    for folder in (draft.parent, Path(path).parent):
        folder.mkdir(parents=True, exist_ok=True)
    with draft.open("wb") as file:
        yield file
    draft.replace(path)


def write_json(examples: str, location: str, value: Any) -> None:
    with created(examples, location) as file:
        file.write(json.dumps(value).encode())


def read_json(location: str) -> Any:
    file_system, path = locate(location)
    return json.loads(file_system.cat_file(path))


def remove_folder(location: str) -> None:
    file_system, path = locate(location)
    if scheme_of(location):  # `rm` would read the path as a pattern.
        for file in file_system.find(path):
            file_system.rm_file(file)
    elif file_system.exists(path):
        file_system.rm(path, recursive=True)


def origins_of(shard: str) -> list[Place] | None:
    """Where each record of a shard of images was read, or None if another program wrote it."""
    try:
        origins = read_json(_origins_file(shard))
    except FileNotFoundError:
        return None
    return [Place(origins["files"][file], start, position) for file, start, position in origins["records"]]


def read_shard_fingerprints(shard: str) -> bytes | None:
    """The fingerprints of a shard's records, joined in order, or None if it was written without them."""
    if not posixpath.basename(posixpath.dirname(shard)).startswith("Split-"):
        return None
    file_system, path = locate(_origins_file(shard, "fingerprints"))
    try:
        return file_system.cat_file(path)
    except FileNotFoundError:
        return None


def write_places(examples: str, places: Places) -> None:
    write_json(examples, f"{examples}/{ORIGINS}/places.json", asdict(places))
    remove_folder(work_folder(examples))


def read_places(examples: str) -> Places:
    try:
        fields = read_json(f"{examples}/{ORIGINS}/places.json")
    except FileNotFoundError:
        return Places()
    before = {
        file: {int(at): count for at, count in counts.items()} for file, counts in fields["records_before"].items()
    }
    return Places(before, fields["converted_from"])


def _origins_file(shard: str, suffix: str = "json") -> str:
    split_directory, name = posixpath.split(shard)
    examples, split = posixpath.split(split_directory)
    return posixpath.join(examples, ORIGINS, f"{split}.{name}.{suffix}")


class ShardWriter:
    """One task's shards. Names and content follow from the task alone, so running it twice does no harm."""

    def __init__(self, examples: str, task: int, *, images: bool) -> None:
        self._examples, self._task, self._images = examples, task, images
        self._records: dict[str, list[bytes]] = defaultdict(list)
        self._places: dict[str, list[Place]] = defaultdict(list)
        self._fingerprints: dict[str, list[bytes]] = defaultdict(list)
        self._bytes: Counter[str] = Counter()
        self._shards: Counter[str] = Counter()
        # Compressing and writing release the GIL, so they take a second core if there is one.
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def add(self, split: str, payload: bytes, place: Place | None = None, fingerprint: bytes = b"") -> None:
        self._records[split].append(payload)
        if place:
            self._places[split].append(place)
        if fingerprint:
            self._fingerprints[split].append(fingerprint)
        self._bytes[split] += len(payload) + 64  # Python's own share keeps tiny records from piling up.
        if self._bytes[split] >= SHARD_BYTES:
            self._end_shard(split)

    def _end_shard(self, split: str) -> None:
        name = f"{_SHARD_PREFIX.format(self._task)}{self._shards[split]:05d}.gz"
        self._shards[split] += 1
        self._wait()
        shard = f"{split_folder(self._examples, split)}/{name}"
        content = (self._records.pop(split), self._places.pop(split, []), self._fingerprints.pop(split, []))
        self._pending = self._thread.submit(self._write, shard, *content)
        if self._bytes.pop(split) > 2 * SHARD_BYTES:  # A very large record: never hold two.
            self._wait()

    def _write(self, shard: str, records: list[bytes], places: list[Place], fingerprints: list[bytes]) -> None:
        order = list(range(len(records)))
        random.Random(posixpath.basename(shard)).shuffle(order)
        with created(self._examples, shard) as file, RecordWriter(file, "gzip", 0 if self._images else 1) as writer:
            for index in order:
                writer.write(records[index])
        records.clear()
        if fingerprints:
            with created(self._examples, _origins_file(shard, "fingerprints")) as file:
                file.write(b"".join(fingerprints[index] for index in order))
        if places:
            files = {file: number for number, file in enumerate(dict.fromkeys(place.file for place in places))}
            rows = [(files[places[index].file], places[index].start, places[index].position) for index in order]
            write_json(self._examples, _origins_file(shard), {"files": list(files), "records": rows})

    def _wait(self) -> None:
        if self._pending:
            self._pending.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._thread:
            for split in list(self._records) if error is None else ():
                self._end_shard(split)
            self._wait()


def remove_task_shards(examples: str, task_numbers: Iterable[int]) -> None:
    """Removes the shards that these tasks wrote, in every split, with their files in ORIGINS."""
    prefixes = {_SHARD_PREFIX.format(number) for number in task_numbers}
    file_system, path = locate(examples)
    file_system.invalidate_cache()
    for file in file_system.find(path):
        if (match := re.search(r"data_tfrecord-\d+-", posixpath.basename(file))) and match[0] in prefixes:
            file_system.rm_file(file)


def remove_examples(examples: str, splits: Iterable[str]) -> None:
    for folder in (*(split_folder(examples, split) for split in splits), f"{examples}/{ORIGINS}"):
        remove_folder(folder)
