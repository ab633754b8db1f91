"""Lets a pod reach the buckets that a step names, which the launcher does not do for it."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipefit.errors import UserError
from pipefit.kubeflow.job import STORE_KEYS
from pipefit.kubeflow.pod.exchange import on_disk
from pipefit.storage import MINIO_ACCESS_KEY, MINIO_ENDPOINT, MINIO_SECRET_KEY, locate, scheme_of

# Where Kubeflow's own launcher looks: from 2.16 on, and before.
KUBEFLOW_STORES = ("seaweedfs.kubeflow", "minio-service.kubeflow")
KUBEFLOW_STORE_PORT = 9000
_STORE_LIBRARIES = ("botocore", "aiobotocore", "aiohttp", "gcsfs", "google.auth", "google.api_core")
_REMEDIES = {
    "gs": "Give the pod's service account access, or add the modifier `gcs_access`",
    "s3": "Give the pod's service account access, or add the modifier `s3_access`",
    "minio": "Name the store's endpoint and secret with the modifier `minio_access`",
    "": "Check that the volume is readable and writable by the pod's user",
}


def take_lent_keys() -> None:
    for variable, name in ((MINIO_ACCESS_KEY, "accesskey"), (MINIO_SECRET_KEY, "secretkey")):
        if (file := Path(on_disk(STORE_KEYS), name)).exists():
            os.environ.setdefault(variable, file.read_text())


def _find_kubeflows_store() -> bool:
    if os.environ.get(MINIO_ENDPOINT):
        return True
    for host in KUBEFLOW_STORES:
        try:
            socket.getaddrinfo(host, KUBEFLOW_STORE_PORT)
        except socket.gaierror as error:
            if error.errno == socket.EAI_AGAIN:  # DNS is down, which does not mean that there is no store.
                raise UserError(f"The cluster's DNS did not answer for {host}. Start the run again.") from None
            continue
        os.environ[MINIO_ENDPOINT] = f"http://{host}:{KUBEFLOW_STORE_PORT}"
        return True
    return False


def has_access(location: str) -> bool:
    """Whether the pod was given a way into that store at all. A key that is refused is an error instead."""
    if scheme_of(location) == "minio":
        return bool(os.environ.get(MINIO_ACCESS_KEY)) and _find_kubeflows_store()
    if scheme_of(location) == "s3":
        import botocore.session

        return botocore.session.get_session().get_credentials() is not None
    return scheme_of(location) != "gs" or locate(location)[0].credentials.method != "anon"


@contextmanager
def reaching(step_id: str, location: str) -> Iterator[None]:
    """Prepares the store, and turns its refusals into one line."""
    remedy = _REMEDIES.get(scheme_of(location), "Check the address")
    try:
        if scheme_of(location) == "minio" and not has_access(location):
            raise PermissionError("the pod has no key for that store, or finds no such store")
        yield
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith(_STORE_LIBRARIES):
            raise
        raise UserError(f"{step_id} cannot use {location}: {str(error).rstrip('.')}. {remedy}.") from None
