"""Requests written by hand, and apps served inside the test's own event loop."""

import asyncio
import contextlib
import json
import socket

import uvicorn

VERSION = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": VERSION, "io.modelcontextprotocol/clientCapabilities": {}}
CAN_ELICIT = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}, "url": {}}}}


def message(method, params=None, id=1, meta=None):
    return {
        "jsonrpc": "2.0",
        "id": id,
        "method": method,
        "params": {**(params or {}), "_meta": {**META, **(meta or {})}},
    }


def tool_call(name, arguments=None, id=1, meta=None, **members):
    return message("tools/call", {"name": name, "arguments": arguments or {}, **members}, id, meta)


def headers_for(body):
    params = body.get("params", {})
    name = params.get("name") or params.get("uri") or params.get("taskId")
    return {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": VERSION,
        "Mcp-Method": body["method"],
        **({"Mcp-Name": name} if name else {}),
    }


def http_head(body, length=None, extra=()):
    """The bytes of a POST up to its body."""
    length = len(json.dumps(body).encode()) if length is None else length
    fields = [("Host", "127.0.0.1:80"), ("Content-Length", length), *headers_for(body).items(), *extra]
    return ("POST /mcp HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields) + "\r\n").encode()


def text_of(result):
    return "".join(block.text for block in result.content)


class _Quiet(uvicorn.Server):
    """It leaves signals alone, and stops when it is told, where uvicorn would look every 0.1 s."""

    def __init__(self, config):
        super().__init__(config)
        self.stop = asyncio.Event()

    def capture_signals(self):
        return contextlib.nullcontext()

    async def main_loop(self):
        await self.on_tick(0)  # it sets the default headers
        await self.stop.wait()


OURS = "briskmcp.transport.http_protocol:HttpProtocol"
# uvicorn's `http` setting for each driver of the endpoint, and the one in use, which conftest.py changes.
DRIVERS = {"direct": OURS, "asgi": "httptools"}
DRIVER = {"protocol": OURS}


@contextlib.asynccontextmanager
async def serving(app, port=0, **options):
    """Serve an ASGI app or a briskmcp server on loopback; yields the URL of `/mcp`."""
    app = app.streamable_http_app() if hasattr(app, "streamable_http_app") else app
    options.setdefault("http", DRIVER["protocol"])
    sock = socket.create_server(("127.0.0.1", port), backlog=2048)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    options.setdefault("ws", "none")
    # A peer that is busy for seconds does not see its idle connection close, and sends its next request into it.
    options.setdefault("timeout_keep_alive", 120)
    server = _Quiet(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1, **options))
    task = asyncio.create_task(server.serve([sock]))
    while not server.started and not task.done():
        await asyncio.sleep(0.005)
    try:
        yield f"{'https' if 'ssl_certfile' in options else 'http'}://127.0.0.1:{sock.getsockname()[1]}/mcp"
    finally:
        server.stop.set()
        await task
