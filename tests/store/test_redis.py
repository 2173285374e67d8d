"""What Redis and its operators do to a store."""

import asyncio
import contextlib
import os
import sys
import time
import traceback
from urllib.parse import quote

import pytest
import redis

from briskmcp import MCPError, MCPServer
from briskmcp.store import open_store
from tests.support.processes import eventually, redis_server, run


@pytest.fixture
def server(tmp_path):
    with redis_server("--dir", tmp_path) as process, redis.from_url(process.url) as process.admin:
        yield process


def opened(url):
    store = open_store(url, "s")
    store.aclose = store.close
    return contextlib.aclosing(store)


def user(server, rules):
    server.admin.execute_command("ACL", "SETUSER", "app", "on", ">word", "~*", *rules.split())
    return f"redis://app:word@127.0.0.1:{server.port}"


@contextlib.asynccontextmanager
async def address_of(primary):
    """An address that leads new connections to `primary[0]`, as a managed service's name does."""

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def connect(reader, writer):
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", primary[0].port)
        await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer))

    with contextlib.closing(await asyncio.start_server(connect, "127.0.0.1", 0)) as proxy:
        yield f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"


async def test_every_user_follows_a_switchover_that_leaves_its_connections_open(server, tmp_path):
    primary, heard = [server], []
    (tmp_path / "successor").mkdir()  # replication writes a snapshot, which the next Redis in that folder would load
    with redis_server("--dir", tmp_path / "successor") as successor:
        async with address_of(primary) as url, opened(url) as writer, opened(url) as speaker, opened(url) as listener:
            await listener.subscribe("news", heard.append)
            await writer.set("k", b"before", 60)
            await speaker.publish("news", b"before")
            primary[0] = successor
            server.admin.replicaof("127.0.0.1", successor.port)
            assert sorted(await asyncio.gather(*(writer.increment("n", 60) for _ in range(9)))) == list(range(1, 10))
            await eventually(lambda: heard.count(None) == 2)
            await speaker.publish("news", b"after")
            await eventually(lambda: heard == [b"before", None, None, b"after"])


async def test_a_user_with_no_channel_rights_is_told_why_and_tries_again_slowly(server, caplog):
    async with opened(user(server, "+@all resetchannels")) as store:
        heard, before, began = [], server.admin.info()["total_connections_received"], time.monotonic()
        for _ in range(3):
            with pytest.raises(MCPError, match="BRISKMCP_STORE"):
                await store.subscribe("news", heard.append)
        assert server.admin.info()["total_connections_received"] - before < 5 + 2 * (time.monotonic() - began)
        assert "channel 'news'" in caplog.text and "permissions" in caplog.text
        user(server, "allchannels")
        await store.subscribe("news", heard.append)
        await store.publish("news", b"allowed")
        await eventually(lambda: heard == [b"allowed"])


async def test_a_channel_that_is_cut_off_leaves_no_gap_in_another(server):
    async with opened(server.url) as store:
        quiet, flooded = [], []
        await store.subscribe("quiet", quiet.append)
        await store.subscribe("flooded", flooded.append)
        server.admin.publish("briskmcp:s:0:flooded", bytes(40_000_000))
        await eventually(lambda: flooded == [None, None])
        await store.publish("quiet", b"still here")
        await eventually(lambda: b"still here" in quiet)
        assert quiet == [b"still here"]


async def test_messages_too_large_for_a_subscription_arrive_in_order(server):
    async with opened(server.url) as speaker, opened(server.url) as listener:
        heard, sent = [], [b"first", bytes(34_000_000), b"between", os.urandom(300_000), b"last"]
        await listener.subscribe("news", heard.append)
        for message in sent:
            await speaker.publish("news", message)
        await eventually(lambda: len(heard) == len(sent))
        assert list(map(hash, heard)) == list(map(hash, sent))


async def test_a_subscriber_of_the_first_release_gets_a_large_message_as_it_is(server):
    async with opened(server.url) as store:
        heard, message = [], os.urandom(300_000)
        await store.subscribe("news", heard.append)
        with server.admin.pubsub() as older:
            older.subscribe("briskmcp:s:0:news")
            assert older.get_message(timeout=20)["type"] == "subscribe"
            await store.publish("news", message)
            assert older.get_message(timeout=20)["data"] == message
        await eventually(lambda: heard == [message])


@pytest.mark.parametrize("mark", ["/", "@", "#", "?", "%", "[", ":", "?a=", "/@#?%"])
async def test_a_password_works_escaped_or_not_and_is_never_shown(server, caplog, mark):
    password = f"sesame{mark}street"
    server.admin.config_set("requirepass", password)
    for written in (password, quote(password, safe="")):
        async with opened(f"redis://:{written}@127.0.0.1:{server.port}/1?client_name=a@b") as store:
            assert await store.swap(written + str(written is password), None, b"", 60)
    async with opened(f"redis://:{password}-wrong@127.0.0.1:{server.port}") as store:
        with pytest.raises(MCPError) as failed:
            await store.get("k")
    shown = caplog.text + "".join(traceback.format_exception(failed.value))
    assert f"127.0.0.1:{server.port}" in shown and "sesame" not in shown and "street" not in shown


@pytest.mark.parametrize("rest", ["user:sesame", ":sesame@127.0.0.1:port", "127.0.0.1?password=a&sesame=b"])
def test_a_url_that_cannot_be_read_is_refused_at_once_without_its_password(rest):
    with pytest.raises(ValueError, match="BRISKMCP_STORE") as refused:
        MCPServer(store=f"redis://{rest}")
    assert "sesame" not in str(refused.value) and refused.value.__context__ is None


async def test_a_script_may_notify_from_one_event_loop_after_another(server):
    script = f"""
import asyncio, gc, briskmcp
mcp = briskmcp.MCPServer("s", store={server.url!r})
for _ in range(3):
    asyncio.run(mcp.notify_resource_updated("a://b"))
    gc.collect()
"""
    done = await run(sys.executable, "-W", "error::ResourceWarning", "-c", script)
    assert (done.returncode, done.stderr) == (0, "")
    assert server.admin.info("commandstats")["cmdstat_publish"]["calls"] == 3


@pytest.mark.parametrize("rules", ["+@all", "+@all -time"])
async def test_the_time_is_that_of_redis_and_goes_on_without_it(server, monkeypatch, rules):
    true_time = time.time
    async with opened(user(server, rules)) as store:
        for ahead in (3600, -3600):
            monkeypatch.setattr(time, "time", lambda ahead=ahead: true_time() + ahead)
            assert abs(await store.now() - true_time()) < 5
        server.kill()
        assert abs(await store.now() - true_time()) < 5


async def test_a_loop_that_is_held_up_does_not_take_redis_for_dead(server):
    async with opened(server.url) as store:
        await store.set("k", b"v", 60)
        server.admin.client_pause(200)
        asyncio.get_running_loop().call_later(0.05, time.sleep, 5.2)
        assert await store.get("k") == b"v"
