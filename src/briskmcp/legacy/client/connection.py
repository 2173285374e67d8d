"""An older server as a modern Connection."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from briskmcp.legacy.client.calls import Call
from briskmcp.legacy.client.link import Link, SessionForgottenError
from briskmcp.legacy.client.session import Options, Session
from briskmcp.legacy.revisions import (
    INITIALIZE,
    LAST,
    PING,
    RESOURCE_NOT_FOUND,
    REVISIONS,
    SET_LEVEL,
    SUBSCRIBE,
    UNSUBSCRIBE,
    URL_ELICITATION_REQUIRED,
    without,
)
from briskmcp.protocol import errors, meta, methods
from briskmcp.protocol.errors import ConnectionClosedError, MCPError, RemoteError
from briskmcp.protocol.handler import Exchange, Request, Result
from briskmcp.protocol.held import HeldCalls, Paused
from briskmcp.protocol.rounds import INPUT_REQUIRED

OpenLink = Callable[[], Awaitable[Link]]

_SAID_AT_INITIALIZE = (meta.VERSION, meta.CLIENT_INFO, meta.CLIENT_CAPABILITIES, meta.LOG_LEVEL)
# Like that era's tasks, these act on the whole session, which the caller may share with others.
_SESSION_METHODS = (INITIALIZE, PING, SET_LEVEL, SUBSCRIBE, UNSUBSCRIBE)
# What a server with only the two endpoints of HTTP+SSE says to a POST.
_WRONG_TRANSPORT = (400, 404, 405)


def check_mode(mode: str) -> None:
    if mode != "legacy" and mode not in REVISIONS:
        known = ", ".join([meta.PROTOCOL_VERSION, *REVISIONS])
        raise ValueError(f"mode must be 'auto', 'legacy' or a revision ({known}), not {mode!r}")


def newest_among(versions: Any) -> str | None:
    return next((revision for revision in REVISIONS if type(versions) is list and revision in versions), None)


class _HandshakeError(RemoteError):
    """The server answered `initialize` with an error."""


class OlderConnection:
    """`ways` are the transports to try, in order; the one that works is kept."""

    def __init__(self, ways: Sequence[OpenLink], options: Options) -> None:
        self.offered = options.mode if options.mode in REVISIONS else LAST
        self._ways = ways
        self._options = options
        self._session: Session | None = None
        self._opening = asyncio.Lock()
        self._held = HeldCalls(options.limits.max_held_calls)
        self._closed = False

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        if request.method == "server/discover":
            return _completed(request.method, (await self._begun()).discovered)
        if request.method == methods.LISTEN:
            return await self._in_session(lambda session: session.listen(request, exchange))
        if request.method in _SESSION_METHODS or request.method.startswith(("notifications/", "tasks/")):
            raise RemoteError(errors.METHOD_NOT_FOUND, f"Method not found: {errors.clip(request.method)}")
        if not methods.METHODS.get(request.method, methods.UNKNOWN).may_ask:
            return await self._in_session(partial(self._send, request, exchange))
        if "requestState" in request.params:
            outcome = await self._held.resume(str(request.params["requestState"]), request, exchange)
        else:
            call = Call(request, exchange)
            call.rounds.start(
                self._in_session(lambda s: s.calls.run(call, partial(self._send, request, call.exchange, s)))
            )
            outcome = await self._held.run(call.rounds, self._options.limits.input_timeout)
        if isinstance(outcome, Paused):
            return {"resultType": INPUT_REQUIRED, "inputRequests": outcome.questions, "requestState": outcome.ticket}
        return outcome

    async def _in_session(self, work: Callable[[Session], Awaitable[Result]]) -> Result:
        try:
            return await work(await self._begun())
        except SessionForgottenError:
            # It was refused before it ran, so sending it again repeats nothing.
            return await work(await self._begun())

    async def _send(self, request: Request, exchange: Exchange, session: Session) -> Result:
        if meta.LOG_LEVEL in request.meta:
            await session.want_logs(request.meta)
        sent = Request(request.method, without(request.params, "task"), without(request.meta, *_SAID_AT_INITIALIZE))
        try:
            return _completed(request.method, await session.link(sent, exchange))
        except RemoteError as error:
            if error.code == RESOURCE_NOT_FOUND and request.method == "resources/read":
                raise RemoteError(errors.INVALID_PARAMS, error.message, {"uri": request.params.get("uri")}) from None
            # A gateway passes this error on, and the current revision forbids these two codes.
            retired = error.code in (RESOURCE_NOT_FOUND, URL_ELICITATION_REQUIRED)
            raise RemoteError(errors.INTERNAL_ERROR if retired else error.code, error.message, error.data) from None

    async def _begun(self) -> Session:
        session = self._session
        if session is None or not session.begun or session.link.failure is not None:
            async with self._opening:
                session = await self._initialized()
                if not session.begun:
                    try:
                        await session.begin()
                    except MCPError:
                        await self._drop_session()
                        raise
        return session

    async def initialize(self) -> None:
        """The first half of the handshake. The first request does the rest."""
        async with self._opening:
            await self._initialized()

    async def _initialized(self) -> Session:
        if self._closed:
            raise ConnectionClosedError("the client is closed")
        if self._session is None or self._session.link.failure is not None:
            await self._drop_session()
            try:
                self._session = await self._try_each_way()
            except RemoteError as error:
                raise _HandshakeError(error.code, error.message, error.data, http_status=error.http_status) from None
        return self._session

    def refused_handshake(self, error: MCPError) -> bool:
        """Whether the request that failed with `error` never ran, and the server may have changed era."""
        return isinstance(error, _HandshakeError)

    async def _try_each_way(self) -> Session:
        first, *others = self._ways
        try:
            return await self._open(await first())
        except MCPError as error:
            status = error.http_status if isinstance(error, RemoteError) else getattr(error, "status", None)
            if not others or status not in _WRONG_TRANSPORT or error.code == errors.UNSUPPORTED_PROTOCOL_VERSION:
                raise
            try:
                link = await others[0]()
            except MCPError as second:
                # With no stream there either, the answer to the POST says more.
                raise (second if getattr(second, "status", None) in (None, 401, 403) else error) from None
        self._ways = others
        return await self._open(link)

    async def _open(self, link: Link) -> Session:
        session = Session(link, self._options)
        try:
            await session.initialize(self.offered)
        except BaseException:
            await session.close()
            raise
        return session

    async def _drop_session(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def close(self) -> None:
        self._closed = True
        await self._held.close()
        await self._drop_session()


def _completed(method: str, result: Result) -> Result:
    hints = {"ttlMs": 0, "cacheScope": "private"} if methods.METHODS.get(method, methods.UNKNOWN).cacheable else {}
    return {**hints, **result, "resultType": "complete"}
