"""A session's subscriptions: none of their events is lost, and their cost grows no faster than their number."""

import asyncio
import contextvars
import json

import pytest

from briskmcp import AccessToken, AuthSettings, Limits, MCPServer
from briskmcp.legacy.server.duplex import Duplex
from briskmcp.protocol.handler import Exchange
from tests.legacy.scripted import Host, SseHost, reply_in, rpc, updates_of
from tests.support.processes import eventually
from tests.support.wire import serving

UPDATED = "notifications/resources/updated"


def subscription(number, method="subscribe"):
    return rpc(f"resources/{method}", {"uri": f"a://{number:05}"})


async def change(host, number, method="subscribe", url=None):
    assert reply_in(await host.post(subscription(number, method), url)) == {"jsonrpc": "2.0", "id": 1, "result": {}}


async def test_an_event_that_is_on_its_way_outlasts_a_change_of_subscriptions(http):
    arrived, go_on = asyncio.Event(), asyncio.Event()

    async def far_away(request, exchange, call_next):
        async def notify(method, params):
            if method == UPDATED:
                arrived.set()
                await go_on.wait()
            await exchange.notify(method, params)

        return await call_next(request, exchange.redirect(notify))

    async with serving(mcp := MCPServer("far", store="memory://", middleware=[far_away])) as url:
        host = await Host(http, url).initialize()
        async with host.stream() as stream:
            await change(host, 1)
            await mcp.notify_resource_updated("a://00001")
            await arrived.wait()
            await change(host, 2)
            go_on.set()
            assert await asyncio.wait_for(anext(updates_of(stream)), 10) == "a://00001"


async def test_a_stream_that_follows_another_tells_of_what_changed_in_between(http):
    async with serving(mcp := MCPServer("gap", store="memory://")) as url:
        host = await Host(http, url).initialize()
        async with host.stream():
            await change(host, 1)
        await eventually(lambda: mcp.worker.subscriptions.count == 0)
        await mcp.notify_resource_updated("a://00001")
        async with host.stream() as stream:
            assert await asyncio.wait_for(anext(updates_of(stream)), 10) == "a://00001"


async def test_replaced_listens_give_way_where_streams_are_few(http):
    async with serving(MCPServer("few", store="memory://", limits=Limits(max_streams=2))) as url:
        host = await Host(http, url).initialize()
        async with host.stream():
            for number in range(6):
                await change(host, number)


def counting_server(work, **options):
    """`work` counts the URIs that listens are opened with, and the bytes that are written to the store."""

    async def count(request, exchange, call_next):
        work["uris"] += len(request.params.get("notifications", {}).get("resourceSubscriptions", ()))
        return await call_next(request, exchange)

    def counted(write):
        def counting(*arguments):
            work["bytes"] += sum(len(argument) for argument in arguments if type(argument) is bytes)
            return write(*arguments)

        return counting

    mcp = MCPServer("counting", store="memory://", middleware=[count], **options)
    mcp.worker.store.set, mcp.worker.store.swap = counted(mcp.worker.store.set), counted(mcp.worker.store.swap)
    return mcp


async def test_ten_times_the_subscriptions_are_ten_times_the_work_on_a_channel():
    work, replies, totals = {"uris": 0, "bytes": 0}, asyncio.Queue(), []
    async with (mcp := counting_server(work)).running():
        duplex = Duplex(mcp.worker, replies.put)
        duplex.receive(rpc("initialize"), Exchange())
        await replies.get()
        for number in range(1280):
            duplex.receive(subscription(number), Exchange())
            assert json.loads(await replies.get())["result"] == {}
            totals.append(work["uris"])
        await duplex.close()
    assert totals[1279] < 11 * totals[127]


async def test_ten_times_the_subscriptions_are_ten_times_the_work_over_http(http):
    work, totals = {"uris": 0, "bytes": 0}, []
    async with serving(counting_server(work)) as url:
        host = await Host(http, url).initialize()
        async with host.stream():
            for number in range(1280):
                await change(host, number)
                totals.append(dict(work))
    assert all(totals[1279][kind] < 14 * totals[127][kind] for kind in work)


async def test_many_subscriptions_are_changed_on_one_replica_and_heard_on_another(http, shared_store):
    first, second, third = (MCPServer("many", store=shared_store) for _ in range(3))
    kept = [number for number in range(140) if number != 3 and not 64 <= number < 128]
    async with serving(first) as a, serving(second) as b, serving(third) as c:
        host = await Host(http, a).initialize()
        await asyncio.gather(*(change(host, number, url=(a, b)[number % 2]) for number in range(20)))
        for number in range(20, 140):
            await change(host, number, url=(a, b)[number % 2])
        async with host.stream(url=c) as stream:
            for number in sorted(set(range(140)).difference(kept)):
                await change(host, number, "unsubscribe", (a, b)[number % 2])
            await change(host, 999, url=b)
            for number in [*range(140), 999]:
                await first.notify_resource_updated(f"a://{number:05}")
            updates, heard = updates_of(stream), set()
            while not heard.issuperset([*kept, 999]):
                heard.add(int((await asyncio.wait_for(anext(updates), 20))[4:]))
    assert heard == {*kept, 999}


@pytest.mark.parametrize("transport", ["sse", "http"])
async def test_events_are_asked_for_with_the_token_and_context_of_the_stream(http, transport):
    method, listens = contextvars.ContextVar("method", default=None), []

    async def note(request, exchange, call_next):
        if request.method == "subscriptions/listen":
            listens.append((exchange.principal.token, method.get()))
        return await call_next(request, exchange)

    class Anybody:
        async def verify_token(self, token):
            return AccessToken(token=token, client_id="app", scopes=[], subject="ann")

    auth = AuthSettings(issuer_url="https://login.example", resource_server_url="https://mcp.example/mcp")
    inner = MCPServer("own", store="memory://", middleware=[note], token_verifier=Anybody(), auth=auth).sse_app()

    async def app(scope, receive, send):
        method.set(scope.get("method"))
        await inner(scope, receive, send)

    stream, posts = {"Authorization": "Bearer stream"}, {"Authorization": "Bearer post"}
    async with serving(app) as url:
        if transport == "sse":
            async with SseHost(http, url.removesuffix("/mcp"), stream) as host:
                await host.post(subscription(1), headers=posts)
                await host.next()
        else:
            host = await Host(http, url, stream).initialize()
            async with host.stream():
                await change(Host(http, url, host.headers | posts), 1)
    assert set(listens) == {("stream", "GET")}
