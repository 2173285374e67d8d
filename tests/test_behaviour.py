"""What holds on every transport and in both eras."""

import asyncio
import base64
import math

import pytest

from briskmcp import Client, MCPError, RemoteError, RequestTimeoutError, ResourceUpdated, ToolsListChanged, types
from tests.support.kitchen import ANSWERS, count_of, marked, only_in, unique
from tests.support.processes import eventually
from tests.support.wire import text_of


@pytest.fixture
async def client(connect, way):
    async with connect(client_info=types.Implementation(name="tester", version="1"), **ANSWERS) as client:
        assert client.protocol_version == {"modern": "2026-07-28", "legacy": "2025-11-25"}[way.era]
        yield client


async def test_a_tool_is_discovered_listed_and_called(client):
    assert (client.server_info.name, client.server_info.version, client.instructions) == ("kitchen", "2", "Cook.")
    listing = await client.list_tools()
    assert (listing.tools[0].name, listing.tools[0].description) == ("add", "Add two numbers.")
    assert (listing.ttl_ms, listing.cache_scope) == (0, "private")
    result = await client.call_tool("add", {"a": 1, "b": 2})
    assert (text_of(result), result.structured_content, result.is_error) == ("3", {"result": 3}, False)
    assert (await client.call_tool("about")).structured_content["client"] == "tester"


async def test_content_keeps_its_kinds(client):
    text, image, link = (await client.call_tool("picture")).content
    assert (text.type, text.text) == ("text", "A dot")
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", b"\x89PNG")
    assert (link.type, link.uri) == ("resource_link", "notes://a")


async def test_resources_and_templates_are_read(client, way):
    result = await client.read_resource("data://bytes")
    assert base64.b64decode(result.contents[0].blob) == bytes(range(256))
    assert (result.ttl_ms, result.cache_scope) == {"modern": (60_000, "public"), "legacy": (0, "private")}[way.era]
    (note,) = (await client.read_resource("notes://a/b%20c%2525.txt")).contents
    assert (note.uri, note.text) == ("notes://a/b%20c%2525.txt", "a/b c%25.txt")
    assert (await client.list_resource_templates()).resource_templates[0].uri_template == "notes://{+path}"


async def test_a_missing_or_escaping_path_is_not_found(client):
    for path in ("missing", "../x", "a/%2e%2e/b", "/etc/passwd", "%2Fetc", "C:%5Cx", "a%00", "..%5Cx"):
        with pytest.raises(RemoteError) as caught:
            await client.read_resource(f"notes://{path}")
        assert (caught.value.code, caught.value.data) == (-32602, {"uri": f"notes://{path}"})


async def test_prompts_and_completions(client):
    prompt = (await client.list_prompts()).prompts[0]
    assert [(a.name, a.required, a.description) for a in prompt.arguments] == [
        ("name", True, "Whom to greet."),
        ("times", False, None),
    ]
    result = await client.get_prompt("greet", {"name": "7", "times": "2"})
    assert [(m.role, m.content.text) for m in result.messages] == [("user", "Hello 7")] * 2
    with pytest.raises(RemoteError, match="name: Field required"):
        await client.get_prompt("greet")
    found = (await client.complete(types.PromptReference(name="greet"), {"name": "name", "value": "a"})).completion
    assert (found.values[0], len(found.values), found.total, found.has_more) == ("a0", 100, 150, True)


async def test_progress_and_logs_reach_their_own_call(connect):
    logs, updates = [], {2: [], 3: []}
    async with connect(logging_callback=logs.append, log_level="warning") as client:
        await asyncio.gather(
            *(
                client.call_tool("steps", {"count": n}, progress_callback=lambda *u, n=n: updates[n].append(u))
                for n in updates
            )
        )
        await client.call_tool("add", {"a": 1, "b": 1})
        await eventually(lambda: len(logs) >= 5)
    assert updates == {n: [(i, n, f"step {i}") for i in range(1, n + 1)] for n in (2, 3)}
    assert sorted((log.level, log.data["step"]) for log in logs) == [("warning", n) for n in (1, 1, 2, 2, 3)]


async def test_a_misbehaving_tool_fails_alone(client):
    for how in ("exit", "cancelled", "secret"):
        result = await client.call_tool("misbehave", {"how": how})
        assert result.is_error and "reference" in text_of(result) and "hunter2" not in text_of(result)
    for how in ("return surrogate", "raise surrogate"):
        with pytest.raises(RemoteError, match="UTF-8"):
            await client.call_tool("misbehave", {"how": how})
    assert text_of(await client.call_tool("misbehave", {"how": "tool error"})) == "No such sprint"
    with pytest.raises(RemoteError, match="Unknown tool: 'nope'"):
        await client.call_tool("nope")


async def test_cancelling_a_call_cancels_the_tool(client):
    for tool, arguments in [("hang", {}), ("hang", {"speak": True}), ("in_thread", {"seconds": 60})]:
        name = unique()
        call = asyncio.create_task(client.call_tool(tool, {"name": name, **arguments}))
        await marked(client, f"{name} began")
        call.cancel()
        await marked(client, f"{name} cancelled")


async def test_sleeping_threads_leave_async_calls_live_and_the_pool_is_bounded(client):
    name = unique()
    calls = [asyncio.create_task(client.call_tool("in_thread", {"name": name, "seconds": 60})) for _ in range(45)]
    await marked(client, f"{name} began", 40)
    await asyncio.sleep(0.2)
    assert await count_of(client, f"{name} began") == 40
    for call in calls:
        call.cancel()
    await marked(client, f"{name} cancelled", 40)
    updates = []
    result = await client.call_tool("in_thread", progress_callback=lambda *update: updates.append(update))
    assert (text_of(result), updates) == ("tools/call", [(1, None, "briskmcp-worker")])


async def test_progress_resets_the_idle_timeout_but_not_the_total_one(client):
    name = unique()
    reporting = client.call_tool("steps", {"count": 13, "pause": 0.1}, read_timeout_seconds=1)
    silent = client.call_tool("hang", {"name": name}, read_timeout_seconds=1)
    result, error = await asyncio.gather(reporting, silent, return_exceptions=True)
    assert text_of(result) == "done"
    assert isinstance(error, RequestTimeoutError) and "hang timed out after 1 s (read_timeout_seconds" in str(error)
    await marked(client, f"{name} cancelled")


async def test_the_total_timeout_ends_a_call_that_keeps_reporting(kitchen_url):
    async with Client(kitchen_url, total_timeout_seconds=1.5) as client:
        with pytest.raises(RequestTimeoutError, match="total_timeout_seconds"):
            await client.call_tool("steps", {"count": 1000, "pause": 0.05})


async def test_what_json_cannot_carry_is_refused_before_sending(client):
    with pytest.raises(MCPError, match=r"Not sent: params.arguments.a.1 is NaN"):
        await client.call_tool("add", {"a": [1, math.nan]})
    with pytest.raises(MCPError, match="Not sent: params.arguments holds a lone surrogate"):
        await client.call_tool("echo", {"text": "\ud800"})


async def test_one_size_limit_holds_both_ways(client):
    assert len(text_of(await client.call_tool("echo", {"text": "é\n" * 1_000_000}))) == 2_000_000
    for tool, arguments in [("blob", {"size": 33 * 2**20}), ("echo", {"text": "x" * 33 * 2**20})]:
        with pytest.raises(MCPError, match="max_message_size"):
            await client.call_tool(tool, arguments)
    assert text_of(await client.call_tool("add", {"a": 1, "b": 1})) == "2"


async def test_a_held_call_runs_once_and_a_replayed_one_repeats_no_step(client):
    for tool, runs in [("confirm", 1), ("confirm_replayed", 4)]:
        name, updates = unique(), []
        result = await client.call_tool(
            tool, {"name": name, "rounds": 3}, progress_callback=lambda *u, to=updates: to.append(u)
        )
        assert (text_of(result), updates) == ("blue", [(1, None, "after")])
        assert [await count_of(client, f"{name} {part}") for part in ("before", "step", "after")] == [runs, 1, 1]


async def test_every_kind_of_question_is_answered_from_every_kind_of_function(client):
    result = await client.call_tool("ask_everything")
    assert result.structured_content["result"] == ["blue", "accept", "Hi!", "file:///work"]
    assert text_of(await client.call_tool("confirm_in_thread")) == "blue"
    assert text_of(await client.call_tool("ask_by_hand")) == "mine accept"
    assert (await client.get_prompt("ask_first")).messages[0].content.text == "blue"
    resource = await client.read_resource("data://asked")
    assert (resource.contents[0].text, resource.ttl_ms, resource.cache_scope) == ("blue", 0, "private")


async def test_concurrent_calls_each_get_their_answer(client):
    results = await asyncio.gather(*(client.call_tool("confirm", {"name": unique()}) for _ in range(8)))
    assert [text_of(result) for result in results] == ["blue"] * 8


@only_in("legacy")
async def test_an_older_client_that_cannot_answer_gets_a_tool_error_and_the_tool_stops(connect):
    async with connect() as client:
        result = await client.call_tool("confirm", {"name": (name := unique())})
        assert result.is_error and "elicitation/create" in text_of(result)
        assert await count_of(client, f"{name} after") == 0


@only_in("modern")
async def test_a_client_that_cannot_answer_is_told_what_it_lacks(connect):
    name = unique()
    async with connect() as client:
        for tool in ("confirm", "confirm_replayed", "ask_by_hand"):
            with pytest.raises(RemoteError) as caught:
                await client.call_tool(tool, {} if tool == "ask_by_hand" else {"name": name})
            assert (caught.value.code, caught.value.data) == (
                -32021,
                {"requiredCapabilities": {"elicitation": {"form": {}}}},
            )
        assert await count_of(client, f"{name} after") == 0


async def test_rounds_are_capped(client):
    with pytest.raises(MCPError, match="after 10 rounds"):
        await client.call_tool("confirm", {"name": unique(), "rounds": 11})


async def test_listeners_get_only_what_they_asked_for(client):
    uri = f"notes://{unique()}"
    async with client.listen(resource_subscriptions=[uri]) as notes, client.listen(tools_list_changed=True) as tools:
        assert notes.honored.resource_subscriptions == [uri]
        await client.call_tool("touch", {"uri": "notes://other"})
        await client.call_tool("grow", {"name": (name := unique())})
        await client.call_tool("touch", {"uri": uri})
        assert (await anext(notes), await anext(tools)) == (ResourceUpdated(uri), ToolsListChanged())
    assert text_of(await client.call_tool(name, {"text": "new"})) == "new"


async def test_closing_a_client_ends_its_calls_and_its_listeners(connect):
    async with connect() as client, client.listen(tools_list_changed=True) as events:
        call = asyncio.create_task(client.call_tool("hang", {"name": (name := unique()), "speak": True}))
        await marked(client, f"{name} began")
        await client.close()
        with pytest.raises(MCPError, match="closed"):
            await call
        assert [event async for event in events] == []


async def test_a_client_may_be_closed_from_another_task_and_out_of_order(connect):
    first = await asyncio.create_task(connect().__aenter__())
    error = KeyError("mine")
    with pytest.raises(KeyError) as caught:
        async with connect() as second:
            await asyncio.create_task(first.close())
            assert text_of(await second.call_tool("add", {"a": 1, "b": 1})) == "2"
            raise error
    assert caught.value is error
    with pytest.raises(MCPError, match="not open"):
        await first.list_tools()
