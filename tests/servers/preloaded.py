"""A server that uses its store as it is imported, which under `gunicorn --preload` is before the fork."""

import asyncio
import os

from briskmcp import Context, MCPServer

mcp = MCPServer("preloaded")


@mcp.tool(task=True)
async def keep(ctx: Context) -> list[str]:
    return [await ctx.create_handle("kept"), str(os.getpid())]


@mcp.tool
async def read(handle: str, ctx: Context) -> str:
    return await ctx.read_handle(handle, str)


# The loop stays open, as it does in a program that keeps one for its start-up work.
loop = asyncio.new_event_loop()
loop.run_until_complete(mcp.notify_resource_updated("a://b"))
app = mcp.streamable_http_app()
