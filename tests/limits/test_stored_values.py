"""What is read from the store for a caller counts as that caller's memory, on every engine."""

import asyncio
import json

import pytest

from briskmcp import Client, MCPError, MCPServer, Tasks
from briskmcp.types import ElicitResult
from tests.limits.rig import HUNGRY, LARGE, hungry, refusal, watching
from tests.support.processes import eventually, served
from tests.support.wire import message, text_of

DECLARED = {"io.modelcontextprotocol/clientCapabilities": {"extensions": {Tasks.identifier: {}}}}
CROWD = 67


def on(store, **limits):
    return watching(served(HUNGRY, env={"STORE": store, "LIMITS": json.dumps(limits)}))


def about(method, task_id, **params):
    return message(method, {"taskId": task_id, **params}, meta=DECLARED)


async def at_once(rig, body, count=CROWD):
    posts = [await rig.connect() for _ in range(count)]
    return [await rig.send("ann", body, post=post) for post in posts]


async def finished(client, size):
    task = await client.start_task("produce_as_task", {"size": size})
    await client.wait_task(task.task_id)
    return task.task_id


async def test_polls_of_a_large_result_are_refused_past_the_callers_share_and_a_poller_waits_that_out(shared_store):
    with on(shared_store) as rig:
        async with rig.client("ann") as ann:
            task_id, small = await finished(ann, LARGE), await finished(ann, 1)
            posts = await at_once(rig, about("tasks/get", task_id))
            assert {await post.head() for post in posts} == {200, 503}
            refused = next(post for post in posts if post.status == 503)
            assert refusal(await refused.reply()) == (-31503, "max_buffered_bytes")
            waiting = asyncio.create_task(ann.wait_task(task_id))
            assert (await ann.get_task(small)).status == "completed"
            await ann.cancel_task(task_id)
            assert await rig.serves_a_large_message("bob")
            rig.hang_up()
            assert len(text_of(await waiting)) == LARGE


async def test_requests_that_only_look_a_large_task_up_take_turns(shared_store):
    with on(shared_store) as rig:
        async with rig.client("ann") as ann:
            task_id = await finished(ann, LARGE)
            listen = message("subscriptions/listen", {"notifications": {"taskIds": [task_id]}}, meta=DECLARED)
            posts = await at_once(rig, listen, 14)
            params = {"taskId": task_id, "inputResponses": {}}
            await asyncio.gather(*(ann.request(method, params) for method in ["tasks/cancel", "tasks/update"] * 14))
            assert {await post.head() for post in posts} == {200}


async def test_a_task_with_a_large_question_is_answered_or_cancelled(shared_store):
    with on(shared_store) as rig:
        async with rig.client("ann", elicitation_callback=lambda *_: ElicitResult(action="decline")) as ann:
            answered, cancelled = [(await ann.start_task("ask_at_length", {"size": 10**5})).task_id for _ in range(2)]

            async def asks():
                return (await ann.get_task(cancelled)).input_requests

            await eventually(asks)
            await ann.cancel_task(cancelled)
            assert (await ann.get_task(cancelled)).status == "cancelled"
            assert text_of(await ann.wait_task(answered)) == "decline"


async def test_calls_that_read_a_large_handle_are_interrupted_past_the_callers_share(shared_store):
    with on(shared_store) as rig:
        async with rig.client("ann") as ann:
            arguments = {"handle": text_of(await ann.call_tool("keep", {"size": LARGE})), "seconds": 120}
            calls = [asyncio.create_task(ann.call_tool("read_kept", arguments)) for _ in range(CROWD)]
            await rig.counts("read_kept", CROWD)
            with pytest.raises(MCPError, match="max_buffered_bytes") as refused:
                await next(asyncio.as_completed(calls))
            assert refused.value.code == -31410
            assert await rig.serves_a_large_message("bob")
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)


async def test_a_call_may_read_a_handle_any_number_of_times():
    with hungry(max_message_size=2**20, max_buffered_bytes=2**23) as rig:
        async with rig.client("ann") as ann:
            handle = text_of(await ann.call_tool("keep", {"size": 500_000}))
            assert text_of(await ann.call_tool("read_kept", {"handle": handle, "times": 40})) == "500000"


async def test_a_poll_whose_reply_was_dropped_is_sent_again():
    drops = [MCPError(-31410, "The request ran, but its result was dropped")]

    async def drop_once(request, exchange, call_next):
        if request.method == "tasks/get" and drops:
            raise drops.pop()
        return await call_next(request, exchange)

    server = MCPServer("dropping", store="memory://", middleware=[drop_once])
    server.add_tool(lambda: "done", "work", task=True)
    async with Client(server) as client:
        assert text_of(await client.call_tool("work")) == "done"
    assert not drops
