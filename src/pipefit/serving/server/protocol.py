"""The Open Inference Protocol's messages, with Triton's binary tensors. Knows nothing of the transport."""

import binascii
import json
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from pipefit.serving.server.parameters import check_extra_fields, check_protocol_parameters
from pipefit.serving.server.refusal import bad_request, too_large
from pipefit.serving.wire import INPUT, MAX_IMAGES, OUTPUTS, Result, Tensor, to_arrays

HEADER_LENGTH = "Inference-Header-Content-Length"
MAX_JSON_VALUES = 2000  # Parsed, a list of numbers is dozens of times its own size.
MAX_ID_LENGTH = 1024


class _Message(BaseModel, extra="allow"):
    """Keeps unknown fields, so that `_check_names` can tell a misspelling from a client's extension."""


class _Parameters(_Message):
    binary_data_size: int | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class _Input(_Message):
    name: bytes = Field(max_length=256)
    datatype: bytes = Field(max_length=16)
    shape: list[int]
    parameters: _Parameters | None = None
    data: list[bytes | list[bytes]] = []


class _Output(_Message):
    name: str = Field(max_length=256)
    parameters: _Parameters | None = None


class _Request(_Message):
    id: str | None = Field(None, max_length=MAX_ID_LENGTH)
    parameters: _Parameters | None = None
    inputs: list[_Input] = Field(min_length=1, max_length=1)
    outputs: list[_Output] | None = None


def server_metadata() -> dict[str, Any]:
    return {"name": "pipefit", "version": metadata.version("pipefit"), "extensions": ["binary_tensor_data"]}


def model_metadata(name: str, version: str) -> dict[str, Any]:
    inputs, outputs = ([describe(tensor, -1) for tensor in tensors] for tensors in ([INPUT], OUTPUTS))
    return {"name": name, "versions": [version], "platform": "pipefit", "inputs": inputs, "outputs": outputs}


def describe(tensor: Tensor, images: int) -> dict[str, Any]:
    return {"name": tensor.name, "datatype": tensor.datatype, "shape": [images, *tensor.shape]}


def image_count(name: str, datatype: str, shape: Sequence[int]) -> int:
    """Also takes [n, 1], which clients written for a batching server send."""
    if (name, datatype) != INPUT[:2] or not shape or shape[0] < 0 or list(shape[1:3]) not in ([], [1]):
        raise bad_request(
            f"The input must be `{INPUT.name}`, {INPUT.datatype} of shape [n], holding image files. "
            f"It is `{name[:40]}`, {datatype[:16]} of shape {list(shape[:8])}."
        )
    if shape[0] > MAX_IMAGES:
        raise too_large(f"The request has {shape[0]} images, over the limit of {MAX_IMAGES}. Send fewer at once.")
    return shape[0]


def chosen_outputs(names: Sequence[str]) -> list[Tensor]:
    known = {tensor.name: tensor for tensor in OUTPUTS}
    for name in names:
        if name not in known:
            raise bad_request(f"There is no output `{name[:40]}`. The outputs are {', '.join(known)}.")
    return [known[name] for name in dict.fromkeys(names)] or list(OUTPUTS)


def split_elements(data: bytes | memoryview, count: int) -> list[bytes]:
    """A BYTES tensor in binary form: each element follows its length, in four bytes."""
    elements: list[bytes] = []
    at = 0
    while len(elements) < count and at + 4 <= len(data):
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4], "little")
        elements.append(bytes(data[start:at]))
    if len(elements) != count or at != len(data):
        raise bad_request(f"The binary data is not {count} element(s), each after its length as 4 little-endian bytes.")
    return elements


def binary_form(array: NDArray[Any]) -> bytes:
    if array.dtype == object:
        return b"".join(len(element).to_bytes(4, "little") + element for element in array.flat)
    return array.tobytes()


class HttpCall:
    """One request to `infer`: its images, and how it wants its answer."""

    def __init__(self, body: bytes, json_length: int) -> None:
        self._id: str | None = None
        if not json_length:  # Triton's raw request: the body is the one element.
            self.images, self._is_binary = [body], dict.fromkeys(OUTPUTS, True)
            return
        request = _parsed(body[:json_length])
        _check_names(request)
        self._id, self.images = request.id, _images(request.inputs[0], memoryview(body)[json_length:])
        by_default = (request.parameters or _Parameters()).binary_data_output
        asked = {each.name: each.parameters and each.parameters.binary_data for each in request.outputs or ()}
        self._is_binary = {
            tensor: by_default if asked.get(tensor.name) is None else bool(asked[tensor.name])
            for tensor in chosen_outputs(list(asked))
        }

    def answer(self, name: str, version: str, results: Sequence[Result]) -> tuple[bytes, list[bytes]]:
        """The JSON, and the binary tensors that follow it."""
        arrays, outputs, binaries = to_arrays(results), [], []
        for tensor, is_binary in self._is_binary.items():
            array, output = arrays[tensor.name], describe(tensor, len(results))
            if is_binary:
                binaries.append(binary_form(array))
                output["parameters"] = {"binary_data_size": len(binaries[-1])}
            else:
                output["data"] = np.ravel(array).tolist()
            outputs.append(output)
        answer = {"model_name": name, "model_version": version, "id": self._id or "", "outputs": outputs}
        return json.dumps(answer, separators=(",", ":"), default=bytes.decode).encode(), binaries


def _parsed(text: bytes) -> _Request:
    if sum(text.count(mark) for mark in (b",", b"[", b"{")) > MAX_JSON_VALUES:
        raise bad_request(f"The JSON has too many values. Send up to {MAX_IMAGES} image files in base64, not pixels.")
    try:
        return _Request.model_validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"][:4])) or "body"
        raise bad_request(f"This is no Open Inference request. {place}: {first['msg']}.") from None


def _check_names(request: _Request) -> None:
    scopes: dict[str, Sequence[_Request | _Input | _Output]]
    scopes = {"request": [request], "input": request.inputs, "output": request.outputs or []}
    for scope, messages in scopes.items():
        for message in messages:
            check_extra_fields(message.model_extra or {}, list(type(message).model_fields))
            check_protocol_parameters(message.parameters.model_fields_set if message.parameters else (), scope)


def _images(tensor: _Input, binary: memoryview) -> list[bytes]:
    count = image_count(tensor.name.decode(), tensor.datatype.decode(), tensor.shape)
    if tensor.parameters and (size := tensor.parameters.binary_data_size) is not None:
        if size != len(binary):
            raise bad_request(f"binary_data_size is {size}, but {len(binary)} bytes follow the JSON.")
        return split_elements(binary, count)
    texts = [text for row in tensor.data for text in (row if isinstance(row, list) else [row])]
    if len(texts) != count:
        raise bad_request(f"The shape says {count} image(s), but `data` holds {len(texts)}.")
    try:
        return [binascii.a2b_base64(text) for text in texts]
    except binascii.Error as error:
        raise bad_request(f"In JSON each image file must be in base64: {error}.") from None
