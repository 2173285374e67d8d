"""Schemas and results that are hard on a page."""

import json
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from briskmcp import Context, MCPServer

ENDLESS = {"type": "object", "properties": {name: {"$ref": "#"} for name in "abcdefghij"}, "required": [*"abcdefghij"]}
RAW_TOOLS = [{"name": "endless", "inputSchema": ENDLESS}, {"name": "schemaless", "inputSchema": "none"}]


async def as_sent(request, exchange, call_next):
    """Answers `echo` tools with their arguments as they came, and lists tools that no function gives."""
    if request.method == "tools/call" and request.params["name"].startswith("echo"):
        text = "got " + json.dumps(request.params["arguments"])
        return {"resultType": "complete", "content": [{"type": "text", "text": text}]}
    result = await call_next(request, exchange)
    return {**result, "tools": [*result["tools"], *RAW_TOOLS]} if request.method == "tools/list" else result


mcp = MCPServer("awkward", middleware=[as_sent])


class Cat(BaseModel):
    lives: int
    name: str | None = "Tom"
    owner: str | None = None


@mcp.tool
async def echo_defaults(
    ending: str = "\r\n",
    order: list[Literal["a", "b"]] = ["b", "a"],  # noqa: B006
    blanks: list[str] = ["", "x"],  # noqa: B006
    plain: str = "",
    cat: Cat = Cat(lives=3, name=None),  # noqa: B008
): ...


@mcp.tool
async def echo_unions(note: str | None, tags: list[str] | None, either: int | str | Cat = 1): ...


@mcp.tool
async def echo_number(ratio: float): ...


@mcp.tool
async def echo_email(to: Annotated[str, Field(json_schema_extra={"format": "email"})]): ...


@mcp.tool
async def matrix() -> list[list[int]]:
    return [list(range(400))] * 400


@mcp.tool(structured_output=False)
async def blocks():
    return [f"block {number}" for number in range(5000)]


@mcp.tool
async def chatter(ctx: Context) -> None:
    for number in range(40):
        await ctx.info(f"line {number}")


@mcp.prompt
async def review(code: str) -> str:
    return f"got {json.dumps(code)}"


@mcp.completion
async def suggest(ref, argument, context):
    return ["pass"]
