"""A refusal inside a session leaves the session alive, and no host can take all of a limit."""

import asyncio
import contextlib
import json
import socket
import sys

import pytest

from briskmcp import AuthSettings, Context, Limits, MCPError, MCPServer, StaticTokenVerifier
from tests.gateway.rig import rig
from tests.legacy.scripted import Host, SseHost, call, messages_of, reply_in, rpc
from tests.support.memory import stays_below
from tests.support.processes import Process, eventually, run
from tests.support.programs import PEERS, ROOT, mcp1_python
from tests.support.wire import serving

MB = 10**6
ANN, BOB = ({"Authorization": f"Bearer {name}"} for name in ("ann", "bob"))
CAN_ASK = {"elicitation": {}}


def make_server(with_tokens=False, **limits):
    auth = AuthSettings(issuer_url="https://login.example", resource_server_url="https://mcp.example/mcp")
    tokens = {"token_verifier": StaticTokenVerifier({"ann": "ann", "bob": "bob"}), "auth": auth} if with_tokens else {}
    mcp = MCPServer("bounded", store="memory://", limits=Limits(**limits), **tokens)

    @mcp.tool
    async def fine(padding: str = "") -> str:
        return "fine"

    @mcp.tool
    async def overloaded() -> str:
        raise MCPError(-31503, "Busy")

    @mcp.tool
    async def ask(ctx: Context, rounds: int = 1) -> str:
        for _ in range(rounds):
            await ctx.elicit("Sure?", {"type": "object", "properties": {"text": {"type": "string"}}})
        return "answered"

    return mcp


async def outcomes(url, *calls):
    done = await run(mcp1_python(), PEERS / "mcp1_calls.py", url, *calls)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


async def test_an_upstream_that_is_down_does_not_end_an_older_hosts_session(tmp_path):
    async with contextlib.AsyncExitStack() as failing:
        down = await failing.enter_async_context(serving(make_server()))
        async with rig(tmp_path, {"up": make_server(), "down": down}) as gateway:
            await failing.aclose()
            assert await outcomes(gateway.url, "down__fine", "up__fine") == [-31503, "fine"]


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_no_refusal_ends_an_older_hosts_session(path):
    mcp = make_server(max_message_size=2 * MB, max_buffered_bytes=8 * MB)
    mcp.worker.memory.take("somebody", 4 * MB)
    mcp.worker.memory.take("somebody else", 3 * MB)
    async with serving(mcp.sse_app()) as url:
        seen = await outcomes(url.replace("/mcp", path), "overloaded", f"fine:{3 * MB}", f"fine:{2 * MB - 999}", "fine")
    assert seen == [-31503, -31413, -31503, "fine"]


async def test_a_session_that_finds_no_room_is_refused_under_200(http):
    async with serving(make_server(max_sessions=1)) as url:
        first, second = [await Host(http, url).initialize("2025-03-26") for _ in range(2)]
        async with second.stream():
            alone, batch = await first.post(call("fine")), await first.post([call("fine"), call("fine", id=2)])
        assert (alone.status_code, batch.status_code) == (200, 200) and "Limits.max_sessions" in alone.text
        assert [(reply["id"], reply["error"]["code"]) for reply in batch.json()] == [(1, -31503), (2, -31503)]


@pytest.mark.parametrize("setting", ["max_sessions", "max_streams"])
@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_no_principal_can_take_every_session_or_stream(http, setting, path):
    async with serving(make_server(True, **{setting: 4}).sse_app()) as url, contextlib.AsyncExitStack() as streams:

        async def opens(login):
            headers = login if path == "/sse" else (await Host(http, url, login).initialize()).headers
            reply = await streams.enter_async_context(http.stream("GET", url.replace("/mcp", path), headers=headers))
            assert reply.status_code == 200 or f"Limits.{setting}".encode() in await reply.aread()
            return reply.status_code

        assert [await opens(login) for login in (ANN, ANN, ANN, ANN, BOB)] == [200, 200, 200, 503, 200]


async def test_idle_sessions_give_their_memory_to_whoever_needs_it_and_come_back(http):
    async with serving(mcp := make_server(max_buffered_bytes=MB)) as url:
        hosts = [await Host(http, url).initialize() for _ in range(4)]
        for host in hosts:
            for number in range(40):
                assert "result" in reply_in(await host.post(rpc("resources/subscribe", {"uri": f"a://{number:07000}"})))
        assert MB // 2 < mcp.worker.memory.used <= MB
        assert [await host.status() for host in hosts] == [200] * 4


async def test_answers_count_for_as_long_as_their_call_keeps_them(http):
    mcp = make_server(max_buffered_bytes=16 * MB)
    async with serving(mcp.sse_app()) as url, SseHost(http, url.removesuffix("/mcp")) as host:
        await host.post(call("ask", rounds=30))
        while "method" in (message := await host.next()):
            answer = {"action": "accept", "content": {"text": "y" * MB}}
            await host.post({"jsonrpc": "2.0", "id": message["id"], "result": answer})
        assert "Limits.max_buffered_bytes" in json.dumps(message)
        await eventually(lambda: mcp.worker.memory.used < MB)


async def test_unanswered_questions_on_an_sse_stream_leave_room_for_others_and_end_with_it(http):
    async with serving((mcp := make_server(True, max_buffered_bytes=MB)).sse_app()) as url:
        origin = url.removesuffix("/mcp")
        async with SseHost(http, origin, ANN) as ann:
            for number in range(200):
                assert (await ann.post(call("ask", id=number))).status_code == 202
                if "error" in (reply := await ann.next()):
                    break
            assert "Limits.max_buffered_bytes" in reply["error"]["message"]
            async with SseHost(http, origin, BOB) as bob:
                await bob.post(call("fine"))
                assert "result" in await bob.next()
        await eventually(lambda: mcp.worker.memory.used == 0)


async def test_an_answer_that_is_refused_ends_its_call(http):
    async with serving(make_server(max_message_size=MB).sse_app()) as url, SseHost(http, url[:-4]) as host:
        await host.post(call("ask"))
        answer = {"action": "accept", "content": {"text": "y" * MB}}
        await host.post({"jsonrpc": "2.0", "id": (await host.next())["id"], "result": answer})
        result = (await asyncio.wait_for(host.next(), 10))["result"]
    assert result["isError"] and "Limits.max_message_size" in result["content"][0]["text"]


async def test_an_answer_that_is_refused_before_it_is_read_ends_its_call(http):
    async with serving(make_server(max_message_size=MB)) as url:
        host = await Host(http, url).initialize(capabilities=CAN_ASK)
        async with host.stream(call("ask")) as reply:
            messages, answer = messages_of(reply), {"action": "accept", "content": {"text": "y" * MB}}
            refused = await host.post({"jsonrpc": "2.0", "id": (await anext(messages))["id"], "result": answer})
            assert refused.status_code == 200 and (await asyncio.wait_for(anext(messages), 10))["result"]["isError"]


@contextlib.contextmanager
def capped_replica():
    command = [sys.executable, "-m", "briskmcp", "run", ROOT / "tests/servers/replica.py", "--transport", "sse"]
    with Process(*command, "--port", "{port}") as server, stays_below(server.popen.pid):
        yield server


async def unread_endpoint(server, streams):
    stream = streams.enter_context(socket.create_connection(("127.0.0.1", server.port)))
    stream.sendall(b"GET /sse HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n")
    text = b""
    while not text.partition(b"data: ")[2].count(b"\n"):
        text += await asyncio.to_thread(stream.recv, 4096)
    return server.origin + text.partition(b"data: ")[2].split()[0].decode()


async def test_large_replies_that_sse_hosts_do_not_read_stay_within_the_budget(http):
    with capped_replica() as server, contextlib.ExitStack() as streams:
        endpoints = [await unread_endpoint(server, streams) for _ in range(6)]
        with contextlib.suppress(TimeoutError):  # a POST that is refused waits until the host reads the refusal
            for number, endpoint in enumerate(endpoints * 12):
                host = Host(http, endpoint, {"X-Forwarded-For": "192.0.2.1"})
                await asyncio.wait_for(host.post(call("large", id=number, size=30 * MB)), 3)
        other = await Host(http, server.url, {"X-Forwarded-For": "192.0.2.2"}).initialize()
        assert "result" in reply_in(await other.post(call("large")))


async def test_a_batch_of_large_results_stays_within_the_budget(http):
    with capped_replica() as server:
        host = await Host(http, server.url).initialize("2025-03-26")
        replies = reply_in(await host.post([call("large", id=number, size=30 * MB) for number in range(70)]))
    assert len(replies) == 70 and sum("result" in reply for reply in replies) == 1
