"""Both drivers of the HTTP endpoint on a connection in memory, where the same bytes always meet the same timing."""

import asyncio
import contextlib
import json
import re

import httptools
import uvicorn
from uvicorn.server import ServerState

from briskmcp import Context, Limits, MCPServer, StaticTokenVerifier
from tests.support.wire import OURS, headers_for, message, tool_call


def server():
    verifier = StaticTokenVerifier({"ann-token": "ann"})

    async def tell_address(request, exchange, call_next):
        return {**await call_next(request, exchange), "address": exchange.address}

    limits = Limits(max_message_size=400_000)
    mcp = MCPServer(token_verifier=verifier, limits=limits, middleware=[tell_address])

    @mcp.tool(structured_output=False)
    async def repeat(text: str, times: int = 1) -> str:
        return text * times

    @mcp.tool
    async def count(ctx: Context) -> str:
        for step in range(3):
            await ctx.report_progress(step)
        return ctx.headers.get("x-note", "no note")

    @mcp.tool(scopes=["admin"])
    async def admin() -> None: ...

    return mcp


def behind_middleware(app):
    async def wrapped(scope, receive, send):
        await app(scope, receive, send)

    return wrapped


class _Socket(asyncio.Transport):
    def __init__(self, protocol):
        super().__init__({"sockname": ("127.0.0.1", 80), "peername": ("127.0.0.1", 9)})
        self.protocol, self.written, self.closed, self.paused = protocol, b"", False, False

    def write(self, data):
        self.written += b"" if self.closed else data

    def close(self):
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().call_soon(self.protocol.connection_lost, None)

    def is_closing(self):
        return self.closed

    def get_write_buffer_size(self):
        return 0

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False


class Driver:
    def __init__(self, app, protocol, wrap=lambda app: app):
        self._calls = app.calls
        self._config = uvicorn.Config(wrap(app), http=protocol, ws="none", log_config=None, access_log=False)
        self._config.load()

    def connect(self):
        protocol = self._config.http_protocol_class(config=self._config, server_state=ServerState(), app_state={})
        protocol.connection_made(socket := _Socket(protocol))
        return socket

    async def answers_to(self, packets):
        """The responses, and whether the server closed the connection."""
        socket = self.connect()
        protocol, state = socket.protocol, socket.protocol.server_state
        for packet in filter(None, packets):
            if socket.closed or socket.paused:  # as behind a stream that never ends
                break
            protocol.data_received(packet)
            await _until_quiet(socket)
        closed = socket.closed
        socket.close()
        await _until_quiet(socket)
        if self._config.http != OURS:  # uvicorn tells only the last request of a pipeline that its client has gone
            for task in state.tasks:
                task.cancel()
        assert not state.tasks or not (await asyncio.wait(state.tasks, timeout=20))[1]
        assert not state.connections
        assert not (self._calls.young or self._calls.watched)
        return _responses(socket.written), closed


async def _until_quiet(socket):
    written = None
    while written != len(socket.written):
        written = len(socket.written)
        for _ in range(30):
            await asyncio.sleep(0)


def _responses(data):
    """Each as its status line, its headers in any order, and its body however that was cut into chunks."""
    found = []
    for text in re.split(rb"(?=HTTP/1\.1 \d{3} )", data)[1:]:
        head, _, body = text.partition(b"\r\n\r\n")
        status, *fields = head.split(b"\r\n")
        if b"transfer-encoding: chunked" in fields:
            reader = _Body()
            httptools.HttpResponseParser(reader).feed_data(text)
            body = reader.parts, reader.is_complete
        # Whether it closes is compared; the lowest uvicorn does not always announce that.
        found.append((status, sorted(field for field in fields if field != b"connection: close"), body))
    return found


class _Body:
    parts, is_complete = b"", False

    def on_body(self, part):
        self.parts += part

    def on_message_complete(self):
        self.is_complete = True


@contextlib.asynccontextmanager
async def drivers():
    """Ours, then ASGI on our protocol, then ASGI on uvicorn's own."""
    mcp = server()
    app = mcp.streamable_http_app()
    mcp.worker.shared = False  # or a listen would wait for the store's thread, in real time
    async with mcp.running():
        yield Driver(app, OURS), Driver(app, OURS, behind_middleware), Driver(app, "httptools")
        assert mcp.worker.memory.used == 0


def request(body, *extra, line="POST /mcp HTTP/1.1", framing="length", without=()):
    data = json.dumps(body).encode()
    fields = {"Host": "localhost", "Authorization": "Bearer ann-token", **headers_for(body)}
    lines = [line, *(f"{name}: {value}" for name, value in fields.items() if name not in without), *extra]
    if framing == "length":
        lines.append(f"Content-Length: {len(data)}")
    elif framing != "none":
        lines.append("Transfer-Encoding: chunked")
        size = max(7, len(data) // 50)
        parts = [data[at : at + size] for at in range(0, len(data), size)]
        trailer = b"X-Note: a trailer\r\n" if framing == "trailer" else b""
        data = b"".join(b"%x;x=y\r\n%b\r\n" % (len(part), part) for part in parts) + b"0\r\n%b\r\n" % trailer
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + (b"" if framing == "none" else data)


CALL = tool_call("repeat", {"text": "a"})
STREAMED = tool_call("count", meta={"progressToken": 1})
BODIES = [
    CALL,
    STREAMED,
    tool_call("repeat", {"text": "x" * 150_000, "times": 2}),
    tool_call("repeat", {"text": "x" * 500_000}),
    tool_call("admin"),
    tool_call("unknown"),
    message("tools/list"),
    message("unknown/method"),
    message("subscriptions/listen", {"notifications": {"toolsListChanged": True}}),
    {"jsonrpc": "2.0", "method": "notifications/initialized"},
    {"jsonrpc": "2.0", "id": 1, "method": "ping"},
]
FIELDS = [
    "Expect: 100-continue",
    "expect: 100-Continue",
    "Connection: close",
    "Connection: keep-alive",
    "Connection: Upgrade\r\nUpgrade: websocket",
    "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c",
    "Content-Length: 3",
    "Content-Length: -1",
    "Transfer-Encoding: chunked",
    "Transfer-Encoding: gzip",
    "Origin: http://localhost:3000",
    "Origin: https://stranger.example",
    "Host: stranger.example",
    "MCP-NAME: repeat",
    "Mcp-Session-Id: unknown",
    "X-Forwarded-For: 203.0.113.7, 127.0.0.1",
    "X-Forwarded-For: 198.51.100.1\r\nX-Forwarded-For: [2001:db8::1]:80\r\nX-Forwarded-Proto: https",
    "X-Note: \t caf\xe9 ",
    "X-Note: one\r\nx-note:two ",
    "X-Note:",
    "X-Note: folded\r\n over",
    "No colon",
]
LINES = [
    *["POST /mcp HTTP/1.1"] * 8,
    "POST /mcp HTTP/1.0",
    "POST /mcp/ HTTP/1.1",
    "POST /%6dcp?x=1 HTTP/1.1",
    "POST http://localhost/mcp HTTP/1.1",
    "POST /elsewhere HTTP/1.1",
    "POST /caf\xe9 HTTP/1.1",
    "GET /health HTTP/1.1",
    "OPTIONS * HTTP/1.1",
    *(f"{verb} /mcp HTTP/1.1" for verb in ("GET", "DELETE", "OPTIONS", "HEAD", "PUT", "CONNECT", "NONSENSE")),
]
