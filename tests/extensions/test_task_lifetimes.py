"""What a task shares with its server, and where its function lives and ends."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from briskmcp import Client, Context, Limits, RemoteError
from tests.extensions.test_tasks import NAME, answering, build, reaches
from tests.support.processes import eventually, redis_server
from tests.support.wire import text_of


def with_later(mcp):
    @mcp.tool(task="later")
    async def later(ctx: Context, ask_first: bool = False) -> str:
        try:
            if ask_first:
                await ctx.elicit("Before?", NAME)
            await ctx.become_task()
            await ctx.elicit("After?", NAME)
        finally:
            mcp.events.append("left later")
        return str(ctx.task_id)

    return mcp


async def test_a_call_whose_answer_reached_another_replica_becomes_a_task_where_it_is_held(tmp_path):
    holder, other = (with_later(build(f"sqlite:///{tmp_path}/store.db")) for _ in range(2))

    async def balancer(request, exchange):
        first_round = request.method == "tools/call" and "requestState" not in request.params
        return await (holder if first_round else other)(request, exchange)

    async with holder.running(), other.running(), Client(balancer, elicitation_callback=answering([])) as client:
        answered, cancelled = [await client.start_task("later", {"ask_first": True}) for _ in range(2)]
        await reaches(client, cancelled, "input_required")
        await client.cancel_task(cancelled.task_id)
        await eventually(lambda: holder.events == ["left later"])
        assert text_of(await client.wait_task(answered.task_id)) == answered.task_id


async def test_a_call_that_became_a_task_outlasts_the_input_timeout_in_the_queue_and_at_a_question(clock):
    mcp = with_later(build(limits=Limits(input_timeout=60), max_running=1))
    async with Client(mcp, elicitation_callback=answering([])) as client:
        await client.start_task("gated")
        task = await client.start_task("later")
        await clock.skip(120)
        mcp.gate.set()
        await reaches(client, task, "input_required")
        await clock.skip(120)
        assert text_of(await client.wait_task(task.task_id)) == task.task_id


async def test_a_function_that_has_begun_ends_when_its_task_is_refused_or_cancelled_in_the_queue():
    mcp = with_later(build(max_running=1, max_queued=1))
    async with Client(mcp) as client:
        await client.start_task("gated")
        queued = await client.start_task("later")
        with pytest.raises(RemoteError, match="interrupted.*max_queued"):
            await client.start_task("later")
        await client.cancel_task(queued.task_id)
        await eventually(lambda: mcp.events.count("left later") == 2)


async def test_running_tasks_leave_calls_and_threads_for_other_requests():
    mcp, gate = build(limits=Limits(max_concurrent_calls=2, threads=1)), threading.Event()
    mcp.add_tool(lambda: gate.wait(60), "long", task=True)
    mcp.add_tool(lambda: gate.set(), "open")
    async with Client(mcp, total_timeout_seconds=30) as client:
        tasks = [await client.start_task("long") for _ in range(3)]
        await client.call_tool("open")
        assert [text_of(await client.wait_task(task.task_id)) for task in tasks] == ["true"] * 3


async def test_a_graceful_stop_lets_every_running_step_finish(tmp_path):
    mcp, gates = build(f"sqlite:///{tmp_path}/store.db"), [asyncio.Event(), asyncio.Event()]

    async def send(number: int) -> None:
        mcp.events.append(number)
        await gates[number].wait()

    @mcp.tool(task=True, replay=True)
    async def both(ctx: Context) -> None:
        async def first():
            await ctx.step("send", send, 0)
            gates[1].set()

        await asyncio.gather(first(), ctx.step("send", send, 1))
        mcp.events.append("end")

    async with Client(mcp) as client:
        task = await client.start_task("both")
        await eventually(lambda: len(mcp.events) == 2)
        asyncio.get_running_loop().call_soon(gates[0].set)
        await mcp.worker.drain(60)
    assert mcp.events == [0, 1]
    assert gates[1].is_set()
    successor = build(mcp.worker.store_url)
    successor.add_tool(both, task=True, replay=True)
    async with Client(successor) as client:
        await client.wait_task(task.task_id)
    assert mcp.events == [0, 1, "end"]


async def test_an_answer_counts_that_comes_while_a_resumed_task_has_yet_to_reach_its_question(tmp_path):
    def replica():
        mcp = build(f"sqlite:///{tmp_path}/store.db")

        @mcp.tool(task=True, replay=True)
        async def two(ctx: Context) -> str:
            await ctx.elicit("First?", NAME)
            mcp.events.append("between")
            await mcp.gate.wait()
            return (await ctx.elicit("Last?", NAME)).data["name"]

        return mcp

    async def answer(client, keys):
        responses = {key: {"action": "accept", "content": {"name": "Ada"}} for key in keys}
        await client.request("tasks/update", {"taskId": task.task_id, "inputResponses": responses})

    first, second = replica(), replica()
    first.gate.set()
    async with Client(first, elicitation_callback=answering([])) as client:
        task = await client.start_task("two")
        await answer(client, (await reaches(client, task, "input_required")).input_requests)
        last = (await reaches(client, task, "input_required")).input_requests
    async with Client(second) as client:
        await eventually(lambda: second.events)
        await answer(client, last)
        second.gate.set()
        await reaches(client, task, "completed")


async def test_a_question_that_comes_up_while_the_store_is_down_waits_for_it(tmp_path):
    with redis_server("--appendonly", "yes", "--appendfsync", "always", "--dir", tmp_path) as redis:
        mcp = build(redis.url)

        async def ask(ctx: Context) -> str:
            await mcp.gate.wait()
            return (await ctx.elicit("Name?", NAME)).data["name"]

        mcp.add_tool(ask, "ask_held", task=True)
        mcp.add_tool(ask, "ask_replayed", task=True, replay=True)
        async with Client(mcp, elicitation_callback=answering([])) as client:
            tasks = [await client.start_task(tool) for tool in ("ask_held", "ask_replayed")]
            redis.kill()
            mcp.gate.set()
            await asyncio.sleep(0.3)
            await asyncio.to_thread(redis.start)
            assert [text_of(await client.wait_task(task.task_id)) for task in tasks] == ["Name", "Name"]


async def test_a_task_is_not_replayed_by_a_server_whose_tool_no_longer_allows_it(tmp_path):
    first, second = (build(f"sqlite:///{tmp_path}/store.db") for _ in range(2))

    async def charge() -> None:
        first.events.append("charged")
        await first.gate.wait()

    first.add_tool(charge, task=True, replay=True)
    second.add_tool(charge, task=True)
    async with Client(first) as client:
        task = await client.start_task("charge")
        await eventually(lambda: first.events)
    async with Client(second) as client:
        with pytest.raises(RemoteError, match="restarted with a changed tool"):
            await client.wait_task(task.task_id)
    assert first.events == ["charged"]


async def test_a_task_whose_lease_was_taken_during_a_step_takes_no_further_step(tmp_path):
    mcp = build(f"sqlite:///{tmp_path}/store.db", lease=600)  # no renewal finds it out first

    async def first() -> None:
        mcp.events.append("first")
        await mcp.gate.wait()

    @mcp.tool(task=True, replay=True)
    async def two_steps(ctx: Context) -> None:
        try:
            await ctx.step("first", first)
            await ctx.step("second", mcp.events.append, "second")
        finally:
            mcp.events.append("left")

    async with Client(mcp) as client:
        task = await client.start_task("two_steps")
        await eventually(lambda: mcp.events)
        with contextlib.closing(sqlite3.connect(tmp_path / "store.db", timeout=30)) as db, db:
            db.execute("UPDATE task_leases SET holder = 'another worker'")
        mcp.gate.set()
        await eventually(lambda: "left" in mcp.events)
        assert (mcp.events, (await client.get_task(task.task_id)).status) == (["first", "left"], "working")
