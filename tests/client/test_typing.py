"""What a type checker and an editor see of the clients."""

import inspect
import re
import subprocess
import sys

import pytest

from briskmcp import BlockingClient, Client
from tests.support.programs import ROOT

PROGRAM = """
from pathlib import Path
from typing import assert_type

from pydantic import AnyUrl

from briskmcp import BlockingClient, Client, MCPServer, OAuth, SkillsClient, StdioServerParameters, Task, types
from briskmcp import streamable_http_client

URL = "http://127.0.0.1/mcp"

Client(URL, auth=OAuth(scope="read"), read_timeout_seconds=None)
Client(AnyUrl(URL), auth="token")
Client(streamable_http_client(URL))
Client(["python", Path("server.py")])
Client(StdioServerParameters(command="server"))
Client(Client(MCPServer()).handler)
Client(42)  # arg-type
Client(URL, timeout=1)  # call-arg
Client(URL, auth=42)  # arg-type
OAuth(scopes="read")  # call-arg


async def use(client: Client) -> None:
    assert_type(await client.list_tools(all_pages=False, cache_mode="refresh"), types.ListToolsResult)
    assert_type(await client.read_resource(AnyUrl("a://b"), progress_callback=print), types.ReadResourceResult)
    await client.list_tools(curser="x")  # call-arg
    await client.list_prompts(cache_mode="never")  # arg-type
    await client.get_prompt("review", metta={})  # call-arg
    await client.read_resource(42)  # arg-type
    await client.start_task("export", timeout=1)  # call-arg
    await client.extension(SkillsClient).list_skills(cache=False)  # call-arg


BlockingClient(42)  # arg-type
BlockingClient(URL, timeout=1)  # call-arg
with BlockingClient(URL, mode="legacy") as blocking:
    assert_type(blocking.call_tool("add", {"a": 1}), types.CallToolResult)
    assert_type(blocking.start_task("export", meta={}), Task | types.CallToolResult)
    assert_type(blocking.server_info, types.Implementation | None)
    with blocking.listen(tools_list_changed=True) as events:
        next(events)
    blocking.call_tool(42)  # arg-type
    blocking.call_tools("add")  # attr-defined
    blocking.list_tools(curser="x")  # call-arg
    blocking.listen(tools_changed=True)  # call-arg
"""
METHODS = [name for name, _ in inspect.getmembers(Client, inspect.iscoroutinefunction) if not name.startswith("_")]


def test_mypy_finds_each_wrong_use_and_no_other(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    # From the project's folder, it shares the settings and the cache of the project's own check.
    checked = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    found = [
        (int(line), code) for line, code in re.findall(r"program.py:(\d+): error: .*\[(.+)]$", checked.stdout, re.M)
    ]
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(number, line.partition("  # ")[2]) for number, line in lines if "  # " in line], checked.stdout


@pytest.mark.parametrize("name", [*METHODS, "listen", "__init__"])
def test_the_blocking_client_has_each_method_with_its_parameters(name):
    blocking, original = getattr(BlockingClient, name), getattr(Client, name)
    assert not inspect.iscoroutinefunction(blocking)
    assert inspect.signature(blocking).parameters == inspect.signature(original).parameters
    assert inspect.getdoc(blocking)


def test_the_blocking_client_has_each_property():
    def properties(kind):
        return {name for name, member in inspect.getmembers(kind) if isinstance(member, property) and name[0] != "_"}

    assert properties(Client) <= properties(BlockingClient)
