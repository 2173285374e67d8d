"""uvicorn's HTTP protocol, with bounds on a request's head, and a direct way to the MCP endpoint.

llhttp parses, and uvicorn keeps the sockets, TLS and shutdown. A request for the endpoint of a bare briskmcp app
becomes a `DirectCall`. Every other one goes through uvicorn's own cycle and ASGI, as does one that needs something of
uvicorn's: a WebSocket, a place in a pipeline, the access log, a root path or a concurrency limit.

This builds on uvicorn's own class, so its version is capped, and the tests run the lowest and the highest.
"""

import asyncio
import contextvars
import math
import time
from http import HTTPStatus
from typing import Any, NamedTuple, cast

import httptools
import msgspec
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from briskmcp.protocol.budget import UNCOUNTED, Claim
from briskmcp.protocol.errors import READ_TIMEOUT, TOO_LARGE, MCPError, unavailable
from briskmcp.protocol.handler import account_of
from briskmcp.protocol.jsonrpc import encode_error
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.transport.asgi.addresses import origin_of, target_of
from briskmcp.transport.asgi.call import EndpointApp, OpenCalls
from briskmcp.transport.asgi.messages import OPEN_CALLS, RawHeaders, parse_headers, size_of
from briskmcp.transport.asgi.on_uvicorn import DirectCall, header_lines
from briskmcp.transport.asgi.wire import Wire, WireAsTransport

_NEVER = math.inf
_MAX_HEAD = 128 * 1024
_MAX_HEADERS = 256
_MAX_PIPELINED = 64
_MAX_READ_AHEAD = 16 * 1024
_SMALL_READS = 4096  # a head that came in no more is not worth measuring
_DIRECT_VERBS = {verb.encode(): verb for verb in ("POST", "GET", "DELETE", "OPTIONS")}


class _Waiting(NamedTuple):
    """While the next move is the peer's."""

    timer: asyncio.TimerHandle
    claim: Claim


class HttpProtocol(HttpToolsProtocol):
    """For `uvicorn --http briskmcp.transport.http_protocol:HttpProtocol`, and what `run()` uses."""

    # A few more attributes in the instance's own dict would make it five times as large, for every idle stream.
    __slots__ = (
        *("address", "url_scheme", "wire", "_call", "_context", "_defaults", "_default_lines", "_endpoint", "_fields"),
        *("_unparsed", "_idle_since", "_idle_timer", "_proxies", "_receiver", "_url", "_waiting"),
        *("on_body", "on_url", "_body", "_overtaken", "_read_size", "_pipelined", "_without_upgrade", "_has_left"),
    )
    cycle: Any  # the latest request's, unless that was a DirectCall and has ended
    deadline = _NEVER  # after which no connection is kept alive; earlier releases of uvicorn have none

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # httptools looks its callbacks up once, in uvicorn's `__init__`. These two need no Python code.
        self._body: list[bytes] = []
        self._url: list[bytes] = []
        self.on_url = self._url.append  # type: ignore[method-assign, assignment]
        self.on_body = self._body.append  # type: ignore[method-assign, assignment]
        super().__init__(*args, **kwargs)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._context = contextvars.copy_context()
        self._fields: RawHeaders = []
        self._unparsed = 0  # what has come since a head or a part of a body was last complete
        self._read_size = 0  # of the latest read
        self._pipelined = 0  # what has come since there was last no pipeline
        self._without_upgrade = b""  # a head that is to be parsed again
        self._has_left = False
        self._call: DirectCall | None = None  # the one that is being answered
        self._receiver: DirectCall | None = None  # the one whose body the parser is at; None for uvicorn's cycle
        self._overtaken: tuple[RequestResponseCycle, ...] = ()  # unfinished ones that are no longer `cycle`
        self._defaults: RawHeaders | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._waiting: _Waiting | None = None
        self._find_endpoint()
        calls = self._open_calls()
        self.wire = Wire(transport, (calls.limits if calls else DEFAULT_LIMITS).write_timeout)
        super().connection_made(cast(asyncio.Transport, WireAsTransport(self.wire)))
        self.address, self.url_scheme = self.client[0] if self.client else "", self.scheme or "http"
        if self._endpoint is not None:
            self._endpoint.notice_server(self.server)
        self._wait_for_head()

    def _find_endpoint(self) -> None:
        """Only an app with nothing around it: a user's ASGI middleware must see every request."""
        app: object = self.app
        self._proxies = app if type(app) is ProxyHeadersMiddleware else None
        if self._proxies is not None:
            app = self._proxies.app
        needs_uvicorn = self.access_log or self.root_path or self.limit_concurrency is not None
        self._endpoint = app if isinstance(app, EndpointApp) and not needs_uvicorn else None

    def _open_calls(self) -> OpenCalls | None:
        return self.app_state.get(OPEN_CALLS) if self._endpoint is None else self._endpoint.calls

    def _leave(self) -> None:
        """The connection has ended, or belongs to another protocol now."""
        self._has_left = True
        self._stop_waiting()
        self.wire.stop_watching()
        if self._idle_timer is not None:
            self._idle_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave()
        call, self._receiver = self._call, None
        if self.cycle is call:
            self.cycle = None
        super().connection_lost(exc)
        for cycle in self._overtaken:  # uvicorn tells only the last request of a pipeline
            cycle.disconnected = True
            cycle.message_event.set()
        if call is not None:
            call.on_disconnect()

    def pause_writing(self) -> None:
        super().pause_writing()
        self.wire.watch_unread()

    def resume_writing(self) -> None:
        if not self.wire.is_closing():
            self.wire.stop_watching()
        super().resume_writing()

    # The parser's callbacks

    def data_received(self, data: bytes) -> None:
        size = self._read_size = len(data)
        self._unparsed += size
        while data:
            data = self._parse(data)
        if self._body:
            self._pass_body_on(False)
        if self.pipeline:
            self._read_ahead(size)
        if self._unparsed or self._url or self.cycle is None or self.cycle.response_complete:
            self._await_rest(size)

    def _parse(self, data: bytes) -> bytes:
        """Returns what has to be parsed again."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            head, self._without_upgrade = self._without_upgrade, b""
            if head:
                # llhttp takes whatever follows such a head for another protocol, the body too.
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own
                return head + data[upgrade.args[0] :]
            self._leave()
            self.handle_websocket_upgrade()
        except httptools.HttpParserError:
            self.logger.warning(message := "Invalid HTTP request received.")
            self.send_400_response(message)
        return b""

    def _read_ahead(self, size: int) -> None:
        """uvicorn stops reading at a pipelined request, and so would not see the client go."""
        self._pipelined += size
        if self._pipelined < _MAX_READ_AHEAD:
            self.flow.resume_reading()

    def _await_rest(self, size: int) -> None:
        """A head has begun, or the next move is the peer's in some other way. `size` bytes have just come."""
        if self.wire.is_closing() or self._has_left:
            return
        if self._unparsed > _MAX_HEAD or len(self._fields) > _MAX_HEADERS:
            self._refuse(_head_too_large())
        elif self._url or self.cycle is None or self.cycle.response_complete:
            try:
                self._wait_for_head().add(size if self._url else min(size, self._unparsed))
            except MCPError as error:
                self._refuse(error)

    on_message_begin = None  # type: ignore[assignment]  # httptools then makes no call

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        url, fields, self._fields = b"".join(self._url), self._fields, []
        self._url.clear()
        size = len(url) + size_of(fields) if self._unparsed + self._read_size > _SMALL_READS else 0
        if size > _MAX_HEAD or len(fields) > _MAX_HEADERS:
            self._refuse(error := _head_too_large())
            raise error  # which stops the parser
        self._unparsed = 0
        if self._waiting is not None:
            self._stop_waiting()
        if self.parser.should_upgrade():
            self._consider_upgrade(url, fields)
            return
        self._receiver = self._start_direct_call(url, fields, size)
        if self._receiver is None:
            # A loop that resumes reading from inside a request would start the next one in that request's context.
            self._context.run(self._start_cycle, url, fields)

    def _consider_upgrade(self, url: bytes, fields: RawHeaders) -> None:
        """A WebSocket is uvicorn's. Any other offer, such as HTTP/2, is declined: the request is served without it."""
        verb = self.parser.get_method()
        if verb == b"CONNECT":
            raise ValueError("This is no proxy")  # which stops the parser
        self._tell_uvicorn(url, fields)
        if self._should_upgrade():
            HttpToolsProtocol.on_headers_complete(self)
        else:
            others = header_lines(field for field in fields if field[0].lower() != b"upgrade")
            version = self.parser.get_http_version().encode()
            self._without_upgrade = b"%b %b HTTP/%b\r\n%b\r\n" % (verb, url, version, others)

    def _pass_body_on(self, is_last: bool) -> None:
        body = b"".join(self._body)
        self._body.clear()
        self._unparsed = 0
        if self._receiver is not None:
            self._receiver.on_body(body, is_last)
            return
        if body:
            HttpToolsProtocol.on_body(self, body)
        if is_last:
            HttpToolsProtocol.on_message_complete(self)

    def on_message_complete(self) -> None:
        if self._receiver is not None or not self.parser.should_upgrade():
            self._pass_body_on(True)
        self._receiver = None
        if self._fields:
            self._fields = []  # trailers, which must never pass for headers

    # The two ways

    def _start_direct_call(self, url: bytes, fields: RawHeaders, size: int) -> DirectCall | None:
        app, parser = self._endpoint, self.parser
        if app is None or (self.cycle is not None and not self.cycle.response_complete):
            return None
        verb = _DIRECT_VERBS.get(parser.get_method())
        target = target_of(url)
        if verb is None or (route := app.route_of(target.path)) is None:
            return None
        headers = parse_headers(fields)
        call = DirectCall(
            self, app.calls, verb, msgspec.structs.replace(target, route=route) if route else target, headers
        )
        # As uvicorn does. HTTP/1.0 asks to be kept alive with a header, and is not.
        if not parser.should_keep_alive() or ("connection" in headers and parser.get_http_version() == "1.0"):
            call.keep_alive = False
        elif self.deadline != _NEVER:
            call.keep_alive = time.monotonic() < self.deadline
        if ("x-forwarded-for" in headers or "x-forwarded-proto" in headers) and self._proxies is not None:
            address, call.scheme = origin_of(self._proxies, self.address, self.url_scheme, headers)
            call.identify(None, address)
        call.head_size = size
        self._call = self.cycle = call
        # The app's open calls keep the task, and end it at shutdown.
        self.loop.create_task(call.run(app.serve, self.loop), context=self._context.copy())
        return call

    def _start_cycle(self, url: bytes, fields: RawHeaders) -> None:
        if len(self.pipeline) >= _MAX_PIPELINED:  # uvicorn reads on after each reply, and so would queue any number
            self.wire.close()
            raise unavailable(f"More than {_MAX_PIPELINED} requests are pipelined")
        if type(self.cycle) is RequestResponseCycle and not self.cycle.response_complete:
            self._overtaken = (*(cycle for cycle in self._overtaken if not cycle.response_complete), self.cycle)
        self._tell_uvicorn(url, fields)
        HttpToolsProtocol.on_headers_complete(self)

    def _tell_uvicorn(self, url: bytes, fields: RawHeaders) -> None:
        HttpToolsProtocol.on_message_begin(self)
        HttpToolsProtocol.on_url(self, url)
        for name, value in fields:
            HttpToolsProtocol.on_header(self, name, value)

    def default_lines(self) -> bytes:
        """The headers that uvicorn gives every response, such as the date."""
        if self._defaults is not self.server_state.default_headers:
            self._defaults = self.server_state.default_headers
            self._default_lines = header_lines(self._defaults)
        return self._default_lines

    def on_call_end(self, call: DirectCall) -> None:
        self._call = None
        if self.cycle is call:
            self.cycle = None
        if not (call.response_complete and call.keep_alive):
            self.wire.close()
        self.on_response_complete()

    # Between requests

    def on_response_complete(self) -> None:
        if self.pipeline:
            self._context.run(HttpToolsProtocol.on_response_complete, self)
            return
        # uvicorn would set a timer here and cancel it at the next request. One timer that looks again costs less.
        self.server_state.total_requests += 1
        self._pipelined = 0
        self._idle_since = time.monotonic()
        if (self.flow.read_paused or self._idle_timer is None) and not (self.wire.is_closing() or self._has_left):
            self.flow.resume_reading()
            if self._idle_timer is None:
                self._look_again(self.timeout_keep_alive)

    def _look_again(self, seconds: float) -> None:
        self._idle_timer = self.loop.call_later(seconds, self._close_if_idle, context=self._context)

    def _close_if_idle(self) -> None:
        self._idle_timer = None
        if (self.cycle is None or self.cycle.response_complete) and self._waiting is None:
            if (left := self._idle_since + self.timeout_keep_alive - time.monotonic()) > 0.001:
                self._look_again(left)
            else:
                self.wire.close()

    def _wait_for_head(self) -> Claim:
        if self._waiting is None:
            calls = self._open_calls()
            seconds = (calls.limits if calls else DEFAULT_LIMITS).read_timeout
            claim = Claim(calls.memory, account_of(None, self.address)) if calls else UNCOUNTED
            self._waiting = _Waiting(self.loop.call_later(seconds, self._time_out, seconds), claim)
        return self._waiting.claim

    def _stop_waiting(self) -> None:
        if self._waiting is not None:
            waiting, self._waiting = self._waiting, None
            waiting.timer.cancel()
            waiting.claim.release()

    def _time_out(self, seconds: float) -> None:
        if self.flow.read_paused and self._waiting is not None:  # it is we who keep the rest from coming
            self._waiting = self._waiting._replace(timer=self.loop.call_later(seconds, self._time_out, seconds))
        elif self._unparsed or self._url:
            self._refuse(MCPError(READ_TIMEOUT, f"The request did not arrive within {seconds} s (Limits.read_timeout)"))
        else:
            self.wire.close()

    def _refuse(self, error: MCPError) -> None:
        if self.cycle is None or self.cycle.response_complete:
            body, status = encode_error(None, error), HTTPStatus(error.http_status)
            fields = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
            self.wire.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{fields}\r\n\r\n".encode() + body)
        self.wire.close()


def _head_too_large() -> MCPError:
    message = f"A request may have at most {_MAX_HEADERS} headers, of {_MAX_HEAD} bytes in all"
    return MCPError(TOO_LARGE, message, http_status=431)
