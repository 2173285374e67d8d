"""A server on FastMCP behaves the same after `briskmcp migrate`."""

import sys

import pytest

from tests.support.migration import migrated, over_stdio, same_before_and_after


async def test_mounts_tags_objects_and_results_stay(tmp_path):
    program = """
        import fastmcp
        from fastmcp import Context
        from fastmcp.dependencies import CurrentContext, Depends
        from fastmcp.server.dependencies import get_context, get_http_headers
        from fastmcp.server.lifespan import lifespan
        from fastmcp.tools import Tool, ToolResult

        @lifespan
        async def opened(server):
            yield {"stock": 3}

        mcp = fastmcp.FastMCP("shop", "Be brief.", lifespan=opened, on_duplicate="error")
        admin = fastmcp.FastMCP("admin")

        @admin.tool(tags={"risky"})
        def wipe() -> str:
            return "wiped"

        @admin.tool(annotations={"readOnlyHint": True, "category": "admin"})
        def crash() -> str:
            raise ValueError("column b not found")

        @mcp.tool(output_schema=None)
        async def stock(ctx: Context = CurrentContext(), unit: str = Depends(lambda: "pens")) -> str:
            await ctx.info("counting", extra={"a": 1})
            await get_context().log("still counting", "debug")
            return f"{ctx.lifespan_context['stock']} {unit} {get_http_headers()}"

        def result(kind: str) -> ToolResult:
            if kind == "text":
                return ToolResult(f"plain {kind}")
            return ToolResult(structured_content={"kind": kind})

        mcp.add_tool(Tool.from_function(result, name="inline"))
        kept = Tool.from_function(result, name="kept")
        mcp.add_tool(kept)
        mcp.tool(result, name="direct")
        mcp.mount(admin, "admin")
        mcp.disable(tags={"risky"})
        mcp.run(show_banner=False)
    """
    calls = ("stock",), ("admin_crash",), ("inline", {"kind": "text"}), ("kept", {"kind": "data"})
    seen = await same_before_and_after(tmp_path, sys.executable, program, *calls)
    assert sorted(seen["tools"]) == ["admin_crash", "direct", "inline", "kept", "stock"]
    assert seen["results"][:2] == [(["3 pens {}"], None), ("error", "column b not found")]


async def test_a_middleware_still_guards_masks_and_changes_results(tmp_path):
    program = """
        from fastmcp import FastMCP
        from fastmcp.exceptions import ToolError
        from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
        from fastmcp.server.middleware.logging import LoggingMiddleware
        from fastmcp.server.middleware.rate_limiting import RateLimitingMiddleware
        from fastmcp.server.middleware.timing import TimingMiddleware

        class Guard(Middleware):
            seen = []

            async def on_request(self, context: MiddlewareContext, call_next: CallNext):
                if context.method == "tools/call":
                    self.seen.append(context.method)
                result = await call_next(context)
                return result

            async def on_call_tool(self, context, call_next):
                if context.message.name == "wipe":
                    raise ToolError("not today")
                try:
                    result = await call_next(context)
                except ToolError:
                    raise ToolError("masked") from None
                result.structured_content["result"] += 10
                return result

        mcp = FastMCP("shop", middleware=[TimingMiddleware()])
        mcp.add_middleware(LoggingMiddleware())
        mcp.add_middleware(RateLimitingMiddleware(max_requests_per_second=100))
        mcp.tool(lambda: 1 / 0, name="crash")
        mcp.add_middleware(Guard())
        mcp.tool(lambda: "wiped", name="wipe")

        @mcp.tool
        def seen() -> int:
            return len(Guard.seen)

        mcp.run()
    """
    seen = await same_before_and_after(tmp_path, sys.executable, program, ("wipe",), ("seen",), ("crash",))
    assert seen["results"] == [("error", "not today"), ([2], {"result": 12}), ("error", "masked")]


@pytest.mark.parametrize("mask", ["True", "1 + 1 == 2"])
async def test_errors_that_were_masked_stay_so(tmp_path, mask):
    program = f"""
        from fastmcp import FastMCP

        mcp = FastMCP(mask_error_details={mask})

        @mcp.tool
        def crash():
            raise ValueError("the password")

        mcp.run()
    """
    migrated(tmp_path, program)
    ((kind, text),) = (await over_stdio(tmp_path, [("crash",)]))["results"]
    assert kind == "error"
    assert "password" not in text


async def test_the_spellings_of_version_2_are_rewritten(tmp_path):
    program = """
        import asyncio

        from fastmcp import FastMCP

        mcp = FastMCP("shop", exclude_tags={"risky"}, log_level="ERROR", stateless_http=True)
        first = FastMCP("first")
        second = FastMCP("second")

        @first.tool
        def one() -> int:
            return 1

        @second.tool(enabled=True, exclude_args=["step"])
        def two(step=1) -> int:
            return one.fn() + step

        @mcp.tool(enabled=False)
        def off(): ...

        @mcp.tool(tags={"risky"})
        def wipe(): ...

        mcp.mount("a", first)
        asyncio.run(mcp.import_server(second, prefix="b"))
        mcp.run()
    """
    migrated(tmp_path, program)
    seen = await over_stdio(tmp_path, [("b_two",)])
    assert seen["tools"] == {"a_one": ([], ["result"]), "b_two": ([], ["result"])}
    assert seen["results"] == [([2], {"result": 2})]


async def test_a_tool_that_switches_others_and_returns_an_untyped_dict_still_does(tmp_path):
    program = """
        from fastmcp import FastMCP

        mcp = FastMCP("shop")
        mcp.tool(lambda: "wiped", name="wipe")

        @mcp.tool
        async def lock():
            mcp.disable(names={"wipe"})
            return {"locked": True}

        mcp.run()
    """

    async def names(client):
        return [tool.name for tool in (await client.list_tools(cache_mode="refresh")).tools]

    seen = await same_before_and_after(tmp_path, sys.executable, program, ("lock",), names)
    assert seen["results"] == [([{"locked": True}], {"locked": True}), ["lock"]]


async def test_an_object_from_a_tool_with_no_type_stays_structured(tmp_path):
    program = """
        import dataclasses

        from fastmcp import FastMCP

        mcp = FastMCP("shop")

        @dataclasses.dataclass
        class Pen:
            price: int

        @mcp.tool
        def get(key: str):
            return {"dict": {"a": 1}, "pen": Pen(2), "text": "hello"}[key]

        @mcp.tool
        async def count() -> int:
            return len(await mcp.list_tools(run_middleware=False))

        mcp.run(show_banner=False)
    """
    calls = [("get", {"key": key}) for key in ("dict", "pen", "text")]
    seen = await same_before_and_after(tmp_path, sys.executable, program, *calls, ("count",))
    assert [structured for _, structured in seen["results"]] == [{"a": 1}, {"price": 2}, None, {"result": 2}]


async def test_options_in_a_dict_still_hide_a_tool_and_its_schema(tmp_path):
    program = """
        from fastmcp import FastMCP

        mcp = FastMCP("shop")
        reading = {"enabled": True, "output_schema": None}
        writing = dict(enabled=False)

        @mcp.tool(**reading)
        def read() -> str:
            return "read"

        @mcp.tool(**writing)
        def wipe() -> str:
            return "wiped"

        mcp.run()
    """
    migrated(tmp_path, program)
    seen = await over_stdio(tmp_path, [("read",)])
    assert (list(seen["tools"]), seen["results"]) == (["read"], [(["read"], None)])
