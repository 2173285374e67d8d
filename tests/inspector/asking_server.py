"""Tools that ask, and that say what they were answered."""

import asyncio
import runpy
from collections import Counter
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, Field, field_validator

from briskmcp import Context, MCPServer

mcp = MCPServer("asking")
mcp.add_app("ui://asking/probe", runpy.run_path(str(Path(__file__).parents[1] / "servers/showcase.py"))["PROBE"])
RUNS = Counter()
LATE = asyncio.Event()


class Sure(BaseModel):
    reason: str = "none"


class Guest(BaseModel):
    name: str = Field(min_length=3)
    seats: int = 1
    arrives: datetime | None = None

    @field_validator("name")
    @classmethod
    def is_free(cls, name):
        if name == "Root":
            raise ValueError("that name is taken")
        return name


@mcp.tool
async def shred(ctx: Context, what: str = "it", times: int = 1) -> str:
    return " ".join([(await ctx.elicit(f"Shred {what}, part {part + 1}?", Sure)).action for part in range(times)])


@mcp.tool
async def shred_late(ctx: Context) -> str:
    await LATE.wait()
    LATE.clear()
    return (await ctx.elicit("Shred the rest?", Sure)).action


@mcp.tool
async def release() -> None:
    LATE.set()


async def book(ctx: Context) -> str:
    guest = (await ctx.elicit("Who is coming?", Guest)).data
    return f"{guest.seats} for {guest.name}"


mcp.add_tool(book)
mcp.add_tool(book, "book_as_task", task=True)


@mcp.tool
async def count(label: str = "search") -> str:
    RUNS[label] += 1
    return f"run {RUNS[label]}"


@mcp.tool(app="ui://asking/probe")
async def app() -> None: ...
