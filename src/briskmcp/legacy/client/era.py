"""Finding out which era a server speaks, with `server/discover` as the probe.

This is all of `legacy` that a client imports, until it meets an older server or its `mode` names one.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from briskmcp.protocol import errors, meta
from briskmcp.protocol.errors import ConnectionClosedError, InvalidResultError, MCPError, RemoteError, TransportError
from briskmcp.protocol.handler import Exchange, Handler, Request, Result, TimeoutPause
from briskmcp.protocol.sending import before_sending
from briskmcp.transport.connection import Connection, ConnectOptions, RemoteConnection

if TYPE_CHECKING:
    from briskmcp.legacy.client.connection import OlderConnection
    from briskmcp.legacy.client.own_sessions import OwnSessions
    from briskmcp.worker.worker import Worker

_PROBE = "server/discover"
_MODERN_ERRORS = (errors.HEADER_MISMATCH, errors.MISSING_REQUIRED_CLIENT_CAPABILITY)
_UNDECISIVE_ERRORS = (errors.UNAUTHORIZED, errors.FORBIDDEN, errors.RATE_LIMITED, errors.UNAVAILABLE)
# Statuses that are about the caller or the moment, and say nothing of the era.
_UNDECISIVE_STATUSES = (401, 403, 407, 408, 413, 421, 429)
_MISHAP_STATUSES = (500, 501)
# After this much silence the older handshake is tried as well. The probe stays open, since the server may be slow.
_SILENCE_SECONDS = 4
# A server that was only slow to start answers both at about the same time, in either order.
_GRACE_SECONDS = 0.5


class HandshakeError(RemoteError):
    """The server answered `initialize` with an error, so the request that waited for it was never sent."""


def in_its_era(connect: Callable[[], RemoteConnection], options: ConnectOptions) -> Callable[[], Connection]:
    """Like `connect`, which makes a modern connection, but for a server of either era."""
    _check_mode(options.mode)
    if options.mode == meta.PROTOCOL_VERSION:
        return connect
    last_seen = _LastSeen()
    return lambda: EitherEra(connect(), options, last_seen)


def in_the_era_asked_for(
    connect: Callable[[], Connection], worker: "Worker | None", options: ConnectOptions
) -> Callable[[], Connection]:
    """The same for a Handler in this process, which is modern unless `mode` says otherwise. A server has a `worker`."""
    _check_mode(options.mode)
    if not _is_forced_older(options.mode):
        return connect
    if worker is None:
        raise ValueError(f"mode={options.mode!r} needs a URL, a command or a server object; a Handler has no handshake")
    from briskmcp.legacy.client.in_process import older_connection

    return lambda: older_connection(worker, options)


def _is_forced_older(mode: str) -> bool:
    return mode not in ("auto", meta.PROTOCOL_VERSION)


def _check_mode(mode: str) -> None:
    if _is_forced_older(mode) and mode != "legacy":
        from briskmcp.legacy.revisions import REVISIONS

        if mode not in REVISIONS:
            known = ", ".join([meta.PROTOCOL_VERSION, *REVISIONS])
            raise ValueError(f"mode must be 'auto', 'legacy' or a revision ({known}), not {mode!r}")


def own_sessions_of(connection: Connection | None) -> "OwnSessions | None":
    """The principals' own sessions, if the connection is to a remote server of an older revision."""
    older = connection.older if isinstance(connection, EitherEra) else None
    return None if older is None else older.own_sessions


class _LastSeen:
    """What a client's latest connection found, so that its next one can start from that."""

    was_older = False


class _LoginWatch:
    """The probe's TimeoutPause. It notes that a login began, since the silence is then not the server's."""

    def __init__(self, pause: TimeoutPause) -> None:
        self.began = False
        self._pause = pause

    def __enter__(self) -> None:
        self.began = True
        self._pause.__enter__()

    def __exit__(self, *exc_info: object) -> None:
        self._pause.__exit__(None, None, None)


class EitherEra(Connection):
    """`older` is there while the server is, or may turn out to be, an older one."""

    def __init__(self, modern: RemoteConnection, options: ConnectOptions, last_seen: _LastSeen) -> None:
        self.older: OlderConnection | None = None
        self._modern = modern
        self._options = options
        self._last_seen = last_seen
        self._finding = asyncio.Lock()
        self._send: Handler = self._find
        if _is_forced_older(options.mode) or last_seen.was_older:
            self._opened_older()
            self._send = self._send_older

    @property
    def identity(self) -> str | None:
        return self._modern.identity

    def __call__(self, request: Request, exchange: Exchange) -> Awaitable[Result]:
        return self._send(request, exchange)

    async def _send_older(self, request: Request, exchange: Exchange) -> Result:
        older = self.older
        assert older is not None
        try:
            return await older(request, exchange)
        except HandshakeError:
            if _is_forced_older(self._options.mode) or "requestState" in request.params:
                raise
        # The handshake that used to work was refused. The server may be a new one.
        if self.older is older:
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
                self._last_seen.was_older = result is None
                self._send = self._send_older if result is None else self._modern.__call__
                if result is not None:
                    await self._close_older()
                    if probe is request:
                        return result
        return await (self.older or self._modern)(request, exchange)

    async def _probe(self, probe: Request, exchange: Exchange) -> Result | None:
        """A modern server's answer; None once an older server has answered `initialize`."""
        watched = exchange.redirect(exchange.notify)
        watched.pause_timeout = login = _LoginWatch(exchange.pause_timeout)
        asking = asyncio.create_task(self._ask(probe, watched))
        try:
            await asyncio.wait([asking], timeout=_SILENCE_SECONDS)
            if not asking.done() and not login.began:
                return await self._probe_both(asking, probe, exchange)
            result = await asking
        except MCPError as error:
            if not self._may_be_older(error):
                raise
            await self._initialize_despite(error, exchange)
            return None
        finally:
            asking.cancel()
        if result is None:
            await self._initialize(exchange)
        return result

    def _may_be_older(self, error: MCPError) -> bool:
        """Some older servers answer a method that they do not know with HTTP 500, as a modern one does a mishap."""
        if isinstance(error, RemoteError):
            return error.http_status in _MISHAP_STATUSES and error.code not in _UNDECISIVE_ERRORS
        if not isinstance(error, TransportError):
            return False
        return error.address == self._modern.address and error.status in _MISHAP_STATUSES

    async def _initialize_despite(self, mishap: MCPError, exchange: Exchange) -> None:
        try:
            await self._initialize(exchange)
        except MCPError:
            raise mishap from None

    async def _probe_both(
        self, asking: asyncio.Task[Result | None], probe: Request, exchange: Exchange
    ) -> Result | None:
        greeting = asyncio.create_task(self._initialize(exchange))
        try:
            await asyncio.wait([asking, greeting], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([asking, greeting], timeout=_GRACE_SECONDS)
            was_greeted = greeting.done() and greeting.exception() is None
            is_modern = asking.done() and asking.exception() is None and asking.result() is not None
            if was_greeted and not is_modern:
                return None
            if await asking is not None:
                # It was only slow. But a server of both eras may have taken our initialize as the choice.
                await asyncio.wait([greeting], timeout=_SILENCE_SECONDS)
                if (result := await self._ask(probe, exchange)) is not None:
                    return result
            with suppress(ConnectionClosedError):  # the probe may have made the server exit
                await greeting
            await self._initialize(exchange)
            return None
        finally:
            greeting.cancel()
            await asyncio.gather(greeting, return_exceptions=True)

    async def _ask(self, probe: Request, exchange: Exchange) -> Result | None:
        """None for whatever marks an older server."""
        try:
            result = await self._modern(probe, exchange)
        except MCPError as error:
            if error.code == errors.UNSUPPORTED_PROTOCOL_VERSION:
                if not self._lists_only_older(error.data.get("supported") if type(error.data) is dict else None):
                    raise
            elif not self._marks_older(error):
                raise
            return None
        versions = result.get("supportedVersions")
        if type(versions) is not list or self._lists_only_older(versions):
            return None
        if versions and meta.PROTOCOL_VERSION not in versions:
            raise RemoteError(errors.UNSUPPORTED_PROTOCOL_VERSION, "No common version", {"supported": versions})
        return result

    def _lists_only_older(self, versions: object) -> bool:
        """Whether an older revision is the best that the server lists. The handshake will then offer that one."""
        if type(versions) is not list or meta.PROTOCOL_VERSION in versions:
            return False
        from briskmcp.legacy.revisions import REVISIONS

        revision = next((revision for revision in REVISIONS if revision in versions), None)
        if revision is not None:
            self._opened_older().common.offered = revision
        return revision is not None

    def _marks_older(self, error: MCPError) -> bool:
        if isinstance(error, RemoteError):
            return error.code not in (*_MODERN_ERRORS, *_UNDECISIVE_ERRORS) and error.http_status < 500
        if isinstance(error, InvalidResultError):
            return True
        if not isinstance(error, TransportError) or error.address != self._modern.address:
            return False  # such as a login that failed
        if error.status is None:
            # A process that exits has answered in its way. A network that fails has not.
            return isinstance(error, ConnectionClosedError) and self._modern.is_child_process
        return error.status < 300 or (400 <= error.status < 500 and error.status not in _UNDECISIVE_STATUSES)

    async def _initialize(self, exchange: Exchange) -> None:
        await self._opened_older().common.initialize(exchange.pause_timeout)

    def _opened_older(self) -> "OlderConnection":
        if self.older is None:
            from briskmcp.legacy.client.transports import older_connection

            self.older = older_connection(self._modern, self._options)
        return self.older

    async def _close_older(self) -> None:
        older, self.older = self.older, None
        if older is not None:
            await older.close()

    async def close(self) -> None:
        try:
            if self.older is not None:
                await self.older.close()
        finally:
            await self._modern.close()
