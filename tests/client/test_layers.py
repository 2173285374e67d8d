"""What a client's middleware and extensions see, and may do."""

import json
import subprocess
import sys

import pytest

from briskmcp import Client, Extension, InvalidResultError, MCPServer, Task
from tests.support.programs import ROOT


@pytest.fixture
def mcp():
    server = MCPServer(store="memory://")

    @server.tool
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool(task=True)
    async def export() -> int:
        return 7

    return server


class Watcher(Extension):
    identifier = "com.example/watcher"

    def __init__(self):
        self.kinds = []

    async def __call__(self, request, exchange, call_next):
        result = await call_next(request, exchange)
        if request.method == "tools/call":
            self.kinds.append(result.get("resultType", "complete"))
        return result


async def test_an_extension_sees_a_followed_tasks_result_and_a_started_task(mcp):
    async with Client(mcp, extensions=[watcher := Watcher()]) as client:
        assert (await client.call_tool("export")).structured_content == {"result": 7}
        assert isinstance(await client.start_task("export"), Task)
    assert watcher.kinds == ["complete", "task"]


async def test_without_tasks_starting_one_is_an_ordinary_call(mcp):
    async with Client(mcp, tasks=False) as client:
        assert (await client.start_task("export")).structured_content == {"result": 7}


@pytest.mark.parametrize("tasks", [True, False])
@pytest.mark.parametrize("method", ["call_tool", "start_task"])
async def test_a_result_of_a_type_that_no_extension_knows_is_refused(mcp, method, tasks):
    async def retype(request, exchange, call_next):
        return {"resultType": "odd"} if request.method == "tools/call" else await call_next(request, exchange)

    async with Client(mcp, middleware=[retype], tasks=tasks) as client:
        with pytest.raises(InvalidResultError, match="unknown resultType 'odd'"):
            await getattr(client, method)("add")


async def test_a_middleware_that_changes_a_listing_does_not_change_what_results_are_checked_against(mcp):
    async def retype(request, exchange, call_next):
        result = await call_next(request, exchange)
        for tool in result.get("tools", ()):
            tool["outputSchema"]["properties"]["result"]["type"] = "string"
        return result

    async with Client(mcp, middleware=[retype]) as client:
        assert (await client.list_tools()).tools[0].output_schema["properties"]["result"]["type"] == "string"
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_result_that_a_middleware_changes_is_whole_the_next_time(mcp, mode):
    async def take_tools(request, exchange, call_next):
        result = await call_next(request, exchange)
        taken.append(result["capabilities"].pop("tools", None))
        return result

    taken = []
    async with Client(mcp, mode=mode, middleware=[take_tools]) as client:
        await client.discover()
    assert taken[0] is not None and taken[1] == taken[0]


def test_a_client_of_a_modern_child_loads_no_server_no_http_and_only_the_probe_of_legacy():
    program = (
        "import briskmcp, json, sys\n"
        "with briskmcp.BlockingClient([sys.executable, 'examples/sprint_tracker.py'], mode='2026-07-28') as client:\n"
        "    client.list_tools()\n"
        "print(json.dumps(list(sys.modules)))"
    )
    loaded = json.loads(subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True).stdout)
    unwanted = ("briskmcp.service", "briskmcp.server", "briskmcp.auth", "briskmcp.transport.http", "aiohttp")
    assert [name for name in loaded if name.startswith(unwanted)] == []
    assert {name for name in loaded if name.startswith("briskmcp.legacy.")} == {
        "briskmcp.legacy.client",
        "briskmcp.legacy.client.era",
    }
