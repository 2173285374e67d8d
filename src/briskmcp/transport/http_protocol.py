"""uvicorn's HTTP protocol, with bounds on a request's head, a context for each request, and fewer writes.

uvicorn writes a reply's head and its body apart. Each write is a system call and a packet that wakes the peer, and
for a quick call those cost more than the call. This builds on uvicorn's own class, so its version is capped.
"""

import asyncio
import contextvars
from http import HTTPStatus
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from briskmcp.protocol.budget import UNCOUNTED, Claim
from briskmcp.protocol.errors import READ_TIMEOUT, TOO_LARGE, MCPError, unavailable
from briskmcp.protocol.handler import account_of
from briskmcp.protocol.jsonrpc import encode_error
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.transport.asgi.call import OpenCalls
from briskmcp.transport.asgi.messages import DIRECT, OPEN_CALLS, Send

# Larger writes leave at once, so that the transport's flow control sees them.
_MAX_GATHERED = 16 * 1024
_STALLED_SECONDS = 10
_FIELD = b"%b: %b\r\n".__mod__
_MAX_HEAD = 128 * 1024
_MAX_HEADERS = 256
_MAX_PIPELINED = 64


class _GatheringTransport:
    __slots__ = ("_gathered", "_loop", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._gathered = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if len(self._gathered) + len(data) > _MAX_GATHERED:
            self._flush()
            self._transport.write(data)
        elif self._gathered:
            self._gathered += data
        else:
            self._gathered = bytes(data)
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        data, self._gathered = self._gathered, b""
        if data and not self.is_closing():
            self._transport.write(data)

    def write_now(self, data: bytes) -> None:
        if self._gathered:
            self._flush()
        if not self.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        self._flush()
        # Closing waits for what is buffered to be read, which a stalled peer never does.
        if not self.is_closing() and (unsent := self._transport.get_write_buffer_size()):
            self._loop.call_later(_STALLED_SECONDS, self._abort_if_stalled, unsent)
        self._transport.close()

    def _abort_if_stalled(self, earlier: int) -> None:
        unsent = self._transport.get_write_buffer_size()
        if unsent == earlier:
            self._transport.abort()
        elif unsent:
            self._loop.call_later(_STALLED_SECONDS, self._abort_if_stalled, unsent)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


def reply_at_once(send: Send, body: bytes) -> bool:
    """Write a whole 200 response of JSON. False, with nothing written, if there is anything more to it."""
    cycle = getattr(send, "__self__", None)  # else an ASGI middleware wants to see the response
    if type(cycle) is not RequestResponseCycle or not cycle.keep_alive or cycle.access_log:
        return False
    if cycle.disconnected or cycle.flow.write_paused:
        return False
    fields = b"".join(map(_FIELD, cycle.default_headers))
    head = b"HTTP/1.1 200 OK\r\n%bcontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % (fields, len(body))
    cycle.transport.write_now(head + body)  # type: ignore[attr-defined]
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True


class HttpProtocol(HttpToolsProtocol):
    # A few more attributes in the instance's own dict would make it five times as large, for every idle stream.
    __slots__ = ("_context", "_head_size", "_idle_since", "_idle_timer", "_waiting")

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._context = contextvars.copy_context()
        self._head_size = 0  # what has come since a head or a part of a body was last complete
        self._idle_timer: asyncio.TimerHandle | None = None
        self._waiting: tuple[asyncio.TimerHandle, Claim] | None = None  # while the next move is the peer's
        super().connection_made(cast(asyncio.Transport, _GatheringTransport(transport)))
        self._wait_for_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_size += len(data)
        HttpToolsProtocol.data_received(self, data)
        if (not self._head_size and self.cycle and not self.cycle.response_complete) or self.transport.is_closing():
            return
        if self._head_size > _MAX_HEAD or (self._head_size and len(self.headers or ()) > _MAX_HEADERS):
            self._refuse(_head_too_large())
        elif self.cycle is None or self.cycle.response_complete:
            try:
                self._wait_for_head().add(min(len(data), self._head_size))
            except MCPError as error:
                self._refuse(error)

    def on_headers_complete(self) -> None:
        # What was counted may end with a part of the body.
        is_large = self._head_size > _MAX_HEAD and sum(len(name + value) for name, value in self.headers) > _MAX_HEAD
        if is_large or len(self.headers) > _MAX_HEADERS:
            self._refuse(error := _head_too_large())
            raise error  # which stops the parser
        if len(self.pipeline) >= _MAX_PIPELINED:  # uvicorn reads on after each reply, and so would queue any number
            self.transport.close()
            raise unavailable(f"More than {_MAX_PIPELINED} requests are pipelined")
        self._head_size = 0
        if self._waiting is not None:
            self._stop_waiting()
        self.scope[DIRECT] = reply_at_once  # type: ignore[literal-required]
        # A loop that resumes reading from inside a request would start the next one in that request's context.
        self._context.run(HttpToolsProtocol.on_headers_complete, self)

    def on_response_complete(self) -> None:
        if self.pipeline:
            self._context.run(HttpToolsProtocol.on_response_complete, self)
            return
        # uvicorn would set a timer here and cancel it at the next request. One timer that looks again costs less.
        self.server_state.total_requests += 1
        self._idle_since = self.loop.time()
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self._idle_timer is None:
                self._look_again(self.timeout_keep_alive)

    def _look_again(self, seconds: float) -> None:
        self._idle_timer = self.loop.call_later(seconds, self._close_if_idle, context=self._context)

    def _close_if_idle(self) -> None:
        self._idle_timer = None
        if self.cycle.response_complete and self._waiting is None:
            if (left := self._idle_since + self.timeout_keep_alive - self.loop.time()) > 0.001:
                self._look_again(left)
            else:
                self.transport.close()

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        HttpToolsProtocol.on_body(self, body)

    def _wait_for_head(self) -> Claim:
        if self._waiting is None:
            calls: OpenCalls | None = self.app_state.get(OPEN_CALLS)
            seconds = (calls.limits if calls else DEFAULT_LIMITS).read_timeout
            claim = Claim(calls.memory, account_of(None, self.client[0] if self.client else "")) if calls else UNCOUNTED
            self._waiting = self.loop.call_later(seconds, self._time_out, seconds), claim
        return self._waiting[1]

    def _stop_waiting(self) -> None:
        if self._waiting is not None:
            (timer, claim), self._waiting = self._waiting, None
            timer.cancel()
            claim.release()

    def _time_out(self, seconds: float) -> None:
        if self._head_size:
            self._refuse(MCPError(READ_TIMEOUT, f"The request did not arrive within {seconds} s (Limits.read_timeout)"))
        else:
            self.transport.close()

    def _refuse(self, error: MCPError) -> None:
        if self.cycle is None or self.cycle.response_complete:
            body, status = encode_error(None, error), HTTPStatus(error.http_status)
            fields = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
            self.transport.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{fields}\r\n\r\n".encode() + body)
        self.transport.close()


def _head_too_large() -> MCPError:
    message = f"A request may have at most {_MAX_HEADERS} headers, of {_MAX_HEAD} bytes in all"
    return MCPError(TOO_LARGE, message, http_status=431)
