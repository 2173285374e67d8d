"""One HTTP request, from its body to its single end: a JSON reply, or a stream once there is more to say.

A quick call costs no task and no timer. One shared tick finds the calls that really wait, and only those are watched
for a disconnect, a stalled peer, or the time for a keep-alive.
"""

import asyncio
import contextvars
import io
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping

from briskmcp.protocol import sse
from briskmcp.protocol.budget import Budget, Claim
from briskmcp.protocol.errors import (
    READ_TIMEOUT,
    TOO_LARGE,
    UNAUTHORIZED,
    MCPError,
    as_mcp_error,
    forget_frames,
    too_large,
    unavailable,
)
from briskmcp.protocol.handler import JSON, AccessToken, Exchange, RequestId, account_of
from briskmcp.protocol.jsonrpc import encode_error, encode_notification
from briskmcp.protocol.limits import Limits
from briskmcp.runtime.background import Background
from briskmcp.transport.asgi.messages import (
    DIRECT,
    HEADERS,
    PRINCIPAL,
    ROUTE,
    RawHeaders,
    Receive,
    Scope,
    Send,
    raw_headers,
    reply_head,
    respond,
)

_TICK_SECONDS = 0.025
_LARGE = 256 * 1024
_SLICE = 1024 * 1024
_USUAL_HEAD = 4096
_FIRST_KEEP_ALIVE_SECONDS = 3
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class _Unsent:
    """Large data leaves in slices. So what a peer does not read stays with us, where it is counted and has a deadline.

    A writer that is cancelled leaves its rest to the next, since half an event would spoil the stream.
    """

    def __init__(self) -> None:
        self.parts: deque[bytes | memoryview] = deque()
        self.turn = asyncio.Lock()


class OpenCalls:
    """The requests in flight on one endpoint."""

    def __init__(self, limits: Limits, memory: Budget) -> None:
        self.limits = limits
        self.memory = memory
        self.keep_alives = Background()
        self.young: set[HttpCall] = set()
        self.watched: set[HttpCall] = set()
        self.ticking: asyncio.AbstractEventLoop | None = None

    def tick(self) -> None:
        self.ticking = None
        calls, self.young = self.young, set()
        for call in calls:
            self.watched.add(call)
            call.watch()

    def abort_all(self, error: MCPError) -> None:
        for call in self.young | self.watched:
            call.abort(error)


class HttpCall:
    """Set `request_id` and `method` once they are known; `may_stream = False` forces a JSON reply.

    `linger` is how many seconds the work may go on after the client has disconnected.
    """

    __slots__ = (
        *("_aborted", "_calls", "_gone", "_reading", "_receive", "_scope", "_send", "_task", "_timer", "_watcher"),
        *("_writing_since", "linger", "may_stream", "method", "reply_headers", "request_id", "streaming"),
        *("address", "claim", "headers", "principal", "_more_body", "_replying", "_unsent", "_admission"),
    )

    def __init__(self, calls: OpenCalls, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers: Mapping[str, str] = scope[HEADERS]
        self.principal: AccessToken | None = scope.get(PRINCIPAL)
        self.address = client[0] if (client := scope.get("client")) else ""
        self.claim = Claim(calls.memory, account_of(self.principal, self.address))
        self.request_id: RequestId | None = None
        self.method = "HTTP"
        self.may_stream = True
        self.linger = 0.0
        self.streaming = False
        self.reply_headers: RawHeaders = []
        self._admission: object = None
        self._calls = calls
        self._scope = scope
        self._receive = receive
        self._send = send
        self._reading = scope["method"] == "POST"
        self._gone = False  # nothing more may be sent
        self._replying = False  # the work is over
        self._unsent: _Unsent | None = None
        self._aborted: MCPError | None = None
        self._writing_since: float | None = None
        self._task: asyncio.Task[object] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def exchange(self) -> Exchange:
        exchange = Exchange(self.notify, self.principal, self.headers, None, self.address, self.claim)
        exchange.route, exchange.admission = self._scope.get(ROUTE, ""), self._admission
        return exchange

    async def pass_through(self, admit: Callable[[Exchange], Awaitable[object]] | None) -> None:
        """Before the body is read. `admit` may refuse the request, and what it returns goes with the request."""
        if admit is not None:
            self._admission = await admit(self.exchange())

    async def run(self, work: Callable[["HttpCall"], Awaitable[bytes | None]]) -> None:
        """Reply with the message that `work` returns (None: 202, or the end of the stream) or the error it raises."""
        calls, task = self._calls, asyncio.current_task()
        assert task is not None
        self._task = task
        calls.young.add(self)
        if calls.ticking is not task.get_loop():
            calls.ticking = task.get_loop()
            calls.ticking.call_later(_TICK_SECONDS, calls.tick, context=contextvars.Context())
        status = 200
        try:
            try:
                if (head := sum(map(len, self.headers.values()))) > _USUAL_HEAD:
                    self.claim.add(2 * head)  # as bytes and as text
                body = await work(self)
            except (Exception, SystemExit, asyncio.CancelledError) as cause:
                error = self._error_for(cause, task)
                body, status = encode_error(self.request_id, error), error.http_status
                self.reply_headers += raw_headers(error.http_headers)
                forget_frames(cause)
            if self._gone:
                return
            self._gone = self._replying = True
            self._task, self._reading, self._writing_since = task, False, time.monotonic()
            if not self.streaming and (body is None or len(body) <= _LARGE):
                at_once = self._scope.get(DIRECT) if status == 200 and not self.reply_headers else None
                if not (at_once and body and at_once(self._send, body)):
                    await respond(self._send, 202 if body is None else status, body or b"", self.reply_headers)
                return
            if self.streaming:
                body = sse.encode_event(body) if body else b""
            else:
                await self._send(reply_head(status, len(body or b""), self.reply_headers))
            if body and (len(body) > _LARGE or self._unsent is not None):
                await self._send_slices(body)
                body = b""
            await self._send({"type": "http.response.body", "body": body})
        except asyncio.CancelledError:
            if self._aborted is None or task.uncancel():
                raise
        finally:
            self._gone, self._task = True, None
            self.claim.release()
            calls.young.discard(self)
            if self._timer is not None:
                calls.watched.discard(self)
                self._timer.cancel()
                if self._watcher is not None:
                    self._watcher.cancel()

    def _error_for(self, cause: BaseException, task: asyncio.Task[object]) -> MCPError:
        if self._aborted is not None:
            task.uncancel()
            return self._aborted
        if task.cancelling():
            raise cause
        return as_mcp_error(cause, self.method)

    def abort(self, error: MCPError | None = None) -> None:
        """Cancel the work, and answer with `error`; with None, nothing more is sent."""
        if self._replying and error is not None:
            return
        self._gone = self._gone or error is None
        task, self._task = self._task, None
        if task is not None:
            self._aborted = error or unavailable("The client is gone")
            task.cancel()

    async def read_body(self) -> bytes:
        limits = self._calls.limits
        declared = self.headers.get("content-length", "")
        if len(declared) > 2 and declared.isdecimal() and int(declared[:20]) > limits.max_message_size:
            raise too_large(limits.max_message_size)
        body = await self._next_part()
        if self._more_body:
            body = await self._read_rest(body, int(declared[:20]) if declared.isdecimal() else 0)
        if len(body) > limits.max_message_size:
            raise too_large(limits.max_message_size)
        self._reading = False
        if self._timer is not None:
            self._timer.cancel()
            self.watch()
        return body

    async def _next_part(self) -> bytes:
        message = await self._receive()
        if message["type"] != "http.request":
            self._gone = True
            raise unavailable("The client is gone")
        self._more_body = bool(message.get("more_body"))
        part: bytes = message.get("body", b"")
        return part

    async def _read_rest(self, first: bytes, declared: int) -> bytes:
        """Room is taken at once, or many uploads would each get halfway. One block leaves no holes in the heap."""
        if declared > self.claim.most:
            raise MCPError(TOO_LARGE, f"A message may take {self.claim.most} bytes (Limits.max_buffered_bytes)")
        with self.claim.another() as arriving, io.BytesIO() as body:
            arriving.add_message(declared)
            body.seek(max(0, declared - 1))
            body.write(b"\0")
            body.seek(0)
            body.write(first)
            while self._more_body and body.tell() <= self._calls.limits.max_message_size:
                body.write(await self._next_part())
                if body.tell() > arriving.size:
                    arriving.add(body.tell() - arriving.size)
            body.truncate()
            return body.getvalue()

    def takes_events(self) -> bool:
        accept = self.headers.get("accept", "*/*")
        return "text/event-stream" in accept or "*/*" in accept or "text/*" in accept

    async def notify(self, method: str, params: JSON) -> None:
        if self.may_stream:
            await self.write(sse.encode_event(encode_notification(method, params)))

    async def write(self, data: bytes) -> None:
        """Send bytes on the event stream, which starts now if it has not."""
        if self._gone:
            return
        self._writing_since = self._writing_since or time.monotonic()
        try:
            if not self.streaming:
                self.streaming = True
                headers = _STREAM_HEADERS + self.reply_headers
                await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            if len(data) <= _LARGE and self._unsent is None:
                await self._send({"type": "http.response.body", "body": data, "more_body": True})
            else:
                with self.claim.another() as unread:
                    unread.add(len(data), anyway=True)
                    await self._send_slices(data)
        except OSError:  # how ASGI 2.4 servers report a closed connection
            self._gone = True
            if not self.linger:
                self.abort()
        finally:
            if not self._replying:
                self._writing_since = None

    async def _send_slices(self, data: bytes) -> None:
        unsent = self._unsent = self._unsent or _Unsent()
        whole = data if len(data) <= _SLICE else memoryview(data)
        unsent.parts.extend(whole[start : start + _SLICE] for start in range(0, len(data), _SLICE))
        async with unsent.turn:
            while unsent.parts:
                self._writing_since = time.monotonic()
                await self._send({"type": "http.response.body", "body": bytes(unsent.parts[0]), "more_body": True})
                unsent.parts.popleft()

    def watch(self) -> None:
        loop, limits = asyncio.get_running_loop(), self._calls.limits
        if self._reading:
            message = f"The request body did not arrive within {limits.read_timeout} s (Limits.read_timeout)"
            error = MCPError(READ_TIMEOUT, message, http_headers={"connection": "close"})
            self._timer = loop.call_later(limits.read_timeout, self.abort, error)
            return
        self._watcher = loop.create_task(self._await_disconnect())
        self._check_in(min(_FIRST_KEEP_ALIVE_SECONDS, limits.keep_alive_interval))

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if self.linger:
            self._gone = True
            await asyncio.sleep(self.linger)
            self.abort()
        elif not self._gone:
            self.abort()

    def _token_lifetime(self) -> float:
        expires_at = None if self.principal is None else self.principal.expires_at
        return float("inf") if expires_at is None else expires_at - time.time()

    def _check_in(self, seconds: float) -> None:
        if self._is_subscription():
            seconds = max(0.05, min(seconds, self._token_lifetime()))
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def _is_subscription(self) -> bool:
        # A call was authorised when it began; a stream that only listens keeps being given new data.
        return self.method in ("subscriptions/listen", "HTTP")

    def _check(self) -> None:
        limits = self._calls.limits
        self._check_in(min(limits.keep_alive_interval, limits.write_timeout))
        if self._writing_since is not None:
            if time.monotonic() - self._writing_since >= limits.write_timeout:
                self.abort()
        elif self._is_subscription() and self._token_lifetime() <= 0:
            self.abort(MCPError(UNAUTHORIZED, "The access token expired; open the stream again with a new one"))
        elif self.may_stream:
            self._calls.keep_alives.spawn(self.write(sse.KEEP_ALIVE))
