"""How the client finds the era, against servers with each habit."""

import asyncio
import contextlib
import json
import sys

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from briskmcp import Client, ConnectionClosedError, MCPError, RemoteError, ToolsListChanged, TransportError
from briskmcp.protocol.handler import Exchange, Request
from tests.legacy.scripted import stdio_server
from tests.support.kitchen import FILE
from tests.support.programs import BRISKMCP, PEERS
from tests.support.wire import serving

PROBE = "server/discover"


@pytest.mark.parametrize("habit", ["refuses", "empty", "silent", "exits", "lists"])
async def test_an_older_stdio_server_is_found_and_remembered(habit, tmp_path):
    client = Client(stdio_server(habit, notes := tmp_path / "methods"))
    async with client:
        assert client.protocol_version == ("2025-03-26" if habit == "lists" else "2025-11-25")
        with pytest.raises(ConnectionClosedError, match="code 3"):
            await client.call_tool("die")
        assert (await client.call_tool("any")).content == []
    async with client:
        assert client.server_info.name == "scripted"
    seen = notes.read_text().split()
    assert [seen.count(name) for name in (PROBE, "notifications/initialized", "tools/call")] == [1, 3, 2]


async def test_modern_servers_that_start_slowly_are_not_taken_for_older_ones():
    async def revision_of(command):
        async with Client(command) as client:
            await client.list_tools()
            return client.protocol_version

    def delayed(*command):
        return ["sh", "-c", 'sleep 4; exec "$@"', "sh", *command]

    official = delayed(sys.executable, PEERS / "official_server.py", "stdio")
    commands = [stdio_server("slow-modern"), delayed(*BRISKMCP, "run", FILE), official]
    assert await asyncio.gather(*map(revision_of, commands)) == ["2026-07-28"] * 3


def error(code, status, data=None):
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": "No", "data": data}}, status)


def events(*lines):
    return Response("".join(f"{line}\n\n" for line in lines), media_type="text/event-stream")


def reply(body, result):
    return {"jsonrpc": "2.0", "id": body["id"], "result": result}


@contextlib.asynccontextmanager
async def older(**habits):
    """`habits` replace the answer to a method, by the last word of its name. Yields the URL and what was sent."""
    seen = []

    async def endpoint(request):
        body = await request.json() if request.method == "POST" else {"method": request.method}
        seen.append(method := body.get("method", "answer"))
        habit = habits.get(method.rpartition("/")[2])
        answer = habit(body, request) if callable(habit) and not isinstance(habit, Response) else habit
        if (answer := await answer if asyncio.iscoroutine(answer) else answer) is not None:
            return answer
        if method == "initialize":
            result = {"protocolVersion": body["params"]["protocolVersion"], "capabilities": {"tools": {}}}
            return JSONResponse(reply(body, result), headers={"Mcp-Session-Id": f"s{seen.count(method)}"})
        if method == PROBE:
            return error(-32000, 400)
        if "id" not in body or method == "answer":
            return Response(status_code=202 if request.method == "POST" else 405)
        return JSONResponse(reply(body, {"tools": [], "content": []}))

    async with serving(Starlette(routes=[Route("/mcp", endpoint, methods=["GET", "POST", "DELETE"])])) as url:
        yield url, seen


async def silence(body, request):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    "answer",
    [
        error(-32601, 200),
        error(-32600, 400),
        error(-32022, 400, {"supported": ["2025-11-25"]}),
        error(-32603, 500),
        Response("Not found", 404),
        Response(status_code=200),
        Response(status_code=202),
        events(),
        silence,
    ],
)
async def test_an_older_http_server_is_found_and_its_session_is_ended(answer):
    async with older(discover=answer) as (url, seen):
        async with Client(url) as client:
            assert client.protocol_version == "2025-11-25"
            await client.list_tools()
        assert seen == [PROBE, "initialize", "notifications/initialized", "GET", "tools/list", "DELETE"]


@pytest.mark.parametrize(
    "answer",
    [
        *[Response("No", status) for status in (401, 403, 429, 502, 503)],
        error(-31503, 500),
        error(-32020, 400),
        error(-32022, 400, {"supported": ["2030-01-01"]}),
    ],
)
async def test_these_answers_lead_to_no_handshake(answer):
    async with older(discover=answer) as (url, seen):
        with pytest.raises(MCPError):
            await Client(url).__aenter__()
        assert seen == [PROBE]


async def test_a_caller_cannot_act_on_the_whole_session():
    async with older() as (url, seen), Client(url, shared=True) as client:
        for method in ("initialize", "resources/unsubscribe", "logging/setLevel", "tasks/list"):
            with pytest.raises(RemoteError, match="Method not found"):
                await client.request(method)
        assert seen[-1] == "GET"


async def test_a_wrong_address_is_reported_as_such():
    async with older() as (url, _):
        with pytest.raises(TransportError, match="HTTP 404"):
            await Client(url + "/nothing").__aenter__()


async def test_a_forced_revision_is_not_negotiated_away():
    def answer(body, request):
        return JSONResponse(reply(body, {"protocolVersion": "2024-11-05"}))

    async with older(initialize=answer) as (url, seen):
        with pytest.raises(RemoteError, match="speaks only ..2024-11-05"):
            await Client(url, mode="2025-06-18").__aenter__()
        assert seen == ["initialize"]


@pytest.mark.parametrize("refusal", [Response(status_code=404), Response("No valid session ID provided", 400)])
async def test_a_forgotten_session_is_reopened_once(refusal):
    known = {"s2"}

    def answer(body, request):
        return None if request.headers["mcp-session-id"] in known else refusal

    async with older(call=answer, ping=answer) as (url, seen), Client(url) as client:
        await asyncio.gather(*(client.call_tool("any") for _ in range(5)))
        assert seen.count("initialize") == 2
        known.clear()
        with pytest.raises(ConnectionClosedError, match="forgotten the session"):
            await client.call_tool("any")
        assert seen.count("initialize") == 3


async def test_a_server_that_has_become_modern_is_followed():
    upgraded = False

    def discover(body, request):
        return (
            JSONResponse(reply(body, {"supportedVersions": ["2026-07-28"], "capabilities": {}})) if upgraded else None
        )

    def only_modern(body, request):
        return error(-32022, 400) if upgraded and "mcp-method" not in request.headers else None

    habits = dict.fromkeys(("initialize", "call", "ping"), only_modern)
    async with older(discover=discover, **habits) as (url, _), Client(url) as client:
        upgraded = True
        assert (await client.call_tool("any")).content == []
        assert (await client.discover()).supported_versions == ["2026-07-28"]


@pytest.mark.parametrize("resumable", [True, False])
async def test_a_broken_call_is_resumed_and_never_sent_again(resumable):
    calls, progress = [], []

    def begin(body, request):
        calls.append(body)
        return events("id: 1\nretry: 10\ndata:")

    def resume(body, request):
        position = request.headers.get("last-event-id")
        if position is None or not resumable:
            return Response(status_code=404)
        token = calls[0]["params"]["_meta"]["progressToken"]
        update = {"method": "notifications/progress", "params": {"progressToken": token, "progress": 1}}
        message = update if position == "1" else reply(calls[0], {"content": []})
        return events(f"id: {int(position) + 1}\ndata: {json.dumps(message)}")

    async with older(call=begin, GET=resume) as (url, _), Client(url) as client:
        with contextlib.nullcontext() if resumable else pytest.raises(ConnectionClosedError, match="not be resumed"):
            await client.call_tool("any", progress_callback=lambda *update: progress.append(update[0]))
    assert (len(calls), progress) == (1, [1] if resumable else [])


async def test_the_event_stream_is_resumed_with_no_event_missed():
    listening = asyncio.Event()

    async def stream(position):
        if position is None:
            yield "id: 1\nretry: 10\ndata:\n\n"
            await listening.wait()
        else:
            yield 'id: 2\ndata: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'
            await asyncio.sleep(60)

    def get(body, request):
        return StreamingResponse(stream(request.headers.get("last-event-id")), media_type="text/event-stream")

    async with older(GET=get) as (url, _), Client(url) as client, client.listen(tools_list_changed=True) as changes:
        listening.set()
        assert await anext(changes) == ToolsListChanged()


async def test_a_message_endpoint_at_another_origin_is_refused():
    def elsewhere(body, request):
        return events(f"event: endpoint\ndata: http://localhost:{request.url.port}/messages")

    refusal = Response(status_code=405)
    async with older(discover=refusal, initialize=refusal, GET=elsewhere) as (url, _):
        with pytest.raises(TransportError, match="another origin"):
            await Client(url, auth="secret").__aenter__()


@pytest.mark.parametrize(("code", "status"), [(-32602, 400), (-32000, 400), (-32002, 404)])
async def test_a_tools_own_error_about_a_session_is_not_taken_for_a_forgotten_one(code, status):
    def fail(body, request):
        failure = {"code": code, "message": "Paid, but the checkout session has expired"}
        return JSONResponse({"jsonrpc": "2.0", "id": body["id"], "error": failure}, status)

    async with older(call=fail) as (url, seen), Client(url) as client:
        with pytest.raises(RemoteError, match="Paid"):
            await client.call_tool("pay")
        assert (seen.count("tools/call"), seen.count("initialize")) == (1, 1)


async def test_a_call_that_ran_is_not_sent_again_because_another_calls_handshake_was_refused():
    began, finish, ran = asyncio.Event(), asyncio.Event(), []

    async def answer(body, request):
        if body["params"]["name"] == "other":
            return Response(status_code=404)
        ran.append(body)
        began.set()
        await finish.wait()
        return error(-32603, 200)

    def initialize(body, request):
        return error(-32600, 200) if began.is_set() else None

    async def discover(body, request):
        if began.is_set():
            finish.set()
            await asyncio.wait([paying], timeout=2)
            return JSONResponse(reply(body, {"supportedVersions": ["2026-07-28"], "capabilities": {}}))
        return None

    async with older(call=answer, initialize=initialize, discover=discover) as (url, _), Client(url) as client:
        paying = asyncio.create_task(client.call_tool("pay"))
        await began.wait()
        await asyncio.gather(client.call_tool("other"), paying, return_exceptions=True)
    assert len(ran) == 1


async def test_a_question_on_one_callers_listing_is_not_put_to_another_caller():
    began, answered, answers = asyncio.Event(), asyncio.Event(), []

    async def wait(body, request):
        began.set()
        await answered.wait()

    def ask(body, request):
        if body["method"] != "prompts/list":
            return None
        params = {"message": "Private", "requestedSchema": {"type": "object", "properties": {}}}
        question = {"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": params}
        return events(f"data: {json.dumps(question)}", f"data: {json.dumps(reply(body, {'prompts': []}))}")

    def note(body, request):
        answers.append(body)
        answered.set()

    fields = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
    async with older(call=wait, list=ask, answer=note) as (url, _), Client(url, shared=True) as client:
        calling = asyncio.ensure_future(client.handler(Request("tools/call", {"name": "any"}, fields), Exchange()))
        await began.wait()
        await client.handler(Request("prompts/list", {}, fields), Exchange())
        assert (await calling)["resultType"] == "complete"
    assert "error" in answers[0]


async def test_a_token_is_not_sent_over_plain_http_beyond_loopback():
    async with older() as (url, seen):
        # This spelling reaches the same server, and is not one of loopback's.
        with pytest.raises(ValueError, match="https://"):
            await Client(url.replace("127.0.0.1", "127.1"), auth="secret").__aenter__()
        assert seen == []
