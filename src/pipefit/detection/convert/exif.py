"""Reads an image's size and orientation without reading the whole file."""

from contextlib import suppress

from pipefit.detection.convert.tree import Tree
from pipefit.detection.images import ImageError
from pipefit.detection.orientation import Header, parse_header
from pipefit.records.tfrecord import MAX_RECORD_BYTES

MAX_IMAGE_BYTES = MAX_RECORD_BYTES - (8 << 20)  # Leaves room in the record for the boxes.

_USUAL_HEADER_BYTES = 96 << 10


def read_header(tree: Tree, path: str) -> Header:
    with tree.open(path) as file:
        start = file.read(_USUAL_HEADER_BYTES)
    if start.startswith((b"\xff\xd8", b"\x89PNG")):
        with suppress(ImageError):  # The header may be longer than usual.
            return parse_header(start)
    return parse_header(tree.read(path, MAX_IMAGE_BYTES))
