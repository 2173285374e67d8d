"""What an editor and a type checker make of the server's public API."""

import importlib.metadata
import re
import sys

import briskmcp
from tests.support.processes import run
from tests.support.programs import ROOT

PROGRAM = """
from briskmcp import Context, Exchange, Handler, MCPServer, RateLimit, Request, __version__, get_worker

async def counting(request: Request, exchange: Exchange, call_next: Handler) -> dict[str, object]:
    await get_worker().store.increment("calls", 60)
    await get_worker().store.increment(1, 60)  # wrong
    request.replace(parms={})  # wrong
    return await call_next(request, exchange)

mcp = MCPServer("typed", version=__version__, middleware=[counting, RateLimit(5)])
MCPServer("typed", token_verifier="secret")  # wrong
MCPServer("typed", middleware=[print, len])  # wrong

@mcp.tool(timeout=5, task="later")
async def ask(ctx: Context[int]) -> int:
    await ctx.sample("hello", system_prompt="Be brief")
    await ctx.sample("hello", system_promt="Be brief")  # wrong
    ctx.mcp_server.remove_tool(ctx.request_context.lifespan_context)  # wrong
    return ctx.request_context.lifespan_context

mcp.tool(scope=["admin"])  # wrong
mcp.tool(task="soon")  # wrong
mcp.streamable_http_app(json_response=True)
mcp.streamable_http_app(port=8000)  # wrong
mcp.run("streamable-http", port=8000)
mcp.run("streamable-http", prot=8000)  # wrong
mcp.run("https")  # wrong
"""


async def test_a_type_checker_finds_the_wrong_uses_and_no_others(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = await run(sys.executable, "-m", "mypy", "--strict", "program.py", cwd=tmp_path, timeout=170)
    found = {int(number) for number in re.findall(r"^program.py:(\d+): error", done.stdout, re.MULTILINE)}
    assert found == {number for number, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}, done.stdout


async def test_the_check_of_docstrings_refuses_a_bare_member_and_open_keywords():
    program = """
import runpy, typing, briskmcp
def bare(self, **options: typing.Any): ...
bare.__module__ = "briskmcp.somewhere"
briskmcp.MCPServer.bare = bare
runpy.run_path("scripts/docstrings.py", run_name="__main__")
"""
    done = await run(sys.executable, "-c", program, cwd=ROOT)
    assert done.returncode == 1
    assert "bare has no docstring" in done.stderr and "bare takes **options: Any" in done.stderr


def test_the_package_knows_its_version():
    assert briskmcp.__version__ == importlib.metadata.version("briskmcp")
