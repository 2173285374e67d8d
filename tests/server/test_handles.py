"""Changing the value behind a handle."""

import dataclasses

import pytest

from briskmcp import Client, Context, MCPServer
from tests.support.wire import text_of


@dataclasses.dataclass
class Basket:
    items: dict[str, int]


async def waits(basket):
    basket.items.clear()


@pytest.mark.parametrize(
    ("change", "why"),
    [(waits, "takes a plain function"), (lambda basket: basket.items.pop("tea"), "either alter the value")],
)
async def test_a_change_that_would_lose_the_value_is_refused_and_the_value_stays(change, why):
    mcp = MCPServer(store="memory://")

    @mcp.tool
    async def try_it(ctx: Context) -> int:
        handle = await ctx.create_handle(Basket({"tea": 2}))
        with pytest.raises(TypeError, match=why):
            await ctx.update_handle(handle, Basket, change)
        return (await ctx.read_handle(handle, Basket)).items["tea"]

    async with Client(mcp) as client:
        assert text_of(await client.call_tool("try_it")) == "2"


async def test_a_handle_is_not_changed_as_a_class_that_would_drop_some_of_it():
    mcp = MCPServer(store="memory://")

    @mcp.tool
    async def mix_up(ctx: Context) -> None:
        handle = await ctx.create_handle({"items": {}, "owner": "ann"})
        await ctx.update_handle(handle, Basket, lambda basket: None)

    async with Client(mcp) as client:
        result = await client.call_tool("mix_up")
    assert result.is_error and "is for something else" in text_of(result)
