"""The same protocol over gRPC."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from pipefit.errors import UserError
from pipefit.records.example import message_class
from pipefit.serving.server import protocol
from pipefit.serving.server.metrics import Metrics
from pipefit.serving.server.parameters import check_protocol_parameters
from pipefit.serving.server.refusal import Refusal, bad_request, too_slow
from pipefit.serving.server.service import MAX_BODY_BYTES, SILENCE_SECONDS, Service, Ticket
from pipefit.serving.wire import to_arrays

HANDSHAKE_TIMEOUT_SECONDS, MAX_IDLE_SECONDS = 5, 15
PING_INTERVAL_SECONDS, PING_TIMEOUT_SECONDS = 10, 10
_COPIES = 3
_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_TIMEOUT: grpc.StatusCode.DEADLINE_EXCEEDED,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
# The fields that we use. Only their numbers and types travel, so messages of one form share a definition.
_DEFINITION = """
name: "inference.proto" syntax: "proto3"
message_type { name: "Flag" field { name: "value" number: 1 type: TYPE_BOOL } }
message_type { name: "Contents" field { name: "files" number: 8 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Parameter" field { name: "key" number: 1 type: TYPE_STRING } }
message_type {
  name: "Tensor"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "datatype" number: 2 type: TYPE_STRING }
  field { name: "shape" number: 3 label: LABEL_REPEATED type: TYPE_INT64 }
  field { name: "parameters" number: 4 label: LABEL_REPEATED type_name: "Parameter" }
  field { name: "contents" number: 5 type_name: "Contents" }
}
message_type {
  name: "Output"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "parameters" number: 2 label: LABEL_REPEATED type_name: "Parameter" }
}
message_type {
  name: "Server"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "version" number: 2 type: TYPE_STRING }
  field { name: "extensions" number: 3 label: LABEL_REPEATED type: TYPE_STRING }
}
message_type {
  name: "Model"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "versions" number: 2 label: LABEL_REPEATED type: TYPE_STRING }
  field { name: "platform" number: 3 type: TYPE_STRING }
  field { name: "inputs" number: 4 label: LABEL_REPEATED type_name: "Tensor" }
  field { name: "outputs" number: 5 label: LABEL_REPEATED type_name: "Tensor" }
}
message_type {
  name: "Request"
  field { name: "model" number: 1 type: TYPE_STRING }
  field { name: "version" number: 2 type: TYPE_STRING }
  field { name: "id" number: 3 type: TYPE_STRING }
  field { name: "parameters" number: 4 label: LABEL_REPEATED type_name: "Parameter" }
  field { name: "inputs" number: 5 label: LABEL_REPEATED type_name: "Tensor" }
  field { name: "outputs" number: 6 label: LABEL_REPEATED type_name: "Output" }
  field { name: "raw_inputs" number: 7 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
  name: "Answer"
  field { name: "model" number: 1 type: TYPE_STRING }
  field { name: "version" number: 2 type: TYPE_STRING }
  field { name: "id" number: 3 type: TYPE_STRING }
  field { name: "outputs" number: 5 label: LABEL_REPEATED type_name: "Tensor" }
  field { name: "raw_outputs" number: 6 label: LABEL_REPEATED type: TYPE_BYTES }
}
"""
_Flag, _Server, _Model, _Request, _Answer = (
    message_class(_DEFINITION, name) for name in ("Flag", "Server", "Model", "Request", "Answer")
)


def listen(address: str, service: Service, metrics: Metrics, connection_limit: int) -> tuple[Any, int]:
    """A server to start, and its port. The model must be loaded, since the largest message follows from its size."""
    largest = min(MAX_BODY_BYTES, service.engine.shares.bodies // (_COPIES + 1))
    options = {
        "grpc.max_receive_message_length": largest,
        "grpc.http2.bdp_probe": 0,  # Or it would let clients send megabytes ahead of being read.
        "grpc.so_reuseport": 0,
        "grpc.max_allowed_incoming_connections": connection_limit,
        "grpc.server_handshake_timeout_ms": HANDSHAKE_TIMEOUT_SECONDS * 1000,
        # An idle connection gets a GOAWAY. One whose client has stopped answering fails the next ping.
        "grpc.max_connection_idle_ms": MAX_IDLE_SECONDS * 1000,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.keepalive_time_ms": PING_INTERVAL_SECONDS * 1000,
        "grpc.keepalive_timeout_ms": PING_TIMEOUT_SECONDS * 1000,
        "grpc.http2.ping_timeout_ms": PING_TIMEOUT_SECONDS * 1000,
    }
    server, methods = grpc.aio.server(options=list(options.items())), _Methods(service, metrics, largest)
    answers = {
        "ServerLive": methods.live,
        "ServerReady": methods.ready,
        "ModelReady": methods.model_ready,
        "ServerMetadata": methods.server,
        "ModelMetadata": methods.model,
        "ModelInfer": methods.infer,
    }
    handlers = {name: _handler(answer) for name, answer in answers.items()}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("inference.GRPCInferenceService", handlers)])
    try:
        return server, server.add_insecure_port(address)
    except RuntimeError:
        raise UserError(f"Cannot listen on {address}. Give another --grpc-port.") from None


def _handler(answer: Callable[[Any], Awaitable[Any]]) -> Any:
    """Declared as a stream, which looks the same to clients, so that a message stays unread until there is room."""

    async def handle(_: Any, context: Any) -> bytes:
        try:
            return (await answer(context)).SerializeToString()
        except Refusal as refusal:
            code, message = _CODES.get(refusal.status, grpc.StatusCode.UNAVAILABLE), str(refusal)
        return await context.abort(code, message)

    return grpc.stream_unary_rpc_method_handler(handle)


class _Methods:
    def __init__(self, service: Service, metrics: Metrics, largest: int) -> None:
        self._service, self._metrics, self._largest = service, metrics, largest

    async def live(self, context: Any) -> Any:
        return _Flag(value=True)

    async def ready(self, context: Any) -> Any:
        return _Flag(value=self._service.is_ready)

    async def model_ready(self, context: Any) -> Any:
        request = await _read(context)
        try:
            return _Flag(value=bool(self._service.version(request.model, request.version)))
        except Refusal:
            return _Flag(value=False)

    async def server(self, context: Any) -> Any:
        return _Server(**protocol.server_metadata())

    async def model(self, context: Any) -> Any:
        request = await _read(context)
        version = self._service.version(request.model, request.version)
        return _Model(**protocol.model_metadata(request.model, version))

    async def infer(self, context: Any) -> Any:
        with self._metrics.counting(), self._service.admitted(None, _COPIES) as ticket:
            # gRPC gives no length ahead of the message. A larger model than the first leaves less for it.
            await ticket.reserve(min(self._largest, ticket.largest))
            return await self._answer(await _read(context, ticket))

    async def _answer(self, request: Any) -> Any:
        version = self._service.version(request.model, request.version)
        for scope, messages in {"request": [request], "input": request.inputs, "output": request.outputs}.items():
            check_protocol_parameters((entry.key for message in messages for entry in message.parameters), scope)
        outputs = protocol.chosen_outputs([output.name for output in request.outputs])
        results, used = await self._service.predict(_images(request))
        arrays = to_arrays(results)
        return _Answer(
            model=request.model,
            version=used or version,
            id=request.id[: protocol.MAX_ID_LENGTH],
            outputs=[protocol.describe(tensor, len(results)) for tensor in outputs],
            raw_outputs=[protocol.binary_form(arrays[tensor.name]) for tensor in outputs],
        )


async def _read(context: Any, ticket: Ticket | None = None) -> Any:
    try:
        data = await asyncio.wait_for(context.read(), SILENCE_SECONDS)
        request = _Request.FromString(data)
    except TimeoutError:
        raise too_slow() from None
    except (DecodeError, TypeError):
        raise bad_request("The message is missing, or is no Open Inference request.") from None
    if ticket:
        ticket.extend_to(len(data))
        ticket.shrink_to(len(data))
    return request


def _images(request: Any) -> list[bytes]:
    if len(request.inputs) != 1:
        raise bad_request(f"The model takes one input, and the request has {len(request.inputs)}.")
    (tensor,) = request.inputs
    count = protocol.image_count(tensor.name, tensor.datatype, tensor.shape)
    if len(request.raw_inputs) + bool(tensor.contents.files) > 1:
        raise bad_request("Give the input once: in its `contents`, or as one entry of `raw_input_contents`.")
    if request.raw_inputs:
        return protocol.split_elements(request.raw_inputs[0], count)
    if len(tensor.contents.files) != count:
        raise bad_request(f"The shape says {count} image(s), but the input holds {len(tensor.contents.files)}.")
    return list(tensor.contents.files)
