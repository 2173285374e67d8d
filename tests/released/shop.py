"""A server that stores one of everything. Its results say which run, "released" or "today", did each step."""

import asyncio
import datetime
import os

from pydantic import BaseModel

from briskmcp import Context, Limits, MCPServer, RequestStateSecurity, StaticTokenVerifier, Tasks, ToolError

CENTURY = 100 * 365 * 24 * 3600
TOKENS = {f"{user}-token": {"client_id": "app", "subject": user, "scopes": ["buy"]} for user in ("ann", "bob")}
BASKET = {"items": {"thé 🍵": 2, "cups": 2**53 + 1}, "price": 0.1, "due": "2030-02-03", "note": None}


class Basket(BaseModel):
    items: dict[str, int]
    price: float
    due: datetime.date
    note: str | None


class Answer(BaseModel):
    text: str


def shop(store, run):
    mcp = MCPServer(
        "shop",
        store=store,
        token_verifier=StaticTokenVerifier(TOKENS),
        extensions=[Tasks(ttl=CENTURY, lease=1)],
        limits=Limits(session_timeout=CENTURY),
        request_state_security=RequestStateSecurity(ttl=CENTURY),
    )

    async def work(what: str) -> str:
        return f"{what} by {run}"

    async def until_killed(ctx):
        if run == "released":
            await ctx.report_progress(1, 2, "halfway")
            await asyncio.Event().wait()

    async def interview(item, ctx):
        packed = await ctx.step("work", work, f"packed {item}")
        street = await ctx.elicit("Which street?", Answer)
        city = await ctx.elicit("Which city?", Answer)
        return [packed, street.data.text, city.data.text, await ctx.step("work", work, "sent")]

    @mcp.tool
    async def create_basket(basket: Basket, ctx: Context) -> str:
        return await ctx.create_handle(basket, ttl=CENTURY, prefix="basket")

    @mcp.tool
    async def add_item(basket: str, item: str, ctx: Context) -> Basket:
        return await ctx.update_handle(basket, Basket, lambda value: value.items.update({item: 1}))

    @mcp.tool(replay=True)
    async def send_now(item: str, ctx: Context) -> list[str]:
        return await interview(item, ctx)

    @mcp.tool(task=True, replay=True)
    async def send_later(item: str, ctx: Context) -> list[str]:
        return await interview(item, ctx)

    @mcp.tool(task=True)
    async def check(basket: Basket) -> Basket:
        if not basket.items:
            raise ToolError("The basket is empty")
        return basket

    @mcp.tool(task=True, replay=True, scopes=["buy"])
    async def bake(item: str, ctx: Context) -> list[str]:
        mixed = await ctx.step("work", work, f"mixed {item}")
        await until_killed(ctx)
        return [mixed, await ctx.step("work", work, "baked"), ctx.principal.subject, *ctx.principal.scopes]

    @mcp.tool(task=True)
    async def charge(ctx: Context) -> str:
        await until_killed(ctx)
        return "charged again"

    @mcp.resource("shop://stock")
    async def stock() -> str:
        return "plenty"

    @mcp.tool
    async def restock(ctx: Context) -> None:
        await ctx.log("debug", "restocking")
        await mcp.notify_resource_updated("shop://stock")

    return mcp


if __name__ == "__main__":
    shop(os.environ["STORE"], "released").run("streamable-http", port=int(os.environ["PORT"]))
