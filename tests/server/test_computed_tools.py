import asyncio

import pytest

from briskmcp import Client, Context, Depends, MCPServer, RemoteError, ToolError, types
from tests.server.composing import FORM, because, said, tool_names, user
from tests.support.processes import served

NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def tenants(tables, **options):
    mcp = MCPServer("tenants")

    def tenant(ctx: Context):
        return ctx.principal.client_id

    def list_tools(name: str = Depends(tenant)):
        return tables[name]

    async def call_tool(tool, given, ctx: Context, name: str = Depends(tenant)):
        if tool == "ask":
            return (await ctx.elicit("Why?", FORM)).data["why"]
        return {"n": given["n"] or "zero"} if tool == "typed" else f"{name} {tool} {given}"

    mcp.add_computed_tools(list_tools, call_tool, **options)
    return mcp


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_caller_can_call_just_what_is_listed_for_them_now(mode):
    tables = {"ann": [types.Tool(name="sales", input_schema=NUMBER)], "bob": [{"name": "stock", "inputSchema": NUMBER}]}
    mcp = tenants(tables)
    async with (
        Client(mcp, mode=mode, principal=user("ann")) as ann,
        Client(mcp, mode=mode, principal=user("bob")) as bob,
    ):
        assert [await tool_names(client) for client in (ann, bob)] == [["sales"], ["stock"]]
        assert await said(ann, "sales", n=1, name="bob") == "ann sales {'n': 1, 'name': 'bob'}"
        assert "Invalid arguments for tool sales" in await said(ann, "sales", n="x")
        tables["ann"] = []
        for client in (ann, bob):
            with pytest.raises(RemoteError, match="Unknown tool: 'sales'"):
                await client.call_tool("sales", {"n": 1})


@pytest.mark.parametrize("replay", [True, False])
async def test_a_computed_tool_can_ask_and_its_result_fits_its_output_schema(replay):
    tools = [
        {"name": "ask", "inputSchema": {"type": "object"}},
        {"name": "typed", "inputSchema": NUMBER, "outputSchema": NUMBER},
    ]
    async with Client(
        tenants({"ann": tools}, replay=replay), principal=user("ann"), elicitation_callback=because("so")
    ) as client:
        assert await said(client, "ask") == "so"
        assert (await client.call_tool("typed", {"n": 1})).structured_content == {"n": 1}
        assert "does not fit its output schema" in await said(client, "typed", n=0)


async def test_one_odd_definition_does_not_cost_its_neighbours(caplog):
    marked = {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "A"}}}
    odd = [
        {"name": "bare"},
        {"name": "text", "inputSchema": {"type": "string"}},
        {"name": "marked", "inputSchema": marked},
        {"name": "typo", "inputSchema": {"type": "object", "properties": {"a": {"type": "text"}}}},
        {"name": "dangling", "inputSchema": NUMBER, "outputSchema": {"$ref": "#/$defs/none"}},
        7,
    ]
    mcp = tenants({"ann": [*odd, {"name": "own", "inputSchema": NUMBER}, {"name": "fine", "inputSchema": NUMBER}]})
    mcp.add_tool(lambda: "registered", "own")
    async with Client(mcp, principal=user("ann")) as client:
        assert (await tool_names(client), await said(client, "own")) == (["own", "fine"], "registered")
        assert caplog.text.count("left out") == 7
        with pytest.raises(RemoteError, match="Unknown tool"):
            await client.call_tool("bare")


@pytest.mark.parametrize("is_mounted", [True, False])
async def test_a_list_function_that_fails_is_no_empty_list(is_mounted):
    def list_tools():
        raise errors.pop()

    errors, mcp = [ToolError("The catalogue is closed"), KeyError("secret"), TimeoutError()], MCPServer("shop")
    mcp.add_computed_tools(list_tools, lambda name, arguments: "")
    (outer := MCPServer("outer")).mount(mcp, "x")
    async with Client(outer if is_mounted else mcp) as client:
        for text in ("failed unexpectedly", "failed unexpectedly", "The catalogue is closed"):
            with pytest.raises(RemoteError, match=text):
                await client.list_tools()


async def test_several_sets_keep_their_own_tools_scopes_and_tags():
    mcp = MCPServer("shop")
    for owner, options in (("a", {"tags": {"old"}}), ("b", {"scopes": ["admin"], "hidden": True}), ("c", {})):
        tools = [{"name": owner, "inputSchema": {"type": "object"}}]
        mcp.add_computed_tools(lambda tools=tools: tools, lambda name, arguments, owner=owner: owner, **options)
    async with Client(mcp, principal=user("ann", "admin")) as ann, Client(mcp, principal=user("bob")) as bob:
        assert [await said(ann, name) for name in await tool_names(ann)] == list("abc")
        await mcp.disable(tags={"old"})
        assert (await tool_names(bob), await said(bob, "c")) == (["c"], "c")
        for name in "ab":
            with pytest.raises(RemoteError, match="Unknown tool"):
                await bob.call_tool(name)


def test_functions_of_the_wrong_shape_are_refused():
    for list_tools, call_tool, text in (
        (lambda tenant: [], lambda a, b: 1, "cannot take tenant"),
        (lambda: (), lambda a: 1, "name and its arguments"),
    ):
        with pytest.raises(TypeError, match=text):
            MCPServer().add_computed_tools(list_tools, call_tool)


async def test_two_tenants_at_once_over_http():
    with served("tests/servers/company.py:mcp") as process:
        async with Client(process.url, auth="ann") as ann, Client(process.url, auth="bob") as bob:
            calls = [said(client, f"{name}_report") for client, name in [(ann, "ann"), (bob, "bob")] * 20]
            assert await asyncio.gather(*calls) == ["ann_report for ann", "bob_report for bob"] * 20
            assert (await ann.list_tools()).cache_scope == "private"


async def test_the_timeout_holds_for_the_list_function_too():
    async def list_tools():
        await asyncio.Event().wait()

    mcp = MCPServer("shop")
    mcp.add_computed_tools(list_tools, lambda name, arguments: "", timeout=0.05)
    async with Client(mcp) as client:
        for request in (client.list_tools(), client.call_tool("any")):
            with pytest.raises(RemoteError, match=r"did not list its tools within 0\.05 s"):
                await request


async def test_enabling_one_set_of_a_mounted_server_does_not_bring_back_another():
    inner, outer = MCPServer("inner"), MCPServer("outer")
    for tag in ("read", "write"):
        tools = [{"name": tag, "inputSchema": {"type": "object"}}]
        inner.add_computed_tools(lambda tools=tools: tools, lambda name, arguments: name, tags={tag})
    outer.mount(inner)
    outer.enable(tags={"read"}, only=True)
    async with Client(outer) as client:
        assert "write" not in await tool_names(client)
        with pytest.raises(RemoteError, match="Unknown tool"):
            await client.call_tool("write")
