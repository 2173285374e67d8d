"""FastMCP's tasks, on the port given."""

import asyncio
import sys

from fastmcp import Context, FastMCP
from fastmcp.dependencies import Progress
from fastmcp.exceptions import ToolError
from fastmcp_tasks import TasksExtension
from mcp import types

mcp = FastMCP("theirs")
mcp.add_extension(TasksExtension())
NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


@mcp.tool(task=True)
async def add(a: int, b: int) -> int:
    return a + b


@mcp.tool(task=True)
async def refuse() -> str:
    raise ToolError("no stock")


@mcp.tool(task=True)
async def endless(progress: Progress = Progress()) -> None:
    await progress.set_message("under way")
    await asyncio.sleep(600)


@mcp.tool(task=True)
async def greet(ctx: Context) -> str | types.InputRequiredResult:
    if ctx.input_responses:
        return f"Hello {ctx.input_responses['who'].content['name']}"
    question = types.ElicitRequest(params=types.ElicitRequestFormParams(message="Who?", requested_schema=NAME))
    return types.InputRequiredResult(input_requests={"who": question})


mcp.run(transport="http", port=int(sys.argv[1]), show_banner=False)
