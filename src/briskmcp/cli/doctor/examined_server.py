"""The server under examination, reached below `Client`, which would hide its faults by working round them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from briskmcp.cli.doctor.messages import MessageFaults
from briskmcp.cli.target import Target
from briskmcp.cli.terminal.display import show_wire_event
from briskmcp.client.connect import connector, normalize
from briskmcp.protocol import meta
from briskmcp.protocol.errors import MCPError, RequestTimeoutError
from briskmcp.protocol.handler import JSON, Exchange, Notify, Request, Result
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.transport.connection import Connection, ConnectOptions, HttpTarget, WireEvent
from briskmcp.transport.reading.messages import read_messages
from briskmcp.transport.reading.oddities import Oddities

_META = {
    meta.VERSION: meta.PROTOCOL_VERSION,
    meta.CLIENT_INFO: {"name": "briskmcp-doctor", "version": meta.PACKAGE_VERSION},
    meta.CLIENT_CAPABILITIES: {},
}


class RawConnection:
    """One connection; on stdio, one run of the server."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout

    async def ask(self, method: str, params: JSON | None = None, notify: Notify | None = None) -> Result:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._connection(Request(method, params or {}, _META), Exchange(notify))
        except TimeoutError:
            raise RequestTimeoutError(f"no answer to {method} within {self._timeout:g} s") from None


class ExaminedServer:
    """`stray` has the first line on its stdout that was no message; `faults` what was wrong with its messages."""

    def __init__(self, target: Target) -> None:
        self.target = target
        server, self._given = target.resolve()
        self.transport = normalize(server)
        self.url = self.transport.url if isinstance(self.transport, HttpTarget) else None
        self.stray: bytes | None = None
        self.faults = MessageFaults()
        self.oddities = Oddities("", self.faults.note)

    def options(self, mode: str = "auto", headers: dict[str, str] | None = None) -> ConnectOptions:
        return ConnectOptions(
            limits=DEFAULT_LIMITS,
            mode=mode,
            headers={**(self._given.get("headers") or {}), **(headers or {})},
            auth=self._given.get("auth"),
            trace=self.watch,
            meta=_META,
            answer_directly=None,
            oddities=self.oddities,
        )

    @asynccontextmanager
    async def connect(self, mode: str, headers: dict[str, str] | None = None) -> AsyncIterator[RawConnection]:
        connection = connector(self.transport, self.options(mode, headers))()
        try:
            yield RawConnection(connection, self.target.timeout)
        finally:
            await connection.close()

    def watch(self, event: WireEvent) -> None:
        if self.target.trace:
            show_wire_event(event)
        if self.url is None and event.direction == "received" and self.stray is None and not _is_message(event.data):
            self.stray = event.data


def _is_message(line: bytes) -> bool:
    """One that the reader has to mend is reported as that."""
    try:
        messages = read_messages(line, DEFAULT_LIMITS, Oddities("", lambda *_: None))
    except MCPError:
        return False
    return line.lstrip().startswith((b"{", b"[")) and any("jsonrpc" in message for message in messages)
