"""A replica whose clock is SKEW seconds off, and whose calls can be large."""

import asyncio
import os
import time

from briskmcp import Context, Limits, MCPServer, RateLimit

true_time, skew = time.time, float(os.environ.get("SKEW", 0))
time.time = lambda: true_time() + skew

FORM = {"type": "object", "properties": {"text": {"type": "string"}}}
limits = Limits(session_timeout=float(os.environ.get("SESSION_TIMEOUT", 86400)))
mcp = MCPServer("replica", limits=limits, middleware=[RateLimit(2, 600, methods=["prompts/get"])])
resumed = 0


@mcp.tool(structured_output=False)
async def ask(ctx: Context, size: int = 1, logs: int = 0, log_size: int = 0, seconds: float = 0):
    global resumed
    answer = await ctx.elicit("Sure?", FORM)
    resumed += 1
    for number in range(logs):
        await ctx.warning(f"{number} " + "x" * log_size)
    await asyncio.sleep(seconds)
    return f"{len(answer.data.get('text', ''))} " + "x" * size


@mcp.tool(structured_output=False)
async def large(size: int = 0, padding: str = "", seconds: float = 0):
    await asyncio.sleep(seconds)
    return f"{len(padding)} " + "x" * size


@mcp.tool
async def count_resumed() -> int:
    return resumed


@mcp.tool
async def touch(ctx: Context, uri: str) -> None:
    await ctx.notify_resource_updated(uri)


@mcp.prompt
def limited() -> str:
    return "Hello"
