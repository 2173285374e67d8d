import sqlite3

import pytest

from briskmcp import AuthSettings, Client, Context, Depends, MCPServer, RemoteError, ToolError
from tests.server.composing import FORM, because, said, tool_names, user


def failing(**options):
    def fail(how: str):
        if how == "sql":
            sqlite3.connect(":memory:").execute("select b")
        raise {"key": KeyError("hunter2"), "told": ToolError("No"), "empty": TimeoutError()}[how]

    async def after_asking(how: str, ctx: Context):
        await ctx.elicit("Why?", FORM)
        fail(how)

    mcp = MCPServer("db", **options)
    mcp.add_tool(fail)
    mcp.add_tool(after_asking)
    mcp.add_tool(lambda how, db=Depends(fail): 1, "in_dependency")
    mcp.add_prompt(fail)
    mcp.add_resource(fail, "fail://{how}")
    return mcp


async def texts_of(client, how):
    texts = [await said(client, name, how=how) for name in await tool_names(client)]
    for request in (client.get_prompt("fail", {"how": how}), client.read_resource(f"fail://{how}")):
        with pytest.raises(RemoteError) as failure:
            await request
        texts.append(failure.value.message)
    return {"concealed" if "failed unexpectedly" in text else text for text in texts}


@pytest.mark.parametrize(
    ("exposed", "expected"),
    [
        (False, ["concealed"] * 3),
        ((sqlite3.Error,), ["no such column: b", "concealed", "concealed"]),
        (sqlite3.Error, ["no such column: b", "concealed", "concealed"]),
        (True, ["no such column: b", "'hunter2'", "TimeoutError"]),
    ],
)
async def test_a_caller_reads_just_the_exceptions_that_are_exposed(exposed, expected, caplog):
    async with Client(failing(expose_errors=exposed), elicitation_callback=because("")) as client:
        assert [await texts_of(client, how) for how in ("sql", "key", "empty")] == [{text} for text in expected]
    assert "OperationalError" in caplog.text


def test_expose_errors_takes_only_classes():
    with pytest.raises(TypeError, match="True or classes of exceptions"):
        MCPServer(expose_errors="yes")


@pytest.mark.parametrize("exposed", [True, sqlite3.Error])
async def test_a_tools_exception_can_fail_the_test(exposed):
    (outer := MCPServer("outer")).mount(failing(expose_errors=exposed))
    async with Client(outer, raise_tool_exceptions=True, elicitation_callback=because("")) as client:
        for name in await tool_names(client):
            with pytest.raises(KeyError, match="hunter2"):
                await client.call_tool(name, {"how": "key"})
        assert await said(client, "fail", how="told") == "No"
        assert "Invalid arguments" in await said(client, "fail")
        if exposed is not True:
            assert await said(client, "fail", how="sql") == "no such column: b"


@pytest.mark.parametrize(("mode", "task"), [("legacy", False), ("auto", True)])
async def test_it_fails_the_test_for_an_older_client_and_from_a_task(mode, task):
    (mcp := MCPServer("db", store="memory://")).add_tool(lambda: 1 / 0, "divide", task=task)
    async with Client(mcp, mode=mode, raise_tool_exceptions=True) as client:
        with pytest.raises(RemoteError, match="failed unexpectedly"):
            await client.call_tool("divide")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_principals_scopes_are_enforced_in_process(mode):
    auth = AuthSettings(
        issuer_url="https://id.example", resource_server_url="https://x.example", required_scopes=["use"]
    )
    (mcp := MCPServer("shop", auth=auth)).add_tool(lambda: "done", "refund", scopes=["admin"])
    async with Client(mcp, mode=mode, principal=user("ann", "use", "admin")) as ann:
        assert await said(ann, "refund") == "done"
    for scopes, text in (
        (["use"], "refund needs the scopes: admin"),
        (["admin"], "Every request needs the scopes: use"),
    ):
        with pytest.raises(RemoteError, match=text):
            async with Client(mcp, mode=mode, principal=user("bob", *scopes)) as bob:
                await bob.call_tool("refund")


def test_a_principal_is_refused_for_a_server_elsewhere():
    with pytest.raises(ValueError, match="a URL takes auth="):
        Client("http://127.0.0.1:1/mcp", principal=user("ann"))
