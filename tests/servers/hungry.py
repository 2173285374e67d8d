"""Tools that hold memory, threads or a question for as long as a test wants. Ann and Bob have tokens."""

import asyncio
import json
import os
import time
from collections import Counter

from pydantic import BaseModel

from briskmcp import Context, Limits, MCPServer, StaticTokenVerifier

mcp = MCPServer(
    "hungry",
    limits=Limits(**json.loads(os.environ.get("LIMITS", "{}"))),
    token_verifier=StaticTokenVerifier({f"{name}-token": {"client_id": name} for name in ("ann", "bob")}),
    store=os.environ.get("STORE", "memory://"),
    log_level="WARNING",
)
began = Counter()


class Confirm(BaseModel):
    sure: bool = True


@mcp.tool
async def count(name: str) -> int:
    return began[name]


@mcp.tool
async def length(value: list | str) -> int:
    return len(value)


@mcp.tool(structured_output=False)
async def produce(size: int, seconds: float = 0) -> str:
    began["produce"] += 1
    if seconds:
        await asyncio.sleep(seconds)
    return "x" * size


@mcp.tool
async def shout(size: int, ctx: Context) -> None:
    await ctx.report_progress(1, 2, "x" * size)


@mcp.tool(structured_output=False)
async def ask(ctx: Context, padding: str = "", size: int = 1) -> str:
    await ctx.elicit("Sure?", Confirm)
    began["answered"] += 1
    return "x" * size


@mcp.tool
async def wait(padding: str = "") -> None:
    began["wait"] += 1
    await asyncio.sleep(120)


@mcp.tool
async def keep(size: int, ctx: Context) -> str:
    return await ctx.create_handle("x" * size)


@mcp.tool
async def read_kept(handle: str, ctx: Context, times: int = 1, seconds: float = 0) -> int:
    try:
        for _ in range(times):
            value = await ctx.read_handle(handle, str)
    finally:
        began["read_kept"] += 1
    await asyncio.sleep(seconds)
    return len(value)


@mcp.tool(task=True)
async def ask_at_length(size: int, ctx: Context) -> str:
    return (await ctx.elicit("x" * size, Confirm)).action


def block(padding: str = "", seconds: float = 120) -> str:
    began["block"] += 1
    time.sleep(seconds)
    return "done"


mcp.add_tool(wait, "wait_as_task", task=True)
mcp.add_tool(produce, "produce_as_task", task=True, structured_output=False)
mcp.add_tool(block)
mcp.add_tool(block, "block_as_task", task=True)
