import asyncio
from contextlib import asynccontextmanager

import pytest

from briskmcp import CacheHint, Client, Context, MCPServer, RemoteError, ToolsListChanged, types
from tests.server.composing import said, tool_names, user
from tests.support.processes import free_port, redis_server, served

COMPANY = "tests/servers/company.py:mcp"


def shop(options, **settings):
    mcp = MCPServer("shop", cache_hints={"tools/list": CacheHint(60_000, "public")}, **settings)
    mcp.add_tool(lambda: "ok", "refund", **options)
    mcp.add_tool(lambda: "ok", "export", task=True, **options)
    mcp.add_prompt(lambda day: "ok", "review", **options)
    mcp.add_resource(lambda: "ok", "books://my year", **options)
    mcp.add_resource(lambda day: "ok", "books://day/{day}", **options)
    mcp.completion(lambda ref, argument, context: ["ok"])
    return mcp


async def usable(client, prefix=""):
    """How many of the five items are listed, and how many of the seven ways to use them work."""
    name, uri = prefix and f"{prefix}_", f"books://{prefix and f'{prefix}/'}"
    listed = [
        *(await client.list_tools(cache_mode="bypass")).tools,
        *(await client.list_prompts()).prompts,
        *(await client.list_resources()).resources,
        *(await client.list_resource_templates()).resource_templates,
    ]
    outcomes = await asyncio.gather(
        client.call_tool(f"{name}refund"),
        client.start_task(f"{name}export"),
        client.get_prompt(f"{name}review", {"day": "1"}),
        client.read_resource(f"{uri}my%20year"),
        client.read_resource(f"{uri}day/1"),
        client.complete(types.PromptReference(name=f"{name}review"), {"name": "day", "value": ""}),
        client.complete(types.ResourceTemplateReference(uri=f"{uri}day/{{day}}"), {"name": "day", "value": ""}),
        return_exceptions=True,
    )
    refusals = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    assert all(refusal.code == types.INVALID_PARAMS for refusal in refusals)
    return len(listed), len(outcomes) - len(refusals)


ALL, NONE = (5, 7), (0, 0)


async def test_what_is_not_visible_to_a_caller_does_not_exist_for_them():
    mcp = shop({"visible": lambda principal: principal.client_id == "ann"}, store="memory://")
    async with Client(mcp, principal=user("ann")) as ann, Client(mcp, principal=user("bob")) as bob:
        assert [await usable(client) for client in (ann, bob, ann)] == [ALL, NONE, ALL]
        assert (await ann.list_tools()).cache_scope == "private"
        async with bob.listen(resource_subscriptions=["books://day/1"]) as events:
            assert not events.honored.resource_subscriptions


async def test_a_visible_function_that_fails_hides_its_item(caplog):
    async def later(principal):
        return False

    with pytest.raises(TypeError, match="plain function"):
        shop({"visible": later})
    for visible in (lambda principal: principal.client_id, lambda principal: asyncio.Future()):
        async with Client(shop({"visible": visible})) as client:
            assert await usable(client) == NONE
    assert "visible= of 'refund' failed" in caplog.text


@pytest.mark.parametrize("place", ["own", "mounted", "handler"])
@pytest.mark.parametrize("by", ["names", "tags"])
async def test_what_is_disabled_is_neither_listed_nor_served(place, by):
    mcp = inner = shop({"tags": {"admin"}}, store="memory://")
    prefix = "" if place == "own" else "x"
    name, uri = prefix and "x_", f"books://{prefix and 'x/'}"
    names = [f"{name}refund", f"{name}export", f"{name}review", f"{uri}my year", f"{uri}day/{{day}}"]
    async with Client(inner) as direct:
        if place != "own":
            mcp = MCPServer("outer")
            mcp.mount(
                *((inner, "x") if place == "mounted" else (direct.handler, "x")), tags=["admin"] * (place == "handler")
            )
        which = {by: names if by == "names" else "admin"}
        async with Client(mcp) as client, client.listen(tools_list_changed=True) as events:
            assert await usable(client, prefix) == ALL
            await mcp.disable(**which)
            assert isinstance(await asyncio.wait_for(anext(events), 20), ToolsListChanged)
            assert (await usable(client, prefix), await mcp.list_tools()) == (NONE, [])
            await mcp.enable(**which)
            assert await usable(client, prefix) == ALL


async def test_the_latest_word_on_an_item_counts():
    mcp = MCPServer("shop")
    for name, tags in (("a", {"x"}), ("b", {"x", "y"}), ("c", ())):
        mcp.add_tool(lambda: 1, name, tags=tags)
    mcp.disable(tags={"x"})
    async with Client(mcp) as client:
        for change, expected in (
            (lambda: mcp.enable(names={"a"}), "ac"),
            (lambda: mcp.enable(tags={"y"}), "abc"),
            (lambda: mcp.disable(tags={"x"}), "c"),
            (lambda: mcp.enable(tags={"y"}, only=True), "b"),
            (lambda: mcp.enable(names={"c"}), "bc"),
        ):
            await change()
            assert "".join(await tool_names(client)) == expected
        mcp.add_tool(lambda: 1, "later", tags={"x"})
        assert await tool_names(client) == ["b", "c"]


async def test_disabling_holds_with_no_await_and_from_a_plain_function():
    mcp = shop({"tags": {"admin"}})

    @mcp.tool
    def lock(ctx: Context) -> None:
        ctx.mcp_server.disable(names="refund")

    async with Client(mcp) as client:
        await client.call_tool("lock")
        mcp.disable(names="export")
        for name in ("refund", "export"):
            with pytest.raises(RemoteError, match="Unknown tool"):
                await client.call_tool(name)


async def test_what_a_lifespan_disables_is_not_kept_for_the_next_start(tmp_path):
    for read_only, expected in ((True, NONE), (False, ALL)):

        @asynccontextmanager
        async def lifespan(server, read_only=read_only):
            if read_only:
                await server.disable(tags={"write"})
            yield

        async with Client(shop({"tags": {"write"}}, store=f"sqlite:///{tmp_path}/s.db", lifespan=lifespan)) as client:
            assert await usable(client) == expected


async def test_a_script_can_disable_for_the_replicas(shared_store):
    script, replica = (shop({"tags": {"write"}}, store=shared_store) for _ in range(2))
    async with Client(replica) as client:
        assert await usable(client) == ALL
        await script.disable(tags={"write"})
        assert await usable(client) == NONE
    await script.store.close()


async def test_a_change_holds_on_every_replica_once_it_has_been_awaited_and_after_a_restart(shared_store):
    env = {"BRISKMCP_STORE": shared_store}
    with served(COMPANY, env=env) as one, served(COMPANY, env=env) as two:
        async with Client(one.url, auth="ann") as ann, Client(two.url, auth="bob") as bob:
            everything = set(await tool_names(bob))
            for change, gone in (
                ({"tags": ["danger"]}, {"wipe", "ops_restart"}),
                ({"tags": ["reports"]}, {"bob_report"}),
                ({"names": ["backup"], "in_ops": True}, {"ops_backup"}),
            ):
                async with bob.listen(tools_list_changed=True) as events:
                    await tool_names(bob)
                    await ann.call_tool("admin", {"on": False, **change})
                    for name in gone:
                        with pytest.raises(RemoteError, match="Unknown tool"):
                            await bob.call_tool(name)
                    assert everything - set(await tool_names(bob)) == gone
                    await asyncio.wait_for(anext(events), 20)
                await ann.call_tool("admin", {"on": True, **change})
            # Neither of two changes at once is lost.
            await asyncio.gather(
                *(
                    client.call_tool("admin", {"on": False, "names": [name]})
                    for client, name in ((ann, "bob_report"), (bob, "ops_sessions"))
                )
            )
    # A release that starts with more disabled is not undone by an earlier `enable`.
    with served(COMPANY, env={**env, "READ_ONLY": "1"}) as later:
        async with Client(later.url, auth="bob") as bob:
            assert await tool_names(bob) == ["admin", "ops_backup"]
            await bob.call_tool("admin", {"on": True, "tags": ["danger"]})
            assert await said(bob, "wipe") == "wiped"


async def test_a_replica_that_cannot_read_the_store_serves_nothing_that_has_tags():
    mcp = shop({"tags": {"write"}}, store=f"redis://127.0.0.1:{free_port()}")
    mcp.add_tool(lambda: "ok", "plain")
    async with Client(mcp) as client:
        assert (await tool_names(client), await said(client, "plain")) == (["plain"], "ok")
        with pytest.raises(Exception, match="store is unavailable"):
            await mcp.enable(tags={"write"})


async def test_a_server_that_disables_nothing_makes_no_store(tmp_path):
    async with Client(MCPServer(store=f"sqlite:///{tmp_path}/s.db")) as client:
        assert await tool_names(client) == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("change", ["hidden", "disabled", "disabled on another replica", "so, and not mounted"])
async def test_a_listener_hears_no_more_of_a_resource_that_has_gone(change, tmp_path):
    def replica():
        mcp = inner = MCPServer("shop", store=f"sqlite:///{tmp_path}/s.db")
        if change != "so, and not mounted":
            mcp.mount(inner := MCPServer("books"), visible=lambda principal: is_visible)
        inner.add_resource(lambda: "", "books://secret", tags={"admin"})
        mcp.add_resource(lambda: "", "books://open")
        return mcp, inner

    (mcp, inner), (other, _), is_visible = replica(), replica(), True
    async with Client(mcp) as client, Client(other):
        assert len((await client.list_resources()).resources) == 2
        async with client.listen(resource_subscriptions=["books://secret", "books://open"]) as events:
            await inner.notify_resource_updated("books://secret")
            assert (await anext(events)).uri == "books://secret"
            if change == "hidden":
                is_visible = False
            else:
                await (mcp if change == "disabled" else other).disable(tags={"admin"})
            await asyncio.create_task(inner.notify_resource_updated("books://secret"))
            for _ in range(3):
                await asyncio.create_task(mcp.notify_resource_updated("books://open"))
                assert (await anext(events)).uri == "books://open"


@pytest.mark.parametrize(
    ("options", "scope"), [({}, "public"), ({"scopes": ["admin"]}, "private"), ({"visible": bool}, "private")]
)
async def test_what_only_some_may_read_of_a_mount_is_not_for_a_shared_cache(options, scope):
    inner, outer = MCPServer("inner"), MCPServer("outer")
    inner.add_resource(lambda: "", "books://year", ttl=60, cache_scope="public")
    outer.mount(inner, **options)
    async with Client(outer, principal=user("ann", "admin")) as client:
        assert (await client.read_resource("books://year")).cache_scope == scope


async def test_the_first_request_after_the_store_is_back_goes_by_it(clock):
    redis = redis_server()
    async with Client(shop({"tags": {"write"}}, store=redis.url)) as client:
        assert await tool_names(client) == []
        with redis:
            await clock.skip(60)
            assert await said(client, "refund") == "ok"


async def test_only_a_template_of_a_handler_can_be_left_enabled():
    async with Client(shop({}, store="memory://")) as direct, Client(mcp := MCPServer("outer")) as client:
        mcp.mount(direct.handler, "x")
        await mcp.enable(names=["books://x/day/{day}"], only=True)
        assert await usable(client, "x") == (1, 2)
