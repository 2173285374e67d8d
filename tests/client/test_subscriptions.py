"""What a subscription keeps for a reader who is slow."""

import asyncio

from briskmcp import Client, EventsMissed, ResourceUpdated, ToolsListChanged

ACKNOWLEDGED = ("notifications/subscriptions/acknowledged", {"notifications": {}})
TOOLS = ("notifications/tools/list_changed", {})


def updated(number):
    return "notifications/resources/updated", {"uri": f"n://{number}"}


class Server:
    """A Handler whose stream carries what `send` is given."""

    def __init__(self, *first):
        self._first = first

    async def __call__(self, request, exchange):
        if request.method == "server/discover":
            return {"supportedVersions": ["2026-07-28"], "capabilities": {}}
        self._notify = exchange.notify
        for notification in self._first:
            await self.send(notification)
            await asyncio.sleep(0)
        return await asyncio.Future()

    async def send(self, *notifications):
        for method, params in notifications:
            await self._notify(method, params)


async def test_equal_unread_events_count_as_one():
    async with Client(server := Server(ACKNOWLEDGED)) as client, client.listen() as events:
        await server.send(TOOLS, updated(1), TOOLS, updated(1), updated(2))
        read = [await anext(events) for _ in range(3)]
    assert read == [ToolsListChanged(), ResourceUpdated("n://1"), ResourceUpdated("n://2")]


async def test_a_reader_who_falls_far_behind_is_told_and_goes_on():
    async with Client(server := Server(ACKNOWLEDGED)) as client, client.listen() as events:
        await server.send(*map(updated, range(11_000)))
        kept = 0
        while await anext(events) != EventsMissed():
            kept += 1
        await server.send(TOOLS)
        assert 10_000 <= kept < 10_100
        assert await anext(events) == ToolsListChanged()


async def test_two_readers_share_the_events():
    async with Client(server := Server(ACKNOWLEDGED)) as client, client.listen() as events:
        readers = asyncio.gather(anext(events), anext(events))
        await asyncio.sleep(0)
        await server.send(updated(1), updated(2))
        assert await readers == [ResourceUpdated("n://1"), ResourceUpdated("n://2")]


async def test_an_event_that_comes_before_the_acknowledgement_is_kept():
    async with Client(Server(TOOLS, TOOLS, TOOLS, ACKNOWLEDGED)) as client, client.listen() as events:
        assert await anext(events) == ToolsListChanged()
