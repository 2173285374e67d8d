"""A migrated server listens where it did, and reads the same headers."""

import runpy
import sys

import httpx2
import pytest

from briskmcp import Client
from tests.support.migration import QUIET, migrated, outcome, write
from tests.support.processes import Process, free_port
from tests.support.programs import mcp1_python
from tests.support.wire import serving

SDK1 = """
import sys

import uvicorn
from mcp.server.fastmcp import Context, FastMCP
from starlette.responses import PlainTextResponse

PORT = int(sys.argv[1])
{make}

@mcp.tool()
def tenant(ctx: Context) -> str:
    return ctx.request_context.request.headers["x-tenant"]

{serve}
"""
FASTMCP = """
import asyncio
import sys

import uvicorn
from fastmcp import FastMCP
from fastmcp.server.dependencies import get_http_headers, get_http_request
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Mount

PORT, TRANSPORT = int(sys.argv[1]), sys.argv[2]
mcp = FastMCP("shop")

@mcp.tool
def tenant() -> str:
    assert "host" not in get_http_headers() and get_http_request().headers["host"]
    return get_http_headers()["x-tenant"]

{serve}
"""
WAYS = {
    "constructor": SDK1.format(
        make='mcp = FastMCP(host="127.0.0.1", port=PORT, streamable_http_path="/shop", stateless_http=True)',
        serve='mcp.run(transport="streamable-http")',
    ),
    "settings": SDK1.format(
        make="mcp = FastMCP()",
        serve='mcp.settings.port = PORT\nmcp.settings.sse_path = "/shop"\nmcp.settings.debug = True\n'
        'mcp.settings.transport_security.allowed_hosts.append("shop.test")\n'
        'print(f"{mcp.settings.host}:{mcp.settings.port}")\nimport asyncio\nasyncio.run(mcp.run_sse_async())',
    ),
    "unpacked": SDK1.format(
        make='options = {"streamable_http_path": "/shop", "debug": True}\noptions["port"] = PORT\n'
        'mcp = FastMCP("shop", **options)',
        serve='mcp.run("streamable-http")',
    ),
    "starlette": SDK1.format(
        make='mcp = FastMCP(streamable_http_path="/shop")',
        serve='app = mcp.streamable_http_app()\napp.add_route("/ping", lambda _: PlainTextResponse("pong"))\n'
        "uvicorn.run(app, port=PORT)",
    ),
    "hand_wired_sse": SDK1.format(
        make="mcp = FastMCP()",
        serve="""
from mcp.server import Server
from mcp.server.sse import SseServerTransport
from starlette.applications import Starlette
from starlette.routing import Mount, Route

def make_app(server: Server):
    sse = SseServerTransport("/messages/")

    async def handle_sse(request):
        async with sse.connect_sse(request.scope, request.receive, request._send) as streams:
            await server.run(*streams, server.create_initialization_options())
        return PlainTextResponse("")

    return Starlette(routes=[Route("/shop", endpoint=handle_sse), Mount("/messages/", app=sse.handle_post_message)])

uvicorn.run(make_app(mcp._mcp_server), port=PORT)
""",
    ),
    "run": FASTMCP.format(serve='mcp.run(transport=TRANSPORT, port=PORT, path="/shop", log_level="error")'),
    "run_async": FASTMCP.format(serve='asyncio.run(mcp.run_http_async(port=PORT, path="/shop", show_banner=False))'),
    "run_unpacked": FASTMCP.format(
        serve='options = dict(transport=TRANSPORT)\noptions.update(port=PORT, path="/shop", middleware=[])\n'
        "mcp.run(**options)"
    ),
    "run_with_middleware": FASTMCP.format(
        serve='mcp.run(TRANSPORT, port=PORT, path="/shop", middleware=[Middleware(CORSMiddleware)])'
    ),
    "mounted": FASTMCP.format(
        serve='app = mcp.http_app("/shop")\n'
        'uvicorn.run(Starlette(routes=[Mount("/", app)], lifespan=app.lifespan), port=PORT)'
    ),
}


@pytest.mark.parametrize("way", WAYS)
async def test_the_address_and_the_headers_stay(tmp_path, way):
    async def ask(python):
        port = free_port()
        with Process(python, "server.py", str(port), "http", port=port, cwd=tmp_path, env=QUIET):
            async with Client(f"http://127.0.0.1:{port}/shop", headers={"X-Tenant": "ann"}) as client:
                answer = outcome(await client.call_tool("tenant"))
            async with httpx2.AsyncClient() as http:
                return answer, (await http.get(f"http://127.0.0.1:{port}/ping")).status_code

    write(tmp_path, WAYS[way])
    before = await ask(sys.executable if "from fastmcp" in WAYS[way] else mcp1_python())
    migrated(tmp_path)
    assert await ask(sys.executable) == before
    assert before[0] == (["ann"], {"result": "ann"})


def test_a_server_beyond_loopback_still_answers_under_any_name(tmp_path):
    run = migrated(tmp_path, 'from mcp.server.fastmcp import FastMCP\nmcp = FastMCP(host="0.0.0.0")\n')
    program = runpy.run_path(tmp_path / "server.py")
    assert program["mcp"].http_options["host"] == "0.0.0.0"
    assert program["mcp"].http_options["transport_security"].allowed_hosts == ["*"]
    assert "server.py:2: note: Any Host is accepted" in run.stderr


async def test_fixed_tokens_are_still_asked_for(tmp_path):
    program = """
        from fastmcp import FastMCP
        from fastmcp.server.auth import StaticTokenVerifier

        mcp = FastMCP("shop", auth=StaticTokenVerifier(tokens={"secret": {"client_id": "ann", "scopes": []}}))
    """
    migrated(tmp_path, program)
    async with serving(runpy.run_path(tmp_path / "server.py")["mcp"]) as url:
        async with httpx2.AsyncClient() as http:
            assert (await http.post(url, json={})).status_code == 401
        async with Client(url, auth="secret") as client:
            assert client.server_info.name == "shop"


def test_a_provider_that_is_left_never_leaves_the_server_open(tmp_path):
    program = """
        from fastmcp import FastMCP
        from fastmcp.server.auth.providers.debug import DebugTokenVerifier

        mcp = FastMCP("shop", auth=DebugTokenVerifier())
    """
    migrated(tmp_path, program, exit_code=1)
    with pytest.raises((TypeError, ValueError)):
        runpy.run_path(tmp_path / "server.py")["mcp"].streamable_http_app()
