"""Schemas and results that are hard on a page."""

import json
from typing import Annotated, Literal

import msgspec
from pydantic import BaseModel, Field

from briskmcp import Context, MCPServer

ENDLESS = {"type": "object", "properties": {name: {"$ref": "#"} for name in "abcdefghij"}, "required": [*"abcdefghij"]}
TEXT = {"type": "string"}
DATES = {"start": TEXT, "end": {"anyOf": [{"not": {}}, {"$ref": "#/allOf/0/properties/start"}]}}
COMPOSED = {
    "type": "object",
    "allOf": [{"properties": DATES}, {"$ref": "#/$defs/a%20size"}, {"properties": {"size": {"maximum": 9}}}],
    "$defs": {"a size": {"properties": {"size": {"type": "integer", "minimum": 1}}, "required": ["size"]}},
}
EITHER = {
    "type": "object",
    "properties": {"text": TEXT},
    "oneOf": [
        {"properties": {"kind": {"const": kind}, member: TEXT}, "required": ["kind", member]}
        for kind, member in [("email", "address"), ("sms", "phone")]
    ],
}
RAW_TOOLS = [
    {"name": "endless", "inputSchema": ENDLESS},
    {"name": "schemaless", "inputSchema": "none"},
    {"name": "echo_composed", "inputSchema": COMPOSED},
    {"name": "echo_either", "inputSchema": EITHER},
    {"name": "years", "inputSchema": {"type": "object"}},
]
YEARS = msgspec.Raw('{"all": 1.0, "2026": 1.50, "2025": 1E3}')


async def as_sent(request, exchange, call_next):
    """Answers `echo` tools with their arguments as they came, and lists tools that no function gives."""
    if request.method == "tools/call" and request.params["name"].startswith("echo"):
        text = "got " + json.dumps(request.params["arguments"])
        return {"resultType": "complete", "content": [{"type": "text", "text": text}]}
    if request.params.get("name") == "years":
        return {"resultType": "complete", "content": [], "structuredContent": YEARS}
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
    cat: Cat = Cat(lives=3, name=None),
): ...


@mcp.tool
async def echo_unions(note: str | None, tags: list[str] | None, either: int | str | Cat = 1): ...


@mcp.tool
async def echo_number(ratio: float): ...


@mcp.tool
async def echo_email(to: Annotated[str, Field(json_schema_extra={"format": "email"})]): ...


@mcp.tool
async def echo_steps(steps: list[Literal["lint", "build", "test"]]): ...


@mcp.tool
async def echo_years(totals: dict): ...


@mcp.tool
async def route(shard: Annotated[int, Field(json_schema_extra={"x-mcp-header": "Shard"})], ctx: Context) -> str:
    return f"{shard} by {ctx.headers['mcp-param-shard']}"


@mcp.tool
async def records(count: int) -> dict:
    """Add the last one's note to a list of tickets."""
    return {"rows": [*({"id": number} for number in range(count - 1)), {"id": count - 1, "note": "only in the last"}]}


for name in ("address_tag", "add_ticket", "add"):
    mcp.add_tool(lambda: None, name)


@mcp.resource("tickets://open")
async def tickets() -> str: ...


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
