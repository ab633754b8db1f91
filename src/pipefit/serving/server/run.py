"""The server's life: listen, load, follow new versions, and drain."""

import asyncio
import logging
import os
import signal
import socket
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from aiohttp import web
from aiohttp.http import HttpProcessingError

from pipefit.errors import UserError
from pipefit.resources import format_memory
from pipefit.serving.rate_limit import should_log
from pipefit.serving.server.connections import ConnectionManager, get_connection_limit
from pipefit.serving.server.engine import Engine, engine_within
from pipefit.serving.server.http import PREDICT_PATH, application
from pipefit.serving.server.metrics import Metrics
from pipefit.serving.server.service import SOCKET_BUFFER_BYTES, UPLOAD_SECONDS, Service
from pipefit.serving.server.watcher import Watcher, exit_if_loading, in_background

DRAIN_SECONDS = 25  # Kubernetes waits for 30.

log = logging.getLogger("pipefit.serve")


@dataclass(frozen=True)
class Options:
    model_dir: str
    name: str
    host: str
    port: int
    grpc_port: int | None
    memory: int | None
    poll_seconds: float


def serve(options: Options) -> None:
    """Returns after SIGTERM or SIGINT, once the requests in flight are answered."""
    asyncio.run(_Server(options, engine_within(options.memory)).run())
    exit_if_loading()


class _Server:
    def __init__(self, options: Options, engine: Engine) -> None:
        self._connection_limit = get_connection_limit(listener_count=1 if options.grpc_port is None else 2)
        # Connections whose request is being computed cannot be evicted, so some are always left for probes.
        self._options, self._service = options, Service(options.name, engine, self._connection_limit * 7 // 8)
        self._metrics = Metrics(self._service)
        self._watcher = Watcher(options.model_dir, engine, lambda outcome: self._metrics.loads.labels(outcome).inc())
        self._host = f"[{options.host}]" if ":" in options.host else options.host

    async def run(self) -> None:
        async with AsyncExitStack() as servers:
            await self._listen(servers)
            following = asyncio.create_task(self._follow_versions(servers))
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, following, number)
            with suppress(asyncio.CancelledError):
                await following
            log.info("Stopping, with %d request(s) to finish.", self._service.in_flight)
            deadline = time.monotonic() + DRAIN_SECONDS
            while self._service.in_flight and time.monotonic() < deadline:
                await asyncio.sleep(0.02)

    def _on_signal(self, following: asyncio.Task[None], number: int) -> None:
        if self._service.is_draining and number == signal.SIGINT:
            os._exit(128 + number)
        self._service.is_draining = True
        following.cancel()

    async def _listen(self, servers: AsyncExitStack) -> None:
        host, port = self._options.host, self._options.port
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = servers.enter_context(socket.create_server((host, port), family=family, backlog=1024))
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise UserError(f"Cannot listen on {self._host}:{port}: {cause}. Give another --port or --host.") from None
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BUFFER_BYTES)
        logging.getLogger("aiohttp.server").addFilter(_filter_log_record)
        connections, app = ConnectionManager(self._connection_limit), application(self._service, self._metrics)
        app.middlewares.insert(0, connections.track_request)
        runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,
            read_bufsize=SOCKET_BUFFER_BYTES // 4,
            lingering_time=UPLOAD_SECONDS,  # Most clients read a refusal only after they have sent the whole body.
            shutdown_timeout=1,
        )
        await runner.setup()
        servers.push_async_callback(runner.cleanup)
        assert runner.server
        for job in (connections.accept_connections(listener, runner.server), connections.close_expired_connections()):
            servers.callback(asyncio.create_task(job).cancel)
        log.info("Listening on http://%s:%d", self._host, listener.getsockname()[1])

    async def _listen_for_grpc(self, servers: AsyncExitStack) -> None:
        from pipefit.serving.server.rpc import listen

        address = f"{self._host}:{self._options.grpc_port}"
        server, port = listen(address, self._service, self._metrics, self._connection_limit)
        await server.start()
        servers.push_async_callback(server.stop, 1)
        log.info("Listening for gRPC on %s:%d", self._host, port)

    async def _follow_versions(self, servers: AsyncExitStack) -> None:
        if self._options.grpc_port is not None:
            import pipefit.serving.server.rpc  # noqa: F401 (Now, so that its memory is counted.)
        await asyncio.wrap_future(in_background(self._watcher.update))
        if self._options.grpc_port is not None:
            await self._listen_for_grpc(servers)
        self._use_loaded_model()
        engine = self._service.engine
        limit = format_memory(engine.limit)
        log.info("Ready: POST an image to %s. Memory limit %s, %d thread(s).", PREDICT_PATH, limit, engine.threads)
        while True:
            await asyncio.sleep(self._options.poll_seconds or float("inf"))
            if await asyncio.wrap_future(in_background(self._watcher.look_again)):
                self._use_loaded_model()

    def _use_loaded_model(self) -> None:
        self._service.use_loaded_model()
        self._metrics.model.info({"name": self._service.name, "version": self._service.engine.version})


def _filter_log_record(record: logging.LogRecord) -> bool:
    """For a client's mistake, aiohttp logs a traceback that quotes the request, which may hold a token."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError):
        record.msg, record.args, record.exc_info = "A request was not valid HTTP/1. gRPC needs --grpc-port.", (), None
    return should_log((record.pathname, record.lineno, record.msg))
