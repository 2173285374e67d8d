"""Tools whose types find a fault in every member of a large value."""

import dataclasses
from typing import Literal, NamedTuple

from pydantic import BaseModel, create_model

from briskmcp import Context, MCPServer

mcp = MCPServer("choosy", log_level="WARNING", store="memory://")
Record = create_model("Record", **{f"field{n}": (int, ...) for n in range(40)})
INTEGERS = {"type": "array", "items": {"type": "integer"}}


class Batch(BaseModel):
    ids: list[int]


class Form(BaseModel):
    picks: list[Literal["yes", "no"]]


class Pair(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass
class Point:
    x: int = 0


@mcp.tool
async def plain(ids: list[int]) -> None: ...


@mcp.tool
async def typed(
    batch: Batch | None = None,
    record: Record | None = None,
    point: Point | None = None,
    pair: Pair | None = None,
    counts: dict[str, int] | None = None,
    either: list[int] | set[float] | tuple[bool, ...] | None = None,
    anything: list | None = None,
) -> None: ...


@mcp.tool(input_schema={"type": "object", "properties": {"ids": INTEGERS}})
async def written(ids): ...


@mcp.tool(input_schema={"type": "object", "properties": {"ids": {"anyOf": [INTEGERS, {"type": "null"}]}}})
async def written_choice(ids): ...


@mcp.tool
async def mix_up(words: list[str], ctx: Context) -> None:
    await ctx.read_handle(await ctx.create_handle({"ids": words}), Batch)


@mcp.tool
async def ask(ctx: Context) -> None:
    await ctx.elicit("Which?", Form)
