"""Lists the versions in a serving directory, and reads what each records about itself."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from pydantic import BaseModel, ValidationError

from pipefit.errors import UserError
from pipefit.names import ONNX_FILE
from pipefit.records.example import message_class
from pipefit.storage import address, locate, scheme_of

FORMAT = 2
# A bucket cannot rename a directory, so there this file is written last, and a version without it does not count.
COMPLETE_MARKER = "saved_model.pb"
DESCRIPTION = "pipefit.json"
TRAINING_IMAGES_FILE = "training_images.npy"
PUSH_LOG = ".pushes"
# Of ONNX's ModelProto, only the metadata. Reading it needs no runtime that can run the model.
_ONNX_METADATA = """
name: "model.proto"
message_type { name: "Model" field { name: "entries" number: 14 label: LABEL_REPEATED type_name: "Entry" } }
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_STRING }
}
"""

log = logging.getLogger("pipefit.serve")


class _Format(BaseModel):
    format: int


class Description(BaseModel, extra="allow"):
    """The content of pipefit.json. Every field is empty for a version that another tool pushed."""

    format: int = FORMAT
    digest: str = ""
    checksums: dict[str, str] = {}
    """The SHA-256 of every other file, by relative path. Format 1 has none."""
    classes: list[str] | None = None
    metrics: dict[str, Any] | None = None


def list_version_names(serving_directory: str) -> list[str]:
    """The numeric entries, highest first, whether or not they are complete."""
    entries = list_paths(*locate(serving_directory))
    names = (entry.rstrip("/").rpartition("/")[2] for entry in entries)
    return sorted((name for name in names if name.isascii() and name.isdigit()), key=lambda name: (-int(name), name))


def is_complete(version: str) -> bool:
    """A local version appears atomically, so one that has only its description is damaged, not unfinished."""
    filesystem, path = locate(version)
    markers = (COMPLETE_MARKER,) if scheme_of(version) else (COMPLETE_MARKER, DESCRIPTION)
    return any(filesystem.exists(f"{path}/{marker}") for marker in markers)


def newest_first(serving_directory: str) -> Iterator[str]:
    """The locations of the complete versions. In a bucket, each item costs a request."""
    path = locate(serving_directory)[1]
    versions = (address(f"{path}/{name}", like=serving_directory) for name in list_version_names(serving_directory))
    return filter(is_complete, versions)


def find_served_version(serving_directory: str) -> str | None:
    """The version in service, which is the one with the highest number."""
    return next(newest_first(serving_directory), None)


def list_paths(filesystem: Any, path: str) -> list[str]:
    try:
        return filesystem.ls(path, detail=False)
    except FileNotFoundError:  # `isdir` would report a denied request as an absent directory, and so as no baseline.
        return []


def parse_description(file: str) -> Description | None:
    """None if `file` is absent or unreadable. A newer format raises UserError."""
    filesystem, path = locate(file)
    with suppress(FileNotFoundError, ValidationError):
        content = filesystem.cat_file(path)
        if (file_format := _Format.model_validate_json(content).format) > FORMAT:
            raise UserError(f"{file} has format {file_format}, and this pipefit reads up to {FORMAT}. Upgrade pipefit.")
        return Description.model_validate_json(content)
    return None


def read_description(version: str | Path) -> Description:
    """The version's pipefit.json or, if that is lost, the copy in the push log. Empty if there is neither."""
    file = f"{version}/{DESCRIPTION}"
    if description := parse_description(file):
        return description
    filesystem, path = locate(str(version))
    serving_path, _, name = path.rpartition("/")
    for entry in list_paths(filesystem, f"{serving_path}/{PUSH_LOG}") if name.isdigit() else ():
        if entry.rpartition("/")[2].startswith(f"pushed-{name}-"):
            description = description or parse_description(address(entry, like=file))
    if description or filesystem.exists(f"{path}/{DESCRIPTION}"):
        consequence = "The push log's copy is used" if description else "The model's files cannot be verified"
        log.warning("%s is damaged or missing. %s until a run repairs it.", file, consequence)
    return description or Description()


def model_classes(model: str | Path) -> list[str] | None:
    """The names that a model can give, in the order of their ids. None if it has no ONNX file that lists them."""
    with suppress(FileNotFoundError, DecodeError):
        for entry in message_class(_ONNX_METADATA, "Model").FromString(Path(model, ONNX_FILE).read_bytes()).entries:
            if entry.key == "classes":
                return json.loads(entry.value)
    return None
