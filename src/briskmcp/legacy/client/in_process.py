"""A server object, spoken to as an older host would: for testing how it serves one."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any

from briskmcp.legacy.client.calls import is_local
from briskmcp.legacy.client.connection import OlderConnection
from briskmcp.legacy.client.link import ChannelLink
from briskmcp.legacy.client.reopening import OpenLink
from briskmcp.legacy.server.duplex import Duplex
from briskmcp.protocol.codec import parse
from briskmcp.protocol.handler import Exchange, Request, Result
from briskmcp.transport.channel import Channel
from briskmcp.transport.connection import ConnectOptions

# Whose request the channel is sending.
_sender: ContextVar[Exchange | None] = ContextVar("briskmcp.sender", default=None)


def _as_seen_by_server(caller: Exchange) -> Exchange:
    return Exchange(None, caller.principal, caller.headers, None, caller.address)


class _InProcessLink(ChannelLink):
    """The server sees each request's own caller, and `opener` as the sender of the session's other messages."""

    def __init__(self, service: Any, options: ConnectOptions, lifespan: AsyncExitStack, opener: Exchange) -> None:
        async def to_client(message: bytes) -> None:
            self.channel.receive(message)

        def to_server(message: bytes) -> None:
            caller = _sender.get()
            if caller is None or is_local(caller):
                caller = opener
            unset = _sender.set(None)  # the server's work inherits this context
            try:
                self._duplex.receive(parse(message, options.limits), _as_seen_by_server(caller))
            finally:
                _sender.reset(unset)

        super().__init__(Channel(to_server, options.limits, service.name))
        self._duplex = Duplex(service.worker, to_client)
        self._lifespan = lifespan

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        outer = _sender.set(exchange)
        try:
            return await super().__call__(request, exchange)
        finally:
            _sender.reset(outer)

    async def close(self) -> None:
        async with self._lifespan:
            self.channel.close()
            await self._duplex.close()


def connector(service: Any, options: ConnectOptions) -> Callable[[], OlderConnection]:
    if not hasattr(service, "worker"):
        raise ValueError(f"mode={options.mode!r} needs a URL, a command or a server object; a Handler has no handshake")

    async def open_link(opener: Exchange) -> _InProcessLink:
        await (lifespan := AsyncExitStack()).enter_async_context(service.worker.lifespan.visit())
        return _InProcessLink(service, options, lifespan, opener)

    def transports(opener: Exchange) -> list[OpenLink]:
        return [partial(open_link, _as_seen_by_server(opener))]

    return lambda: OlderConnection(transports(Exchange()), options, transports, sees_caller=True)
