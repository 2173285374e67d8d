"""A server made of others, with two users. `admin` switches its tools."""

import asyncio
import os
from contextlib import asynccontextmanager

from briskmcp import Context, Depends, MCPServer, StaticTokenVerifier, get_context, types

FORM = {"type": "object", "properties": {"why": {"type": "string"}}}
open_sessions = set()


@asynccontextmanager
async def ops_lifespan(server):
    yield "ops"


ops = MCPServer(lifespan=ops_lifespan)


async def session(ctx: Context):
    open_sessions.add(mark := (ctx.principal.client_id, object()))
    try:
        yield mark[0]
    finally:
        open_sessions.remove(mark)


@ops.tool(tags={"danger"})
async def restart(ctx: Context, user: str = Depends(session)) -> str:
    answer = await ctx.elicit("Why?", FORM)
    return f"{user} restarted {ctx.lifespan_context}: {answer.data['why']}"


@ops.tool(task=True, replay=True)
async def backup(ctx: Context, seconds: float = 0, user: str = Depends(session)) -> str:
    await asyncio.sleep(seconds)
    await ctx.notify_resource_updated("logs://today")
    return f"{user} backed up"


@ops.resource("logs://today")
def today() -> str:
    return "quiet"


@ops.tool
async def sessions() -> list[str]:
    return sorted(user for user, _ in open_sessions)


def tenant_tools(ctx: Context):
    return [types.Tool(name=f"{ctx.principal.client_id}_report", input_schema={"type": "object"})]


def run_report(name, arguments):
    return f"{name} for {get_context().principal.client_id}"


tokens = {"ann": "ann", "bob": "bob"}
mcp = MCPServer("company", token_verifier=StaticTokenVerifier(tokens))
mcp.mount(ops, "ops")
mcp.add_computed_tools(tenant_tools, run_report, tags={"reports"})


@mcp.tool(tags={"danger"})
def wipe() -> str:
    return "wiped"


@mcp.tool
async def admin(on: bool, names: list[str] = (), tags: list[str] = (), in_ops: bool = False) -> None:
    server = ops if in_ops else mcp
    await (server.enable if on else server.disable)(names=names, tags=tags)


if os.environ.get("READ_ONLY"):
    mcp.disable(tags={"danger"})
