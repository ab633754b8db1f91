"""Accepts HTTP connections up to a limit, and closes those that are idle or slow.

asyncio's own server accepts until the process has no file descriptors, and aiohttp has no timeout for a client that
stops reading. Either lets idle clients block the health probes.
"""

import asyncio
import logging
import resource
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from aiohttp import StreamReader, web

from pipefit.serving.rate_limit import should_log

IDLE_TIMEOUT_SECONDS = 25  # Above service.SILENCE_SECONDS, so that a stalled upload gets its 408 first.
MIN_UPLOAD_BYTES_PER_SECOND = 1024
MAX_CONNECTIONS = 2048
RESERVED_FILE_DESCRIPTORS = 48  # For model files, bucket clients and the event loops.
MIN_EVICTION_AGE_SECONDS = 0.1  # Time for a new connection's first request to be read.
_CHECK_INTERVAL_SECONDS = 0.5

log = logging.getLogger("pipefit.serve")


def get_connection_limit(listener_count: int) -> int:
    """Returns the limit for each listener, which is its share of the process's file descriptors."""
    file_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(2, min(MAX_CONNECTIONS, (file_limit - RESERVED_FILE_DESCRIPTORS) // listener_count))


@dataclass
class _Connection:
    socket: socket.socket
    transport: asyncio.Transport | None = None
    accepted_at: float = field(default_factory=time.monotonic)
    deadline: float = field(default_factory=lambda: time.monotonic() + IDLE_TIMEOUT_SECONDS)
    body: StreamReader | None = None
    credited_bytes: int = 0
    is_in_handler: bool = False

    @property
    def is_waiting_for_client(self) -> bool:
        """False only between the end of a request's body and its response."""
        return not (self.is_in_handler and self.body is not None and self.body.is_eof())

    def extend_deadline(self) -> None:
        """Only body bytes earn time, so a header that arrives byte by byte still times out."""
        if self.body is not None:
            received = self.body.total_bytes
            earned_seconds = (received - self.credited_bytes) / MIN_UPLOAD_BYTES_PER_SECOND
            self.deadline = min(self.deadline + earned_seconds, time.monotonic() + IDLE_TIMEOUT_SECONDS)
            self.credited_bytes = received


class ConnectionManager:
    """At `limit`, a new connection evicts the one that is closest to its timeout."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._connections: dict[web.RequestHandler, _Connection] = {}

    @web.middleware
    async def track_request(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if (connection := self._connections.get(request.protocol)) is None:  # It was closed with a request queued.
            return await handler(request)
        connection.deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
        connection.body, connection.credited_bytes, connection.is_in_handler = request.content, 0, True
        try:
            return await handler(request)
        finally:
            connection.is_in_handler = False
            if request.content.is_eof():  # Otherwise aiohttp discards the rest, under the same deadline.
                connection.body, connection.deadline = None, time.monotonic() + IDLE_TIMEOUT_SECONDS

    async def accept_connections(self, listener: socket.socket, server: web.Server) -> None:
        """Runs until it is cancelled."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
            except OSError as error:
                if should_log("accept"):
                    log.warning("Cannot accept a connection: %s.", error.strerror)
                await asyncio.sleep(MIN_EVICTION_AGE_SECONDS)
                continue
            await self._wait_for_capacity()
            await self._register(client, server())

    async def close_expired_connections(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
            self._update_connections()
            for protocol, connection in list(self._connections.items()):
                if connection.is_waiting_for_client and connection.deadline < time.monotonic():
                    self._abort(protocol)

    async def _register(self, client: socket.socket, protocol: web.RequestHandler) -> None:
        connection = self._connections[protocol] = _Connection(client)
        try:
            connection.transport, _ = await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, client)
        except OSError:  # The client has already disconnected.
            client.close()

    async def _wait_for_capacity(self) -> None:
        while len(self._connections) >= self._limit:
            self._update_connections()
            if len(self._connections) < self._limit:
                return
            latest_accept_time = time.monotonic() - MIN_EVICTION_AGE_SECONDS
            deadlines = {
                protocol: connection.deadline
                for protocol, connection in self._connections.items()
                if connection.is_waiting_for_client and connection.accepted_at <= latest_accept_time
            }
            if not deadlines:
                await asyncio.sleep(MIN_EVICTION_AGE_SECONDS / 10)
                continue
            if should_log("connection limit"):
                log.warning("At the limit of %d HTTP connections: closing idle or slow ones first.", self._limit)
            self._abort(min(deadlines, key=deadlines.__getitem__))

    def _update_connections(self) -> None:
        self._connections = {key: each for key, each in self._connections.items() if each.socket.fileno() >= 0}
        for connection in self._connections.values():
            connection.extend_deadline()

    def _abort(self, protocol: web.RequestHandler) -> None:
        """`close` would wait for a client that does not read."""
        if transport := self._connections.pop(protocol).transport:
            transport.abort()
