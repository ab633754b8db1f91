"""Image files as people have them."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipefit.detection.images import ImageError
from pipefit.errors import UserError
from pipefit.records.tfrecord import MAX_RECORD_BYTES, open_file


@contextmanager
def photo_file(location: str) -> Iterator[bytes]:
    """Gives the file's bytes. An ImageError inside the block becomes a UserError that names the file."""
    try:
        with open_file(location) as file:
            encoded = file.read(MAX_RECORD_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {location}: {error.strerror or error}.") from None
    try:
        if len(encoded) > MAX_RECORD_BYTES:
            raise ImageError(f"is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
        yield encoded
    except ImageError as error:
        raise UserError(f"{location}: the image {error}.") from None
