"""Each way in which a call can end badly."""

import asyncio
import os

from briskmcp import MCPError, MCPServer, ToolError

mcp = MCPServer("failing")


@mcp.tool
async def refuse() -> str:
    raise ToolError("No such order")


@mcp.tool
async def hang() -> None:
    await asyncio.sleep(120)


@mcp.tool
async def die() -> None:
    os._exit(3)


mcp.add_tool(refuse, "task_that_refuses", task=True)


@mcp.tool(task=True)
async def task_that_fails() -> None:
    raise MCPError(-32603, "The oven is off")
