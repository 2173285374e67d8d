"""The deprecated HTTP+SSE transport: a GET stream carries all that the server says, and POSTs all that it hears.

A session lives with its stream. A POST that reaches another replica is passed on through the store, on the
channel that the stream's lease names. A channel of version 1, which is release 0.1.0's, takes a `_Postcard`. One of
version 2 takes that too, and a `_Letter`.
"""

import asyncio
import os
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote

import msgspec
from msgspec.structs import replace

from briskmcp.legacy.revisions import SESSION_HEADER
from briskmcp.legacy.server.duplex import Duplex
from briskmcp.legacy.server.session_id import key_of
from briskmcp.legacy.server.sessions import not_found
from briskmcp.legacy.server.statuses import BodyEnds, is_for_the_transport
from briskmcp.protocol import sse
from briskmcp.protocol.budget import Budget
from briskmcp.protocol.codec import encode, parse, weight_of
from briskmcp.protocol.errors import INVALID_REQUEST, MCPError, interrupted, unavailable
from briskmcp.protocol.handler import Exchange, RequestId
from briskmcp.protocol.jsonrpc import id_of
from briskmcp.protocol.methods import LISTEN
from briskmcp.runtime.background import Background
from briskmcp.store import StoreError
from briskmcp.store.channel import Channel
from briskmcp.store.mail import MOST_WITHOUT_PARCELS, SMALL, Mail, Parcel
from briskmcp.transport.asgi.call import HttpCall
from briskmcp.worker.worker import Worker

_LEASE_SECONDS = 60
_COLLECTION_SECONDS = 30
_FIRST_VERSION = "sse:1:"


class _Postcard(NamedTuple):
    """A POST that reached another replica, whole."""

    key: str
    message: Any
    scopes: list[str] | None


class _Refusal(NamedTuple):
    code: int
    message: str


class _Letter(msgspec.Struct):
    """A POST that reached another replica: its message in a parcel, or the error that it was refused with there."""

    key: str
    scopes: list[str] | None
    message_id: RequestId | None
    parcel: Parcel | None = None
    refusal: _Refusal | None = None


_Post = _Postcard | _Letter
# A random name for the replica follows.
_POSTS: Channel[_Post] = Channel("sse:2:", msgspec.json.Decoder(_Post).decode)


class _SseStream(NamedTuple):
    call: HttpCall
    duplex: Duplex
    ended: asyncio.Event


def _short_id(message: Any) -> RequestId | None:
    message_id = id_of(message)
    return None if type(message_id) is str and len(message_id) > SMALL else message_id


def _stand_in(stream: HttpCall, scopes: list[str] | None) -> Exchange:
    """Credentials stay out of the store: the stream's stand in, with no scope that the POST's lacked."""
    caller = stream.exchange()
    if (principal := caller.principal) is not None:
        caller.principal = replace(principal, scopes=[scope for scope in principal.scopes if scope in (scopes or ())])
    return caller


class SseEndpoints:
    def __init__(self, worker: Worker, sse_path: str, message_path: str) -> None:
        self._worker = worker
        self._sse_path = sse_path
        self._message_path = message_path
        self._streams: dict[str, _SseStream] = {}
        self._channel: Channel[_Post] | None = None
        most = min(worker.limits.max_sessions, worker.limits.max_streams)
        self._open = Budget(most, "open sessions", "Limits.max_sessions, Limits.max_streams")
        self._mail = Mail(lambda: worker.store)
        self._background = Background()
        worker.on_drain.append(lambda: self._background.spawn(self._end_streams()))

    def serve(self, call: HttpCall) -> Awaitable[None] | None:
        """None for a request that is not for this transport, since the paths may be the MCP endpoint's too."""
        target = call.target
        if (call.verb, target.path) == ("GET", self._sse_path) and SESSION_HEADER not in call.headers:
            return self._stream(call, quote(target.root_path.rstrip("/") + self._message_path))
        if (call.verb, target.path) == ("POST", self._message_path):
            names = parse_qs(target.query.decode("latin-1")).get("session_id")
            return self._post(call, names[0]) if names else None
        return None

    def refusal(self) -> MCPError:
        message = f"This is the HTTP+SSE transport: GET {self._sse_path or '/'}, and POST to the address that it names"
        return MCPError(INVALID_REQUEST, message, http_status=405, http_headers={"allow": "GET"})

    async def _stream(self, call: HttpCall, prefix: str) -> None:
        worker, account = self._worker, call.exchange().account
        call.method = LISTEN
        await call.pass_through(worker.admit)
        if worker.draining:
            raise unavailable("The server is shutting down; open the stream again")
        self._open.take(account)
        try:
            await self._serve_session(call, prefix)
        finally:
            self._open.give_back(account)

    async def _serve_session(self, call: HttpCall, prefix: str) -> None:
        worker, opener, name = self._worker, call.exchange(), os.urandom(16).hex()

        async def send(message: bytes) -> None:
            await call.write(sse.encode_event(message))

        key = key_of(name, opener.owner)
        stream = self._streams[key] = _SseStream(call, Duplex(worker, send, opener), asyncio.Event())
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
            if not worker.draining:
                self._background.spawn(worker.store.delete(f"sse:{key}"))
            await stream.duplex.close()

    async def _lease(self, key: str) -> None:
        self._channel = self._channel or _POSTS.to(os.urandom(12).hex())  # not sooner, since workers may be forks
        with suppress(StoreError):  # POSTs that reach this replica need no store
            await self._channel.subscribe(self._worker.store, self._receive)
            await self._worker.store.set(f"sse:{key}", self._channel.name.encode(), _LEASE_SECONDS)

    async def _post(self, call: HttpCall, name: str) -> None:
        """A refusal goes on the stream, since an error status would end the session."""
        call.method, message, ends = "POST", None, BodyEnds(call, self._worker.limits)
        key, scopes = key_of(name, call.exchange().owner), None if call.principal is None else call.principal.scopes
        try:
            await call.pass_through(self._worker.admit)
            message = parse(await call.read_body(), self._worker.limits, call.claim)
            if key in self._streams:
                self._streams[key].duplex.receive(message, call.exchange())
            else:
                await self._pass_on(key, scopes, message)
        except MCPError as error:
            message_id = await ends.find_id(call) if message is None else _short_id(message)
            if is_for_the_transport(error) or (message_id is None and error.http_status == 400):
                raise
            if key in self._streams:
                await self._refuse(self._streams[key], message_id, error)
            elif (channel := await self._channel_of(key)).name.startswith(_FIRST_VERSION):
                raise
            else:
                letter = _Letter(key, scopes, message_id, refusal=_Refusal(error.code, error.message))
                await channel.publish(self._worker.store, letter)

    async def _refuse(self, stream: _SseStream, message_id: RequestId | None, error: MCPError) -> None:
        """There may be no room to keep even this, so a host that does not read it loses its session."""
        if message_id is not None:
            try:
                async with asyncio.timeout(self._worker.limits.write_timeout):
                    await stream.duplex.refuse(message_id, error)
            except TimeoutError:
                stream.call.abort()

    async def _channel_of(self, key: str) -> Channel[_Post]:
        name = await self._worker.store.get(f"sse:{key}")
        if name is None:
            raise not_found()
        return _POSTS.named(name.decode())

    async def _pass_on(self, key: str, scopes: list[str] | None, message: Any) -> None:
        channel, data = await self._channel_of(key), encode(message)
        if not channel.name.startswith(_FIRST_VERSION):

            async def announce(parcel: Parcel) -> None:
                await self._publish(channel, _Letter(key, scopes, _short_id(message), parcel))

            await self._mail.send(data, announce, _COLLECTION_SECONDS)
        elif len(data) <= MOST_WITHOUT_PARCELS:
            await self._publish(channel, _Postcard(key, msgspec.Raw(data), scopes))
        else:
            raise unavailable("The message is too large to pass on to a replica of an earlier release; send it again")

    async def _publish(self, channel: Channel[_Post], post: _Post) -> None:
        try:
            await channel.publish(self._worker.store, post)
        except StoreError as error:
            if error.may_have_written:
                raise interrupted("the store did not answer while the request was passed to another replica") from None
            raise

    def _receive(self, post: _Post | None) -> None:
        if post is not None:
            self._background.spawn(self._deliver(post))

    async def _deliver(self, post: _Post) -> None:
        if (stream := self._streams.get(post.key)) is None:
            return
        caller = _stand_in(stream.call, post.scopes)
        try:
            with caller.claim.another() as caller.claim:
                if isinstance(post, _Postcard):
                    caller.claim.add(weight_of(post.message))
                    stream.duplex.receive(post.message, caller)
                elif post.refusal is not None:
                    raise MCPError(post.refusal.code, post.refusal.message)
                elif post.parcel is not None:
                    async with self._mail.collect(post.parcel, caller.claim) as message:
                        if post.key in self._streams:
                            stream.duplex.receive(message, caller)
        except MCPError as error:
            await self._refuse(stream, id_of(post.message) if isinstance(post, _Postcard) else post.message_id, error)

    async def _end_streams(self) -> None:
        """A stream carries results too, so it stays for as long as a call on it runs."""
        while self._streams:
            for stream in self._streams.values():
                if not stream.duplex.busy:
                    stream.ended.set()
            await asyncio.sleep(0.01)
