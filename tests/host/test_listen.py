"""A listen on a Host, when one of its servers will not take part."""

import asyncio

import pytest

from briskmcp import Client, Host, MCPError, MCPServer


def notes(refusal=None):
    async def refuse(request, exchange, call_next):
        if refusal and request.params.get("notifications", {}).get("resourceSubscriptions"):
            raise refusal
        return await call_next(request, exchange)

    mcp = MCPServer("notes", store="memory://", middleware=[refuse])
    mcp.resource("notes://today", name="today")(lambda: "Nothing")
    return mcp


async def test_one_servers_refusal_does_not_cost_the_others_events():
    willing = notes()
    async with (
        Host({"no": notes(MCPError(-32602, "Not yours")), "yes": willing}) as host,
        Client(host) as client,
        client.listen(resource_subscriptions=["notes://no/today", "notes://yes/today"]) as events,
    ):
        assert events.honored.resource_subscriptions == ["notes://yes/today"]
        await willing.notify_resource_updated("notes://today")
        assert (await asyncio.wait_for(anext(events), 30)).uri == "notes://yes/today"


async def test_a_refusal_that_the_caller_can_mend_reaches_them():
    lacking = MCPError(-32021, "Declare it", {"requiredCapabilities": {"extensions": {"a/b": {}}}})
    async with Host({"picky": notes(lacking)}) as host, Client(host) as client:
        with pytest.raises(MCPError, match="Declare it"):
            await client.listen(resource_subscriptions=["notes://picky/today"]).__aenter__()
