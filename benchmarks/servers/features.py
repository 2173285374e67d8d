"""One of each feature, with as many resource templates and further tools as are asked for."""

import functools
import importlib
import random
from typing import Any

from libraries import LIBRARY, TOOLS, Context, Image, MCPServer, serve
from pydantic import BaseModel

types = importlib.import_module("briskmcp.types" if LIBRARY == "briskmcp" else "mcp.types")
mcp = MCPServer("features")
PIXELS = random.Random(0).randbytes(10**6)


class Line(BaseModel):
    sku: str
    count: int
    price: float
    note: str | None = None


class Order(BaseModel):
    customer: str
    lines: list[Line]


class Confirm(BaseModel):
    sure: bool


@mcp.tool()
async def echo(text: str) -> str:
    return text


@mcp.tool()
async def double(order: Order) -> Order:
    for line in order.lines:
        line.count *= 2
    return order


@mcp.tool()
async def total(numbers: list[float]) -> float:
    return sum(numbers)


@mcp.tool()
async def rows(count: int) -> list[dict[str, Any]]:
    return [{"id": number, "name": f"row-{number}", "owner": None, "score": number / 7} for number in range(count)]


@mcp.tool()
async def picture() -> Image:
    return Image(data=PIXELS, format="png")


@mcp.tool()
async def signed(text: str, ctx: Context) -> str:
    return f"{text} ({'in time' if ctx.request_id else 'late'})"


@mcp.tool()
async def work(ctx: Context) -> str:
    for step in range(1, 11):
        await ctx.report_progress(step, 10)
    return "worked"


@mcp.tool()
async def confirm_by_hand(ctx: Context) -> str | types.InputRequiredResult:
    """The one way to ask that all three libraries have on this revision."""
    if ctx.request_state == "asked":
        return ctx.input_responses["sure"].action
    schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}}
    question = types.ElicitRequest(params=types.ElicitRequestFormParams(message="Sure?", requested_schema=schema))
    return types.InputRequiredResult(input_requests={"sure": question}, request_state="asked")


async def confirm(ctx: Context) -> str:
    return (await ctx.elicit("Sure?", Confirm)).action


if LIBRARY == "briskmcp":
    mcp.add_tool(confirm, "confirm_held")
    mcp.add_tool(confirm, "confirm_replayed", replay=True)


@mcp.tool()
async def announce(ctx: Context) -> str:
    await (mcp if LIBRARY == "fastmcp" else ctx).notify_tools_changed()
    return "announced"


@functools.cache
def document(size):
    """Made once: in process, making 10 MB would take longer than any library's own work."""
    return "x" * (size - 3) + "end"


@mcp.resource("text://{size}")
async def text(size: int) -> str:
    return document(size)


@mcp.prompt()
async def greet(name: str) -> str:
    return f"Hello {name}"


@mcp.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[argument.value + "ce", argument.value + "na"])


for number in range(TOOLS):

    @mcp.resource(f"table{number}://rows/{{id}}", name=f"row_{number}")
    async def row(id: int) -> str:
        return f"row {id}"


if __name__ == "__main__":
    serve(mcp)
