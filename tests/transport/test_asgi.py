"""One HTTP request as an ASGI server hands it over, with the ways in which a connection ends."""

import asyncio
import contextlib
import json

import pytest

from briskmcp import Client, Context, Limits, MCPServer
from tests.support.processes import eventually
from tests.support.wire import headers_for, serving, text_of, tool_call

CALL = tool_call("report", meta={"progressToken": 1})
BODY = json.dumps(CALL).encode()


@pytest.fixture
def events():
    return []


@pytest.fixture
async def mcp(events):
    mcp = MCPServer("s", store="memory://", limits=Limits(max_buffered_bytes=1_000_000))

    @mcp.tool
    async def report(ctx: Context) -> None:
        events.append("began")
        try:
            await ctx.report_progress(1)
            await asyncio.Event().wait()
        finally:
            events.append("left")

    async with mcp.running():
        yield mcp


def part(body, more=False):
    return {"type": "http.request", "body": body, "more_body": more}


async def post(mcp, *messages, length=None, on_send=lambda message: None):
    """Give the app `messages` and then nothing more, and return all that it sent."""
    incoming, sent = asyncio.Queue(), []
    for message in messages:
        incoming.put_nowait(message)

    async def send(message):
        on_send(message)
        sent.append(message)

    headers = {**headers_for(CALL), "Host": "127.0.0.1:80", "Content-Length": str(length or len(BODY))}
    raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "method": "POST", "scheme": "http", "path": "/mcp", "query_string": b"", "headers": raw}
    await asyncio.wait_for(mcp.streamable_http_app()(scope, incoming.get, send), 20)
    return sent


async def test_a_body_that_breaks_off_runs_nothing_gets_no_reply_and_keeps_no_memory(mcp, events):
    # All of the JSON has come, but the server was promised more.
    sent = await post(mcp, part(BODY, more=True), {"type": "http.disconnect"}, length=len(BODY) + 50_000)
    assert (sent, events, mcp.worker.memory.used) == ([], [], 0)


async def test_a_body_that_could_never_fit_in_memory_is_refused_at_its_first_part(mcp):
    head, body = await post(mcp, part(BODY, more=True), length=2_000_000)
    assert head["status"] == 413 and b"max_buffered_bytes" in body["body"]


async def test_a_closed_connection_that_only_a_failed_send_reports_cancels_the_tool(mcp, events):
    def fail(message):
        raise ConnectionResetError

    assert await post(mcp, part(BODY), on_send=fail) == []
    await eventually(lambda: events == ["began", "left"] and mcp.worker.memory.used == 0)


async def test_cancelling_the_servers_task_cancels_the_tool_and_is_not_swallowed(mcp, events):
    request = asyncio.create_task(post(mcp, part(BODY)))
    await eventually(lambda: events)
    request.cancel()
    with pytest.raises(asyncio.CancelledError):
        await request
    await eventually(lambda: events == ["began", "left"] and mcp.worker.memory.used == 0)


async def test_large_and_small_notifications_sent_together_each_arrive_whole_before_the_result():
    mcp, logs = MCPServer("s", store="memory://"), []
    texts = ["a" * 2_500_000, "b", "c" * 300_000, "d"]

    @mcp.tool
    async def shout(ctx: Context) -> str:
        await asyncio.gather(*map(ctx.warning, texts))
        return "done"

    async with serving(mcp) as url, Client(url, logging_callback=logs.append, log_level="info") as client:
        assert text_of(await client.call_tool("shout")) == "done"
        assert sorted(hash(log.data) for log in logs) == sorted(map(hash, texts))
        await eventually(lambda: mcp.worker.memory.used == 0)


async def test_a_lifespan_that_fails_stops_the_asgi_server_from_starting():
    @contextlib.asynccontextmanager
    async def lifespan(server):
        raise OSError("no database")
        yield

    inbox, outbox = asyncio.Queue(), asyncio.Queue()
    inbox.put_nowait({"type": "lifespan.startup"})
    app = MCPServer(store="memory://", lifespan=lifespan).streamable_http_app()
    await app({"type": "lifespan"}, inbox.get, outbox.put)
    assert outbox.get_nowait() == {"type": "lifespan.startup.failed", "message": "OSError('no database')"}
