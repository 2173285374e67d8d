"""An HttpCall on our own uvicorn protocol, which gives it the parser's output and lets it write to the socket."""

import asyncio
import contextvars
import functools
from collections.abc import Awaitable, Iterable, Mapping
from typing import TYPE_CHECKING

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from briskmcp.transport.asgi.call import Fields, HttpCall, OpenCalls, RequestTarget
from briskmcp.transport.asgi.messages import RawHeaders, json_headers

if TYPE_CHECKING:
    from briskmcp.transport.http_protocol import HttpProtocol

# How much of a body may wait before the socket is no longer read: while it is being taken, and before that.
_MOST_AWAITED, _MOST_UNASKED = 1024 * 1024, 64 * 1024
_CLOSE = (b"connection", b"close")
_CHUNKED = ((b"transfer-encoding", b"chunked"),)
_FIELD = b"%b: %b\r\n".__mod__


def header_lines(fields: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(map(_FIELD, fields))


def _whole_head(status: int, size: int, defaults: bytes, others: Fields) -> bytes:
    return _head(status, defaults, json_headers(size, others))


# For a call's usual reply, whose other headers are those of CORS.
_remembered_head = functools.lru_cache(maxsize=512)(_whole_head)


def _head(status: int, defaults: bytes, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"%b%b%b\r\n" % (STATUS_LINE[status], defaults, header_lines(headers))


class DirectCall(HttpCall):
    """It also stands in for uvicorn's request cycle, as the connection's `cycle`, and so has that one's flags."""

    __slots__ = (
        *("keep_alive", "response_complete", "response_started"),
        *("_all_arrived", "_arrived", "_connection", "_may_continue", "_woken"),
    )

    def __init__(
        self, connection: "HttpProtocol", calls: OpenCalls, verb: str, target: RequestTarget, headers: Mapping[str, str]
    ) -> None:
        HttpCall.__init__(self, calls, verb, target, headers, connection.address, connection.url_scheme)
        self.keep_alive = True
        self.response_started = self.response_complete = False
        self._connection = connection
        self._arrived = b""
        self._all_arrived = self._may_continue = False
        self._woken: asyncio.Future[None] | None = None

    # From the parser

    def on_body(self, part: bytes, is_last: bool) -> None:
        self._all_arrived = is_last
        if self.more_body:
            self._arrived += part  # with no copy while none waits, which is nearly always
            if not is_last and len(self._arrived) > (_MOST_UNASKED if self._woken is None else _MOST_AWAITED):
                self._connection.flow.pause_reading()
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)

    # Reading

    def body_at_hand(self) -> bytes | None:
        return self._whole_body(self._take()) if self._all_arrived and "expect" not in self.headers else None

    async def _receive_part(self) -> bytes | None:
        if not self._may_continue and "100-continue" in self.headers.get("expect", "").lower().split(", "):
            self._may_continue = True
            self._connection.wire.write_now(b"HTTP/1.1 100 Continue\r\n\r\n")
        if not (self._arrived or self._all_arrived):
            if self._gone:
                return None
            self._woken = asyncio.get_running_loop().create_future()
            try:
                await self._woken
            finally:
                self._woken = None
        return self._take()

    def _take(self) -> bytes:
        part, self._arrived, self.more_body = self._arrived, b"", not self._all_arrived
        if len(part) > _MOST_UNASKED and not self._connection.pipeline:
            self._connection.flow.resume_reading()
        if self.on_part is not None:
            self.on_part(part)
        return part

    # Writing

    def _with_closing(self, headers: Fields) -> Fields:
        if _CLOSE in headers:
            self.keep_alive = False
            return headers
        return headers if self.keep_alive else (*headers, _CLOSE)

    def _send_whole(self, status: int, body: bytes) -> Awaitable[None] | None:
        connection = self._connection
        if connection.flow.write_paused:
            return self._send_when_read(status, body)
        others = self._with_closing(self.reply_headers) if self.reply_headers or not self.keep_alive else ()
        is_usual = not others or (self.method == "tools/call" and status == 200 and len(others[0][1]) < 256)
        head = (_remembered_head if is_usual else _whole_head)(status, len(body), connection.default_lines(), others)
        connection.wire.write_now(head + body)
        self.response_started = self.response_complete = True
        return None

    async def _send_when_read(self, status: int, body: bytes) -> None:
        while self._connection.flow.write_paused:
            await self._connection.flow.drain()
        self._send_whole(status, body)

    async def _send_head(self, status: int, headers: RawHeaders) -> None:
        self.response_started = True
        fields = self._with_closing(tuple(headers)) + (_CHUNKED if self.streaming else ())
        self._connection.wire.write(_head(status, self._connection.default_lines(), fields))

    async def _send_body(self, data: bytes, more: bool) -> None:
        connection = self._connection
        if connection.flow.write_paused:
            await connection.flow.drain()
        if self.response_complete:  # a late event, which would stand where the next response belongs
            return
        if self.streaming:
            data = (b"%x\r\n%b\r\n" % (len(data), data) if data else b"") + (b"" if more else b"0\r\n\r\n")
        connection.wire.write(data)
        self.response_complete = not more

    def watch(self) -> None:
        # Only a call that lasts is worth uvicorn's knowing, for its own limit on a shutdown.
        if self._task is not None and self._task not in (tasks := self._connection.tasks):
            tasks.add(self._task)
            self._task.add_done_callback(tasks.discard, context=contextvars.Context())
        super().watch()

    def _end(self) -> None:
        self._arrived, self.more_body = b"", False  # what still comes is dropped
        self._connection.on_call_end(self)
