import asyncio
import contextlib
import sqlite3
import stat
import threading

import pytest
import redis

from briskmcp import Client, Context, EventsMissed, MCPError, MCPServer, ResourceUpdated
from briskmcp.store import open_store
from tests.store.conftest import SERVERS
from tests.support.processes import eventually


async def test_keys_are_shared_expire_and_belong_to_one_server(stores, store_clock):
    first, second, stranger = stores
    await first.set("two:kept", b"\x00\xff", 60)
    await first.set("brief", b"", 0.05)
    await store_clock.skip(0.1)
    assert [await second.get("two:kept"), await second.get("brief"), await stranger.get("kept")] == [
        b"\x00\xff",
        None,
        None,
    ]
    await second.delete("two:kept")
    assert await first.get("two:kept") is None


async def test_swap_has_one_winner_and_keeps_the_expiry(stores, store_clock):
    wins = await asyncio.gather(*(stores[n % 2].swap("k", None, b"%d" % n, 1.5) for n in range(20)))
    assert sum(wins) == 1
    assert not await stores[0].swap("k", b"", b"x")
    assert await stores[1].swap("k", b"%d" % wins.index(True), b"")
    assert await stores[0].get("k") == b""
    await store_clock.skip(1.6)
    assert await stores[0].swap("k", None, b"again", 60) and await stores[0].swap("k", b"again", None)
    assert await stores[0].get("k") is None


async def test_counting_loses_nothing(stores, store_clock):
    assert sorted(await asyncio.gather(*(stores[n % 2].increment("n", 60) for n in range(100)))) == list(range(1, 101))
    await stores[0].increment("brief", 0.05)
    await store_clock.skip(0.1)
    assert await stores[0].increment("brief", 60) == 1
    assert [await stores[n].increment("by more", 1.5, 7) for n in range(2)] == [7, 14]
    await store_clock.skip(1.6)
    assert await stores[0].get("by more") is None


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("stores", ["memory", "sqlite"], indirect=True)
async def test_a_store_that_is_used_while_it_closes_answers_and_keeps_its_data(stores):
    store, began, gate = stores[0], threading.Event(), threading.Event()
    await store.set("k", b"v", 60)
    busy = asyncio.create_task(store.run(lambda db: began.set() or gate.wait(60)))
    await eventually(began.is_set)
    closing, late = asyncio.create_task(store.close()), asyncio.create_task(store.get("k"))
    await asyncio.sleep(0.1)
    gate.set()
    assert await asyncio.wait_for(asyncio.gather(busy, closing, late), 20) == [True, None, b"v"]
    assert await asyncio.wait_for(store.get("k"), 20) == b"v"


@pytest.mark.parametrize("url", ["memory://", "sqlite:///{}/s.db"])
def test_a_store_that_was_left_open_serves_the_next_event_loop(url, tmp_path):
    store = open_store(url.format(tmp_path), "s")
    assert [asyncio.run(asyncio.wait_for(store.increment("n", 60), 20)) for _ in range(2)] == [1, 2]
    asyncio.run(store.close())


async def test_messages_reach_every_current_subscriber_in_order(stores):
    heard = [[], [], []]
    await stores[0].publish("news", b"too early")
    await asyncio.sleep(0)
    for store, inbox in zip(stores, heard, strict=True):
        await store.subscribe("news", inbox.append)
    sent = [b"%d" % n for n in range(50)]
    for item in sent:
        await stores[0].publish("news", item)
        await stores[0].publish("other", b"not this")
    await eventually(lambda: len(heard[0]) == len(heard[1]) == 50)
    assert heard == [sent, sent, []]


async def test_a_later_format_is_refused_untouched(shared_store, caplog):
    store = open_store(shared_store, "s")
    await store.set("k", b"v", 60)
    await store.close()
    if shared_store.startswith("sqlite"):
        with contextlib.closing(sqlite3.connect(shared_store[10:])) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (1,)
            db.execute("PRAGMA user_version = 99")
    else:
        with redis.from_url(shared_store) as client:
            assert client.set("briskmcp:s:format", 99, get=True) == b"1"
    store = open_store(shared_store, "s")
    with pytest.raises(MCPError, match="BRISKMCP_STORE"):
        await store.get("k")
    await store.close()
    assert "upgrade briskmcp" in caplog.text


async def test_the_default_file_is_private_and_made_on_first_need(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    server = MCPServer("../my server")

    @server.tool
    async def keep(ctx: Context):
        return await ctx.create_handle(1)

    async with Client(server) as client:
        await client.list_tools()
        assert list(tmp_path.iterdir()) == []
        await client.call_tool("keep")
        modes = {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "briskmcp/stores").iterdir()}
        assert modes == {0o600}


@pytest.mark.parametrize("engine", SERVERS)
async def test_the_server_recovers_when_redis_returns(engine):
    with SERVERS[engine]() as process:
        speaker, listener = MCPServer("s", store=process.url), MCPServer("s", store=process.url)
        async with (
            speaker.running(),
            Client(listener) as client,
            client.listen(resource_subscriptions=["a://b"]) as events,
        ):
            await speaker.notify_resource_updated("a://b")
            assert await anext(events) == ResourceUpdated("a://b")
            process.kill()
            with pytest.raises(MCPError, match="BRISKMCP_STORE"):
                await asyncio.create_task(speaker.notify_resource_updated("a://b"))  # not a repeat, which would wait
            assert (await client.list_tools()).tools == []
            process.start()
            assert await anext(events) == EventsMissed()
            await speaker.notify_resource_updated("a://b")
            while (event := await anext(events)) == EventsMissed():
                pass
            assert event == ResourceUpdated("a://b")


def test_a_wrong_setting_is_named_without_its_secrets(monkeypatch):
    monkeypatch.setenv("BRISKMCP_STORE", "postgres://user:hunter2@host")
    with pytest.raises(ValueError, match="BRISKMCP_STORE") as caught:
        MCPServer()
    assert "hunter2" not in str(caught.value)


@contextlib.asynccontextmanager
async def speaker_and_listener(path):
    speaker, listener = MCPServer("s", store=f"sqlite:///{path}"), MCPServer("s", store=f"sqlite:///{path}")
    async with speaker.running(), Client(listener) as client, client.listen(resource_subscriptions=["a://b"]) as events:
        await speaker.notify_resource_updated("a://b")
        assert await anext(events) == ResourceUpdated("a://b")
        yield speaker, events


async def test_other_replicas_hear_that_an_event_could_not_be_published(tmp_path):
    async with speaker_and_listener(tmp_path / "s.db") as (speaker, events):
        with contextlib.closing(sqlite3.connect(tmp_path / "s.db")) as db:
            db.execute("BEGIN IMMEDIATE")
            with pytest.raises(MCPError, match="BRISKMCP_STORE"):
                await asyncio.create_task(speaker.notify_resource_updated("a://b"))  # not a repeat, which would wait
        assert await anext(events) == EventsMissed()


async def test_old_and_new_workers_meet_again_after_the_file_is_deleted(tmp_path):
    (tmp_path / "store").mkdir()
    async with speaker_and_listener(tmp_path / "store/s.db") as (old, events):
        (tmp_path / "store").rename(tmp_path / "trash")
        assert await anext(events) == EventsMissed()
        new = MCPServer("s", store=f"sqlite:///{tmp_path}/store/s.db")
        async with new.running():
            for speaker in (new, old):
                await speaker.notify_resource_updated("a://b")
                assert await anext(events) == ResourceUpdated("a://b")


@pytest.mark.parametrize("stores", ["sqlite", *SERVERS], indirect=True)
async def test_a_cancellation_is_never_swallowed(stores):
    async def read_until_stopped():
        while not asyncio.current_task().cancelling():
            await stores[0].get("k")

    await stores[0].get("k")
    for turns in range(1, 60):
        reading = asyncio.create_task(read_until_stopped())
        for _ in range(turns):
            await asyncio.sleep(0)
        reading.cancel()
        with pytest.raises(asyncio.CancelledError):
            await reading
