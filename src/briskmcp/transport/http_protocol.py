"""uvicorn's HTTP protocol, with bounds on a request's head, and a direct way to the MCP endpoint.

llhttp parses, and uvicorn keeps the sockets, TLS and shutdown. A request for the endpoint of a bare briskmcp app
becomes a `DirectCall`. Every other one goes through uvicorn's own cycle and ASGI, as does one that needs something of
uvicorn's: an upgrade, a place in a pipeline, the access log, a root path or a concurrency limit.

This builds on uvicorn's own class, so its version is capped, and the tests run the lowest and the highest.
"""

import asyncio
import contextvars
import copy
import functools
import math
import time
from http import HTTPStatus
from typing import Any, NamedTuple, cast
from urllib.parse import unquote

import httptools
import msgspec
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from briskmcp.protocol.budget import UNCOUNTED, Claim
from briskmcp.protocol.errors import READ_TIMEOUT, TOO_LARGE, MCPError, unavailable
from briskmcp.protocol.handler import account_of
from briskmcp.protocol.jsonrpc import encode_error
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.transport.asgi.call import EndpointApp, OpenCalls, RequestTarget
from briskmcp.transport.asgi.messages import OPEN_CALLS, RawHeaders, parse_headers
from briskmcp.transport.asgi.on_uvicorn import DirectCall, header_lines
from briskmcp.transport.asgi.wire import Wire, WireAsTransport

_NEVER = math.inf
_MAX_HEAD = 128 * 1024
_MAX_HEADERS = 256
_MAX_PIPELINED = 64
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
        *("_head_size", "_idle_since", "_idle_timer", "_proxies", "_receiver", "_url", "_waiting"),
        *("on_body", "on_url", "_body", "_overtaken"),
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
        self._head_size = 0  # what has come since a head or a part of a body was last complete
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

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        self.wire.stop_watching()
        if self._idle_timer is not None:
            self._idle_timer.cancel()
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
        self._head_size += len(data)
        HttpToolsProtocol.data_received(self, data)
        if self._body:
            self._pass_body_on(False)
        if (not self._head_size and self.cycle and not self.cycle.response_complete) or self.wire.is_closing():
            return
        if self._head_size > _MAX_HEAD or len(self._fields) > _MAX_HEADERS:
            self._refuse(_head_too_large())
        elif self.cycle is None or self.cycle.response_complete:
            try:
                self._wait_for_head().add(min(len(data), self._head_size))
            except MCPError as error:
                self._refuse(error)

    on_message_begin = None  # type: ignore[assignment]  # httptools then makes no call

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        url, fields, self._fields = b"".join(self._url), self._fields, []
        self._url.clear()
        # What was counted may end with a part of the body.
        if len(fields) > _MAX_HEADERS or (self._head_size > _MAX_HEAD and len(url) + _size_of(fields) > _MAX_HEAD):
            self._refuse(error := _head_too_large())
            raise error  # which stops the parser
        self._head_size = 0
        if self._waiting is not None:
            self._stop_waiting()
        self._receiver = self._start_direct_call(url, fields)
        if self._receiver is None:
            # A loop that resumes reading from inside a request would start the next one in that request's context.
            self._context.run(self._start_cycle, url, fields)

    def _pass_body_on(self, is_last: bool) -> None:
        body = b"".join(self._body)
        self._body.clear()
        self._head_size = 0
        if self._receiver is not None:
            self._receiver.on_body(body, is_last)
            return
        if body:
            HttpToolsProtocol.on_body(self, body)
        if is_last:
            HttpToolsProtocol.on_message_complete(self)

    def on_message_complete(self) -> None:
        self._pass_body_on(True)
        self._receiver = None
        if self._fields:
            self._fields = []  # trailers, which must never pass for headers

    # The two ways

    def _start_direct_call(self, url: bytes, fields: RawHeaders) -> DirectCall | None:
        app, parser = self._endpoint, self.parser
        if app is None or (self.cycle is not None and not self.cycle.response_complete) or parser.should_upgrade():
            return None
        verb = _DIRECT_VERBS.get(parser.get_method())
        target = _target_of(url) if len(url) > 256 or b"?" in url else _remembered_target_of(url)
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
        if "x-forwarded-for" in headers or "x-forwarded-proto" in headers:
            self._follow_proxies(call)
        self._call = self.cycle = call
        # The app's open calls keep the task, and end it at shutdown.
        self.loop.create_task(call.run(app.serve, self.loop), context=self._context.copy())
        return call

    def _follow_proxies(self, call: DirectCall) -> None:
        if self._proxies is not None:
            said = call.headers.get("x-forwarded-for"), call.headers.get("x-forwarded-proto")
            is_short = len(said[0] or "") + len(said[1] or "") < 256
            follow = _remembered_origin if is_short else _origin
            address, call.scheme = follow(self._proxies, self.address, self.url_scheme, *said)
            call.identify(None, address)

    def _start_cycle(self, url: bytes, fields: RawHeaders) -> None:
        if len(self.pipeline) >= _MAX_PIPELINED:  # uvicorn reads on after each reply, and so would queue any number
            self.wire.close()
            raise unavailable(f"More than {_MAX_PIPELINED} requests are pipelined")
        if type(self.cycle) is RequestResponseCycle and not self.cycle.response_complete:
            self._overtaken = (*(cycle for cycle in self._overtaken if not cycle.response_complete), self.cycle)
        HttpToolsProtocol.on_message_begin(self)
        HttpToolsProtocol.on_url(self, url)
        for name, value in fields:
            HttpToolsProtocol.on_header(self, name, value)
        HttpToolsProtocol.on_headers_complete(self)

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
        self._idle_since = time.monotonic()
        if (self.flow.read_paused or self._idle_timer is None) and not self.wire.is_closing():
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
        if self._head_size:
            self._refuse(MCPError(READ_TIMEOUT, f"The request did not arrive within {seconds} s (Limits.read_timeout)"))
        else:
            self.wire.close()

    def _refuse(self, error: MCPError) -> None:
        if self.cycle is None or self.cycle.response_complete:
            body, status = encode_error(None, error), HTTPStatus(error.http_status)
            fields = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
            self.wire.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{fields}\r\n\r\n".encode() + body)
        self.wire.close()


def _size_of(fields: RawHeaders) -> int:
    return sum(len(name) + len(value) for name, value in fields)


def _target_of(url: bytes) -> RequestTarget:
    parsed = httptools.parse_url(url)
    path = unquote(parsed.path.decode("ascii"))
    return RequestTarget(path.removesuffix("/"), "", path, "", parsed.query or b"")


_remembered_target_of = functools.lru_cache(maxsize=64)(_target_of)  # not for a query, which may hold a secret


def _origin(
    proxies: ProxyHeadersMiddleware, peer: str, scheme: str, forwarded_for: str | None, forwarded_proto: str | None
) -> tuple[str, str]:
    """The caller's address and scheme. uvicorn's middleware decides whom to believe, and never waits."""
    alone = copy.copy(proxies)
    alone.app = _no_app
    said = [(b"x-forwarded-for", forwarded_for), (b"x-forwarded-proto", forwarded_proto)]
    headers = [(name, value.encode("latin-1")) for name, value in said if value is not None]
    scope: Any = {"type": "http", "client": (peer, 0) if peer else None, "scheme": scheme, "headers": headers}
    for _ in alone(scope, _no_app, _no_app).__await__():
        raise RuntimeError("uvicorn's ProxyHeadersMiddleware has begun to wait")
    return scope["client"][0] if scope["client"] else "", scope["scheme"]


_remembered_origin = functools.lru_cache(maxsize=4096)(_origin)


async def _no_app(*arguments: Any) -> Any:
    pass


def _head_too_large() -> MCPError:
    message = f"A request may have at most {_MAX_HEADERS} headers, of {_MAX_HEAD} bytes in all"
    return MCPError(TOO_LARGE, message, http_status=431)
