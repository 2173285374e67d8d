"""The server's stdio edge."""

import asyncio
from typing import TYPE_CHECKING, Any

from briskmcp.protocol import meta, methods
from briskmcp.protocol.codec import parse
from briskmcp.protocol.errors import INVALID_REQUEST, MCPError, as_mcp_error, clip, cut_short, logger, too_large
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, RequestId
from briskmcp.protocol.jsonrpc import (
    check_meta,
    encode_error,
    encode_notification,
    encode_result,
    guess_id,
    id_of,
    read_request,
)
from briskmcp.server.service import Service
from briskmcp.server.signals import on_exit_signal
from briskmcp.transport.lines import LineSplitter
from briskmcp.transport.standard_streams import StandardStreams

if TYPE_CHECKING:
    from briskmcp.legacy.server.duplex import Duplex

# Hosts wait only a few seconds after closing stdin before they kill.
_MAX_GRACE_SECONDS = 3


class _Call:
    __slots__ = ("streams", "task")

    def __init__(self, streams: StandardStreams) -> None:
        self.streams: StandardStreams | None = streams  # None once nothing more may be sent
        self.task: asyncio.Task[None]

    async def notify(self, method: str, params: JSON) -> None:
        if self.streams is not None:
            self.streams.write_line(encode_notification(method, params))
            await self.streams.drain()


class StdioEdge:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._limits = service.limits
        self._calls: dict[RequestId, _Call] = {}
        self._lines = LineSplitter(self._limits.max_message_size, self._on_line, self._on_oversize)
        self._streams = StandardStreams(self._lines.feed, self._on_end)
        self._older: Duplex | None = None
        self._ended = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    async def serve(self) -> None:
        async with self._service.running():
            with on_exit_signal(lambda pass_on: self._ended.set()):
                await self._streams.open()
                await self._ended.wait()
                await asyncio.sleep(0)  # the last lines' calls begin
                try:
                    await self._service.drain(min(self._limits.shutdown_grace, _MAX_GRACE_SECONDS))
                    await self._abort_calls()
                    await self._streams.close(_MAX_GRACE_SECONDS)
                finally:
                    self._service.draining = False

    async def _abort_calls(self) -> None:
        tasks = [call.task for call in self._calls.values()]
        for request_id in list(self._calls):
            self._cancel(request_id)
            self._refuse(request_id, cut_short())
        if tasks:
            await asyncio.wait(tasks, timeout=1)
        if self._older is not None:
            await self._older.close()

    def _on_end(self) -> None:
        self._lines.finish()
        self._ended.set()

    def _refuse(self, request_id: RequestId | None, error: MCPError) -> None:
        self._streams.write_line(encode_error(request_id, error))

    def _on_oversize(self, ends: bytes) -> None:
        self._refuse(guess_id(ends), too_large(self._limits.max_message_size))

    def _on_line(self, line: bytes) -> None:
        try:
            message = parse(line, self._limits)
        except MCPError as error:
            self._refuse(guess_id(line), error)
            return
        try:
            self._on_message(message)
        except MCPError as error:
            is_notification = type(message) is dict and "id" not in message and type(message.get("method")) is str
            if not is_notification:
                self._refuse(id_of(message), error)

    def _on_message(self, message: Any) -> None:
        if self._older is not None and (type(message) is not dict or "method" not in message):
            self._older.receive(message, Exchange())  # a batch, or the answer to a question
            return
        request = read_request(message)
        if "id" not in message:
            if request.method == methods.CANCELLED and type(request.params.get("requestId")) in (int, str):
                reason = clip(request.params.get("reason"))
                logger.debug("Request %s was cancelled: %s", clip(request.params["requestId"]), reason)
                self._cancel(request.params["requestId"])
            if self._older is not None:
                self._older.receive(message, Exchange())
        elif meta.VERSION not in request.meta and (self._older or request.method in ("initialize", "ping")):
            self._hand_over(message)
        else:
            check_meta(request)
            self._start(self._service, request)

    def _hand_over(self, message: JSON) -> None:
        if self._older is None:
            from briskmcp.legacy.server.duplex import Duplex

            self._older = Duplex(self._service, self._send)
        self._older.receive(message, Exchange())

    async def _send(self, message: bytes) -> None:
        self._streams.write_line(message)
        await self._streams.drain()

    def _start(self, handler: Handler, request: Request) -> None:
        if request.id in self._calls:
            # Answering under the same id would end the call that rightly has it.
            self._refuse(None, MCPError(INVALID_REQUEST, f"A request with the id {clip(request.id)} is still running"))
            return
        call = self._calls[request.id] = _Call(self._streams)
        call.task = self._loop.create_task(self._answer(handler, request, call))

    def _cancel(self, request_id: RequestId) -> None:
        call = self._calls.pop(request_id, None)
        if call is not None:
            call.streams = None
            call.task.cancel()

    async def _answer(self, handler: Handler, request: Request, call: _Call) -> None:
        try:
            reply = encode_result(
                request.id, await handler(request, Exchange(call.notify)), self._limits.max_message_size
            )
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if call.streams is None:
                return
            reply = encode_error(request.id, as_mcp_error(error, request.method))
        if call.streams is not None:
            call.streams = None
            del self._calls[request.id]
            self._streams.write_line(reply)
            if request.method == methods.LISTEN:
                # The specification asks for both; a client takes the first as a graceful end.
                self._streams.write_line(encode_notification(methods.CANCELLED, {"requestId": request.id}))


async def serve_stdio(service: Service) -> None:
    """Serve until stdin closes or a signal asks to stop."""
    await StdioEdge(service).serve()
