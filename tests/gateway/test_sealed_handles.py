"""Upstreams see one principal, so the gateway keeps its callers apart."""

import asyncio
import json
import sys
from unittest.mock import AsyncMock

import pytest

from briskmcp import Client, Context, Gateway, MCPError, MCPServer
from briskmcp.protocol.errors import INTERRUPTED
from briskmcp.service.relay.relay import Relay
from tests.gateway.rig import KITCHEN, TOKENS, retry_of, rig, write_config
from tests.support.kitchen import ANSWERS
from tests.support.programs import ROOT
from tests.support.wire import CAN_ELICIT, serving, text_of, tool_call


async def test_request_state_is_its_callers_alone_and_reaches_a_child_through_any_replica(tmp_path, http, shared_store):
    settings, body = (
        {"auth": TOKENS, "store": shared_store},
        tool_call("k__confirm", {"name": "a", "rounds": 2}, meta=CAN_ELICIT),
    )
    async with rig(tmp_path, {"k": KITCHEN}, **settings) as one, rig(tmp_path, {"k": KITCHEN}, **settings) as two:
        retry = retry_of(body, (await one.post(http, body, "ann")).json()["result"])
        assert "another caller" in (await one.post(http, retry, "bob")).json()["error"]["message"]
        retry = retry_of(body, (await two.post(http, retry, "ann")).json()["result"])
        assert (await two.post(http, retry, "ann")).json()["result"]["content"][0]["text"] == "blue"


@pytest.mark.parametrize(("below", "name"), [("", "t__wait"), ("/t", "wait")])
async def test_a_task_is_its_callers_alone(tmp_path, below, name):
    server, go = MCPServer("tasks", store="memory://"), asyncio.Event()

    @server.tool(task=True)
    async def wait(ctx: Context) -> str:
        await go.wait()
        return "done"

    async with (
        rig(tmp_path, {"t": server}, auth=TOKENS) as r,
        r.client("ann", below) as ann,
        r.client("bob", below) as bob,
    ):
        task_id = (await ann.start_task(name)).task_id
        for attempt in (bob.get_task, bob.cancel_task):
            with pytest.raises(MCPError, match="not yours"):
                await attempt(task_id)
        async with (
            bob.listen(extra={"taskIds": [task_id]}) as others,
            ann.listen(extra={"taskIds": [task_id]}) as events,
        ):
            go.set()
            async for event in events:
                assert event.params["taskId"] == task_id
                if event.params["status"] == "completed":
                    break
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(others), 0.2)
        assert text_of(await ann.wait_task(task_id)) == "done"


async def test_a_childs_task_is_followed_from_another_replica_even_after_a_silence(tmp_path, monkeypatch):
    child = {"command": sys.executable, "args": [str(ROOT / "tests/servers/tasks.py")]}
    child["env"] = {"EFFECTS": str(tmp_path / "effects"), "BRISKMCP_STORE": "memory://"}
    settings = {"auth": TOKENS, "store": f"sqlite:///{tmp_path}/store.db"}
    async with (
        rig(tmp_path, {"t": child}, **settings) as one,
        rig(tmp_path, {"t": child}, **settings) as two,
        one.client("ann") as first,
        two.client("ann") as second,
    ):
        task = await first.start_task("t__add", {"a": 1, "b": 2})
        with monkeypatch.context() as patch, pytest.raises(MCPError):
            patch.setattr(Relay, "forward", AsyncMock(side_effect=MCPError(INTERRUPTED, "silence")))
            await second.get_task(task.task_id)
        assert text_of(await second.wait_task(task.task_id)) == "3"


async def test_each_caller_gets_the_log_of_a_child_that_says_whose_it_is(tmp_path):
    logs = {"ann": [], "bob": []}
    async with rig(tmp_path, {"k": KITCHEN}, auth=TOKENS) as r:
        for who, heard in logs.items():
            async with r.client(who, logging_callback=heard.append, **ANSWERS) as client:
                await client.call_tool("k__steps", {"count": 1})
    assert [len(heard) for heard in logs.values()] == [2, 2]


async def test_each_caller_gets_the_log_of_their_own_session_over_http_sse(tmp_path):
    server, heard = MCPServer("logs", store="memory://"), {"ann": [], "bob": []}

    @server.tool
    async def speak(ctx: Context) -> str:
        await ctx.info("Working")
        await asyncio.sleep(0.2)
        return "done"

    async with serving(server.sse_app()) as url:
        entry = {"type": "sse", "url": url.removesuffix("/mcp") + "/sse"}
        async with rig(tmp_path, {"s": entry}, auth=TOKENS) as r:
            for who, logs in heard.items():
                async with r.client(who, logging_callback=logs.append) as client:
                    await client.call_tool("s__speak")
    assert [len(logs) for logs in heard.values()] == [1, 1]


async def test_a_listener_gets_a_tasks_result_through_the_gateways_middleware(tmp_path):
    server, go = MCPServer("tasks", store="memory://"), asyncio.Event()

    @server.tool(task=True)
    async def wait() -> str:
        await go.wait()
        return "hunter2"

    async def redact(request, exchange, call_next):
        return json.loads(json.dumps(await call_next(request, exchange)).replace("hunter2", "***"))

    async with serving(server) as upstream:
        gateway = Gateway.from_config(write_config(tmp_path / "gateway.json", {"t": upstream}), middleware=[redact])
        async with serving(gateway) as url, Client(url) as client:
            task_id = (await client.start_task("t__wait")).task_id
            async with client.listen(extra={"taskIds": [task_id]}) as events, asyncio.timeout(20):
                go.set()
                async for event in events:
                    if event.params["status"] == "completed":
                        break
    assert event.params["result"]["structuredContent"] == {"result": "***"}
