"""Our client against other people's servers of the initialize era."""

import asyncio
import contextlib
import io

import pytest

from briskmcp import (
    AccessToken,
    Client,
    EventsMissed,
    Exchange,
    MCPError,
    Request,
    ResourceUpdated,
    StdioServerParameters,
    ToolsListChanged,
    TransportError,
    types,
)
from tests.legacy.scripted import stdio_server
from tests.support.kitchen import ANSWERS, count_of, marked, unique
from tests.support.processes import Process, eventually, run
from tests.support.programs import BRISKMCP, PEERS, mcp1_python, npm_command
from tests.support.wire import CAN_ELICIT, text_of


def quietly(command, *arguments):
    return StdioServerParameters(command=command, args=list(map(str, arguments)), errlog=io.StringIO())


def python_server(transport):
    return Process(mcp1_python(), PEERS / "mcp1_server.py", transport, "{port}")


@pytest.fixture(scope="module", params=["stdio", "streamable-http", "sse"])
def older(request):
    if request.param == "stdio":
        yield quietly(mcp1_python(), PEERS / "mcp1_server.py", "stdio")
    else:
        with python_server(request.param) as server:
            yield server.origin + "/sse" if request.param == "sse" else server.url


def caller(name, notify=None):
    return Exchange(notify, name and AccessToken(token="t", client_id="app", scopes=[], subject=name), headers={})


def call(tool, meta=CAN_ELICIT, **arguments):
    return Request("tools/call", {"name": tool, "arguments": arguments}, meta)


def retry(request, paused, colour):
    answers = {key: {"action": "accept", "content": {"colour": colour}} for key in paused["inputRequests"]}
    return request.replace(params={**request.params, "requestState": paused["requestState"], "inputResponses": answers})


async def test_a_question_in_mid_call_reaches_a_modern_caller_as_input_required(older):
    name, heard = unique(), []

    async def notify(method, params):
        heard.append((params["progressToken"], params["message"]))

    async with Client(older, shared=True, share_session=True) as client:
        request = call("confirm", {**CAN_ELICIT, "progressToken": "mine"}, name=name)
        paused = await client.handler(request, caller("ann"))
        (question,) = paused["inputRequests"].values()
        assert (paused["resultType"], question["params"]["message"]) == ("input_required", f"Colour for {name}?")
        with pytest.raises(MCPError, match="another caller"):
            await client.handler(retry(request, paused, "red"), caller("bob"))
        result = await client.handler(retry(request, paused, "blue"), caller("ann", notify))
        assert (result["resultType"], result["structuredContent"]) == ("complete", {"result": f"{name} blue"})
        assert heard == [("mine", "after")] and await count_of(client, f"{name} asked") == 1


@pytest.mark.parametrize(("waiting", "asking"), [("ann", "bob"), (None, None), ("ann", "ann")])
async def test_on_a_shared_connection_nothing_is_shown_to_a_guess(older, waiting, asking):
    name, overheard = unique(), []

    async def notify(method, params):
        overheard.append(params)

    fields = {**CAN_ELICIT, "io.modelcontextprotocol/logLevel": "debug"}
    async with Client(older, shared=True, share_session=True) as client:
        other = asyncio.create_task(client.handler(call("hang", fields, name=name), caller(waiting, notify)))

        async def has_begun():
            counted = await client.handler(call("count_of", name=f"{name} began"), caller(waiting))
            return counted["structuredContent"]["result"]

        await eventually(has_begun)
        await client.handler(call("speak", fields, text="secret"), caller(asking))
        asked = asyncio.create_task(client.handler(call("confirm", name=name), caller(asking)))
        done, _ = await asyncio.wait([other, asked], return_when=asyncio.FIRST_COMPLETED)
        outcome = done.pop().result()
        if str(older).endswith("/mcp"):  # here the stream says whose question it is
            assert asked.done() and outcome["resultType"] == "input_required" and overheard == []
        elif waiting and waiting == asking:
            assert outcome["resultType"] == "input_required"
        else:
            assert asked.done() and "cannot be tied" in outcome["content"][0]["text"] and overheard == []
        other.cancel()
        asked.cancel()
        await asyncio.wait([other, asked])


async def test_the_late_question_of_a_call_that_was_given_up_reaches_nobody_else():
    async with Client(stdio_server("asks-late"), shared=True, share_session=True) as client:
        first = asyncio.create_task(client.handler(call("first"), caller("ann")))
        await client.handler(Request("prompts/list"), caller("ann"))
        await client.handler(Request("prompts/list"), caller("ann"))
        first.cancel()
        await asyncio.wait([first])
        result = await client.handler(call("second"), caller("bob"))
        assert "cannot be tied" in result["content"][0]["text"]


async def test_callbacks_answer_concurrent_calls_and_giving_up_cancels(older):
    def answer(context, params):
        return types.ElicitResult(action="accept", content={"colour": params.message})

    async with Client(older, elicitation_callback=answer) as client:
        assert (client.protocol_version, client.server_info.name) == ("2025-11-25", "older")
        results = await asyncio.gather(*(client.call_tool("confirm", {"name": str(n)}) for n in range(6)))
        assert [text_of(result) for result in results] == [f"{n} Colour for {n}?" for n in range(6)]
        pending = asyncio.create_task(client.call_tool("hang", {"name": (name := unique())}))
        await marked(client, f"{name} began")
        pending.cancel()
        await marked(client, f"{name} cancelled")


async def test_while_the_user_answers_a_question_that_names_no_call_none_times_out(clock):
    async def answer_slowly(context, params):
        await clock.skip(100)
        return types.ElicitResult(action="accept", content={"colour": "red"})

    server = quietly(mcp1_python(), PEERS / "mcp1_server.py", "stdio")
    async with Client(server, elicitation_callback=answer_slowly, read_timeout_seconds=60) as client:
        other = asyncio.create_task(client.call_tool("hang", {"name": "x"}))
        await marked(client, "x began")
        assert text_of(await client.call_tool("confirm", {"name": "it"})) == "it red"
        assert not other.done()
        other.cancel()


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
async def test_after_a_restart_the_session_is_reopened_and_no_call_is_repeated(transport):
    with python_server(transport) as server:
        url = server.origin + "/sse" if transport == "sse" else server.url
        async with Client(url) as client, client.listen(tools_list_changed=True) as events:
            pending = asyncio.create_task(client.call_tool("hang", {"name": "x"}))
            await marked(client, "x began")
            server.kill()
            with pytest.raises(TransportError):
                await pending
            await asyncio.to_thread(server.start)
            assert await anext(events) == EventsMissed()
            await client.call_tool("grow")
            assert await anext(events) == ToolsListChanged()
            assert await count_of(client, "x began") == 0


@contextlib.contextmanager
def everything(transport):
    command = npm_command("mcp-server-everything")
    if transport == "stdio":
        yield quietly(*command, "stdio")
    else:
        with Process(*command, transport, env={"PORT": "{port}"}) as server:
            yield server.origin + "/sse" if transport == "sse" else server.url


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
async def test_server_everything(transport):
    logs, progress = [], []
    answers = {
        **ANSWERS,
        "elicitation_callback": lambda *_: types.ElicitResult(action="accept", content={"name": "Ann"}),
    }
    with everything(transport) as target:
        async with Client(target, logging_callback=logs.append, **answers) as client:
            assert text_of(await client.call_tool("echo", {"message": "hi"})) == "Echo: hi"
            weather = await client.call_tool("get-structured-content", {"location": "Chicago"})
            assert "temperature" in weather.structured_content
            slow = {"duration": 0.3, "steps": 3}
            await client.call_tool("trigger-long-running-operation", slow, None, lambda *u: progress.append(u[0]))
            assert progress == [1, 2, 3]
            assert "Ann" in text_of(await client.call_tool("trigger-elicitation-request"))
            assert "Hello!" in text_of(await client.call_tool("trigger-sampling-request", {"prompt": "Hello"}))
            assert "file:///work" in text_of(await client.call_tool("get-roots-list"))
            assert (await client.get_prompt("simple-prompt")).messages
            uri = (await client.list_resources()).resources[0].uri
            assert (await client.read_resource(uri)).contents[0].text
            async with client.listen(resource_subscriptions=[uri]) as events:
                await client.call_tool("toggle-subscriber-updates")
                assert await anext(events) == ResourceUpdated(uri)
            await eventually(lambda: logs)


async def test_server_filesystem_gets_its_roots_outside_any_call(tmp_path):
    (tmp_path / "note.txt").write_text("hello")
    roots = types.ListRootsResult(roots=[types.Root(uri=tmp_path.as_uri())])
    async with Client(quietly(*npm_command("mcp-server-filesystem")), list_roots_callback=lambda _: roots) as client:

        async def allowed():
            return str(tmp_path) in text_of(await client.call_tool("list_allowed_directories"))

        await eventually(allowed)
        assert text_of(await client.call_tool("read_text_file", {"path": str(tmp_path / "note.txt")})) == "hello"


async def test_the_command_line_finds_the_era_or_is_told_it():
    with python_server("streamable-http") as server:
        for options, works in [([], True), (["--protocol", "2025-03-26"], True), (["--protocol", "2026-07-28"], False)]:
            done = await run(*BRISKMCP, "list", server.url, *options)
            assert (done.returncode == 0 and "confirm" in done.stdout) == works, done.stderr


async def test_callers_of_a_shared_client_who_are_not_named_may_be_different_people():
    async with Client(stdio_server("asks-late"), shared=True) as client:
        first = asyncio.create_task(client.handler(call("first"), Exchange()))
        await client.handler(Request("prompts/list"), Exchange())
        first.cancel()
        assert "cannot be tied" in (await client.handler(call("second"), Exchange()))["content"][0]["text"]
