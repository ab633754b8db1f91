"""Turns a local path or a gs://, s3:// or minio:// address into an fsspec file system."""

import importlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pipefit.errors import UserError, needing_extra
from pipefit.redaction import redact_uri

# Kubeflow spells its own S3 store minio://.
PROTOCOLS = {"gs": "gs", "s3": "s3", "minio": "s3"}
# For minio:// these beat the AWS_ variables, so that one step can use that store and S3 together.
MINIO_ENDPOINT, MINIO_ACCESS_KEY, MINIO_SECRET_KEY = "MINIO_ENDPOINT_URL", "MINIO_ACCESS_KEY", "MINIO_SECRET_KEY"
_MINIO_OPTIONS = {"endpoint_url": MINIO_ENDPOINT, "key": MINIO_ACCESS_KEY, "secret": MINIO_SECRET_KEY}


def scheme_of(location: str) -> str:
    """Returns "" for a local path."""
    match = re.match(r"([a-z][a-z0-9]+)://", location)
    return match[1] if match else ""


def check_no_credentials(location: str, name: str = "The address") -> None:
    """Rejects a bucket URI with user information. No store reads it, and it would be copied into logs and metadata."""
    if re.match(rf"(?is)({'|'.join(PROTOCOLS)})://?[^/]*(:.*)?@", location):
        raise UserError(
            f"{name} is {redact_uri(location)}, which contains credentials. Give only the bucket and the path. Keys go "
            "in the environment, or on Kubeflow in a Kubernetes secret: see docs/storage.md."
        )


def locate(location: str) -> tuple[Any, str]:
    """Returns the file system and the path within it. Nothing in `location` is read as a pattern."""
    import fsspec

    check_no_credentials(location)
    scheme = scheme_of(location)
    if not scheme:
        return fsspec.filesystem("file"), os.path.abspath(os.path.expanduser(location))
    if scheme not in PROTOCOLS:
        known = ", ".join(f"{name}://" for name in PROTOCOLS)
        raise UserError(f"Cannot open {redact_uri(location)}: use a local path or one of {known}.")
    with needing_extra("serve"):  # The lightest extra that has them.
        importlib.import_module("gcsfs" if scheme == "gs" else "s3fs")
    variables = _MINIO_OPTIONS if scheme == "minio" else {}
    options = {option: os.environ[name] for option, name in variables.items() if os.environ.get(name)}
    # Other processes write to the same buckets, so a remembered listing could be stale.
    store = fsspec.filesystem(PROTOCOLS[scheme], use_listings_cache=False, **options)
    return store, location.partition("://")[2].rstrip("/")


def address(path: str, like: str) -> str:
    """Undoes `locate` for a path on the same file system as `like`."""
    scheme = scheme_of(like)
    return f"{scheme}://{path}" if scheme else path


def download(location: str, folder: str) -> list[str]:
    """Copies one file, or all that a folder holds, into a local folder. Returns the copies."""
    store, path = locate(location)
    copies = []
    for source in store.find(path):
        relative = os.path.basename(source) if source == path else os.path.relpath(source, path)
        copies.append(os.path.join(folder, relative))
        os.makedirs(os.path.dirname(copies[-1]), exist_ok=True)
        store.get_file(source, copies[-1])
    return copies


def bucket_details(files: list[str]) -> dict[str, Mapping[str, Any]]:
    """The details of the files that are in a bucket, with one request for a folder instead of one for each file."""
    details: dict[str, Mapping[str, Any]] = {}
    for folder in {file.rpartition("/")[0] for file in files if scheme_of(file)}:
        store, path = locate(folder)
        details |= {address(entry["name"], like=folder): entry for entry in store.ls(path, detail=True)}
    return details


def data_bytes(files: list[str]) -> int:
    listed = bucket_details(files)
    return sum(listed[file]["size"] if scheme_of(file) else os.path.getsize(file) for file in files)


class OutOfReach(UserError):
    """The files may be intact, but their store does not give access to them."""


@contextmanager
def reading(location: str, action: str = "read") -> Iterator[None]:
    """Turns any error of the store that holds `location` into a message."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The stores' errors have no common base.
        raise OutOfReach(f"Cannot {action} {location}: {error}") from None
