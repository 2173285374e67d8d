"""The ASGI app for both origins. Only the page's own origin, with the token, reaches the server."""

import secrets
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from briskmcp import types
from briskmcp.extensions.apps import App, ResourceCsp
from briskmcp.inspector.connection import ServerConnection
from briskmcp.inspector.feed import Feed
from briskmcp.protocol.codec import encode
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.protocol.meta import PACKAGE_VERSION

_SANDBOX = Path(__file__).with_name("sandbox.html")
_STATIC = {f"/{path.name}": path for path in Path(__file__).with_name("static").iterdir()}
# Named here, since the registry on Windows may call a script text/plain, which no browser runs as a module.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {"cache-control": "no-store", "referrer-policy": "no-referrer", "x-content-type-options": "nosniff"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "media-src data:; frame-src {sandbox}; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'"
)


class _Command(msgspec.Struct):
    page: str
    call: int = 0
    operation: str = ""
    args: JSON = {}
    question: int = 0
    answer: types.ElicitResult | None = None
    unchecked: bool = False


def _number_as_typed(text: str) -> float | msgspec.Raw:
    """To some servers 1.50 is not 1.5, and a float would round a long one."""
    return number if encode(number := float(text)) == text.encode() else msgspec.Raw(text)


_read_command = msgspec.json.Decoder(_Command, float_hook=_number_as_typed).decode
_read_answer = msgspec.json.Decoder(_Command).decode


class WebApp:
    """`ticket` buys the token once. It is what goes on a browser's command line, which other users can read."""

    def __init__(self, connection: ServerConnection, feed: Feed, port: int, sandbox_port: int) -> None:
        self._connection = connection
        self._feed = feed
        self._port = port
        self._sandbox_port = sandbox_port
        self.token = secrets.token_urlsafe(32)
        self.ticket: str | None = secrets.token_urlsafe(32)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._respond(Request(scope, receive))
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        port, host, path = request.scope["server"][1], request.headers.get("host"), request.scope["path"]
        if host not in (f"127.0.0.1:{port}", f"localhost:{port}"):
            return PlainTextResponse(f"This page is served only as http://127.0.0.1:{port} or localhost:{port}", 421)
        if request.headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("Only the inspector's own page may call it", 403)
        if port == self._sandbox_port:
            return _sandbox_response(request, self._port) if path == "/" else PlainTextResponse("Not found", 404)
        if request.method == "POST" and path.startswith("/api/"):
            return await self._api(request, path.removeprefix("/api/"))
        if (file := _STATIC.get("/index.html" if path == "/" else path)) is None:
            return PlainTextResponse("Not found", 404)
        policy = _POLICY.format(sandbox=f"http://{request.url.hostname}:{self._sandbox_port}")
        return Response(file.read_bytes(), 200, {"content-security-policy": policy}, _MEDIA_TYPES.get(file.suffix))

    async def _api(self, request: Request, action: str) -> Response:
        if action == "enter" and _bears(request, self.ticket):
            self.ticket = None
        elif not _bears(request, self.token):
            return PlainTextResponse("The token is missing or wrong: open the address that briskmcp dev printed", 401)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > DEFAULT_LIMITS.max_message_size:
                return PlainTextResponse(f"The request is larger than {DEFAULT_LIMITS.max_message_size} bytes", 413)
        try:
            if action == "answer":
                return await self._answer(_read_answer(body))
            return self._act(action, _read_command(body))
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            return PlainTextResponse(f"The request cannot be read: {error}", 400)

    async def _answer(self, command: _Command) -> Response:
        questions = self._connection.questions
        if command.answer is None:
            raise ValueError("it has no answer")
        if not command.unchecked and (fault := await questions.fault_in(command.question, command.answer)):
            return PlainTextResponse(fault, 422)
        questions.answer(command.question, command.answer)
        return Response(status_code=204)

    def _act(self, action: str, command: _Command) -> Response:
        if action == "enter":
            return JSONResponse({"token": self.token, "sandboxPort": self._sandbox_port, "version": PACKAGE_VERSION})
        if action == "events":
            return StreamingResponse(self._events(command.page), media_type="application/x-ndjson")
        if action == "start":
            self._connection.calls.start(command.page, command.call, command.operation, command.args)
        elif action == "cancel":
            self._connection.calls.cancel(command.page, command.call)
        elif action == "reconnect":
            self._connection.reconnect()
        else:
            return PlainTextResponse("Not found", 404)
        return Response(status_code=204)

    async def _events(self, page: str) -> AsyncIterator[bytes]:
        try:
            async with aclosing(self._feed.follow(page)) as events:
                async for lines in events:
                    yield lines
        finally:
            self._connection.calls.cancel(page)


def _sandbox_response(request: Request, page_port: int) -> Response:
    """The second origin's one document: the sandbox proxy for MCP Apps. It never learns the token.

    The app's domains come in the query, so that its policy is a header, which nothing in the document can undo.
    """
    try:
        declared = msgspec.json.decode(request.query_params.get("csp", "{}"), type=ResourceCsp)
    except msgspec.DecodeError as error:
        return PlainTextResponse(f"The app's csp is malformed: {error}", 400)
    policy = App(uri="", html="", csp=declared).content_security_policy()
    policy += f"; frame-ancestors http://{request.url.hostname}:{page_port}"
    return HTMLResponse(_SANDBOX.read_bytes(), headers={"content-security-policy": policy})


def _bears(request: Request, secret: str | None) -> bool:
    given = request.headers.get("authorization", "").encode()
    return secret is not None and secrets.compare_digest(given, f"Bearer {secret}".encode())
