"""Finding out which era a server speaks, with `server/discover` as the probe. `legacy` is loaded only when needed."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import TYPE_CHECKING, Any, Protocol

from briskmcp.protocol import errors, meta
from briskmcp.protocol.errors import ConnectionClosedError, InvalidResultError, MCPError, RemoteError, TransportError
from briskmcp.protocol.handler import Connection, Exchange, Request, Result
from briskmcp.protocol.sending import before_sending
from briskmcp.runtime.waiting import hold_timeouts, user_is_busy

if TYPE_CHECKING:
    from briskmcp.legacy.client.connection import OlderConnection
    from briskmcp.legacy.client.own_sessions import OwnSessions

_PROBE = "server/discover"
_MODERN_ERRORS = (errors.HEADER_MISMATCH, errors.MISSING_REQUIRED_CLIENT_CAPABILITY)
_PASSING_ERRORS = (errors.UNAUTHORIZED, errors.FORBIDDEN, errors.RATE_LIMITED, errors.UNAVAILABLE)
# Statuses that are about the caller or the moment, and say nothing of the era.
_UNDECISIVE = (401, 403, 407, 408, 413, 421, 429)
# After this much silence the older handshake is tried as well. The probe stays open, since the server may be slow.
_PATIENCE_SECONDS = 4
_GRACE_SECONDS = 0.5


class Edge(Connection, Protocol):
    """A modern Connection that can also reach its server the older way."""

    address: str

    def older(self) -> "OlderConnection": ...


class _Login:
    """Notes that the probe waits for a person, which is not the server's silence."""

    def __init__(self) -> None:
        self.began = False
        self._outer: AbstractContextManager[None] = user_is_busy()
        self._holds = ExitStack()

    def __enter__(self) -> None:
        self.began = True
        self._holds.enter_context(self._outer)

    def __exit__(self, *exc_info: object) -> None:
        self._holds.close()


class EitherEra:
    """`on_found` is told whether the server is an older one, so that the next connection can start from that."""

    def __init__(self, edge: Edge, *, forced: bool, older_first: bool, on_found: Callable[[bool], None]) -> None:
        self._edge = edge
        self._forced = forced
        self._on_found = on_found
        self._older = edge.older() if forced or older_first else None
        self._send = self._find if self._older is None else self._send_older
        self._finding = asyncio.Lock()

    @property
    def identity(self) -> str | None:
        return getattr(self._edge, "identity", "")

    @property
    def own_sessions(self) -> "OwnSessions | None":
        return None if self._older is None else self._older.own_sessions

    def __call__(self, request: Request, exchange: Exchange) -> Coroutine[Any, Any, Result]:
        return self._send(request, exchange)

    async def _send_older(self, request: Request, exchange: Exchange) -> Result:
        older = self._older
        assert older is not None
        try:
            return await older(request, exchange)
        except RemoteError as error:
            if self._forced or not older.refused_handshake(error) or "requestState" in request.params:
                raise
        # The handshake that used to work was refused, so the request was never sent. The server may be a new one.
        if self._older is older:
            self._send = self._find
        return await self._find(request, exchange)

    async def _find(self, request: Request, exchange: Exchange) -> Result:
        async with self._finding:
            if self._send == self._find:
                probe = request if request.method == _PROBE else Request(_PROBE, {}, request.meta)
                try:
                    with before_sending():
                        result = await self._probe(probe, exchange)
                except BaseException:
                    await self._close_older()
                    raise
                self._on_found(result is None)
                self._send = self._send_older if result is None else self._edge.__call__
                if result is not None:
                    await self._close_older()
                    if probe is request:
                        return result
        return await (self._older or self._edge)(request, exchange)

    async def _probe(self, probe: Request, exchange: Exchange) -> Result | None:
        """A modern server's answer; None once an older server has answered `initialize`."""
        outer = hold_timeouts.set(login := _Login())
        asking = asyncio.create_task(self._ask(probe, exchange))
        hold_timeouts.reset(outer)
        try:
            await asyncio.wait([asking], timeout=_PATIENCE_SECONDS)
            if not asking.done() and not login.began:
                return await self._probe_both(asking, probe, exchange)
            result = await asking
        finally:
            asking.cancel()
        if result is None:
            await self._opened_older().common.initialize()
        return result

    async def _probe_both(
        self, asking: asyncio.Task[Result | None], probe: Request, exchange: Exchange
    ) -> Result | None:
        greeting = asyncio.create_task(self._opened_older().common.initialize())
        try:
            await asyncio.wait([asking, greeting], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([asking, greeting], timeout=_GRACE_SECONDS)
            greeted = greeting.done() and greeting.exception() is None
            if greeted and not (asking.done() and asking.exception() is None and asking.result() is not None):
                return None
            if await asking is not None:
                # It was only slow. But a server of both eras may have taken our initialize as the choice.
                await asyncio.wait([greeting], timeout=_PATIENCE_SECONDS)
                if (result := await self._ask(probe, exchange)) is not None:
                    return result
            with suppress(ConnectionClosedError):  # the probe may have made the server exit
                await greeting
            await self._opened_older().common.initialize()
            return None
        finally:
            greeting.cancel()
            await asyncio.gather(greeting, return_exceptions=True)

    async def _ask(self, probe: Request, exchange: Exchange) -> Result | None:
        """None for whatever marks an older server."""
        try:
            result = await self._edge(probe, exchange)
        except MCPError as error:
            if error.code == errors.UNSUPPORTED_PROTOCOL_VERSION:
                if not self._offer_one_of(error.data.get("supported") if type(error.data) is dict else None):
                    raise
            elif not self._marks_older(error):
                raise
            return None
        versions = result.get("supportedVersions")
        if type(versions) is not list or self._offer_one_of(versions):
            return None
        if versions and meta.PROTOCOL_VERSION not in versions:
            raise RemoteError(errors.UNSUPPORTED_PROTOCOL_VERSION, "No common version", {"supported": versions})
        return result

    def _offer_one_of(self, versions: object) -> bool:
        """Whether an older revision is the best that the server lists."""
        if type(versions) is not list or meta.PROTOCOL_VERSION in versions:
            return False
        from briskmcp.legacy.client.connection import newest_among

        if (revision := newest_among(versions)) is not None:
            self._opened_older().common.offered = revision
        return revision is not None

    def _marks_older(self, error: MCPError) -> bool:
        if isinstance(error, RemoteError):
            return error.code not in (*_MODERN_ERRORS, *_PASSING_ERRORS) and error.http_status < 500
        if isinstance(error, InvalidResultError):
            return True
        if not isinstance(error, TransportError) or error.address != self._edge.address:
            return False  # such as a login that failed
        if error.status is None:
            # A process that exits has answered in its way. A network that fails has not.
            return isinstance(error, ConnectionClosedError) and not hasattr(self._edge, "identity")
        return error.status < 300 or (400 <= error.status < 500 and error.status not in _UNDECISIVE)

    def _opened_older(self) -> "OlderConnection":
        self._older = self._older or self._edge.older()
        return self._older

    async def _close_older(self) -> None:
        older, self._older = self._older, None
        if older is not None:
            await older.close()

    async def close(self) -> None:
        try:
            if self._older is not None:
                await self._older.close()
        finally:
            await self._edge.close()
