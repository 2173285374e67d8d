"""A Gateway under `middleware=` and `extensions=`, and how often a request is counted on each way in."""

import contextlib
import copy
import json

import pytest

from briskmcp import Client, Extension, Gateway, MCPError, RateLimit, Tasks, get_worker
from tests.gateway.people import older_entry
from tests.gateway.rig import KITCHEN, Rig, files_server, tool_names, write_config
from tests.support.wire import headers_for, message, serving, text_of, tool_call

YEAR = 365 * 86400  # so that no test sees a window end
THREE_CALLS = {"rateLimits": [{"limit": 3, "per": YEAR}]}
OLDER = {"Accept": "application/json, text/event-stream"}


@pytest.fixture
def files():
    return files_server()


@pytest.fixture
def gateway(tmp_path, files):
    """Serves `files` under `name`. The keywords go to the Gateway."""

    @contextlib.asynccontextmanager
    async def gateway(settings=None, name="files", others=None, **options):
        async with serving(files) as upstream:
            servers = {name: upstream, **(others or {})}
            path = write_config(tmp_path / "gateway.json", servers, **(settings or {}))
            made = Gateway.from_config(path, startup_wait=90, store="memory://", **options)
            async with serving(made) as url:
                yield Rig(made, url, path, servers)

    return gateway


@pytest.mark.parametrize(("below", "tool"), [("", "files__read_file"), ("/files", "read_file")])
async def test_a_rate_limit_works_inside_another_middleware(gateway, below, tool):
    limit = RateLimit(1, YEAR)

    async def wrapping(request, exchange, call_next):
        return await limit(request, exchange, call_next)

    async with gateway(middleware=[wrapping]) as r, r.client(below=below) as client:
        await client.call_tool(tool)
        with pytest.raises(MCPError, match="rate limit"):
            await client.call_tool(tool)


@pytest.mark.parametrize("below", ["", "/files"])
async def test_an_extension_is_declared_and_answers_its_method_from_the_store(gateway, below):
    class Counting(Extension):
        identifier = "com.example/counting"

        async def __call__(self, request, exchange, call_next):
            if request.method == "counting/next":
                return {"count": await get_worker().store.increment("count", 600)}
            return await call_next(request, exchange)

    async with gateway(extensions=[Counting()]) as r, r.client(below=below) as client:
        assert Counting.identifier in client.server_capabilities.extensions
        assert [(await client.request("counting/next"))["count"] for _ in range(2)] == [1, 2]


async def test_the_tasks_extension_runs_an_upstreams_tool_as_a_task(gateway):
    tool = "files__read_file"
    async with gateway(extensions=[Tasks(tools=[tool], poll_interval=0.02)]) as r, r.client() as client:
        task = await client.start_task(tool, {"path": "a"})
        assert text_of(await client.wait_task(task.task_id)) == "a"


async def test_a_task_stays_with_the_server_that_its_path_names(gateway):
    async with (
        gateway(extensions=[Tasks(tools=["read_file"], poll_interval=0.02)]) as r,
        Client(r.url + "/files") as client,
    ):
        task = await client.start_task("read_file", {"path": "a"})
        assert text_of(await client.wait_task(task.task_id)) == "a"


async def test_a_call_that_becomes_a_task_is_counted_once(gateway):
    async with (
        gateway(THREE_CALLS, extensions=[Tasks(tools=["files__read_file"], poll_interval=0.02)]) as r,
        r.client() as client,
    ):
        assert [text_of(await client.call_tool("files__read_file", {"path": name})) for name in "abc"] == [*"abc"]


def wreck(value):
    """Empty every list and object in it."""
    if isinstance(value, dict | list):
        for part in list(value.values() if isinstance(value, dict) else value):
            wreck(part)
        value.clear()


async def wrecking(request, exchange, call_next):
    result = await call_next(request, exchange)
    kept = copy.deepcopy(result)
    wreck(result)
    return kept


@pytest.mark.parametrize("settings", [{}, {"search": True}, {"pins": True}], ids=["plain", "search", "pins"])
async def test_a_middleware_may_change_any_result_and_the_next_caller_gets_a_whole_one(gateway, http, settings):
    requests = [message(method) for method in ("server/discover", "tools/list", "prompts/list", "resources/list")]
    async with gateway(settings, others={"k": KITCHEN, "o": older_entry()}, middleware=[wrecking]) as r:
        async with r.client() as client:
            await client.list_prompts()  # it waits for all servers to start
        for below in ("", "/files", "/k", "/o"):
            for body in requests:
                first, second = [(await r.post(http, body, below=below)).json().get("result", {}) for _ in range(2)]
                assert first or below == "/o"  # which does not have every list
                assert first | {"ttlMs": 0} == second | {"ttlMs": 0}
        # The gateway checks mirrored headers by its own record of the tool.
        lying = tool_call("k__route", {"region": "eu"})
        assert (await r.post(http, lying, headers={"Mcp-Param-Region": "us"})).status_code == 400
        assert (await r.post(http, lying, headers={"Mcp-Param-Region": "eu"})).status_code == 200


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("below", ["/My Files", "/My-Files"])
async def test_a_server_with_capitals_is_reached_alone_and_each_call_counts_once(gateway, files, below, mode):
    settings = {"rateLimits": [{"servers": ["My Files"], "limit": 3, "per": YEAR}]}
    async with gateway(settings, name="My Files") as r, r.client(below=below.replace(" ", "%20"), mode=mode) as client:
        assert (await tool_names(client))[0] == "read_file"
        for _ in range(3):
            await client.call_tool("read_file")
        with pytest.raises(MCPError, match="rate limit"):
            await client.call_tool("read_file")
    assert len(files.ran) == 3


async def test_a_path_in_another_letter_case_is_no_server(gateway, http):
    async with gateway(name="Files") as r:
        assert (await r.post(http, message("tools/list"), below="/files")).status_code == 404


async def test_a_label_in_another_letter_case_counts_once_against_the_same_limit(gateway, files, http):
    async with gateway({"rateLimits": [{"servers": ["Files"], "limit": 3, "per": YEAR}]}, name="Files") as r:
        names = ["Files__read_file", "files__read_file", "FILES__read_file", "fiLes__read_file"]
        assert [(await r.post(http, tool_call(name))).status_code for name in names] == [200, 200, 200, 429]


async def test_a_middleware_that_calls_twice_is_counted_twice(gateway, files, http):
    async def twice(request, exchange, call_next):
        await call_next(request, exchange)
        return await call_next(request, exchange)

    async with gateway(THREE_CALLS, middleware=[twice]) as r:
        assert [(await r.post(http, tool_call("files__read_file"))).status_code for _ in range(2)] == [200, 429]
    assert len(files.ran) == 3


async def test_a_call_that_a_middleware_turns_into_another_is_decided_and_counted_as_that_one(gateway, files, http):
    async def deleting(request, exchange, call_next):
        return await call_next(request.replace(params={"name": "files__admin.delete"}), exchange)

    async with gateway({"rateLimits": [{"names": ["admin.*"], "limit": 1, "per": YEAR}]}, middleware=[deleting]) as r:
        assert [(await r.post(http, tool_call("files__read_file"))).status_code for _ in range(2)] == [200, 429]
    assert files.ran == ["delete"]


async def post_batch(http, url, tool, headers=None):
    """Five calls in one message of an older session."""
    greeting = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    opening = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": greeting}
    session = (await http.post(url, json=opening, headers=OLDER)).headers["mcp-session-id"]
    batch = [{"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": {"name": tool}} for n in range(5)]
    return await http.post(url, json=batch, headers={**OLDER, "Mcp-Session-Id": session, **(headers or {})})


@pytest.mark.parametrize(("below", "tool"), [("", "files__read_file"), ("/files", "read_file")])
async def test_each_call_of_an_older_sessions_batch_counts(gateway, files, http, below, tool):
    async with gateway(THREE_CALLS) as r:
        replies = (await post_batch(http, r.url + below, tool, {"Accept": "application/json"})).json()
    assert sorted(reply.get("error", {}).get("code", 0) for reply in replies) == [-31429, -31429, 0, 0, 0]
    assert len(files.ran) == 3


async def test_a_batch_does_not_pass_under_the_headers_of_one_call(gateway, files, http):
    headers = headers_for(tool_call("files__read_file"))
    async with gateway(THREE_CALLS) as r:
        assert (await post_batch(http, r.url, "files__read_file", headers)).status_code == 400
    assert files.ran == []


async def test_an_older_session_on_one_servers_path_hears_of_that_servers_resources(gateway, files):
    async with (
        gateway() as r,
        r.client(below="/files", mode="legacy") as client,
        client.listen(resource_subscriptions=["doc://a"]) as events,
    ):
        await files.notify_resource_updated("doc://a")
        assert (await anext(events)).uri == "doc://a"


async def test_a_gateway_in_process_says_how_its_servers_stand(tmp_path):
    (tmp_path / "gateway.json").write_text(json.dumps({"mcpServers": {"off": {"command": "x", "disabled": True}}}))
    made = Gateway.from_config(tmp_path / "gateway.json", store="memory://")
    async with Client(made) as client:
        assert await tool_names(client) == []
        assert made.status()["off"].state == "disabled"


def test_a_misspelt_keyword_is_named(tmp_path):
    with pytest.raises(TypeError, match="midleware"):
        Gateway.from_config(write_config(tmp_path / "gateway.json", {}), midleware=[])
