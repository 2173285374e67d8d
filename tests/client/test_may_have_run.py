"""An error says truthfully whether the call may have run."""

import asyncio
import sys

import pytest
from pydantic import BaseModel

from briskmcp import Client, Context, MCPError, MCPServer, RateLimit, Service, TransportError, types
from tests.support.processes import eventually, free_port
from tests.support.wire import CAN_ELICIT, headers_for, serving, tool_call

DYING = "import os; from briskmcp import MCPServer; m = MCPServer(); m.add_tool(lambda: os._exit(1), 'die'); m.run()"


class Confirm(BaseModel):
    sure: bool = True


def accept(context, params):
    return types.ElicitResult(action="accept", content={})


def asking_server(**options):
    mcp, mcp_steps = MCPServer(**{"store": "memory://", **options}), []

    @mcp.tool
    async def ask(ctx: Context, seconds: float = 0) -> None:
        await ctx.elicit("Sure?", Confirm)
        mcp_steps.append("answered")
        await asyncio.sleep(seconds)

    @mcp.tool
    async def keep(ctx: Context) -> str:
        return await ctx.create_handle(1)

    @mcp.tool
    async def announce() -> None:
        await mcp.notify_resource_updated("doc://a")

    return mcp, mcp_steps


@pytest.mark.parametrize("target", [lambda: f"http://127.0.0.1:{free_port()}/mcp", lambda: ["no-such-command"]])
async def test_a_server_that_cannot_be_reached_ran_nothing(target):
    with pytest.raises(TransportError) as caught:
        await Client(target()).__aenter__()
    assert caught.value.may_have_run is False


async def test_a_child_that_dies_may_have_run_the_call():
    async with Client([sys.executable, "-c", DYING]) as client:
        with pytest.raises(TransportError) as caught:
            await client.call_tool("die")
    assert caught.value.may_have_run is True


async def test_a_refused_later_round_is_a_call_that_began():
    mcp, _ = asking_server(middleware=[RateLimit(1, per=3600 * 24 * 365)])
    async with serving(mcp) as url, Client(url, elicitation_callback=accept) as client:
        outcomes = [(await asyncio.gather(client.call_tool("ask"), return_exceptions=True))[0] for _ in range(2)]
    assert [(error.status, error.may_have_run) for error in outcomes] == [(429, True), (429, False)]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_so_says_its_code(mode):
    mcp, _ = asking_server(middleware=[RateLimit(1, per=3600 * 24 * 365)])
    async with Client(mcp, mode=mode, elicitation_callback=accept) as client:
        outcomes = [(await asyncio.gather(client.call_tool("ask"), return_exceptions=True))[0] for _ in range(2)]
    assert [error.code for error in outcomes] == [-31410, -31429]


@pytest.mark.parametrize("tool", ["keep", "announce"])
async def test_a_store_that_fails_inside_a_function_is_a_call_that_began(tool):
    mcp, _ = asking_server(store=f"redis://127.0.0.1:{free_port()}")
    async with Client(mcp) as client:
        with pytest.raises(MCPError, match="store.*may have taken effect") as caught:
            await client.call_tool(tool)
    assert caught.value.code == -31410


async def test_a_retry_that_lost_its_connection_may_have_taken_effect(http):
    mcp, steps = asking_server()
    async with serving(mcp) as url:
        body = tool_call("ask", {"seconds": 60}, meta=CAN_ELICIT)
        asked = (await http.post(url, json=body, headers=headers_for(body))).json()["result"]
        answers = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
        body["params"] |= {"requestState": asked["requestState"], "inputResponses": answers}
        first = asyncio.create_task(http.post(url, json=body, headers=headers_for(body)))
        await eventually(lambda: steps)
        first.cancel()
        await eventually(lambda: mcp.worker.calls.used == 0)
        error = (await http.post(url, json=body, headers=headers_for(body))).json()["error"]
    assert error["code"] == -31410 and "may have taken effect" in error["message"] and steps == ["answered"]


async def test_a_proxy_of_a_proxy_conceals_the_command_of_a_child_that_dies(http):
    async with (
        Client([sys.executable, "-c", DYING, "--key=SECRET"]) as remote,
        Client(remote.handler) as middle,
        serving(Service(middle.handler, {"name": "proxy", "version": "1"})) as url,
    ):
        reply = await http.post(url, json=tool_call("die"), headers=headers_for(tool_call("die")))
    assert reply.json()["error"]["code"] == -31410 and "SECRET" not in reply.text
