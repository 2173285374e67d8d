"""An HttpCall on any ASGI server."""

import asyncio
import contextvars
from collections.abc import Awaitable

from briskmcp.runtime.background import awaited, run_in
from briskmcp.transport.asgi.call import HttpCall, OpenCalls, RequestTarget
from briskmcp.transport.asgi.messages import Message, RawHeaders, Receive, Scope, Send, parse_headers, respond, size_of


class AsgiCall(HttpCall):
    __slots__ = ("_receive", "_send", "_watcher")

    def __init__(self, calls: OpenCalls, target: RequestTarget, scope: Scope, receive: Receive, send: Send) -> None:
        address = client[0] if (client := scope.get("client")) else ""
        headers = parse_headers(list(map(tuple, scope["headers"])))
        super().__init__(calls, scope["method"], target, headers, address, scope.get("scheme", "http"))
        self.head_size = len(target.full_path) + len(target.query) + size_of(scope["headers"])
        self._receive = receive
        self._send = send
        self._watcher: asyncio.Task[None] | None = None

    async def _receive_part(self) -> bytes | None:
        message = await self._receive()
        if message["type"] != "http.request":
            return None
        self.more_body = bool(message.get("more_body"))
        part: bytes = message.get("body", b"")
        if self.on_part is not None:
            self.on_part(part)
        return part

    def _send_whole(self, status: int, body: bytes) -> Awaitable[None]:
        return respond(self._send, status, body, self.reply_headers)

    async def _send_head(self, status: int, headers: RawHeaders) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _send_body(self, data: bytes, more: bool) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    def _watch_for_disconnect(self) -> None:
        # Only now, since ASGI tells of a disconnect only to a task that waits for it.
        self._watcher = self._watcher or asyncio.create_task(self._await_disconnect())

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self._replying:  # a server says the same once the reply is complete
            self.on_disconnect()

    def _end(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()


def from_outside(receive: Receive, send: Send) -> tuple[Receive, Send]:
    """The two, such that they run in a copy of the present context, wherever they are called from.

    An ASGI server may go on reading the connection, or start its next request, from inside either. That one must not
    see the ContextVars that users' code has set for this one.
    """
    outside = contextvars.copy_context()

    async def receive_outside() -> Message:
        return await run_in(outside, awaited(receive))

    async def send_outside(message: Message) -> None:
        await run_in(outside, awaited(send, message))

    return receive_outside, send_outside
