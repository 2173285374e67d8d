import asyncio
import contextlib
import logging
from contextlib import asynccontextmanager
from typing import Annotated

import fastmcp
import pytest
from hypothesis import given, strategies as st
from pydantic import AnyUrl, Field
from starlette.responses import PlainTextResponse

from briskmcp import (
    AppsClient,
    AuthSettings,
    Client,
    Context,
    Exchange,
    Extension,
    Limits,
    MCPError,
    MCPServer,
    RemoteError,
    Request,
    ResourceUpdated,
    SkillsClient,
    StaticTokenVerifier,
    Tasks,
    TasksClient,
    ToolsListChanged,
    types,
)
from tests.server.composing import FORM, because, said, tool_names, user
from tests.support.kitchen import FILE
from tests.support.processes import eventually, served
from tests.support.wire import headers_for, serving, text_of, tool_call

ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])


def server(name="shop", **options):
    return MCPServer(name, **{"store": "memory://", **options})


def ops(**options):
    mcp = MCPServer("ops", **options)

    @mcp.tool
    async def restart(ctx: Context) -> str:
        await ctx.report_progress(1, 2)
        return "restarted " + (await ctx.elicit("Why?", FORM)).data["why"]

    @mcp.tool
    def links():
        return [
            types.ResourceLink(uri=uri, name="x") for uri in ("logs://today", "file:///tmp/x", "https://a.example/")
        ]

    @mcp.resource("logs://today")
    def today() -> str:
        return "quiet"

    @mcp.resource("logs://day/{day}")
    def day(day: str) -> str:
        return f"on {day}"

    @mcp.prompt
    def review(day: str) -> str:
        return f"Review {day}"

    @mcp.completion
    def complete(ref, argument, context):
        return [ref.name if ref.type == "ref/prompt" else ref.uri]

    return mcp


@pytest.fixture(params=["server", "handler", "http"])
async def mounted(request):
    """`ops`, and a server that has it under that namespace: as it is, as a bare Handler, or across a socket."""
    inner, outer = ops(), server()
    async with contextlib.AsyncExitStack() as stack:
        target = await stack.enter_async_context(serving(inner)) if request.param == "http" else inner
        outer.mount(
            inner if request.param == "server" else (await stack.enter_async_context(Client(target))).handler, "ops"
        )
        yield inner, outer


@ERAS
async def test_all_that_a_mounted_server_has_is_served_under_its_namespace(mounted, mode):
    progress = []
    async with Client(mounted[1], mode=mode, elicitation_callback=because("it hung")) as client:
        assert await tool_names(client) == ["ops_restart", "ops_links"]
        result = await client.call_tool("ops_restart", progress_callback=lambda *done: progress.append(done[:2]))
        assert (text_of(result), progress) == ("restarted it hung", [(1, 2)])
        assert [resource.uri for resource in (await client.list_resources()).resources] == ["logs://ops/today"]
        (template,) = (await client.list_resource_templates()).resource_templates
        (content,) = (await client.read_resource("logs://ops/day/monday")).contents
        assert (template.uri_template, content.uri, content.text) == (
            "logs://ops/day/{day}",
            "logs://ops/day/monday",
            "on monday",
        )
        assert (await client.get_prompt("ops_review", {"day": "x"})).messages[0].content.text == "Review x"
        for ref, own in (
            (types.PromptReference(name="ops_review"), "review"),
            (types.ResourceTemplateReference(uri="logs://ops/day/{day}"), "logs://day/{day}"),
        ):
            assert (await client.complete(ref, {"name": "day", "value": ""})).completion.values == [own]
        for name in ("restart", "ops_nothing"):
            with pytest.raises(RemoteError, match=f"Unknown tool: '{name}'"):
                await client.call_tool(name)


async def test_results_carry_the_name_of_the_server_that_was_called(mounted):
    async with Client(mounted[1]) as client:
        for method, params in (("tools/call", {"name": "ops_links"}), ("tools/list", {})):
            assert (await client.request(method, params))["_meta"]["io.modelcontextprotocol/serverInfo"][
                "name"
            ] == "shop"


async def test_only_links_to_what_the_mounted_server_serves_are_renamed():
    (outer := server()).mount(ops(), "ops")
    async with Client(outer) as client:
        uris = [block.uri for block in (await client.call_tool("ops_links")).content]
    assert uris == ["logs://ops/today", "file:///tmp/x", "https://a.example/"]


@ERAS
async def test_change_events_come_through_in_the_public_names(mounted, mode):
    inner, outer = mounted
    async with (
        Client(outer, mode=mode) as client,
        client.listen(tools_list_changed=True, resource_subscriptions=["logs://ops/today"]) as events,
        asyncio.timeout(20),
    ):
        await inner.notify_resource_updated("logs://today")
        assert await anext(events) == ResourceUpdated("logs://ops/today")
        inner.add_tool(lambda: "new", "fresh")
        assert isinstance(await anext(events), ToolsListChanged)
        assert await said(client, "ops_fresh") == "new"
        inner.remove_tool("fresh")
        with pytest.raises(RemoteError, match="Unknown tool: 'ops_fresh'"):
            await client.call_tool("ops_fresh")


@pytest.mark.parametrize("namespace", ["ops", None])
async def test_names_come_out_as_fastmcps_do(namespace):
    def names_on(kind):
        inner, middle, outer = kind("inner"), kind("middle"), kind("outer")
        for name in ("restart", "old"):
            inner.tool(lambda: 1, name=name)
        inner.prompt(lambda: "x", name="review")
        for uri in ("logs://today", "file:///etc/motd", "file://notes/a.txt", "urn:isbn:1"):
            inner.resource(uri, name="r")(lambda: "x")
        inner.resource("logs://day/{day}", name="t")(lambda day: "x")
        middle.mount(inner, namespace=namespace, tool_names={"old": "new"})
        outer.mount(middle, namespace="eu")
        return outer

    async def listed(client):
        lists = [
            await one()
            for one in (client.list_tools, client.list_prompts, client.list_resources, client.list_resource_templates)
        ]
        return [
            str(getattr(item, "uri", getattr(item, "uri_template", item.name))) for found in lists for item in found
        ]

    ours = names_on(MCPServer)
    theirs = await listed(names_on(fastmcp.FastMCP))
    # Only in a nested mount does FastMCP pass a URI through a URL parser, which drops a slash.
    assert {name.replace("ops//", "ops/") for name in await listed(ours)} == set(theirs)
    for resource in await ours.list_resources():
        assert (await ours.read_resource(resource.uri))[0].content == "x"
    assert [text_of(await ours.call_tool(tool.name, {})) for tool in await ours.list_tools()] == ["1", "1"]


NAMES = st.lists(st.sampled_from(["a", "b", "a_b", "b_a", "a_a_b"]), unique=True, max_size=3)


@given(NAMES, st.lists(st.tuples(st.sampled_from([None, "a", "b", "a_b"]), NAMES), max_size=4))
def test_each_listed_name_reaches_its_own_tool_or_the_mount_is_refused(own, mounts):
    def holding(names, owner):
        mcp = MCPServer()
        for name in names:
            mcp.add_tool(lambda text=f"{owner} {name}": text, name)
        return mcp

    outer, expected = holding(own, "outer"), {name: f"outer {name}" for name in own}
    for number, (namespace, names) in enumerate(mounts):
        public = {f"{namespace}_{name}" if namespace else name: f"{number} {name}" for name in names}
        with pytest.raises(ValueError, match="already") if public.keys() & expected else contextlib.nullcontext():
            outer.mount(holding(names, number), namespace)
            expected |= public

    async def served_now():
        return {tool.name: text_of(await outer.call_tool(tool.name, {})) for tool in await outer.list_tools()}

    assert asyncio.run(served_now()) == expected


def test_a_clash_is_an_error_whenever_the_second_name_comes():
    inner, middle, outer = ops(), server("middle"), server()
    middle.mount(inner, "ops")
    outer.mount(middle)
    outer.add_tool(lambda: 1, "ops_stop")
    for add, holder in (
        (lambda: outer.add_tool(lambda: 1, "ops_restart"), "the mount 'middle'"),
        (lambda: inner.add_tool(lambda: 1, "stop"), "the server 'shop'"),
        (lambda: outer.add_resource(lambda: "", "logs://ops/today"), "the mount 'middle'"),
        (lambda: outer.mount(ops(), "ops"), "the mount 'middle'"),
    ):
        with pytest.raises(ValueError, match=f"already among the .* of {holder}"):
            add()
    with pytest.raises(ValueError, match="two tools the name 'x_links'"):
        outer.mount(ops(), "x", tool_names={"restart": "links"})


def test_what_cannot_be_mounted_is_refused_with_advice():
    inner, outer = server("inner"), server()
    outer.mount(inner)
    for arguments, error, text in (
        ((outer,), ValueError, "in itself"),
        ((Client("http://127.0.0.1:1/mcp"),), TypeError, "client.handler"),
        ((ops(), "a/b"), ValueError, "made of letters"),
        ((ops(token_verifier=StaticTokenVerifier({})),), ValueError, "Give that verifier to 'inner'"),
    ):
        with pytest.raises(error, match=text):
            inner.mount(*arguments)


async def test_a_name_that_a_handler_turns_out_to_share_stays_with_its_first_owner(caplog):
    first, second, outer = server("first"), server("second"), server()
    for mcp, names in ((outer, ["a"]), (first, ["a", "b"]), (second, ["b", "c"])):
        for name in names:
            mcp.add_tool(lambda owner=mcp.name: owner, name)
    async with Client(first) as one, Client(second) as two:
        outer.mount(one.handler)
        outer.mount(two.handler)
        async with Client(outer) as client:
            assert [await said(client, name) for name in await tool_names(client)] == ["shop", "first", "second"]
    assert "'b' of the mount 'mount-2' is left out" in caplog.text


async def test_file_uris_can_be_read_as_a_url_parser_spells_them(mounted):
    inner, outer = mounted
    for uri in ("file:///etc/motd", "file://notes/a.txt"):
        inner.add_resource(lambda text=uri: text, uri)
    uris = [str(AnyUrl(resource.uri)) for resource in (await outer.list_resources())[1:]]
    assert [(await outer.read_resource(uri))[0].content for uri in uris] == ["file:///etc/motd", "file://notes/a.txt"]


async def test_the_template_with_the_longest_beginning_serves_a_uri(mounted):
    outer = mounted[1]
    outer.add_resource(lambda rest: "outer", "logs://{+rest}")
    assert [(await outer.read_resource(uri))[0].content for uri in ("logs://ops/day/1", "logs://else")] == [
        "on 1",
        "outer",
    ]


async def test_a_mounted_server_with_no_lifespan_has_the_outer_ones_context():
    @asynccontextmanager
    async def lifespan(server):
        yield "pool"

    inner, middle, outer = MCPServer("inner"), MCPServer("middle"), MCPServer("outer", lifespan=lifespan)

    @inner.tool
    def whose(ctx: Context) -> str:
        return ctx.lifespan_context

    middle.mount(inner)
    outer.mount(middle)
    async with Client(outer) as client:
        assert await said(client, "whose") == "pool"


async def test_lifespans_and_middleware_nest():
    seen = []

    def named(name):
        @asynccontextmanager
        async def lifespan(server):
            seen.append(f"start {name}")
            yield name
            seen.append(f"stop {name}")

        async def middleware(request, exchange, call_next):
            if request.method == "tools/call":
                seen.append(f"{name} sees {request.params['name']}")
            return await call_next(request, exchange)

        return MCPServer(name, lifespan=lifespan, middleware=[middleware])

    inner, outer = named("inner"), named("outer")

    @inner.tool
    def whose(ctx: Context) -> str:
        return ctx.lifespan_context

    outer.mount(inner, "x")
    for _ in range(2):
        seen.clear()
        async with Client(outer) as client:
            assert await said(client, "x_whose") == "inner"
        assert seen == [
            "start outer",
            "start inner",
            "outer sees x_whose",
            "inner sees whose",
            "stop inner",
            "stop outer",
        ]


async def test_a_server_that_is_mounted_while_the_other_runs_is_started_and_announced():
    async with Client(outer := server()) as client, client.listen(tools_list_changed=True) as events:
        outer.mount(inner := ops(), "ops")
        assert isinstance(await asyncio.wait_for(anext(events), 20), ToolsListChanged)
        assert await tool_names(client) == ["ops_restart", "ops_links"]
    assert not inner.worker.lifespan.running


async def test_the_caller_has_their_own_rights_in_a_mounted_server():
    inner, guarded, outer = (
        server("inner"),
        ops(
            auth=AuthSettings(
                issuer_url="https://id.example", resource_server_url="https://x.example", required_scopes=["ops"]
            )
        ),
        server(),
    )
    inner.add_tool(lambda: "secret", "secret", scopes=["admin"], hidden=True)
    outer.mount(inner, "x")
    outer.mount(guarded, "ops", visible=lambda principal: principal.client_id != "eve")
    async with (
        Client(outer, principal=user("ann", "admin", "ops")) as ann,
        Client(outer, principal=user("bob")) as bob,
        Client(outer, principal=user("eve", "ops")) as eve,
    ):
        assert [await tool_names(client) for client in (ann, eve)] == [["x_secret", "ops_restart", "ops_links"], []]
        assert await said(ann, "x_secret") == "secret"
        assert not (await ann.call_tool("ops_links")).is_error
        for client, name, text in (
            (bob, "x_secret", "Unknown tool: 'x_secret'"),
            (bob, "ops_links", "needs the scopes: ops"),
            (eve, "ops_links", "Unknown tool: 'ops_links'"),
        ):
            with pytest.raises(RemoteError, match=text):
                await client.call_tool(name)
        for client in (bob, eve):
            async with client.listen(resource_subscriptions=["logs://ops/today"]) as events:
                assert not events.honored.resource_subscriptions


async def test_pages_run_on_through_the_mounts():
    inner, outer = ops(page_size=1), server(page_size=2)
    outer.add_tool(lambda: 1, "own")
    outer.mount(inner, "ops")
    async with Client(outer) as client:
        assert len((await client.list_tools(all_pages=False)).tools) == 2
        assert await tool_names(client) == ["own", "ops_restart", "ops_links"]


async def test_a_mounted_server_that_is_down_costs_only_its_own_tools_and_shows_no_address(caplog):
    (outer := server()).add_tool(lambda: 1, "own")
    with served(FILE) as process:
        async with Client(process.url) as remote, Client(outer) as client:
            outer.mount(remote.handler, "far")
            far = (await tool_names(client))[1]
            process.kill()
            assert await tool_names(client) == ["own"]
            with pytest.raises(RemoteError) as refusal:
                await client.call_tool(far)
    assert str(process.port) not in refusal.value.message
    assert any(r.levelno == logging.WARNING and "lacks what the mount 'far' has" in r.message for r in caplog.records)


async def test_tasks_of_both_servers_are_told_apart():
    inner, outer = MCPServer(), server(extensions=[Tasks(tools=["x_plain"])])
    inner.add_tool(lambda: "inner", "slow", task=True)
    inner.add_tool(lambda: "plain", "plain")
    outer.add_tool(lambda: "outer", "slow", task=True)
    outer.mount(inner, "x")
    async with Client(outer) as client:
        tasks = [await client.start_task(name) for name in ("slow", "x_slow", "x_plain")]
        assert [task.task_id.startswith("x/") for task in tasks] == [False, True, False]
        assert [text_of(await client.wait_task(task.task_id)) for task in tasks] == ["outer", "inner", "plain"]
        for wrong in ("y/" + tasks[1].task_id[2:], tasks[1].task_id[2:], "x/" + tasks[0].task_id):
            with pytest.raises(RemoteError, match="Unknown task"):
                await client.extension(TasksClient).get(wrong)


async def test_an_app_is_found_and_calls_its_tools_by_their_own_names():
    seen = []

    async def note(request, exchange, call_next):
        seen.append(request.params.get("name"))
        return await call_next(request, exchange)

    inner, outer = MCPServer("clock"), server(middleware=[note])
    inner.add_app("ui://clock/app.html", "<p>noon</p>")
    inner.add_tool(lambda: "noon", "now", app="ui://clock/app.html")
    inner.add_tool(lambda: "tick", "tick", visibility=["app"])
    outer.mount(inner, "x")
    async with Client(outer, extensions=[apps := AppsClient()]) as client, Client(outer) as plain:
        assert (await tool_names(client), await tool_names(plain)) == (["x_now", "x_tick"], ["x_now"])
        assert (await apps.read_app((await client.list_tools()).tools[0])).html == "<p>noon</p>"
        assert (await said(client, "tick"), seen.count("x_tick"), "tick" in seen) == ("tick", 1, False)
        await outer.disable(names=["x_tick"])
        for caller, name in ((client, "tick"), (plain, "now")):
            with pytest.raises(RemoteError, match="Unknown tool"):
                await caller.call_tool(name)


@pytest.mark.parametrize("outer_has_one", [True, False])
async def test_skills_of_both_servers_are_served(tmp_path, outer_has_one):
    inner, outer = MCPServer("inner"), server()
    for mcp in (inner, outer)[: 1 + outer_has_one]:
        (folder := tmp_path / mcp.name / "help").mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: help\ndescription: Helps.\n---\nFrom {mcp.name}")
        mcp.add_skills(folder.parent)
    outer.mount(inner, "x")
    async with Client(outer, extensions=[skills := SkillsClient()]) as client:
        assert client.server_capabilities.extensions.keys() == {skills.identifier}
        texts = [(await skills.load(skill.uri)).split()[-1] for skill in await skills.list_skills()]
    assert texts == ["shop", "inner"][not outer_has_one :]


async def test_a_mounted_servers_own_extension_and_routes_are_served(http):
    class Usage(Extension):
        identifier = "com.example/usage"

        async def __call__(self, request, exchange, call_next):
            return {"calls": 3} if request.method == "usage/get" else await call_next(request, exchange)

    inner, outer = ops(extensions=[Usage()]), server()
    outer.mount(inner, "ops")
    inner.custom_route("/version", ["GET"])(lambda request: PlainTextResponse("7"))
    async with serving(outer) as url, Client(url) as client:
        assert "com.example/usage" in client.server_capabilities.extensions
        assert (await client.request("usage/get"))["calls"] == 3
        assert (await http.get(url.replace("/mcp", "/version"))).text == "7"
        with pytest.raises(MCPError, match="Method not found"):
            await client.request("usage/set")


async def test_the_headers_of_a_mounted_tool_must_mirror_its_arguments(http):
    inner, outer = MCPServer(), server()

    @inner.tool
    def query(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    outer.mount(inner, "db")
    body = tool_call("db_query", {"region": "eu"})
    async with serving(outer) as url:
        replies = [
            await http.post(url, json=body, headers={**headers_for(body), "Mcp-Param-Region": region})
            for region in ("us", "eu", "us")
        ]
    assert [reply.status_code for reply in replies] == [400, 200, 400]


async def test_a_tool_can_call_a_mounted_one_that_asks():
    (outer := server()).mount(ops(), "ops")

    @outer.tool
    async def deploy(ctx: Context) -> str:
        return (
            text_of(await outer.call_tool("ops_restart", {}, ctx))
            + (await ctx.read_resource("logs://ops/today"))[0].content
        )

    async with Client(outer, elicitation_callback=because("to deploy, ")) as client:
        assert await said(client, "deploy") == "restarted to deploy, quiet"


async def test_two_users_on_two_replicas_of_which_one_gives_up(shared_store):
    asked, file, env = asyncio.Event(), "tests/servers/company.py:mcp", {"BRISKMCP_STORE": shared_store}

    async def never_answer(context, params):
        asked.set()
        await asyncio.Event().wait()

    with served(file, env=env) as one, served(file, env=env) as two:
        async with (
            Client(one.url, auth="ann") as ann_one,
            Client(two.url, auth="ann") as ann_two,
            Client(one.url, auth="bob", elicitation_callback=never_answer) as bob,
        ):
            turns = iter([ann_one, ann_two] * 50)
            async with Client(lambda *call: next(turns).handler(*call), elicitation_callback=because("load")) as ann:
                bobs = asyncio.create_task(bob.call_tool("ops_restart"))
                await asked.wait()
                assert await said(ann, "ops_restart") == "ann restarted ops: load"
                bobs.cancel()
            async with ann_two.listen(resource_subscriptions=["logs://ops/today"]) as events:
                task = await ann_one.start_task("ops_backup")
                assert text_of(await ann_two.wait_task(task.task_id)) == "ann backed up"
                assert await asyncio.wait_for(anext(events), 20) == ResourceUpdated("logs://ops/today")
            with pytest.raises(RemoteError, match="Unknown task"):
                await bob.extension(TasksClient).get(task.task_id)
            long = await bob.start_task("ops_backup", {"seconds": 100})
            await eventually(lambda: _sessions_are(ann_one, ["bob", "bob"]))
            await bob.extension(TasksClient).cancel(long.task_id)
            await eventually(lambda: _sessions_are(ann_one, ["bob"]))  # of the question, until it expires


async def _sessions_are(client, expected):
    return (await client.call_tool("ops_sessions")).structured_content["result"] == expected


async def test_a_mounted_servers_task_is_handed_over_at_shutdown(shared_store):
    file, env = "tests/servers/company.py:mcp", {"BRISKMCP_STORE": shared_store}
    with served(file, env=env) as one, served(file, env=env) as two:
        async with Client(one.url, auth="ann") as first, Client(two.url, auth="ann") as second:
            task = await first.start_task("ops_backup", {"seconds": 1})
            one.terminate()
            assert text_of(await second.wait_task(task.task_id)) == "ann backed up"


async def test_a_mounted_server_keeps_its_own_limit_on_calls():
    inner, outer, began = MCPServer(limits=Limits(max_concurrent_calls=1)), server(), asyncio.Event()

    @inner.tool
    async def wait():
        began.set()
        await asyncio.Event().wait()

    outer.mount(inner)
    async with Client(outer) as client:
        first = asyncio.create_task(client.call_tool("wait"))
        await began.wait()
        with pytest.raises(MCPError, match="max_concurrent_calls"):
            await client.call_tool("wait")
        first.cancel()


async def test_a_task_or_a_question_of_a_server_elsewhere_belongs_to_the_caller_who_began_it():
    inner, outer = ops(store="memory://"), server()
    inner.add_tool(lambda: "ann's", "export", task=True)
    async with serving(inner) as url, Client(url) as remote:
        outer.mount(remote.handler, "ops")
        ann, bob = (Client(outer, principal=user(name), elicitation_callback=because("so")) for name in ("ann", "bob"))
        async with ann, bob:
            task = await ann.start_task("ops_export")
            for use in (bob.get_task, bob.cancel_task):
                with pytest.raises(RemoteError, match="not yours"):
                    await use(task.task_id)
            assert (await ann.get_task(task.task_id)).task_id == task.task_id

        async def restart(name, **params):
            capabilities = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}}}
            meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", **capabilities}
            return await outer(
                Request("tools/call", {"name": "ops_restart", **params}, meta), Exchange(None, user(name))
            )

        async with outer.running():
            asked = await restart("ann")
            answers = {key: {"action": "accept", "content": {"why": "so"}} for key in asked["inputRequests"]}
            retry = {"requestState": asked["requestState"], "inputResponses": answers}
            with pytest.raises(MCPError, match="requestState"):
                await restart("bob", **retry)
            assert (await restart("ann", **retry))["content"][0]["text"] == "restarted so"
