"""The deprecated HTTP+SSE transport: a GET stream carries all that the server says, and POSTs all that it hears.

A session lives with its stream. A POST that reaches another replica is passed on through the store.
"""

import asyncio
import os
from collections.abc import Awaitable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qs, quote

from msgspec.structs import replace

from briskmcp.legacy.revisions import SESSION_HEADER
from briskmcp.legacy.server.duplex import Duplex
from briskmcp.legacy.server.session import Service
from briskmcp.legacy.server.session_id import key_of
from briskmcp.legacy.server.sessions import not_found
from briskmcp.protocol import sse
from briskmcp.protocol.background import Background
from briskmcp.protocol.budget import UNCOUNTED
from briskmcp.protocol.codec import decode, encode, parse
from briskmcp.protocol.errors import INVALID_REQUEST, MCPError, unavailable
from briskmcp.protocol.methods import LISTEN
from briskmcp.store import StoreError
from briskmcp.transport.asgi import HEADERS, Receive, Scope, Send, refuse, route_path
from briskmcp.transport.asgi_call import HttpCall, OpenCalls

_LEASE_SECONDS = 60


class _Stream(NamedTuple):
    call: HttpCall
    duplex: Duplex
    ended: asyncio.Event


class SseEndpoints:
    def __init__(self, service: Service, calls: OpenCalls, sse_path: str, message_path: str) -> None:
        self._service = service
        self._calls = calls
        self._sse_path = sse_path
        self._message_path = message_path
        self._streams: dict[str, _Stream] = {}
        self._channel = f"sse:1:{os.urandom(12).hex()}"
        self._background = Background()
        service.on_drain.append(lambda: self._background.spawn(self._end_streams()))

    def serve(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None] | None:
        """None for a request that is not for this transport, since the paths may be the MCP endpoint's too."""
        path, method = route_path(scope).removesuffix("/"), scope["method"]
        if (method, path) == ("GET", self._sse_path) and SESSION_HEADER not in scope[HEADERS]:
            prefix = quote(scope.get("root_path", "").rstrip("/") + self._message_path)
            return HttpCall(self._calls, scope, receive, send).run(lambda call: self._stream(call, prefix))
        if (method, path) == ("POST", self._message_path):
            names = parse_qs(scope["query_string"].decode("latin-1")).get("session_id")
            if names:
                return HttpCall(self._calls, scope, receive, send).run(lambda call: self._post(call, names[0]))
        return None

    def refuse(self, send: Send) -> Awaitable[None]:
        message = f"This is the HTTP+SSE transport: GET {self._sse_path or '/'}, and POST to the address that it names"
        return refuse(send, MCPError(INVALID_REQUEST, message, http_status=405, http_headers={"allow": "GET"}))

    async def _stream(self, call: HttpCall, prefix: str) -> None:
        service, limits, unsent = self._service, self._service.limits, 0

        async def send(message: bytes) -> None:
            nonlocal unsent
            # A POST is accepted at once, so nothing else holds back a client that asks and does not read.
            if unsent > limits.memory:
                call.abort()
            unsent += len(message)
            try:
                await call.write(sse.encode_event(message))
            finally:
                unsent -= len(message)

        call.method, call.may_stream = LISTEN, False
        await service.admit(call.headers, call.principal)
        if service.draining:
            raise unavailable("The server is shutting down; open the stream again")
        if len(self._streams) >= min(limits.max_sessions, limits.max_streams):
            raise unavailable(f"{len(self._streams)} sessions are open (Limits.max_sessions, Limits.max_streams)")
        name = os.urandom(16).hex()
        key = key_of(name, call.exchange().owner)
        stream = self._streams[key] = _Stream(call, Duplex(service, send), asyncio.Event())
        try:
            await self._lease(key)
            call.may_stream = True
            await call.write(sse.encode_event(f"{prefix}/?session_id={name}".encode(), b"endpoint"))
            while not stream.ended.is_set():
                try:
                    await asyncio.wait_for(stream.ended.wait(), _LEASE_SECONDS / 3)
                except TimeoutError:
                    await self._lease(key)
        finally:
            del self._streams[key]
            if not service.draining:
                self._background.spawn(service.store.delete(f"sse:{key}"))
            await stream.duplex.close()

    async def _lease(self, key: str) -> None:
        with suppress(StoreError):  # POSTs that reach this replica need no store
            await self._service.store.subscribe(self._channel, self._receive)
            await self._service.store.set(f"sse:{key}", self._channel.encode(), _LEASE_SECONDS)

    async def _post(self, call: HttpCall, name: str) -> None:
        call.method, call.may_stream = "POST", False
        await self._service.admit(call.headers, call.principal)
        message = parse(await call.read_body(), self._service.limits, call.claim)
        key = key_of(name, call.exchange().owner)
        if key in self._streams:
            self._streams[key].duplex.receive(message, call.exchange())
            return
        channel = await self._service.store.get(f"sse:{key}")
        if channel is None:
            raise not_found()
        scopes = call.principal and call.principal.scopes
        await self._service.store.publish(channel.decode(), encode([key, message, scopes]))

    def _receive(self, news: bytes | None) -> None:
        if news is None:
            return
        key, message, scopes = decode(news)
        if (stream := self._streams.get(key)) is not None:
            # Credentials stay out of the store: the stream's stand in, with no scope that the POST's lacked.
            caller = stream.call.exchange()
            if (principal := caller.principal) is not None:
                caller.principal = replace(principal, scopes=[s for s in principal.scopes if s in scopes])
            caller.claim = UNCOUNTED
            stream.duplex.receive(message, caller)

    async def _end_streams(self) -> None:
        """A stream carries results too, so it stays for as long as a call on it runs."""
        while self._streams:
            for stream in self._streams.values():
                if not stream.duplex.busy:
                    stream.ended.set()
            await asyncio.sleep(0.01)
