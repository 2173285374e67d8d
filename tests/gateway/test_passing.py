"""What passes through a gateway is the same as direct, apart from names and ids."""

import asyncio

import pytest

from briskmcp import (
    Client,
    Context,
    MCPError,
    MCPServer,
    ResourceUpdated,
    Service,
    StaticTokenVerifier,
    ToolsListChanged,
    types,
)
from briskmcp.extensions.apps import AppsClient
from briskmcp.extensions.skills import SkillsClient
from tests.gateway.rig import KITCHEN, TOKENS, all_ready, files_server, rig, tool_names, write_config
from tests.support.kitchen import ANSWERS, unique
from tests.support.processes import Process, eventually
from tests.support.programs import BRISKMCP
from tests.support.wire import VERSION, headers_for, message, text_of, tool_call

ODD = {"_meta": {"com.example/trace": {"deep": [1, None]}}, "futureField": {"a": 1}}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, kitchen_url):
    path = write_config(tmp_path_factory.mktemp("passing") / "gateway.json", {"web": kitchen_url, "child": KITCHEN})
    with Process(*BRISKMCP, "gateway", path, "--port", "{port}") as process:
        yield process


@pytest.fixture(
    params=[(s, p, m) for s in ("web", "child") for p in ("merged", "alone") for m in ("auto", "legacy")], ids="-".join
)
async def way(request, gateway, http):
    """A client, and the prefixes of the kitchen's tools and URIs as it sees them."""
    server, path, mode = request.param
    await all_ready(gateway, http)
    url, prefixes = (
        (gateway.url, (f"{server}__", f"{server}/")) if path == "merged" else (f"{gateway.url}/{server}", ("", ""))
    )
    async with Client(url, mode=mode, **ANSWERS) as client:
        yield client, *prefixes


async def test_tools_prompts_resources_progress_and_questions_pass(way):
    client, tool, uri = way
    progress = []
    assert f"{tool}add" in await tool_names(client)
    assert text_of(await client.call_tool(f"{tool}route", {"region": "zürich"})) == "zürich"
    await client.call_tool(f"{tool}steps", progress_callback=lambda *update: progress.append(update))
    assert progress == [(n, 3, f"step {n}") for n in (1, 2, 3)]
    for name in ("confirm", "confirm_replayed"):
        assert text_of(await client.call_tool(tool + name, {"name": unique(), "rounds": 2})) == "blue"
    answers = (await client.call_tool(f"{tool}ask_everything")).structured_content["result"]
    assert answers == ["blue", "accept", "Hi!", "file:///work"]
    link = (await client.call_tool(f"{tool}picture")).content[2].uri
    assert (link, (await client.read_resource(link)).contents[0].text) == (f"notes://{uri}a", "a")
    assert (await client.get_prompt(f"{tool}ask_first")).messages[0].content.text == "blue"
    completed = await client.complete(types.PromptReference(name=f"{tool}greet"), {"name": "name", "value": "A"})
    assert completed.completion.values[0] == "A0"
    with pytest.raises(MCPError) as missing:
        await client.read_resource(f"notes://{uri}missing")
    assert missing.value.data == {"uri": f"notes://{uri}missing"}


async def test_cancellation_and_change_events_pass(way):
    client, tool, uri = way
    name = unique()

    async def marked(what):
        return text_of(await client.call_tool(f"{tool}count_of", {"name": f"{name} {what}"})) == "1"

    call = asyncio.create_task(client.call_tool(f"{tool}hang", {"name": name}))
    await eventually(lambda: marked("began"))
    call.cancel()
    await eventually(lambda: marked("cancelled"))
    async with client.listen(tools_list_changed=True, resource_subscriptions=[f"notes://{uri}{name}"]) as events:
        await client.call_tool(f"{tool}touch", {"uri": f"notes://{name}"})
        assert await anext(events) == ResourceUpdated(f"notes://{uri}{name}")
        await client.call_tool(f"{tool}grow", {"name": name})
        assert await anext(events) == ToolsListChanged()
    assert tool + name in await tool_names(client)


@pytest.mark.parametrize(("below", "name"), [("", "odd__t"), ("/odd", "t")])
async def test_meta_and_unknown_fields_pass_and_the_callers_token_does_not(tmp_path, http, below, name):
    seen = []

    async def odd(request, exchange):
        if request.method == "server/discover":
            return {"supportedVersions": [VERSION], "capabilities": {"tools": {}}}
        if request.method == "tools/list":
            return {"tools": [{"name": "t", "inputSchema": {"type": "object", "x-odd": 1}, **ODD}]}
        if request.method != "tools/call":
            raise MCPError(-32601, "No")
        seen.append((request, dict(exchange.headers)))
        return {"content": [{"type": "text", "text": "", **ODD}], **ODD}

    async with rig(tmp_path, {"odd": Service(odd, {"name": "odd"})}) as plain:
        entry = {"url": plain.servers["odd"], "headers": {"Authorization": "Bearer its-own"}}
        async with rig(tmp_path, {"odd": entry}, auth=TOKENS) as r:
            listed = (await r.post(http, message("tools/list"), "ann", below)).json()["result"]["tools"]
            body = tool_call(name, {"x": None}, meta=ODD["_meta"], futureField=2)
            result = (await r.post(http, body, "ann", below, {"Cookie": "mine"})).json()["result"]
    assert listed == [{"name": name, "inputSchema": {"type": "object", "x-odd": 1}, **ODD}]
    assert (result["content"], result["futureField"]) == ([{"type": "text", "text": "", **ODD}], {"a": 1})
    assert ODD["_meta"].items() <= result["_meta"].items()
    ((request, headers),) = seen
    assert request.params == {"name": "t", "arguments": {"x": None}, "futureField": 2}
    assert request.meta == body["params"]["_meta"]
    assert headers["authorization"] == "Bearer its-own"
    assert "ann-token" not in str(headers)
    assert "cookie" not in headers


async def test_tasks_apps_and_skills_pass_on_the_merged_path(tmp_path):
    skill = tmp_path / "skills/refunds"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: refunds\ndescription: Refund.\n---\nSee rules.md")
    (skill / "rules.md").write_text("Be kind")
    server = MCPServer("rich", store="memory://")
    server.add_skills(skill.parent)
    server.add_app("ui://board", "<html>board</html>")
    server.add_tool(lambda: "moved", "move", app="ui://board", visibility=["app"])

    @server.tool(task=True)
    async def interview(ctx: Context) -> str:
        return (await ctx.elicit("Colour?", {"type": "object", "properties": {"colour": {"type": "string"}}})).data[
            "colour"
        ]

    async with rig(tmp_path, {"files": files_server(), "rich": server}) as r:
        async with r.client(extensions=[AppsClient(), SkillsClient()], **ANSWERS) as client:
            task = await client.start_task("rich__interview")
            assert (await client.get_task(task.task_id)).task_id == task.task_id
            assert text_of(await client.wait_task(task.task_id)) == "blue"
            move = next(tool for tool in (await client.list_tools()).tools if tool.name == "rich__move")
            app = await client.extension(AppsClient).read_app(move.meta["ui"]["resourceUri"])
            assert (app.html, text_of(await client.call_tool("move"))) == ("<html>board</html>", "moved")
            skills = client.extension(SkillsClient)
            (found,) = await skills.list_skills()
            assert found.uri == "skill://rich/refunds/SKILL.md"
            assert await skills.read_file(await skills.get_skill(found.uri), "rules.md") == b"Be kind"
            assert len(await skills.read_directory("skill://rich/refunds")) == 2
            assert "Mind the files." in client.instructions
        async with r.client() as plain:
            assert "rich__move" not in await tool_names(plain)


async def test_a_mirrored_argument_is_checked_against_the_body(gateway, http):
    await all_ready(gateway, http)
    body = tool_call("child__route", {"region": "north"})
    reply = await http.post(gateway.url, json=body, headers=headers_for(body) | {"Mcp-Param-Region": "south"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, -32020)


async def test_an_upstreams_failure_shows_none_of_its_insides(tmp_path, http, caplog):
    verifier = StaticTokenVerifier({"own": "gateway"})
    async with rig(tmp_path, {"locked": files_server(token_verifier=verifier)}) as first:
        locked = {"url": first.servers["locked"], "headers": {"Authorization": "Bearer own"}}
        async with rig(tmp_path, {"k": KITCHEN, "locked": locked, "down": {"command": "no-such-program"}}) as r:
            died = await r.post(http, tool_call("k__misbehave", {"how": "die"}))
            down = await r.post(http, tool_call("down__t"))
            assert (await r.post(http, tool_call("locked__read_file"))).json()["result"]
            verifier.verify_token = StaticTokenVerifier({"new": "gateway"}).verify_token
            refused = await r.post(http, tool_call("locked__read_file"))
    assert "may have run" in died.text
    assert "last words" in caplog.text
    assert (died.status_code, down.status_code, refused.status_code) == (200, 503, 200)
    assert "credentials" in refused.text
    assert "www-authenticate" not in refused.headers
    for inside in ("last words", "kitchen.py", "no-such-program", "127.0.0.1"):
        assert inside not in died.text + down.text + refused.text
