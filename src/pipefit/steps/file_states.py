"""The state of a path that a step's result depends on, as a string that changes when the result could."""

import hashlib
import os
from collections.abc import Callable
from typing import Literal

from pipefit.steps.outside_files import file_digest
from pipefit.storage import locate, scheme_of

Access = Literal["content", "existence", "listing"]
FileStates = list[tuple[Access, str, str]]  # How a path was used, the path, and its state at that time.
ABSENT = "absent"
UNKNOWN = "unknown"  # It matches no state, not even itself.


def read_state(access: Access, path: str, get_digest: Callable[[str], str] = file_digest) -> str:
    try:
        if scheme_of(path):
            return _read_bucket_state(access, path)
        if access == "existence":
            return "present" if os.path.exists(path) else ABSENT
        if access == "listing":
            return _hash_names(os.listdir(path))
        return get_digest(path) if os.path.isfile(path) else ABSENT
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except Exception:  # Each bucket's client has its own exception classes.
        return UNKNOWN


def are_states_current(states: FileStates, get_digest: Callable[[str], str] = file_digest) -> bool:
    return all(state != UNKNOWN and state == read_state(access, path, get_digest) for access, path, state in states)


def _read_bucket_state(access: Access, location: str) -> str:
    store, path = locate(location)
    if access == "listing":
        return _hash_names(store.ls(path, detail=False))
    details = store.info(path)
    return "present" if access == "existence" else f"{details['size']} {details.get('ETag') or details['crc32c']}"


def _hash_names(names: list[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(sorted(set(names) - {"__pycache__"})))).hexdigest()
