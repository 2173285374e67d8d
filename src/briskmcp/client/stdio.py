"""The client's stdio edge. A server that has exited is started again for the next request."""

import asyncio
import dataclasses
from typing import TYPE_CHECKING, TextIO

from briskmcp.client.connect import ConnectOptions
from briskmcp.protocol.errors import ConnectionClosedError
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.methods import CANCELLED
from briskmcp.runtime.background import Background
from briskmcp.transport.channel import Channel
from briskmcp.transport.http.wiretap import WireEvent
from briskmcp.transport.stdio.child import ChildProcess, StdioServerParameters
from briskmcp.transport.stdio.lines import LineSplitter

if TYPE_CHECKING:
    from briskmcp.legacy.client.connection import OlderConnection


def stdio_client(server: StdioServerParameters, errlog: TextIO | None = None) -> StdioServerParameters:
    """A target whose stderr goes to `errlog`."""
    return dataclasses.replace(server, errlog=errlog)


class StdioConnection:
    def __init__(self, parameters: StdioServerParameters, options: ConnectOptions) -> None:
        self.address = str(parameters)
        self._parameters = parameters
        self._options = options
        self._channel: Channel | None = None
        self._child: ChildProcess | None = None
        self._starting = asyncio.Lock()
        self._starts = Background()
        self._closed = False

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        channel = self._channel
        if channel is None or channel.failure is not None:
            channel = await self._running_channel()
        return await channel(request, exchange)

    def older(self) -> "OlderConnection":
        from briskmcp.legacy.client.connection import OlderConnection
        from briskmcp.legacy.client.link import ChannelLink, OwningLink

        async def open_link() -> ChannelLink:
            return ChannelLink(await self._running_channel())

        async def open_own_link() -> OwningLink:
            another = StdioConnection(self._parameters, self._options)
            try:
                return OwningLink(await another._running_channel(), another.close)
            except BaseException:
                await another.close()
                raise

        return OlderConnection([open_link], self._options, lambda caller: [open_own_link])

    async def _running_channel(self) -> Channel:
        # The process outlives this request. So its pipes must not keep the request's context, and a caller who gives
        # up must not leave it half started.
        channel: Channel = await asyncio.shield(self._starts.spawn(self._start_if_needed()))
        return channel

    async def _start_if_needed(self) -> Channel:
        async with self._starting:
            if self._closed:
                raise ConnectionClosedError("the client is closed", address=self.address, may_have_run=False)
            if self._channel is None or self._channel.failure is not None:
                if self._child is not None:
                    await self._child.stop()
                self._channel = await self._spawn()
            return self._channel

    async def _spawn(self) -> Channel:
        limits, trace = self._options.limits, self._options.trace

        def send(data: bytes) -> None:
            if trace is not None:
                trace(WireEvent("sent", data))
            child.write_line(data)

        def receive(data: bytes) -> None:
            if trace is not None:
                trace(WireEvent("received", data))
            channel.receive(data)

        channel = Channel(send, limits, self.address)
        channel.on_unmatched = self._on_unmatched
        lines = LineSplitter(limits.max_message_size, receive, channel.receive_oversize)
        child = ChildProcess(self._parameters, lines, channel.fail, channel.set_writable)
        await child.start()
        self._child = child
        return channel

    def _on_unmatched(self, message: JSON) -> None:
        if "id" not in message and message["method"] != CANCELLED:
            self._options.on_notification(message["method"], message.get("params") or {})

    async def close(self) -> None:
        self._closed = True
        async with self._starting:
            if self._channel is not None:
                self._channel.close()
            if self._child is not None:
                await self._child.stop()
