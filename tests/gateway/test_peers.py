"""Other people's servers behind the gateway, and other people's clients before it."""

import asyncio
import json
import sys

import pytest

from briskmcp import Client, MCPError, types
from tests.gateway.rig import KITCHEN, TOKENS, all_ready, rig, tool_names, write_config
from tests.support.kitchen import ANSWERS
from tests.support.processes import Process, eventually, run
from tests.support.programs import BRISKMCP, PEERS, mcp1_python, node, npm_command
from tests.support.wire import headers_for, message, text_of


def entry(*command):
    return {"command": str(command[0]), "args": list(map(str, command[1:]))}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    (folder / "note.txt").write_text("from disk")
    servers = {
        "everything": entry(*npm_command("mcp-server-everything"), "stdio"),
        "filesystem": entry(*npm_command("mcp-server-filesystem"), folder),
        "older": entry(mcp1_python(), PEERS / "mcp1_server.py", "stdio"),
        "official": entry(sys.executable, PEERS / "official_server.py", "stdio"),
        "ours": KITCHEN,
    }
    with Process(*BRISKMCP, "gateway", write_config(folder / "gateway.json", servers), "--port", "{port}") as gateway:
        gateway.calls = {
            "Echo: hi": ["everything__echo", {"message": "hi"}],
            "from disk": ["filesystem__read_text_file", {"path": str(folder / "note.txt")}],
            "older": ["older__speak", {"text": "older"}],
            "kept blue": ["official__confirm", {}],
            "blue": ["ours__confirm", {"name": "a"}],
        }
        yield gateway


@pytest.fixture
async def gateway(zoo, http):
    await all_ready(zoo, http)
    return zoo


@pytest.mark.parametrize("peer", ["mcp 1", "mcp 2", "auto", "legacy"])
async def test_old_and_new_clients_see_the_same_tools_and_can_use_them(gateway, peer):
    calls = list(gateway.calls.values())
    async with Client(gateway.url, mode="legacy" if peer == "legacy" else "auto", **ANSWERS) as ours:
        if peer.startswith("mcp"):
            python = mcp1_python() if peer == "mcp 1" else sys.executable
            done = await run(python, PEERS / "gateway_client.py", gateway.url, json.dumps(calls))
            assert done.returncode == 0, done.stderr
            seen = json.loads(done.stdout)
            assert seen["read"]
        else:
            seen = {"tools": await tool_names(ours), "texts": [text_of(await ours.call_tool(*call)) for call in calls]}
    async with Client(gateway.url) as plain:
        assert seen["tools"] == await tool_names(plain)
    assert seen["texts"] == list(gateway.calls)
    assert {name for name, _ in calls} <= set(seen["tools"])


@pytest.mark.parametrize("client", ["typescript_client.mjs", "typescript1_client.mjs", "mcp1_client.py"])
async def test_a_client_sees_on_a_servers_own_path_what_it_sees_directly(gateway, kitchen_url, client):
    program = mcp1_python() if client.endswith(".py") else node()
    direct, through = [await run(program, PEERS / client, url) for url in (kitchen_url, f"{gateway.url}/ours")]
    assert through.returncode == 0, through.stderr
    assert json.loads(through.stdout) == json.loads(direct.stdout)


@pytest.mark.parametrize("method", ["initialize", "logging/setLevel", "resources/unsubscribe", "tasks/list"])
async def test_no_caller_can_steer_the_shared_session_of_an_older_server(gateway, http, method):
    body = message(method, {"level": "error", "uri": "demo://x"})
    reply = await http.post(f"{gateway.url}/everything", json=body, headers=headers_for(body))
    assert reply.json()["error"]["code"] == -32601


async def test_a_shared_older_servers_question_that_fits_two_callers_is_shown_to_neither(tmp_path):
    asked = []

    def answer(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"colour": "blue"})

    older = entry(mcp1_python(), PEERS / "mcp1_server.py", "stdio") | {"shared": True}
    async with (
        rig(tmp_path, {"older": older}, auth=TOKENS) as r,
        r.client("ann", elicitation_callback=answer) as ann,
        r.client("bob", elicitation_callback=answer) as bob,
    ):

        async def bob_is_busy():
            return text_of(await ann.call_tool("older__count_of", {"name": "bob began"})) == "1"

        assert text_of(await ann.call_tool("older__confirm", {"name": "alone"})) == "alone blue"
        busy = asyncio.create_task(bob.call_tool("older__hang", {"name": "bob"}))
        await eventually(bob_is_busy)
        assert (await ann.call_tool("older__confirm", {"name": "shared"})).is_error
        busy.cancel()
    assert asked == ["Colour for alone?"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_gateway_serves_on_stdio(tmp_path, kitchen_url, mode):
    path = write_config(tmp_path / "gateway.json", {"k": kitchen_url}, rules=[{"action": "deny", "names": ["echo"]}])
    async with Client([*BRISKMCP, "gateway", path, "--transport", "stdio"], mode=mode, **ANSWERS) as client:
        assert text_of(await client.call_tool("k__confirm", {"name": "a"})) == "blue"
        with pytest.raises(MCPError, match="rules do not allow"):
            await client.call_tool("k__echo", {"text": ""})
