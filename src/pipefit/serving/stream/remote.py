"""Predicts through Triton, `pipefit serve` or another Open Inference endpoint that takes binary tensors."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any
from urllib.parse import quote, urlsplit

import numpy as np
import requests

from pipefit.detection.images import ImageError, ImageSize
from pipefit.detection.pixels import decoding_bytes, opening_bytes, sample_photo, upright_pixels
from pipefit.errors import UserError
from pipefit.redaction import REDACTED
from pipefit.serving import wire
from pipefit.serving.server.protocol import HEADER_LENGTH, binary_form, describe
from pipefit.serving.stream.models import Outcome
from pipefit.serving.stream.waiting import Stop, warn_now_and_then

TOKEN_VARIABLE = "PIPEFIT_ENDPOINT_TOKEN"
REQUEST_IMAGES, REQUEST_BYTES = 16, 2 << 20
TIMEOUTS = (5, 60)  # To connect, and to answer.
LONGEST_PAUSE = 10
# An image gets this many tries in a row, which outlast one bad replica, and as many again, each just after the
# endpoint has answered for a good image.
TRIES = 4
CHECKING_BYTES = 64 << 20  # The most that the worker spends on decoding an image itself.
_THUMBNAIL = ImageSize(32, 32)
_BUSY, _DENIED, _TOO_LARGE = (429, 503), (401, 403), 413


class _Failure(Exception):
    def __init__(self, status: int | None, text: str, retry_after: float = 0) -> None:
        super().__init__(text)
        self.status, self.retry_after = status, retry_after


class RemoteModel:
    def __init__(self, endpoint: str, name: str, token: str, stop: Stop) -> None:
        self._url, self._stop = _infer_url(endpoint, name), stop
        self._session = requests.Session()
        if not re.fullmatch(r"[!-~]*", token := token.strip()):
            raise UserError(f"{TOKEN_VARIABLE} holds spaces or other characters that no token has. Give it alone.")
        self._token = token
        if token:
            self._session.headers["Authorization"] = f"Bearer {token}"
        self._good_image = sample_photo()
        self._wait_until_well()

    def refresh(self) -> None:
        """The endpoint follows new versions itself."""

    def predict(self, images: Sequence[bytes]) -> list[Outcome]:
        return [outcome for group in _groups(images) for outcome in self._together(group)]

    def _together(self, images: list[bytes]) -> list[Outcome]:
        if len(images) > 1:
            try:
                return self._ask(images)
            except _Failure as failure:
                if failure.status in _BUSY:
                    self._wait(failure, attempt=0)
        return [self._alone(image) for image in images]

    def _alone(self, image: bytes) -> Outcome:
        """The status does not tell who is to blame: a server that is unwell may answer 400, and a well one 500."""
        attempts, failures = count(), 0
        while True:
            try:
                return self._ask([image])[0]
            except _Failure as failure:
                if failure.status not in _BUSY:
                    if not failures and (reason := _fault_in(image)):
                        return reason
                    failures += 1
                    if failures == 2 * TRIES or (failure.status == _TOO_LARGE and self._wait_until_well()):
                        return f"The endpoint takes other images, but not this one: {failure}"
                if failure.status in _BUSY or failures < TRIES:
                    self._wait(failure, next(attempts))
                else:
                    self._wait_until_well()

    def _wait_until_well(self) -> bool:
        """Whether it was well at once."""
        for attempt in count():
            try:
                self._ask([self._good_image])
                break
            except _Failure as failure:
                self._wait(failure, attempt)
        return attempt == 0

    def _wait(self, failure: _Failure, attempt: int) -> None:
        warn_now_and_then(("endpoint", failure.status), f"Waiting for {self._url}: {failure}")
        self._stop.pause(min(LONGEST_PAUSE, max(failure.retry_after, 0.1 * 2 ** min(attempt, 8))))

    def _ask(self, images: list[bytes]) -> list[Outcome]:
        data = binary_form(np.array(images, object))
        tensor = {**describe(wire.INPUT, len(images)), "parameters": {"binary_data_size": len(data)}}
        head = json.dumps({"inputs": [tensor]}).encode()
        body, headers = head + data, {HEADER_LENGTH: str(len(head)), "Content-Type": "application/octet-stream"}
        try:
            answer = self._session.post(self._url, body, headers=headers, timeout=TIMEOUTS, allow_redirects=False)
        except requests.RequestException as error:
            raise _Failure(None, _root_cause(error)) from None
        if answer.status_code in _DENIED:
            raise UserError(f"{self._url} answered {answer.status_code}. Put a valid token in {TOKEN_VARIABLE}.")
        if answer.status_code != 200:
            pause = answer.headers.get("Retry-After", "")
            raise _Failure(answer.status_code, _complaint(answer, self._token), int(pause) if pause.isdecimal() else 0)
        try:
            content = answer.json()
            results = wire.from_arrays(_arrays(content["outputs"], len(images)))
        except (ValueError, KeyError, TypeError):
            names = ", ".join(tensor.name for tensor in wire.OUTPUTS)
            raise UserError(
                f"{self._url} does not answer with a detector's outputs ({names}). "
                "Serve the model with `pipefit serve` or `pipefit export`, and check --name."
            ) from None
        return [(result, str(content.get("model_version") or "")) for result in results]


def _fault_in(image: bytes) -> str:
    """Empty if the image decodes here, or would take too much memory to try."""
    try:
        if opening_bytes(image) <= CHECKING_BYTES and decoding_bytes(image, _THUMBNAIL) <= CHECKING_BYTES:
            upright_pixels(image, _THUMBNAIL)
    except ImageError as error:
        return f"The image {error}."
    except Exception as error:  # Left to end the worker, it would end each next one too.
        return f"The image cannot be decoded: {type(error).__name__}: {error}"
    return ""


def _arrays(outputs: list[dict[str, Any]], images: int) -> dict[str, Any]:
    data = {output["name"]: output["data"] for output in outputs}
    return {
        name: np.array(data[name], empty.dtype).reshape(images, *empty.shape[1:])
        for name, empty in wire.to_arrays([]).items()
    }


def _infer_url(endpoint: str, name: str) -> str:
    try:
        parts = urlsplit(endpoint.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in endpoint or parts.query or parts.fragment:
        raise UserError(f"--endpoint takes an address such as http://HOST:8000. A token goes in {TOKEN_VARIABLE}.")
    path = parts.path.rstrip("/").removesuffix("/infer").removesuffix("/v2")
    model = "" if "/v2/models/" in path else f"/v2/models/{quote(name, safe='')}"
    return f"{parts.scheme}://{parts.netloc}{path}{model}/infer"


def _groups(images: Sequence[bytes]) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    for image in images:
        if group and (len(group) == REQUEST_IMAGES or sum(map(len, group)) + len(image) > REQUEST_BYTES):
            yield group
            group = []
        group.append(image)
    if group:
        yield group


def _complaint(answer: requests.Response, token: str) -> str:
    """A gateway may quote the request's headers, and this text goes to the log and the dead-letter topic."""
    try:
        text = str(answer.json()["error"])
    except (ValueError, KeyError, TypeError):
        text = answer.reason or ""
    text = text.replace(token, REDACTED) if token else text
    return f"{answer.status_code}: {''.join(filter(str.isprintable, text[:400]))}"


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error) or type(error).__name__
