"""Streamable HTTP as it was: sessions, questions on a POST's stream, the GET stream and DELETE."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from briskmcp.legacy.revisions import INITIALIZE, REVISIONS, SESSION_HEADER, VERSION_HEADER, WITH_BATCHES
from briskmcp.legacy.server.events import STREAM_BYTES, SessionEvents
from briskmcp.legacy.server.pages import NO_URIS
from briskmcp.legacy.server.session import Greeting, ServedSession, may_be_question_id, read_greeting
from briskmcp.legacy.server.sessions import Sessions
from briskmcp.legacy.server.shared_session import RENEWAL, SharedSession
from briskmcp.legacy.server.statuses import BodyEnds, is_for_the_transport, under_200
from briskmcp.legacy.server.translator import REQUEST_BYTES, Translator
from briskmcp.protocol import headers as mirrored, meta, sse
from briskmcp.protocol.budget import Budget
from briskmcp.protocol.errors import HEADER_MISMATCH, INVALID_REQUEST, MCPError, clip, unavailable
from briskmcp.protocol.handler import Exchange, Request
from briskmcp.protocol.jsonrpc import encode_error, id_of, read_request
from briskmcp.protocol.methods import LISTEN
from briskmcp.transport.asgi.call import HttpCall, Work
from briskmcp.worker.worker import Worker

_STREAMS_PER_SESSION = 4
_KNOWN_VERSIONS = frozenset([None, "", meta.PROTOCOL_VERSION, *REVISIONS])


class StreamableEndpoint:
    def __init__(self, worker: Worker, json_response: bool) -> None:
        self._worker = worker
        self._json_response = json_response
        self._translator = Translator(worker)
        self._sessions = Sessions(worker)
        self._streams: set[SessionEvents] = set()
        self._open_streams = Budget(worker.limits.max_streams, "open streams", "Limits.max_streams")
        worker.on_drain.append(self._end_streams)

    async def guard(self, call: HttpCall, work: Work) -> bytes | None:
        """Do `work` for a POST with a session id, so that a refusal before `post` does not end that session."""
        ends = BodyEnds(call, self._worker.limits)
        try:
            return await work(call)
        except MCPError as error:
            if call.request_id is not None or is_for_the_transport(error):
                raise
            call.request_id = await ends.find_id(call)
            if call.request_id is None and error.http_status == 400:
                raise
            if may_be_question_id(call.request_id):
                await self._end_question(call, error)
            raise under_200(error) from None

    async def _end_question(self, call: HttpCall, refusal: MCPError) -> None:
        """Its answer was refused, and the host will not send it again."""
        with suppress(MCPError), await self._sessions.find(call.headers[SESSION_HEADER], call.exchange()) as session:
            await session.deliver({"id": call.request_id, "error": refusal.to_json()})

    async def post(self, call: HttpCall, message: Any, request: Request | None) -> bytes | None:
        """`request` is `message`, already read, if that is a request or a notification."""
        headers, exchange = call.headers, call.exchange()
        if "mcp-method" in headers or "mcp-name" in headers:
            # That era has no such headers, but a proxy may have let this request pass because of them.
            _check_mirrored(headers, request or read_request(message))
        if request is not None and request.method == INITIALIZE and "id" in message:
            return await self._initialize(call, request)
        _check_version(headers)
        try:
            if name := headers.get(SESSION_HEADER):
                with self._sessions.cached(name, exchange) or await self._sessions.find(name, exchange) as session:
                    # In that era a lost connection is no cancellation.
                    call.linger = self._worker.limits.input_timeout
                    return await self._serve(call, message, request, session, exchange)
            # Some hosts never echo the id. They are served as clients that have declared nothing.
            version = headers.get(VERSION_HEADER)
            nobody = ServedSession(Greeting(version if version in REVISIONS else WITH_BATCHES))
            return await self._serve(call, message, request, nobody, exchange)
        except MCPError as error:
            if error.http_status == 400 or is_for_the_transport(error):
                raise
            if type(message) is list:
                refusals = [None if id_of(member) is None else encode_error(id_of(member), error) for member in message]
                return self._translator.join_batch(message, refusals)
            raise under_200(error) from None

    async def _serve(
        self, call: HttpCall, message: Any, request: Request | None, session: ServedSession, exchange: Exchange
    ) -> bytes | None:
        call.method = "batch" if request is None else request.method
        takes_events = call.takes_events()
        call.may_stream = takes_events and not self._json_response
        # A question can travel only on a stream, so it starts one even where JSON is preferred.
        send = partial(_send, call) if takes_events else None
        if request is not None and "id" in message:
            exchange.claim.add(REQUEST_BYTES)
            reply = await self._translator.serve(request, session, exchange, send)
            if reply is None and takes_events:
                await call.write(sse.KEEP_ALIVE)  # cancelled: a stream is the one reply that may hold no response
            return reply
        if type(message) is list:
            return self._translator.join_batch(
                message, await self._translator.start_batch(message, session, exchange, send)
            )
        return await self._translator.receive(message, session, exchange, send)

    async def _initialize(self, call: HttpCall, request: Request) -> bytes | None:
        call.method = INITIALIZE
        greeting, exchange = read_greeting(request.params), call.exchange()
        reply = await self._translator.serve(request, ServedSession(greeting), exchange, None)
        name = await self._sessions.create(greeting, exchange)
        call.reply_headers += ((SESSION_HEADER.encode(), name.encode()),)
        return reply

    async def _session_of(self, call: HttpCall) -> SharedSession:
        await call.pass_through(self._worker.admit)
        _check_version(call.headers)
        return await self._sessions.find(call.headers[SESSION_HEADER], call.exchange())

    async def delete(self, call: HttpCall) -> bytes:
        with await self._session_of(call) as session:
            await session.change(lambda settings: replace(settings, pages=NO_URIS, streams=[], ended=True))
        return b""

    async def get(self, call: HttpCall) -> None:
        with await self._session_of(call) as session:
            if not call.takes_events():
                raise MCPError(INVALID_REQUEST, "GET opens an event stream: accept text/event-stream", http_status=406)
            if self._worker.draining:
                raise unavailable("The server is shutting down; open the stream again")
            caller = call.exchange()
            caller.claim.add(STREAM_BYTES)
            self._open_streams.take(caller.account)
            try:
                await self._stream(call, session, caller)
            finally:
                self._open_streams.give_back(caller.account)

    async def _stream(self, call: HttpCall, session: SharedSession, caller: Exchange) -> None:
        if len(session.events) >= _STREAMS_PER_SESSION:
            next(iter(session.events.values())).stop()
        call.method = LISTEN
        name, background = os.urandom(8).hex(), self._sessions.background
        missed = session.settings.streamed and not session.events
        self._streams.add(events := SessionEvents(self._worker, session, caller, name, missed=missed))
        opening = background.spawn(self._open(call, session, events, name))
        try:
            await events.run(partial(_send, call))
            await call.write(sse.KEEP_ALIVE)
        finally:
            opening.cancel()
            self._streams.discard(events)
            if not (session.settings.ended or self._worker.draining):
                background.spawn(session.change(lambda s: replace(s, streams=[n for n in s.streams if n != name])))

    async def _open(self, call: HttpCall, session: SharedSession, events: SessionEvents, name: str) -> None:
        """The response begins once events flow, and the stream counts as use of its session."""
        await session.change(lambda s: replace(s, streams=[*s.streams, name][-_STREAMS_PER_SESSION:], streamed=True))
        with suppress(MCPError):  # it keeps trying
            await events.settled()
        call.may_stream = True
        await call.write(sse.KEEP_ALIVE)
        while True:
            await asyncio.sleep(self._sessions.timeout * RENEWAL)
            session.touch()

    def _end_streams(self) -> None:
        for events in self._streams:
            events.stop()


async def _send(call: HttpCall, message: bytes) -> None:
    call.may_stream = True
    await call.write(sse.encode_event(message))


def _check_mirrored(headers: Mapping[str, str], request: Request) -> None:
    expected = {name.lower(): value for name, value in mirrored.derive(request.method, request.params).items()}
    for name in ("mcp-method", "mcp-name"):
        if name in headers and headers[name] != expected.get(name):
            raise MCPError(HEADER_MISMATCH, f"Header mismatch: {name} is {clip(headers[name])}, unlike the body")


def _check_version(headers: Mapping[str, str]) -> None:
    version = headers.get(VERSION_HEADER)
    if version not in _KNOWN_VERSIONS:
        supported = ", ".join([meta.PROTOCOL_VERSION, *REVISIONS])
        raise MCPError(INVALID_REQUEST, f"Unsupported MCP-Protocol-Version {clip(version)}; supported: {supported}")
