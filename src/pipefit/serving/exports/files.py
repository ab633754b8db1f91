"""Writes exported files, and knows them again, so that an export replaces only its own work."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipefit.errors import UserError
from pipefit.storage import scheme_of

_STAMP = "# Written by pipefit export, which replaces this file only while it is unedited: "


def output_path(location: str) -> Path:
    if scheme_of(location):
        raise UserError(f"An export is written to a local path, and {location} is not one. Copy it there afterwards.")
    return Path(location).expanduser()


def stamped(text: str) -> str:
    return f"{_STAMP}{hashlib.sha256(text.encode()).hexdigest()[:12]}\n{text}"


def is_unedited(file: Path) -> bool:
    text = file.read_text(encoding="utf-8", errors="replace")
    return text == stamped(text.partition("\n")[2])


def write_stamped(file: Path, text: str) -> bool:
    """False, with nothing written, if the file holds anything but an unedited export."""
    target = file.resolve()  # A link stays a link.
    if target.exists() and not (target.is_file() and (not target.stat().st_size or is_unedited(target))):
        return False
    with staging(target) as draft:
        draft.write_text(stamped(text), encoding="utf-8")
    return True


@contextmanager
def staging(target: Path) -> Iterator[Path]:
    """Gives a path at which to make a file or a folder. It becomes `target` at once, when the block ends."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".exporting-", dir=target.parent) as scratch:
        yield Path(scratch, target.name)
        os.replace(Path(scratch, target.name), target)
