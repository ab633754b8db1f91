"""The HTTP routes."""

import asyncio
import io
import logging
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from pipefit.serving.rate_limit import should_log
from pipefit.serving.server.metrics import Metrics
from pipefit.serving.server.parameters import check_protocol_parameters, check_query
from pipefit.serving.server.protocol import HEADER_LENGTH, HttpCall, model_metadata, server_metadata
from pipefit.serving.server.refusal import Refusal, bad_request, too_slow
from pipefit.serving.server.service import SILENCE_SECONDS, UPLOAD_SECONDS, Service, Ticket
from pipefit.serving.wire import LIVE_PATH, METRICS_PATH, MIN_SCORE, READY_PATH, as_json

PREDICT_PATH = "/predict"
_TRY_AGAIN = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_JSON_COPIES = 4  # The body, the parser's strings, Python's, and the files.

log = logging.getLogger("pipefit.serve")


def application(service: Service, metrics: Metrics) -> web.Application:
    routes, app = _Routes(service, metrics), web.Application(middlewares=[_errors_as_json])
    app.add_routes([web.post(PREDICT_PATH, routes.predict), web.post("/", routes.predict)])
    pages = {LIVE_PATH: routes.live, READY_PATH: routes.ready, METRICS_PATH: routes.metrics, "/v2": routes.server}
    app.add_routes(web.get(path, handler) for path, handler in pages.items())
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        app.add_routes([web.get(model, routes.model), web.get(f"{model}/ready", routes.model_ready)])
        app.router.add_post(f"{model}/infer", routes.infer)
    return app


@web.middleware
async def _errors_as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        if request.method != "POST" and not request.match_info.http_exception:  # `_admit` checks and counts the others.
            check_query(request.query.items(), allowed=())
        return await handler(request)
    except Refusal as refusal:
        status, message = refusal.status.value, str(refusal)
    except web.HTTPException as error:
        status, message = error.status, f"{error.reason}. POST an image file to {PREDICT_PATH}, or see /v2."
    except Exception as error:
        if should_log(type(error).__name__):
            log.exception("A request failed.")
        status, message = 500, "The server failed on this request. Its log has the cause."
    response = web.json_response({"error": message}, status=status)
    if status in _TRY_AGAIN:
        response.headers["Retry-After"] = "1"
    return response


class _Routes:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service, self._metrics = service, metrics

    async def live(self, request: web.Request) -> web.Response:
        return web.json_response({"live": True})

    async def ready(self, request: web.Request) -> web.Response:
        self._version(request)
        return web.json_response({"ready": True})

    async def metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def server(self, request: web.Request) -> web.Response:
        return web.json_response(server_metadata())

    async def model(self, request: web.Request) -> web.Response:
        return web.json_response(model_metadata(self._service.name, self._version(request)))

    async def model_ready(self, request: web.Request) -> web.Response:
        self._version(request)
        return web.json_response({"name": self._service.name, "ready": True})

    async def predict(self, request: web.Request) -> web.Response:
        return await self._admit(request, 1, self._answer_photo)

    async def infer(self, request: web.Request) -> web.Response:
        json_length = _json_length(request)
        is_binary = json_length is not None and json_length < 1 << 16
        return await self._admit(request, 2 if is_binary else _JSON_COPIES, self._answer_tensors)

    def _version(self, request: web.Request) -> str:
        place = request.match_info
        return self._service.version(place.get("name", self._service.name), place.get("version", ""))

    async def _admit(
        self, request: web.Request, copies: int, answer: Callable[[web.Request, bytes], Awaitable[web.Response]]
    ) -> web.Response:
        length = None if "Content-Encoding" in request.headers else request.content_length
        with self._metrics.counting():
            check_query(request.query.items(), allowed=("min_score",))
            self._version(request)
            with self._service.admitted(length, copies) as ticket:
                await ticket.reserve(length or 0)
                return await answer(request, await _body(request, ticket))

    async def _answer_photo(self, request: web.Request, body: bytes) -> web.Response:
        if request.content_type.startswith("multipart/"):
            raise bad_request("Send the image file as the body, and not in a form: curl --data-binary @photo.jpg")
        min_score = _min_score(request)
        (result,), _ = await self._service.predict([body])
        return web.json_response(as_json(result, min_score))

    async def _answer_tensors(self, request: web.Request, body: bytes) -> web.Response:
        json_length = _json_length(request)
        if json_length is None and request.content_type != "application/json" and b"{" not in body[:64].lstrip()[:1]:
            return await self._answer_photo(request, body)
        check_protocol_parameters(request.query, "request")
        call = HttpCall(body, len(body) if json_length is None else json_length)
        results, version = await self._service.predict(call.images)
        text, binaries = call.answer(self._service.name, version or self._version(request), results)
        if not binaries:
            return web.Response(body=text, content_type="application/json")
        return web.Response(body=b"".join([text, *binaries]), headers={HEADER_LENGTH: str(len(text))})


async def _body(request: web.Request, ticket: Ticket) -> bytes:
    body, clock = io.BytesIO(), asyncio.get_running_loop().time
    deadline = clock() + UPLOAD_SECONDS
    try:
        async with asyncio.timeout(SILENCE_SECONDS) as timeout:
            async for chunk in request.content.iter_any():
                ticket.extend_to(body.tell() + len(chunk))
                body.write(chunk)
                timeout.reschedule(min(deadline, clock() + SILENCE_SECONDS))
    except TimeoutError:
        raise too_slow() from None
    except (web.RequestPayloadError, ConnectionError):
        raise bad_request("The body is cut short, or not in the encoding that its headers name.") from None
    return body.getvalue()  # This makes no copy.


def _json_length(request: web.Request) -> int | None:
    text = ",".join(request.headers.getall(HEADER_LENGTH)) if HEADER_LENGTH in request.headers else None
    if text is not None and not (text.isdecimal() and len(text) < 16):
        raise bad_request(f"{HEADER_LENGTH} must be the number of bytes of JSON at the start of the body.")
    return None if text is None else int(text)


def _min_score(request: web.Request) -> float:
    try:
        if 0 <= (score := float(request.query.get("min_score", MIN_SCORE))) <= 1:
            return score
    except ValueError:
        pass
    raise bad_request("min_score must be a number from 0 to 1.")
