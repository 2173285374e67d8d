"""What a server says once about serving over HTTP."""

import asyncio

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from briskmcp import Client, MCPServer
from tests.support.processes import eventually, free_port, is_listening
from tests.support.wire import serving


async def test_the_servers_own_options_count_where_the_call_gives_none():
    port = free_port()
    mcp = MCPServer("shop", http_options={"port": port, "streamable_http_path": "/own"})
    running = asyncio.create_task(mcp.run_async("http", streamable_http_path="/given"))
    try:
        await eventually(lambda: is_listening(port))
        async with Client(f"http://127.0.0.1:{port}/given") as client:
            assert client.server_info.name == "shop"
    finally:
        running.cancel()
        await asyncio.wait([running])
    assert mcp.streamable_http_app().path == "/own"


def test_an_unknown_option_is_refused_at_once():
    with pytest.raises(TypeError, match="prot"):
        MCPServer("shop", http_options={"prot": 1})


async def test_its_routes_serve_the_endpoint_among_another_apps_own():
    mcp = MCPServer("shop")
    routes = [*mcp.streamable_http_app().routes, Route("/mine", lambda request: PlainTextResponse("mine"))]
    async with serving(Starlette(routes=routes, lifespan=lambda _: mcp.running())) as url:
        async with Client(url) as client:
            assert client.server_info.name == "shop"
        async with httpx2.AsyncClient() as http:
            assert (await http.get(url.replace("/mcp", "/mine"))).text == "mine"


async def test_asgi_middleware_sees_every_request_first():
    port = free_port()
    layers = [Middleware(TrustedHostMiddleware, allowed_hosts=["shop.test"])]
    running = asyncio.create_task(MCPServer("shop").run_async("http", port=port, asgi_middleware=layers))
    try:
        await eventually(lambda: is_listening(port))
        async with httpx2.AsyncClient() as http:
            assert (await http.post(f"http://127.0.0.1:{port}/mcp", json={})).text == "Invalid host header"
    finally:
        running.cancel()
        await asyncio.wait([running])
