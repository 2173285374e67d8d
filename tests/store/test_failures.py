"""What goes wrong for one user of a store stays with that one."""

import asyncio
import os
import signal

import pytest

from briskmcp.store import StoreError, open_store
from briskmcp.store.channel import Channel
from briskmcp.store.quota import Quota
from tests.support.processes import eventually, redis_server


async def test_a_subscriber_that_raises_costs_no_other_its_messages(stores, caplog):
    heard = []
    await stores[0].subscribe("news", lambda message: 1 / 0)
    await stores[0].subscribe("news", heard.append)
    for message in (b"1", b"2"):
        await stores[1].publish("news", message)
    await eventually(lambda: heard == [b"1", b"2"])
    assert "ZeroDivisionError" in caplog.text


async def test_a_message_of_an_unknown_format_is_heard_as_a_gap_and_the_next_is_read(stores, caplog):
    channel, heard = Channel.of("numbers", list[int]), []
    await channel.subscribe(stores[0], heard.append)
    await stores[1].publish("numbers", b'{"from": "a later release"}')
    await channel.publish(stores[1], [1, 2])
    await eventually(lambda: heard == [None, [1, 2]])
    assert "this release cannot read" in caplog.text


@pytest.mark.parametrize("stores", ["memory", "sqlite"], indirect=True)
async def test_a_write_that_fails_halfway_is_undone_and_those_in_its_transaction_are_kept(stores):
    store, table = stores[0], stores[0].tasks(600)
    half_done = table.create("t", "a", b"new", {"call": object()}, 1, 600)  # its last statement fails
    outcomes = await asyncio.gather(
        store.set("before", b"1", 60), half_done, store.set("after", b"2", 60), return_exceptions=True
    )
    assert [outcome is None for outcome in outcomes] == [True, False, True]
    assert [await store.get("before"), await table.read("t"), await store.get("after")] == [b"1", None, b"2"]


async def test_all_who_take_from_a_quota_together_hear_that_the_store_is_unavailable(tmp_path):
    (tmp_path / "store.db").write_text("This is no database. " * 100)
    store = open_store(f"sqlite:///{tmp_path}/store.db", "s")
    quota = Quota(store, 10, 600, "Full")
    outcomes = await asyncio.gather(*(quota.take("q", "ann", "", 1) for _ in range(3)), return_exceptions=True)
    await store.close()
    assert [type(outcome) for outcome in outcomes] == [StoreError] * 3


async def test_a_listener_misses_nothing_silently_when_a_new_file_gets_the_deleted_ones_inode(tmp_path):
    store, heard = open_store(f"sqlite:///{tmp_path}/s.db", "s"), []
    await store.subscribe("news", heard.append)
    await store.publish("news", b"before")
    await eventually(lambda: heard)
    for file in list(tmp_path.iterdir()):
        file.unlink()
    await store.publish("news", b"after")
    await eventually(lambda: None in heard and heard[-1] == b"after")
    await store.close()


async def test_a_listener_outlasts_a_file_that_is_replaced_by_junk_for_a_while(tmp_path):
    (folder := tmp_path / "store").mkdir()
    store, heard = open_store(f"sqlite:///{folder}/s.db", "s"), []
    await store.subscribe("news", heard.append)
    (junk := tmp_path / "junk").mkdir()
    (junk / "s.db").write_text("This is no database. " * 100)
    (link := tmp_path / "link").symlink_to(junk / "s.db")
    link.replace(folder / "s.db")
    for name in ("s.db-wal", "s.db-shm"):
        (folder / name).unlink(missing_ok=True)
    with pytest.raises(StoreError):
        await store.get("k")
    (folder / "s.db").unlink()
    await eventually(lambda: None in heard)
    await store.publish("news", b"after")
    await eventually(lambda: heard[-1] == b"after")
    await store.close()


async def test_a_listener_hears_of_a_gap_when_redis_goes_silent_and_listens_again_when_it_wakes(clock):
    with redis_server() as server:
        store, heard = open_store(server.url, "s"), []
        await store.subscribe("news", heard.append)
        os.kill(server.popen.pid, signal.SIGSTOP)
        await clock.until(lambda: heard == [None], step=0.5)
        os.kill(server.popen.pid, signal.SIGCONT)
        await eventually(lambda: heard == [None, None])
        await store.publish("news", b"after")
        await eventually(lambda: heard == [None, None, b"after"])
        await store.close()
