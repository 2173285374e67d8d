"""Our uvicorn protocol answers as uvicorn's own does."""

import asyncio
import json

import pytest
from starlette.middleware.gzip import GZipMiddleware

from briskmcp import MCPServer, StaticTokenVerifier
from tests.support.wire import http_head, message, serving, tool_call

OURS = "briskmcp.transport.http_protocol:HttpProtocol"
LOGIN = ("Authorization", "Bearer ann-token")


def app():
    mcp = MCPServer(store="memory://", token_verifier=StaticTokenVerifier({"ann-token": "ann"}))
    mcp.add_tool(lambda size=1: "x" * size, "text")
    mcp.add_tool(lambda: 1, "admin", scopes=["admin"])
    return mcp.streamable_http_app()


def connect(url):
    return asyncio.open_connection("127.0.0.1", int(url.split(":")[2].removesuffix("/mcp")))


async def exchange(reader, writer, body, extra):
    writer.write(http_head(body, extra=extra) + json.dumps(body).encode())
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
    headers = dict(line.split(": ", 1) for line in lines)
    assert headers.pop("date")
    return status, headers, await reader.readexactly(int(headers["content-length"]))


@pytest.mark.parametrize("wrap", [lambda app: app, GZipMiddleware], ids=["bare", "behind gzip"])
async def test_replies_are_the_same(wrap):
    requests = [
        (tool_call("text"), [LOGIN]),
        (tool_call("text", {"size": 5000}), [LOGIN, ("Accept-Encoding", "gzip")]),
        (tool_call("text", {"size": 1_000_000}), [LOGIN]),
        (tool_call("text"), [LOGIN, ("Origin", "http://localhost:3000")]),
        (tool_call("unknown"), [LOGIN]),
        (tool_call("admin"), [LOGIN]),
        (message("unknown/method"), [LOGIN]),
        (tool_call("text"), []),
        (tool_call("text"), [LOGIN, ("Connection", "close")]),
    ]
    replies = []
    for protocol in ("httptools", OURS):
        async with serving(wrap(app()), http=protocol) as url:
            reader, writer = await connect(url)
            replies.append([await exchange(reader, writer, *request) for request in requests])
            assert await reader.read() == b""
            writer.close()
    for theirs, ours in zip(*replies, strict=True):
        # A gzip header holds the time.
        assert ours[:2] == theirs[:2] and ours[2][10:] == theirs[2][10:]


async def test_a_connection_is_closed_only_after_it_has_been_idle_for_the_keep_alive_time():
    async with serving(app(), http=OURS, timeout_keep_alive=2) as url:
        reader, writer = await connect(url)
        for _ in range(10):
            await asyncio.sleep(0.3)
            assert (await exchange(reader, writer, tool_call("text"), [LOGIN]))[0] == "HTTP/1.1 200 OK"
        assert await asyncio.wait_for(reader.read(), 20) == b""
        writer.close()
