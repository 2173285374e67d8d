"""A server on the official SDK behaves the same after `briskmcp migrate`."""

import sys

from tests.support.migration import same_before_and_after
from tests.support.programs import mcp1_python


async def test_instructions_errors_and_results_stay(tmp_path):
    program = """
        import functools
        from typing import Any, Dict

        from mcp.server.fastmcp import FastMCP
        from mcp.shared.exceptions import McpError
        from mcp.types import INVALID_PARAMS, CallToolResult, ErrorData, TextContent

        mcp = FastMCP("shop", "Be brief.", dependencies=["httpx"], debug=True)

        @mcp.tool()
        def crash() -> str:
            raise ValueError("column b not found")

        def check():
            raise McpError(ErrorData(code=INVALID_PARAMS, message="no such order"))

        @mcp.tool()
        def refuse(catch: bool) -> str:
            if not catch:
                check()
            try:
                check()
            except McpError as error:
                return f"caught {error}"

        @mcp.tool()
        def loose() -> dict:
            return "not a dict"

        def wrapped() -> Dict[str, Any]:
            return {"a": 1}

        mcp.tool(name="old_dict")(wrapped)
        for function in [wrapped, check]:
            mcp.add_tool(function)

        def audited(function, **options):
            @functools.wraps(function)
            def wrapper():
                return function()

            mcp.tool(**options)(wrapper)

        audited(wrapped, name="audited")
        mcp.tool(name="cached")(functools.cache(wrapped))

        @mcp.tool()
        def inspect() -> str:
            return str(CallToolResult(content=[TextContent(type="text", text="")], isError=True).isError)

        @mcp.tool()
        def loose() -> str:
            return "never served"

        @mcp.resource("shop://stock")
        def stock():
            return {"pens": 3}

        mcp.run()
    """

    async def mime_type(client):
        return (await client.read_resource("shop://stock")).contents[0].mime_type

    calls = (
        ("crash",),
        ("refuse", {"catch": False}),
        ("refuse", {"catch": True}),
        ("loose",),
        ("old_dict",),
        ("inspect",),
    )
    seen = await same_before_and_after(tmp_path, mcp1_python(), program, *calls, mime_type)
    assert seen["instructions"] == "Be brief."
    assert seen["results"][:2] == [("error", "column b not found"), ("error", "no such order")]


async def test_a_server_is_followed_through_modules_classes_and_factories(tmp_path):
    files = {
        "server.py": """
            import shop.tools as tools
            from shop import build

            application = build()
            for module in [tools]:
                module.register(application.server)
            application.server.run()
        """,
        "shop/__init__.py": "from .core import *",
        "shop/core.py": """
            import mcp.server.fastmcp

            class MCPServer(mcp.server.fastmcp.FastMCP):
                def __init__(self, *args, owner, **kwargs):
                    super().__init__(*args, **kwargs)
                    self.owner = owner

            class Application:
                def __init__(self, server):
                    self._server = server

                @property
                def server(self):
                    return self._server

            def build():
                return Application(MCPServer("shop", "Ask first.", owner="Ann", port=9001, dependencies=[]))
        """,
        "shop/tools.py": """
            import pydantic
            from mcp.server.fastmcp import Context

            async def describe(context):
                await context.info(message="describing")
                return f"{context.client_id} {context.fastmcp.owner} {context.session.client_params.clientInfo.name}"

            def register(app):
                @app.tool()
                @pydantic.validate_call
                async def who(ctx: Context) -> str:
                    return f"{app.settings.port} {await describe(ctx)} {len(app._tool_manager._tools)}"

                @app.tool()
                def gone() -> str:
                    return ""

                app._tool_manager._tools.pop("gone", None)
        """,
    }
    seen = await same_before_and_after(tmp_path, mcp1_python(), files, ("who",))
    assert seen["results"][0][0] == ["9001 None Ann briskmcp 1"]


async def test_a_plain_function_that_needs_the_event_loops_thread_stays_there(tmp_path):
    program = """
        import sqlite3
        from contextlib import asynccontextmanager

        from mcp.server.fastmcp import Context, FastMCP
        from mcp.server.session import ServerSession

        database = sqlite3.connect(":memory:")

        @asynccontextmanager
        async def lifespan(server):
            yield 2

        mcp = FastMCP("numbers", lifespan=lifespan)

        @mcp.tool()
        def double(ctx: Context[ServerSession, int]) -> int:
            return database.execute("select 2 * ?", [ctx.request_context.lifespan_context]).fetchone()[0]

        mcp.run()
    """
    seen = await same_before_and_after(tmp_path, mcp1_python(), program, ("double",))
    assert seen["results"] == [([4], {"result": 4})]


async def test_objects_that_were_made_from_functions_are_added(tmp_path):
    program = """
        from mcp.server.fastmcp import FastMCP
        from mcp.server.fastmcp.prompts import Prompt, base
        from mcp.server.fastmcp.tools import Tool

        def greet(name: str):
            return [base.AssistantMessage(f"Hello {name}")]

        def add(a: int, b: int) -> int:
            return a + b

        PROMPTS = [Prompt.from_function(greet, name="hello")]
        tool = Tool.from_function(fn=add, description="Adds")
        mcp = FastMCP()
        mcp.add_tool(tool.fn, tool.name, description=tool.description)
        for prompt in PROMPTS:
            mcp.add_prompt(prompt)
        mcp.run()
    """

    async def prompt(client):
        return (await client.get_prompt("hello", {"name": "Ann"})).messages

    await same_before_and_after(tmp_path, mcp1_python(), program, ("add", {"a": 1, "b": 2}), prompt)


async def test_a_low_level_server_keeps_its_tools_resources_and_prompts(tmp_path):
    program = """
        import asyncio

        import mcp.server.stdio
        import mcp.types as types
        from mcp.server import NotificationOptions, Server
        from mcp.server.models import InitializationOptions
        from pydantic import AnyUrl

        server = Server("notes")

        # What there is
        @server.list_tools()
        async def _():
            return [types.Tool(name="echo", inputSchema={"type": "object", "properties": {"text": {}}})]

        @server.call_tool()
        async def _(name, arguments):
            if arguments["text"] == "data":
                return {"length": 4}
            if arguments["text"] == "both":
                return [types.TextContent(type="text", text="four")], {"length": 4}
            return [types.TextContent(type="text", text=arguments["text"].upper())]

        @server.list_resources()
        async def resources():
            return [types.Resource(uri=AnyUrl("note://first"), name="first")]

        @server.read_resource()
        async def read(uri: AnyUrl):
            return uri.scheme

        @server.list_prompts()
        async def prompts():
            return [types.Prompt(name="sum_up")]

        @server.get_prompt()
        async def prompt(name, arguments):
            message = types.PromptMessage(role="user", content=types.TextContent(type="text", text=name))
            return types.GetPromptResult(messages=[message])

        async def main():
            capabilities = server.get_capabilities(NotificationOptions(), {})
            options = InitializationOptions(server_name="memo", server_version="3", capabilities=capabilities)
            async with mcp.server.stdio.stdio_server() as (reader, writer):
                await server.run(reader, writer, options)

        asyncio.run(main())
    """

    async def the_rest(client):
        return (
            (client.server_info.name, client.server_info.version),
            (await client.list_resources()).resources,
            (await client.read_resource("note://first")).contents,
            (await client.list_prompts()).prompts,
            (await client.get_prompt("sum_up")).messages,
        )

    calls = [("echo", {"text": text}) for text in ("hi", "data", "both", 7)]
    await same_before_and_after(tmp_path, mcp1_python(), program, *calls, the_rest)
    assert "# What there is" in (tmp_path / "server.py").read_text()


async def test_the_second_sdk_keeps_its_middleware_and_hides_errors(tmp_path):
    program = """
        import sys

        import anyio
        from mcp.server.mcpserver import Context, MCPServer

        seen = []

        async def count(ctx, call_next):
            if ctx.method == "tools/call":
                seen.append(ctx.params["name"])
            return await call_next(ctx)

        mcp = MCPServer("shop", middleware=[count], subscriptions=False, warn_on_duplicate_tools=False)

        @mcp.tool()
        def calls() -> list[str]:
            return seen

        @mcp.tool()
        def report(ctx: Context) -> str:
            anyio.from_thread.run(ctx.report_progress, 1)
            return "done"

        mcp.run(sys.argv[1] if sys.argv[1:] else "stdio", port=9000)
    """
    await same_before_and_after(tmp_path, sys.executable, program, ("report",), ("calls",))
    assert "expose_errors" not in (tmp_path / "server.py").read_text()


async def test_the_second_sdks_low_level_tools_become_computed_ones(tmp_path):
    program = """
        import anyio
        from mcp import types
        from mcp.server import Server, ServerRequestContext
        from mcp.server.stdio import stdio_server

        async def list_tools(ctx: ServerRequestContext, params: types.PaginatedRequestParams | None):
            return types.ListToolsResult(tools=[types.Tool(name="echo", input_schema={"type": "object"})])

        async def call_tool(ctx: ServerRequestContext, params: types.CallToolRequestParams):
            return types.CallToolResult(content=[types.TextContent(type="text", text=params.arguments["text"])])

        server = Server("echo", version="1", on_list_tools=list_tools, on_call_tool=call_tool)

        async def main():
            async with stdio_server() as streams:
                await server.run(*streams, server.create_initialization_options())

        anyio.run(main)
    """
    await same_before_and_after(tmp_path, sys.executable, program, ("echo", {"text": "hi"}))


async def test_tools_that_were_reached_through_the_private_registry_still_are(tmp_path):
    program = """
        from mcp.server.fastmcp import FastMCP

        mcp = FastMCP("shop")
        mcp._mcp_server.version = "2.1"

        @mcp.tool()
        def names() -> list[str]:
            "Lists."
            return [tool.name for tool in mcp._tool_manager.list_tools()] + [*mcp._tool_manager._tools.keys()]

        @mcp.tool()
        def wipe(): ...

        del mcp._tool_manager._tools["wipe"]
        if tool := mcp._tool_manager.get_tool("names"):
            tool.description += " Read-only."
        mcp.run()
    """

    async def described(client):
        return client.server_info.version, (await client.list_tools()).tools[0].description

    seen = await same_before_and_after(tmp_path, mcp1_python(), program, ("names",), described)
    assert seen["results"][1] == ("2.1", "Lists. Read-only.")


async def test_a_stdout_that_the_program_has_moved_and_a_union_with_a_foreign_type_still_work(tmp_path):
    program = """
        import os
        import sys

        from mcp.server.fastmcp import FastMCP

        mcp = FastMCP("cache")

        @mcp.tool()
        def put(value: memoryview | str | int) -> str:
            return repr(value)

        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        mcp.run()
    """
    await same_before_and_after(tmp_path, mcp1_python(), program, ("put", {"value": 7}))


async def test_settings_that_are_made_elsewhere_reach_their_new_places(tmp_path):
    program = """
        from mcp.server.fastmcp import FastMCP

        def make(settings):
            return FastMCP("shop", port=9000, **settings)

        mcp = make({"host": "localhost", "debug": False, "instructions": "Be brief."})

        @mcp.tool()
        def address() -> str:
            return f"{mcp.settings.host}:{mcp.settings.port}"

        mcp.run()
    """
    seen = await same_before_and_after(tmp_path, mcp1_python(), program, ("address",))
    assert (seen["instructions"], seen["results"][0][0]) == ("Be brief.", ["localhost:9000"])
