"""A connection to a child process. A server that has exited is started again for the next request."""

import asyncio

from briskmcp.protocol.errors import ConnectionClosedError
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.methods import CANCELLED, LOG_MESSAGE
from briskmcp.runtime.background import Background
from briskmcp.transport.connection import ConnectOptions, RemoteConnection, WireEvent
from briskmcp.transport.multiplexer import Multiplexer
from briskmcp.transport.stdio.child import ChildProcess, StdioServerParameters
from briskmcp.transport.stdio.lines import LineSplitter


class StdioConnection(RemoteConnection):
    is_child_process = True

    def __init__(self, parameters: StdioServerParameters, options: ConnectOptions) -> None:
        self.address = str(parameters)
        self.parameters = parameters
        self._options = options
        self._channel: Multiplexer | None = None
        self._child: ChildProcess | None = None
        self._starting = asyncio.Lock()
        self._starts = Background()
        self._closed = False

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        channel = self._channel
        if channel is None or channel.failure is not None:
            channel = await self.running_channel()
        return await channel(request, exchange)

    async def running_channel(self) -> Multiplexer:
        """The channel to the server's process, which is started if it does not run."""
        # The process outlives this request. So its pipes must not keep the request's context, and a caller who gives
        # up must not leave it half started.
        channel: Multiplexer = await asyncio.shield(self._starts.spawn(self._start_if_needed()))
        return channel

    async def _start_if_needed(self) -> Multiplexer:
        async with self._starting:
            if self._closed:
                raise ConnectionClosedError("the client is closed", address=self.address, may_have_run=False)
            if self._channel is None or self._channel.failure is not None:
                if self._child is not None:
                    await self._child.stop()
                self._channel = await self._spawn()
            return self._channel

    async def _spawn(self) -> Multiplexer:
        limits, trace = self._options.limits, self._options.trace

        def send(data: bytes) -> None:
            if trace is not None:
                trace(WireEvent("sent", data))
            child.write_line(data)

        def receive(data: bytes) -> None:
            if trace is not None:
                trace(WireEvent("received", data))
            channel.receive(data)

        def on_unmatched(message: JSON) -> None:
            method, params = message["method"], message["params"]
            if "id" in message or method == CANCELLED:
                return
            if not (method == LOG_MESSAGE and channel.log_to_only_call(params)):
                self._options.on_notification(method, params)

        channel = Multiplexer(send, self._options, self.address)
        channel.on_unmatched = on_unmatched
        lines = LineSplitter(limits.max_message_size, receive, channel.receive_oversize)
        child = ChildProcess(self.parameters, lines, channel.fail, channel.set_writable)
        await child.start()
        self._child = child
        return channel

    async def close(self) -> None:
        self._closed = True
        async with self._starting:
            if self._channel is not None:
                self._channel.close()
            if self._child is not None:
                await self._child.stop()
