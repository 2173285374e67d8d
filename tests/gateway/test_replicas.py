"""Each replica has its own child, and a listener hears all of them."""

import asyncio
import contextlib
import json
import sys

import pytest

from briskmcp import ResourceUpdated, ToolsListChanged
from tests.gateway.rig import TOKENS, files_server, rig
from tests.support.processes import eventually, redis_server
from tests.support.wire import text_of

# Its copies share their data, as servers of files or of a database do.
NOTES = """
import asyncio, pathlib, sys
from briskmcp import Context, MCPServer
note, mcp = pathlib.Path(sys.argv[1]), MCPServer("notes", store="memory://")

@mcp.resource("note://{name}", ttl=600, cache_scope="public")
def read(name: str) -> str:
    return note.read_text()

@mcp.tool
async def write(ctx: Context, name: str, text: str = "") -> None:
    note.write_text(text)
    await ctx.notify_resource_updated(f"note://{name}")

@mcp.tool
def grow() -> None:
    mcp.add_tool(lambda: "", "new")

@mcp.tool(task=True)
async def wait() -> str:
    while note.read_text() != "go":
        await asyncio.sleep(0.05)
    return "done"

mcp.run()
"""


@pytest.fixture
def replica(tmp_path):
    (tmp_path / "note").write_text("old")
    servers = {"n": {"command": sys.executable, "args": ["-c", NOTES, str(tmp_path / "note")]}}

    @contextlib.asynccontextmanager
    async def replica(store=f"sqlite:///{tmp_path}/store.db", **settings):
        async with rig(tmp_path, servers, auth=TOKENS, store=store, **settings) as r:
            await eventually(lambda: r.gateway.status()["n"].state == "ready", 90)
            yield r

    return replica


async def hears(events, wanted):
    """Returns the events that came before it."""
    earlier = []
    async with asyncio.timeout(20):
        while (event := await anext(events)) != wanted:
            earlier.append(event)
    return earlier


@pytest.mark.parametrize(("below", "uri", "mode"), [("", "note://n/a", "auto"), ("/n", "note://a", "legacy")])
async def test_a_change_in_another_replicas_child_is_heard_and_read(replica, shared_store, below, uri, mode):
    async with (
        replica(shared_store) as one,
        replica(shared_store) as two,
        one.client("ann", below, mode=mode) as ann,
        two.client("bob") as bob,
        ann.listen(tools_list_changed=True, resource_subscriptions=[uri]) as events,
    ):
        assert (await ann.read_resource(uri)).contents[0].text == "old"
        await bob.call_tool("n__write", {"name": "a", "text": "new"})
        await hears(events, ResourceUpdated(uri))
        assert (await ann.read_resource(uri)).contents[0].text == "new"
        await bob.call_tool("n__grow")
        await hears(events, ToolsListChanged())


async def test_a_listener_hears_a_replica_that_starts_later_but_nothing_that_the_rules_deny(replica):
    rules, uris = [{"action": "deny", "names": ["note://secret"]}], ["note://n/secret", "note://n/a"]
    async with replica(rules=rules) as one, one.client("ann") as ann, contextlib.AsyncExitStack() as later:
        async with ann.listen(resource_subscriptions=uris) as events:
            two = await later.enter_async_context(replica(rules=rules))
            assert await hears(events, ResourceUpdated(uris[1])) == []  # it may have changed in the meantime
            async with two.client("bob") as bob:
                for name in ("secret", "other", "a"):
                    await bob.call_tool("n__write", {"name": name})
            assert await hears(events, ResourceUpdated(uris[1])) == []
        await eventually(lambda: not two.gateway._streams.open)


async def test_a_task_in_another_replicas_child_is_listened_to(replica):
    async with replica() as one, replica() as two, one.client("ann") as first, two.client("ann") as second:
        task_id = (await first.start_task("n__wait")).task_id
        async with second.listen(extra={"taskIds": [task_id]}) as events, asyncio.timeout(20):
            await first.call_tool("n__write", {"name": "a", "text": "go"})
            while (event := await anext(events)).params["status"] != "completed":
                pass
        assert event.params["taskId"] == task_id
        assert text_of(await second.wait_task(task_id)) == "done"


async def test_a_change_made_while_the_store_is_down_is_heard_once_it_is_back(replica):
    with redis_server() as redis:
        async with (
            replica(redis.url) as one,
            replica(redis.url) as two,
            one.client("ann") as ann,
            two.client("bob") as bob,
            ann.listen(resource_subscriptions=["note://n/a"]) as events,
        ):
            redis.kill()
            await bob.call_tool("n__write", {"name": "a"})
            redis.start()
            await hears(events, ResourceUpdated("note://n/a"))


async def test_a_stream_held_for_a_replica_ends_when_that_one_falls_silent(replica, monkeypatch):
    async with (
        replica() as one,
        replica() as two,
        one.client("ann") as ann,
        ann.listen(resource_subscriptions=["note://n/a"]),
    ):
        await eventually(lambda: two.gateway._streams.open)
        monkeypatch.setattr(one.gateway.worker.store, "publish", lambda *_: asyncio.sleep(0))
        await eventually(lambda: not two.gateway._streams.open, 60)


async def test_no_second_stream_is_opened_to_a_server_that_every_replica_reaches(tmp_path):
    files, store = files_server(), f"sqlite:///{tmp_path}/store.db"
    async with (
        rig(tmp_path, {"f": files}, store=store) as one,
        rig(tmp_path, one.servers, store=store) as two,
        one.client() as client,
        client.listen(resource_subscriptions=["doc://f/a"]) as events,
    ):
        await files.notify_resource_updated("doc://a")
        assert await anext(events) == ResourceUpdated("doc://f/a")
        assert not two.gateway._streams.open


async def test_replicas_speak_and_hear_in_the_format_of_the_first_release(replica):
    heard = []
    listen = {"method": "subscriptions/listen", "params": {"notifications": {"resourceSubscriptions": ["note://a"]}}}
    async with replica() as r, r.client("ann") as ann, ann.listen(tools_list_changed=True) as events:
        store = r.gateway.worker.store

        def sent():
            messages = [json.loads(message) for message in heard if message]
            return [event for sender, news in messages if sender != "old" for event in news["events"]]

        await store.subscribe("replicas:v1", heard.append)
        await store.publish("replicas:v1", b'["old", "of another format"]')
        await hears(events, ToolsListChanged())  # news may have been lost, so all start over
        await store.publish("replicas:v1", json.dumps(["old", {"opened": {"key": ["n", listen]}}]).encode())
        await eventually(lambda: any(event[0] == "key" for event in sent()), 60)
        await ann.call_tool("n__write", {"name": "a"})
        await eventually(lambda: ["key", "n", "notifications/resources/updated"] in [e[:3] for e in sent()], 60)
