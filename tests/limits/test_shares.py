"""No caller can take all of a limit: Ann is refused, and Bob is served."""

import asyncio
import json
import sys
import threading

from briskmcp import Client, Limits, MCPServer
from tests.limits.rig import answer_to, hungry, refusal
from tests.support.processes import eventually, run
from tests.support.wire import CAN_ELICIT, http_head, message, serving, text_of, tool_call


async def test_unanswered_questions():
    with hungry() as rig:
        post, asked = await rig.connect(), 0
        while "result" in (
            reply := await (await rig.send("ann", tool_call("ask", meta=CAN_ELICIT), post=post)).reply()
        ):
            del post.status
            asked += 1
        assert asked == 7500 and reply["error"]["code"] == -31410 and "max_held_calls" in reply["error"]["message"]
        assert "content" in (await rig.call("bob", "ask", **answer_to(await rig.call("bob", "ask"))))["result"]


async def test_running_calls():
    with hungry("--json-response", max_concurrent_calls=8) as rig:
        for _ in range(6):
            await rig.send("ann", tool_call("wait"))
        await rig.counts("wait", 6)
        assert refusal(await rig.call("ann", "wait")) == (-31503, "max_concurrent_calls")
        assert await rig.count("wait") == 6


async def test_streams():
    listen = message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    with hungry(max_streams=4) as rig:
        statuses = [await (await rig.send(who, listen)).head() for who in ["ann"] * 4 + ["bob"]]
        assert statuses == [200, 200, 200, 503, 200]
        assert refusal(await rig.posts[3].reply()) == (-31503, "max_streams")


async def test_threads_of_calls_that_were_given_up():
    with hungry() as rig:
        for _ in range(45):
            await rig.send("ann", tool_call("block"))
        await rig.counts("block", 30)
        rig.hang_up()
        assert "result" in await asyncio.wait_for(rig.call("bob", "block", {"seconds": 0}), 20)


async def test_threads_of_cancelled_tasks_keep_no_call_waiting():
    with hungry() as rig:
        async with rig.client("ann") as ann, rig.client("bob") as bob:
            tasks = [await ann.start_task("block_as_task") for _ in range(45)]
            await rig.counts("block", 45)
            for task in tasks:
                await ann.cancel_task(task.task_id)
            await asyncio.sleep(0.5)  # the worker hears of it through the store
            for client in (bob, ann):
                assert text_of(await asyncio.wait_for(client.call_tool("block", {"seconds": 0}), 20)) == "done"


async def test_anonymous_callers_are_told_apart_by_address():
    mcp, began = MCPServer(limits=Limits(max_concurrent_calls=4), store="memory://"), []

    @mcp.tool
    async def wait() -> None:
        began.append(1)
        await asyncio.sleep(60)

    async def send(port, source):
        reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(source, 0))
        writer.write(http_head(tool_call("wait")) + json.dumps(tool_call("wait")).encode())
        return reader, writer

    async with serving(mcp) as url:
        port = int(url.split(":")[2].removesuffix("/mcp"))
        first = [await send(port, "127.0.0.2") for _ in range(3)]
        await eventually(lambda: len(began) == 3)
        refused, other = await send(port, "127.0.0.2"), await send(port, "127.0.0.3")
        assert b" 503 " in await refused[0].readline()
        await eventually(lambda: len(began) == 4)
        for _, writer in [*first, refused, other]:
            writer.close()


async def test_the_only_user_may_take_every_thread():
    mcp, running = MCPServer(limits=Limits(threads=8)), threading.Barrier(8, timeout=20)
    mcp.add_tool(running.wait, "meet")
    async with Client(mcp) as client:
        results = await asyncio.gather(*(client.call_tool("meet") for _ in range(8)))
    assert sorted(map(text_of, results)) == list("01234567")


async def test_the_thread_pool_works_after_a_fork():
    program = """
import asyncio, os, signal
from briskmcp import MCPServer
mcp = MCPServer()
mcp.add_tool(os.getpid)
call = lambda: asyncio.run(mcp.call_tool("getpid", {})).content[0].text
call()
if not os.fork():
    signal.alarm(20)
    os._exit(call() != str(os.getpid()))
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    done = await run(sys.executable, "-c", program)
    assert done.returncode == 0, done.stderr


async def test_tasks_that_began_after_a_fork_give_their_threads_back():
    program = """
import asyncio, os, signal
from briskmcp import Client, Limits, MCPServer
mcp = MCPServer(store="memory://", limits=Limits(threads=1))
mcp.add_tool(os.getpid)
@mcp.tool(task=True)
async def first() -> None:
    await mcp.call_tool("getpid", {})
async def main():
    async with Client(mcp) as client:
        await client.call_tool("first")
        await client.call_tool("getpid")
if not os.fork():
    signal.alarm(30)
    asyncio.run(main())
    os._exit(0)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    done = await run(sys.executable, "-c", program)
    assert done.returncode == 0, done.stderr
