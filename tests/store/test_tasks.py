"""The contract of the task table, on every engine."""

import asyncio
import time

import pytest

from tests.support.processes import eventually

LONG, BRIEF = 600, 0.05


@pytest.fixture
def tables(stores):
    return [store.tasks(LONG) for store in stores]


async def test_a_task_is_read_by_every_worker_of_its_server_and_no_other(tables):
    first, second, stranger = tables
    await first.create("t", "a", b"new", {"call": b"\x00\xff", "step:é": b""}, 1, LONG)
    assert [await second.read("t"), await second.read("u"), await stranger.read("t")] == [b"new", None, None]
    assert await second.notes("t") == {"call": b"\x00\xff", "step:é": b""}
    assert await second.notes("t", ["step:é", "absent"]) == {"step:é": b""}
    assert [await second.notes("t", []), await stranger.notes("t")] == [{}, {}]
    assert not await stranger.write("t", "a", b"theirs", {}, 1)


async def test_what_is_too_large_is_measured_and_not_read(stores, tables):
    await tables[0].create("t", "a", b"123", {"step:é": b""}, 1, LONG)
    await stores[0].set("t", b"123", LONG)
    for read in (tables[1].read_within, stores[1].get_within):
        assert [await read("t", 3), await read("t", 2), await read("absent", 3)] == [b"123", 3, None]
    assert await tables[1].noted("t", ["step:é", "absent"]) == {"step:é"}


async def test_only_the_holder_writes_and_finishing_is_final(tables):
    first, second, _ = tables
    await first.create("t", "a", b"new", {}, 1, LONG)
    assert not await second.write("t", "b", b"forged", {"step": b"forged"}, 1)
    assert await first.write("t", "a", None, {"step": b"1"}, 1)
    assert [await second.read("t"), await second.notes("t")] == [b"new", {"step": b"1"}]
    assert await first.write("t", "a", b"done", {}, 1, "finish")
    assert not await first.write("t", "a", b"again", {}, 1)
    await second.cancel("t", b"cancelled")
    await second.answer("t", {"late": b"1"})
    assert [await second.read("t"), await second.notes("t"), await second.claim("b", 9)] == [b"done", {}, {}]


async def test_a_lease_that_ran_out_has_one_taker_and_its_old_holder_is_fenced(stores, store_clock):
    old, new = stores[0].tasks(1.5), stores[1].tasks(1.5)
    await old.create("t", "a", b"new", {}, 3, LONG)
    await store_clock.skip(1.6)
    assert await stores[2].tasks(1.5).claim("x", 9) == {}

    async def race():
        claims = await asyncio.gather(*((old, new)[n % 2].claim(f"b{n}", 9) for n in range(10)))
        return any(claims) and claims

    claims = await store_clock.until(race, step=0.1)
    assert [claim for claim in claims if claim] == [{"t": 3}]
    assert await old.renew({"t": "a"}) == ["t"]
    assert not await old.write("t", "a", b"stale", {"step": b"stale"}, 1, "finish")
    assert await new.write("t", f"b{claims.index({'t': 3})}", b"fresh", {}, 4, "finish")
    assert await old.read("t") == b"fresh"


async def test_a_holder_that_attends_keeps_a_lease_that_ran_out_but_not_for_ever(stores, store_clock):
    holder, other = stores[0].tasks(0.1), stores[1].tasks(0.1)
    await holder.attend()
    await holder.create("t", holder.new_holder(), b"new", {}, 1, LONG)
    began = time.monotonic()
    assert await store_clock.until(lambda: other.claim("b", 9), step=0.02) == {"t": 1}
    assert time.monotonic() - began > 15 * 0.1
    holder.leave()


async def test_a_worker_takes_up_a_task_that_it_was_given_without_hearing_of_it(stores, store_clock):
    table = stores[0].tasks(2)
    await table.attend()
    for name in ("known", "unheard of"):
        await table.create(name, table.new_holder(), b"new", {}, 0, LONG)
    assert await store_clock.until(lambda: table.claim("b", 9, besides=["known"]), step=0.1) == {"unheard of": 0}
    table.leave()


async def test_a_late_holder_keeps_a_lease_that_nobody_took(stores, tables, store_clock):
    await stores[0].tasks(BRIEF).create("t", "a", b"new", {}, 1, LONG)
    await store_clock.skip(2 * BRIEF)
    assert await tables[0].renew({"t": "a", "unknown": "a"}) == ["unknown"]
    assert await tables[1].claim("b", 9) == {}


async def test_released_tasks_are_claimed_oldest_first_or_by_name(tables):
    first, second, _ = tables
    for name in "zyxw":
        await first.create(name, "a", b"new", {}, 1, LONG)
    assert await second.claim("b", 9) == {}
    for name in "wxyz":
        assert await first.write(name, "a", None, {}, 0, "release")
    assert not await first.write("w", "a", b"after", {}, 0)
    assert await second.claim("b", 1, ["x", "unknown"]) == {"x": 0}
    assert list(await second.claim("b", 2)) == ["z", "y"]
    assert list(await second.claim("b", 2)) == ["w"]


async def test_the_first_answer_stays_and_cancelling_ends_the_lease(tables):
    first, second, _ = tables
    await first.create("t", "a", b"new", {}, 1, LONG)
    await second.answer("t", {"one": b"yes"})
    await second.answer("t", {"one": b"no", "two": b"no"})
    assert await first.notes("t") == {"one": b"yes", "two": b"no"}
    await second.cancel("t", b"cancelled")
    assert not await first.write("t", "a", b"done", {}, 1, "finish")
    assert [await first.read("t"), await first.renew({"t": "a"})] == [b"cancelled", ["t"]]


async def test_an_expired_task_is_gone_whether_it_finished_or_not(stores, store_clock):
    table = stores[0].tasks(BRIEF)
    for name in ("finished", "unfinished"):
        await table.create(name, "a", b"new", {"call": b"1"}, 1, 0.5)
    await table.write("finished", "a", b"done", {}, 1, "finish")
    await store_clock.skip(0.6)
    assert [await table.read("finished"), await table.read("unfinished")] == [None, None]
    assert [await table.claim("b", 9), await table.notes("unfinished")] == [{}, {}]
    assert await table.renew({"unfinished": "a"}) == ["unfinished"]


async def test_changes_are_announced_in_order(stores, tables):
    heard = []
    await stores[1].subscribe("tasks", heard.append)
    await tables[0].create("t", "a", b"new", {}, 1, LONG)
    await tables[0].write("t", "a", None, {"step": b"1"}, 1)
    await tables[0].write("t", "a", b"asking", {}, 1)
    await tables[0].answer("t", {"one": b"yes"})
    await tables[0].cancel("t", b"cancelled")
    await eventually(lambda: len(heard) == 3)
    assert heard == [b"ht", b"ct", b"ct"]
