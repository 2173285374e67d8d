"""A server object, spoken to as an older host would: for testing how it serves one."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from briskmcp.legacy.client.connection import OlderConnection
from briskmcp.legacy.client.link import ChannelLink
from briskmcp.legacy.client.session import Options
from briskmcp.legacy.server.duplex import Duplex
from briskmcp.protocol.codec import parse
from briskmcp.protocol.handler import Exchange
from briskmcp.transport.channel import Channel


class _InProcessLink(ChannelLink):
    def __init__(self, service: Any, options: Options, lifespan: AsyncExitStack) -> None:
        async def to_client(message: bytes) -> None:
            self.channel.receive(message)

        def to_server(message: bytes) -> None:
            self._duplex.receive(parse(message, options.limits), Exchange())

        super().__init__(Channel(to_server, options.limits, service.name))
        self._duplex = Duplex(service, to_client)
        self._lifespan = lifespan

    async def close(self) -> None:
        async with self._lifespan:
            self.channel.close()
            await self._duplex.close()


def connector(service: Any, options: Options) -> Callable[[], OlderConnection]:
    if not hasattr(service, "lifespan"):
        raise ValueError(f"mode={options.mode!r} needs a URL, a command or a server object; a Handler has no handshake")

    async def open_link() -> _InProcessLink:
        await (lifespan := AsyncExitStack()).enter_async_context(service.lifespan.visit())
        return _InProcessLink(service, options, lifespan)

    return lambda: OlderConnection([open_link], options)
