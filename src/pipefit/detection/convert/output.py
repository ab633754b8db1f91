"""Writes a data set beside its destination, and moves it there in one step once it is whole."""

import fcntl
import os
import re
import shutil
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from pipefit.errors import UserError
from pipefit.records import RecordWriter, read_records

SHARD_BYTES = 100 << 20
LABEL_MAP = "label_map.pbtxt"

_OUR_FILE = re.compile(rf"[a-z]+-\d{{5}}-of-\d{{5}}\.tfrecord|{re.escape(LABEL_MAP)}|\.DS_Store")


@contextmanager
def staged(out_dir: Path, overwrite: bool) -> Iterator[Path]:
    """Yields an empty folder, which becomes `out_dir` if the block ends without an error."""
    target = out_dir.resolve()
    try:
        _check_free(out_dir, target, overwrite)
        with _locked(target.with_name(f".{target.name}.converting"), out_dir) as work:
            yield work / "new"
            for file in (work / "new").iterdir():
                with file.open("rb") as written:
                    os.fsync(written.fileno())
            _check_free(out_dir, target, overwrite)
            if target.exists():
                target.rename(work / "old")
            (work / "new").rename(target)
    except OSError as error:
        raise UserError(f"Cannot write {out_dir}: {error.strerror} ({error.filename or target.parent}).") from None


def _check_free(out_dir: Path, target: Path, overwrite: bool) -> None:
    if not target.exists():
        return
    if not target.is_dir():
        raise UserError(f"{out_dir} is a file. Give a folder that does not exist yet.")
    if target == Path.cwd() or target.is_mount():
        raise UserError(f"{out_dir} cannot be replaced in one step. Give a new folder, such as {out_dir / 'records'}.")
    names = sorted(path.name for path in target.iterdir())
    if foreign := [name for name in names if not _OUR_FILE.fullmatch(name)]:
        raise UserError(f"{out_dir} already holds other files, such as {foreign[0]}. Give a new or empty folder.")
    if set(names) - {".DS_Store"} and not overwrite:
        raise UserError(f"{out_dir} already holds a data set. Give another folder, or replace it with --overwrite.")


@contextmanager
def _locked(work: Path, out_dir: Path) -> Iterator[Path]:
    """The lock dies with its process, so the next run can tell what a killed one left from work in progress."""
    work.mkdir(parents=True, exist_ok=True)
    with (work / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name)):
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            raise UserError(f"Another conversion is writing {out_dir}. Wait for it, or give another folder.") from None
        try:
            for name in ("new", "old"):
                shutil.rmtree(work / name, ignore_errors=True)
            (work / "new").mkdir()
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)


class Shards(ExitStack):
    """Writes each split's records to files of about SHARD_BYTES. They get their real names from `finish`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._counts: Counter[str] = Counter()
        self._open: dict[str, tuple[IO[bytes], RecordWriter]] = {}
        self.callback(self._close_all)

    def write(self, split: str, payload: bytes) -> None:
        if split not in self._open:
            opened = (self._folder / f"{split}-{self._counts[split]}").open("wb")
            self._open[split] = opened, RecordWriter(opened)
            self._counts[split] += 1
        file, writer = self._open[split]
        writer.write(payload)
        if file.tell() >= SHARD_BYTES:
            self._close(split)

    def remove_records(self, split: str, positions: Container[int]) -> Iterator[bytes]:
        """Rewrites `split` without the records at `positions`, and yields those. It needs disk space for one shard."""
        self._close_all()
        shards = [self._folder / f"{split}-{index}" for index in range(self._counts.pop(split))]
        position = 0
        for old_shard in [shard.rename(shard.with_suffix(".old")) for shard in shards]:
            for payload in read_records(old_shard):
                if position in positions:
                    yield payload
                else:
                    self.write(split, payload)
                position += 1
            old_shard.unlink()

    def finish(self) -> list[str]:
        self._close_all()
        return [
            (self._folder / f"{split}-{index}").rename(self._folder / f"{split}-{index:05}-of-{count:05}.tfrecord").name
            for split, count in sorted(self._counts.items())
            for index in range(count)
        ]

    def _close(self, split: str) -> None:
        file, writer = self._open.pop(split)
        with file:
            writer.close()

    def _close_all(self) -> None:
        for split in list(self._open):
            self._close(split)
