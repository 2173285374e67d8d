"""The client for programs with no event loop."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from briskmcp import BlockingClient, ConnectionClosedError, Context, MCPServer, TransportError, types
from briskmcp.extensions.tasks import TasksClient


def shop():
    return MCPServer("shop", version="2", instructions="Buy.", store="memory://")


def test_it_describes_its_server():
    with BlockingClient(shop()) as client:
        assert (client.name, client.address, client.server_info.version) == ("shop", "shop", "2")
        assert (client.protocol_version, client.instructions, client.left_out) == ("2026-07-28", "Buy.", ())
        assert client.server_capabilities.tools is not None
        assert isinstance(client.extension(TasksClient), TasksClient)


def test_it_works_only_while_it_is_open_and_opens_only_once():
    client = BlockingClient(shop())
    with pytest.raises(RuntimeError, match="inside its `with` block"):
        client.list_tools()
    with client, pytest.raises(RuntimeError, match="already open"):
        client.open()
    client.close()


def test_one_that_cannot_connect_leaves_no_thread(tmp_path):
    with pytest.raises(TransportError):
        BlockingClient([tmp_path / "absent"]).open()
    assert "briskmcp-client" not in [thread.name for thread in threading.enumerate()]


def test_a_call_from_its_own_callback_is_refused_and_does_not_hang():
    mcp = shop()

    @mcp.tool
    async def ask(ctx: Context) -> str:
        return (await ctx.elicit("Sure?", {"type": "object", "properties": {}})).action

    async def answer(context, params):
        with pytest.raises(RuntimeError, match="not from its own callbacks"):
            client.list_tools()
        return types.ElicitResult(action="decline")

    with BlockingClient(mcp, elicitation_callback=answer) as client:
        assert client.call_tool("ask").content[0].text == "decline"


def test_closing_it_fails_another_threads_call():
    mcp, began = shop(), threading.Event()

    @mcp.tool
    async def wait():
        began.set()
        await asyncio.sleep(60)

    with ThreadPoolExecutor() as pool:
        with BlockingClient(mcp) as client:
            call = pool.submit(client.call_tool, "wait")
            assert began.wait(30)
        assert isinstance(call.exception(30), ConnectionClosedError)
