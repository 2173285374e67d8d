"""Plain functions on the pool's threads."""

import asyncio
import threading

from briskmcp import Client, Limits, MCPServer


async def test_a_quick_function_waits_behind_no_blocked_one():
    mcp, release = MCPServer(store="memory://"), threading.Event()
    mcp.add_tool(lambda blocks: not blocks or release.wait(60), "work")
    async with Client(mcp) as client:
        calls = [asyncio.ensure_future(client.call_tool("work", {"blocks": n % 3 == 1})) for n in range(60)]
        await asyncio.wait_for(asyncio.gather(*calls[::3], *calls[2::3]), 30)
        assert not any(call.done() for call in calls[1::3])
        release.set()
        assert {result.content[0].text for result in await asyncio.gather(*calls)} == {"true"}


def test_a_function_that_outlives_its_loop_hands_its_thread_to_the_next_loop():
    mcp, began, release = MCPServer(limits=Limits(threads=1)), threading.Event(), threading.Event()
    mcp.add_tool(lambda: began.set() or release.wait(60), "stuck")
    mcp.add_tool(lambda: "done", "quick")

    async def give_up():
        call = asyncio.ensure_future(mcp.call_tool("stuck", {}))
        await asyncio.to_thread(began.wait, 30)
        call.cancel()

    async def go_on():
        threading.Timer(0.1, release.set).start()
        async with asyncio.timeout(20) as deadline:
            result = await mcp.call_tool("quick", {})
        return result.content[0].text, deadline.expired()

    asyncio.run(give_up())
    assert asyncio.run(go_on(), debug=True) == ("done", False)


async def test_a_call_fails_and_does_not_hang_while_the_system_has_no_thread_to_give(monkeypatch):
    mcp, release = MCPServer(store="memory://", limits=Limits(threads=500)), threading.Event()
    mcp.add_tool(lambda: release.wait(60), "work")

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    async with Client(mcp) as client:
        await client.list_tools()
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            # More than the threads that earlier tests have left idle.
            calls = [asyncio.ensure_future(client.call_tool("work")) for _ in range(300)]
            done, _ = await asyncio.wait(calls, timeout=30, return_when=asyncio.FIRST_COMPLETED)
            assert done and all(call.result().is_error for call in done)
        release.set()
        await asyncio.wait_for(asyncio.gather(*calls), 30)
        assert not (await client.call_tool("work")).is_error
