"""The one contract of middleware and extensions."""

import asyncio
import copy
import functools
import json
import pickle

import msgspec
import pytest
import typing_extensions

from briskmcp import (
    AccessToken,
    Apps,
    Client,
    Context,
    Exchange,
    Extension,
    MCPError,
    MCPServer,
    RateLimit,
    Request,
    Service,
    Task,
    Tasks,
    ToolsListChanged,
    get_worker,
    types,
)

INFO = {"name": "bare", "version": "1"}


def adding(**settings):
    mcp = MCPServer("layers", **settings)

    @mcp.tool
    def add(a: int, b: int) -> int:
        return a + b

    @mcp.tool
    def negate(a: int) -> int:
        return -a

    return mcp


def as_user(name):
    return Exchange(principal=AccessToken(token=name, client_id="c", scopes=[], subject=name))


async def is_let_through(server, user, tool="add"):
    try:
        await server(Request("tools/call", {"name": tool, "arguments": {"a": 1, "b": 2}}), as_user(user))
    except MCPError as error:
        assert error.code == -31429
        return False
    return True


async def test_rate_limits_inside_another_middleware_each_hold_for_each_user_across_replicas(shared_store):
    def replica():
        limits = {name: RateLimit(2, per=10**6, name=name) for name in ("add", "negate")}

        async def by_tool(request, exchange, call_next):
            return await limits[request.params["name"]](request, exchange, call_next)

        return adding(store=shared_store, middleware=[by_tool])

    one, two = replica(), replica()
    async with one.running(), two.running():
        assert [await is_let_through(two, "ann", "negate") for _ in range(2)] == [True, True]
        assert [await is_let_through(server, "ann") for server in (one, two, one)] == [True, True, False]
        assert await is_let_through(two, "bob")
        assert not await is_let_through(one, "ann", "negate")


async def test_rate_limits_with_one_name_share_a_count():
    one, two = (adding(store="memory://", middleware=[RateLimit(2, 10**6, name=n) for n in ns]) for ns in ("aa", "ab"))
    async with one.running(), two.running():
        assert [await is_let_through(one, "ann") for _ in range(2)] == [True, False]
        assert [await is_let_through(two, "ann") for _ in range(2)] == [True, True]


async def test_a_layer_that_needs_a_server_says_so_on_a_client():
    async with Client(adding(), middleware=[RateLimit(1)]) as client:
        with pytest.raises(RuntimeError, match="needs a server"):
            await client.call_tool("add", {"a": 1, "b": 2})


async def test_each_layer_gets_the_worker_of_its_own_server():
    seen = []

    async def noting(request, exchange, call_next):
        result = await call_next(request, exchange)
        seen.append(get_worker().name)
        return result

    class Noting(Extension):
        identifier = "com.example/noting"

        def attach(self, owner):
            assert get_worker().store is owner.store
            seen.append("attached")

    outer = Service(adding(middleware=[noting]), INFO, middleware=[noting], extensions=[Noting()], store="memory://")
    async with Client(outer):
        assert seen == ["attached", "layers", "bare"]


async def test_an_extension_is_the_same_among_the_middleware():
    mcp = adding(middleware=[Tasks(tools=["add"])], store="memory://")
    async with Client(mcp) as client:
        assert Tasks.identifier in client.server_capabilities.extensions
        task = await client.start_task("add", {"a": 1, "b": 2})
        assert (await client.wait_task(task.task_id)).structured_content == {"result": 3}


async def test_tasks_wrap_a_bare_handler_and_leave_it_its_own():
    behind, release = MCPServer("behind", store="memory://"), asyncio.Event()

    @behind.tool(task=True)
    async def slow() -> str:
        await release.wait()
        return "slow"

    @behind.tool(task=True)
    async def its_own() -> str:
        return "own"

    async with Client(behind) as remote:
        proxy = Service(remote.handler, INFO, extensions=[Tasks(tools=["slow"])], store="memory://")
        async with Client(proxy) as client:
            ours, given_up = await client.start_task("slow"), await client.start_task("slow")
            assert isinstance(ours, Task)
            with pytest.raises(MCPError, match="Unknown task"):
                await remote.get_task(ours.task_id)
            await client.cancel_task(given_up.task_id)
            release.set()
            assert (await client.wait_task(ours.task_id)).content[0].text == "slow"
            assert (await client.get_task(given_up.task_id)).status == "cancelled"
            assert (await client.call_tool("its_own")).content[0].text == "own"


def test_an_extension_that_adds_resources_names_what_it_needs():
    with pytest.raises(TypeError, match="needs an MCPServer"):
        Service(adding(), INFO, extensions=[Apps()])


@pytest.mark.parametrize("replay", [False, True])
async def test_no_layer_sees_a_question_that_nobody_asked_when_a_call_becomes_a_task(replay):
    asked = []

    class Watching(Extension):
        identifier = "com.example/watching"

        async def __call__(self, request, exchange, call_next):
            result = await call_next(request, exchange)
            asked.extend(question["method"] for question in result.get("inputRequests", {}).values())
            return result

    mcp = MCPServer("later", extensions=[Tasks(), Watching()], store="memory://")

    @mcp.tool(task="later", replay=replay)
    async def work(ctx: Context) -> list[bool]:
        async def become():
            await ctx.become_task()
            return ctx.task_id is not None

        roots, is_task = await asyncio.gather(ctx.list_roots(), become())
        return [roots.roots == [], is_task]

    async with Client(mcp, list_roots_callback=lambda context: types.ListRootsResult(roots=[])) as client:
        assert (await client.call_tool("work")).structured_content == {"result": [True, True]}
    assert asked == ["roots/list"]


WAYS_IN = {
    "itself": lambda result: result,
    "get": lambda result: {"tools": result.get("tools")},
    "unpacked": lambda result: {**result},
    "dict": dict,
    "copy method": lambda result: result.copy(),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda result: pickle.loads(pickle.dumps(result)),
    "json": lambda result: json.loads(json.dumps(result)),
    "its own type": lambda result: type(result)(result),
    "items": lambda result: dict(result.items()),
    "values": lambda result: dict(zip(result, result.values(), strict=True)),
    "union": lambda result: result | {},
    "union from the right": lambda result: {} | result,
    "pop": lambda result: {"tools": result.pop("tools")},
    "setdefault": lambda result: {"tools": result.setdefault("tools", [])},
}


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize("as_extension", [False, True])
async def test_a_list_is_each_layers_own_to_copy_and_change(way_in, as_extension):
    class Changing(Extension):
        identifier = "com.example/changing"

        async def __call__(self, request, exchange, call_next):
            result = await call_next(request, exchange)
            if exchange.principal.subject == "ann":
                result = WAYS_IN[way_in](result)
                result["tools"][0]["inputSchema"]["properties"].clear()
                del result["tools"][1]
            return result

    mcp = adding(extensions=[Changing()]) if as_extension else adding(middleware=[Changing().__call__])
    async with Client(mcp, mode="2026-07-28", middleware=[sign_in := SignIn()], cache=None) as client:
        for user, properties in [("ann", [0]), ("bob", [2, 1]), ("ann", [0])]:
            sign_in.user = user
            assert [len(tool.input_schema["properties"]) for tool in (await client.list_tools()).tools] == properties
        # What is read without being copied is still right too.
        assert len(dict.__getitem__(await mcp(Request("tools/list"), as_user("bob")), "tools")) == 2


async def test_wrapped_rate_limits_with_equal_settings_count_apart():
    limits = {}
    for name in ("add", "negate"):
        limits[name] = RateLimit(1, per=10**6)
        MCPServer("made in between")

    async def by_tool(request, exchange, call_next):
        return await limits[request.params["name"]](request, exchange, call_next)

    mcp = adding(store="memory://", middleware=[by_tool])
    async with mcp.running():
        assert [await is_let_through(mcp, "ann", tool) for tool in ("add", "negate", "add")] == [True, True, False]


async def test_no_typed_view_of_a_list_changes_the_server():
    mcp = adding()
    async with mcp.running():
        listing = functools.partial(mcp, Request("tools/list"), Exchange())
        before = copy.deepcopy(await listing())
        types.ListToolsResult.model_validate(await listing()).tools[0].input_schema["properties"].clear()
        (await mcp.list_tools())[0].input_schema["properties"].clear()
        with pytest.raises(TypeError, match="shared between requests"):
            msgspec.convert(await listing(), types.ListToolsResult).tools[0].input_schema["properties"].clear()
        (await mcp(Request("server/discover"), Exchange()))["_meta"]["io.modelcontextprotocol/serverInfo"].clear()
        mcp.remove_tool("negate")
        assert await listing() == {**before, "tools": before["tools"][:1]}


@pytest.mark.parametrize("replay", [False, True])
async def test_a_layer_may_change_a_question_for_one_user(replay):
    class Contact(typing_extensions.TypedDict):
        email: str

    async def prefill(request, exchange, call_next):
        result = await call_next(request, exchange)
        for question in result.get("inputRequests", {}).values() if exchange.principal.subject == "ann" else ():
            question["params"]["requestedSchema"]["properties"]["email"]["default"] = "ann@example.com"
        return result

    mcp = MCPServer(middleware=[prefill], store="memory://")

    @mcp.tool(replay=replay)
    async def ask(ctx: Context) -> list[str]:
        return [(await ctx.elicit(text, Contact)).data["email"] for text in ("Yours?", "Again?")]

    def answer(context, params):
        return types.ElicitResult(
            action="accept", content={"email": params.requested_schema["properties"]["email"].get("default", "none")}
        )

    async with Client(mcp, middleware=[sign_in := SignIn()], elicitation_callback=answer) as client:
        for sign_in.user, email in [("ann", "ann@example.com"), ("bob", "none")]:
            assert (await client.call_tool("ask")).structured_content == {"result": [email] * 2}


@pytest.mark.parametrize("with_lists", [False, True])
async def test_a_stream_tells_of_the_tasks_around_a_bare_handler(with_lists):
    behind, release = adding(), asyncio.Event()
    behind.add_tool(release.wait, "slow", structured_output=False)
    async with Client(behind) as remote:
        proxy = Service(remote.handler, INFO, extensions=[Tasks(tools=["slow"])], store="memory://")
        async with Client(proxy) as client:
            task = await client.start_task("slow")
            async with client.listen(tools_list_changed=with_lists, extra={"taskIds": [task.task_id]}) as events:
                if with_lists:
                    behind.remove_tool("add")
                    assert await anext(events) == ToolsListChanged()
                release.set()
                assert (await anext(events)).params["status"] == "completed"


class SignIn:
    user = "nobody"

    def __call__(self, request, exchange, call_next):
        return call_next(request, as_user(self.user))
