"""On stdio a log message names no request, so it goes with a call only while the server has had one caller."""

import sys
from contextvars import ContextVar

from briskmcp import AccessToken, Client, Context, Exchange, MCPServer, Request
from tests.support.programs import ROOT


async def test_a_client_that_tools_share_gives_no_caller_the_log_of_another():
    mcp, here, seen = MCPServer(store="memory://"), ContextVar("here", default=None), []

    def note(params):
        if here.get() is not None:
            seen.append((here.get(), params.data))

    @mcp.tool
    async def go(ctx: Context) -> None:
        here.set(ctx.principal.subject)
        await remote.call_tool("go", {"word": ctx.principal.subject})

    async with Client([sys.executable, ROOT / "tests/servers/endless.py", "late"], logging_callback=note) as remote:
        for name in ("ann", "ann", "bob"):
            caller = AccessToken(token=name, client_id="app", scopes=[], subject=name)
            await mcp(Request("tools/call", {"name": "go"}), Exchange(principal=caller, headers={}))
    assert seen == [("ann", "ann")]
