"""What a caller can get out of a server through tasks, and make it keep."""

import asyncio

import pytest

from briskmcp import Client, Exchange, MCPError, RemoteError, Request
from tests.extensions.test_tasks import DECLARED, build, caller, make, redis_url, valkey_url  # noqa: F401
from tests.support.processes import eventually
from tests.support.wire import text_of


async def final_status(events):
    async with asyncio.timeout(30):
        return await anext(event.params async for event in events if event.params["status"] != "working")


async def test_a_listener_hears_a_task_as_middleware_lets_it_be_polled():
    async def guard(request, exchange, call_next):
        result = await call_next(request, exchange)
        if request.method != "tasks/get":
            return result
        if result["taskId"] == refused.task_id:
            refusals.append(result["status"])
            raise MCPError(-32602, "Not for you")
        return {**result, "result": {"content": []}} if "result" in result else result

    mcp, refusals, heard = build(), [], []
    mcp.middleware.append(guard)
    async with Client(mcp) as client:
        refused, redacted = [await client.start_task("gated") for _ in range(2)]
        async with client.listen(extra={"taskIds": [refused.task_id, redacted.task_id]}) as events:

            async def read():
                async for event in events:
                    heard.append(event.params)

            reading = asyncio.create_task(read())
            mcp.gate.set()
            await eventually(lambda: "completed" in refusals and any("result" in task for task in heard))
            reading.cancel()
    assert {task["taskId"] for task in heard} == {redacted.task_id}
    assert heard[-1]["result"] == {"content": []} and "resultType" not in heard[-1]


async def test_a_status_that_cannot_be_read_now_reaches_its_listener_later(clock):
    async def busy_once(request, exchange, call_next):
        result = await call_next(request, exchange)
        if result.get("status") == "completed" and not refusals:
            refusals.append(request.method)
            raise MCPError(-31429, "Slow down")
        return result

    mcp, refusals = build(), []
    mcp.middleware.append(busy_once)
    async with Client(mcp) as client:
        task = await client.start_task("gated")
        async with client.listen(extra={"taskIds": [task.task_id]}) as events:
            mcp.gate.set()
            await eventually(lambda: refusals)
            await clock.skip(2)
            assert (await final_status(events))["status"] == "completed"
    assert refusals == ["tasks/get"]


async def test_finished_tasks_count_against_a_quota_and_none_is_dropped(make):  # noqa: F811
    mcp = make(max_stored=10_000)
    mcp.add_tool(lambda: "x" * 6000, "large", task=True)
    async with Client(mcp) as client:
        tasks = []
        for _ in range(2):
            tasks.append(await client.start_task("large"))
            await client.wait_task(tasks[-1].task_id)
        with pytest.raises(RemoteError, match="Tasks.max_stored") as refused:
            await client.start_task("where")
        assert refused.value.code == -31429
        assert [len(text_of(await client.wait_task(task.task_id))) for task in tasks] == [6000, 6000]


async def accepted(mcp, exchange, most):
    for count in range(most):
        try:
            await mcp(Request("tools/call", {"name": "where"}, DECLARED), exchange)
        except MCPError as error:
            assert "Tasks.max_stored" in error.message
            return count
    return most


async def test_one_caller_cannot_use_up_the_task_quota_of_another():
    mcp = build(max_stored=200 * 1024)
    async with mcp.running():
        assert [await accepted(mcp, caller(name), 300) for name in ("eve", "ada")] == [200, 200]
        addresses = ["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2", "2001:db8:1::1", ""]
        assert [await accepted(mcp, Exchange(address=a), 300) for a in addresses] == [202, 0, 2, 2, 0, 2, 0]
        many = [await accepted(mcp, Exchange(address=f"198.51.100.{n}"), 300) for n in range(120)]
        assert sum(many) == 200 - 8  # the addresses' allowances are bounded too


async def test_the_task_quota_returns_when_the_tasks_have_expired(clock):
    mcp = build(max_stored=1024, ttl=600)
    async with mcp.running():
        assert await accepted(mcp, Exchange(), 50) < 50
        await clock.skip(500)
        assert await accepted(mcp, Exchange(), 1) == 0
        await clock.skip(100)
        assert await accepted(mcp, Exchange(), 1) == 1
