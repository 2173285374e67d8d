"""The endpoint answers the same on both of its drivers, and what only our own protocol can promise holds there."""

import asyncio
import json
import random
import re
import time
import tracemalloc

import pytest
from starlette.middleware.gzip import GZipMiddleware

from briskmcp import Context, Limits, MCPError, MCPServer, StaticTokenVerifier
from tests.support.processes import eventually, free_port, is_listening, run
from tests.support.programs import program
from tests.support.wire import OURS, headers_for, http_head, message, serving, tool_call
from tests.transport.drivers import BODIES, CALL, FIELDS, LINES, STREAMED, Driver, behind_middleware, drivers, request

LOGIN = ("Authorization", "Bearer ann-token")


def app():
    mcp = MCPServer(store="memory://", token_verifier=StaticTokenVerifier({"ann-token": "ann"}))
    mcp.add_tool(lambda size=1: "x" * size, "text")
    mcp.add_tool(lambda: 1, "admin", scopes=["admin"])
    return mcp.streamable_http_app()


def connect(url):
    return asyncio.open_connection("127.0.0.1", int(url.split(":")[2].removesuffix("/mcp")))


async def exchange(reader, writer, body, extra):
    writer.write(http_head(body, extra=extra) + json.dumps(body).encode())
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
    headers = dict(line.split(": ", 1) for line in lines)
    assert headers.pop("date")
    return status, headers, await reader.readexactly(int(headers["content-length"]))


@pytest.mark.parametrize("wrap", [lambda app: app, GZipMiddleware], ids=["bare", "behind gzip"])
async def test_replies_are_the_same(wrap):
    requests = [
        (tool_call("text"), [LOGIN]),
        (tool_call("text", {"size": 5000}), [LOGIN, ("Accept-Encoding", "gzip")]),
        (tool_call("text", {"size": 1_000_000}), [LOGIN]),
        (tool_call("text"), [LOGIN, ("Origin", "http://localhost:3000")]),
        (tool_call("unknown"), [LOGIN]),
        (tool_call("admin"), [LOGIN]),
        (message("unknown/method"), [LOGIN]),
        (tool_call("text"), []),
        (tool_call("text"), [LOGIN, ("Connection", "close")]),
    ]
    replies = []
    for protocol in ("httptools", OURS):
        async with serving(wrap(app()), http=protocol) as url:
            reader, writer = await connect(url)
            replies.append([await exchange(reader, writer, *request) for request in requests])
            assert await reader.read() == b""
            writer.close()
    for theirs, ours in zip(*replies, strict=True):
        # A gzip header holds the time.
        assert ours[:2] == theirs[:2] and ours[2][10:] == theirs[2][10:]


async def test_a_connection_is_closed_only_after_it_has_been_idle_for_the_keep_alive_time():
    async with serving(app(), http=OURS, timeout_keep_alive=2) as url:
        reader, writer = await connect(url)
        for _ in range(10):
            await asyncio.sleep(0.3)
            assert (await exchange(reader, writer, tool_call("text"), [LOGIN]))[0] == "HTTP/1.1 200 OK"
        assert await asyncio.wait_for(reader.read(), 20) == b""
        writer.close()


def odd_stream(chance):
    stream = b"".join(
        request(
            chance.choice(BODIES),
            *chance.sample(FIELDS, chance.choice([0, 0, 1, 1, 2])),
            line=chance.choice(LINES),
            framing=chance.choice(["length", "length", "chunked", "none"]),
            without=chance.choice([(), (), (), (), ["Authorization"], ["Host"], ["Accept"]]),
        )
        for _ in range(chance.choice([1, 1, 2, 4]))
    )
    cuts = {
        chance.randrange(min(len(stream), chance.choice([300, 2000, 10**6]))) for _ in range(chance.choice([0, 1, 9]))
    }
    cuts = sorted(cuts | set(range(0, len(stream), 2**16)))  # a socket gives no more at once
    return [stream[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]


@pytest.mark.parametrize("seed", range(4))
async def test_odd_byte_streams_get_the_same_answers(seed):
    chance, statuses = random.Random(seed), set()
    async with drivers() as (direct, *others):
        for _ in range(150):
            packets = odd_stream(chance)
            answers = await direct.answers_to(packets)
            statuses |= {int(status.split()[1]) for status, _, _ in answers[0]}
            # uvicorn's own protocol loses the body of a request that offers an upgrade, and takes CONNECT for one.
            is_upgrade = re.search(rb"Upgrade|CONNECT", b"".join(packets))
            for other in others[:1] if is_upgrade else others:
                assert await other.answers_to(packets) == answers, [packet[:700] for packet in packets]
    assert statuses >= {200, 400, 401, 403, 404, 405}


@pytest.mark.parametrize("framing", ["length", "chunked"])
async def test_a_request_may_be_split_anywhere(framing):
    stream = request(STREAMED, framing=framing) + request(CALL)
    async with drivers() as (direct, *_):
        whole = await direct.answers_to([stream])
        assert [status for status, _, _ in whole[0]] == [b"HTTP/1.1 200 OK"] * 2
        for cut in range(1, len(stream), 3):
            assert await direct.answers_to([stream[:cut], stream[cut:]]) == whole
        assert await direct.answers_to([bytes([byte]) for byte in stream]) == whole


async def test_a_trailer_never_passes_for_a_header():
    async with drivers() as (direct, asgi, _):
        for driver in (direct, asgi):
            responses, _ = await driver.answers_to(
                [request(tool_call("count"), framing="trailer"), request(tool_call("count"))]
            )
            assert [b"no note" in body for _, _, body in responses] == [True, True]


async def test_only_a_trusted_proxy_can_name_the_caller():
    async def tell_address(request, exchange, call_next):
        return {"address": exchange.address}

    for settings, address in [
        ({}, "203.0.113.7"),
        ({"forwarded_allow_ips": "10.0.0.1"}, "127.0.0.1"),
        ({"proxy_headers": False}, "127.0.0.1"),
    ]:
        async with serving(MCPServer(store="memory://", middleware=[tell_address]), **settings) as url:
            reader, writer = await connect(url)
            _, _, body = await exchange(reader, writer, message("tools/list"), [("X-Forwarded-For", "203.0.113.7")])
            assert json.loads(body)["result"]["address"] == address
            writer.close()


async def test_an_asgi_middleware_sees_every_request():
    seen, inner = [], app()

    async def watching(scope, receive, send):
        seen.append(scope.get("path"))
        await inner(scope, receive, send)

    async with serving(watching) as url:
        reader, writer = await connect(url)
        await exchange(reader, writer, tool_call("text"), [LOGIN])
        writer.close()
    assert seen == [None, "/mcp"]


async def test_an_errors_headers_stay_text():
    async def refuse(request, exchange, call_next):
        headers = {"X-Why": "a\r\nSet-Cookie: b=\u2603", "Bad Name": "x", "Content-Length": "0"}
        raise MCPError(-31403, "No", http_headers=headers)

    async with serving(MCPServer(store="memory://", middleware=[refuse])) as url:
        reader, writer = await connect(url)
        _, headers, body = await exchange(reader, writer, message("tools/list"), [])
        assert headers.keys() == {"server", "content-type", "content-length", "x-why"}
        assert body and headers["x-why"] == "a  Set-Cookie: b=?"
        writer.close()


async def test_a_disconnect_cancels_at_once_and_nobody_else():
    mcp, began, ended = MCPServer(store="memory://"), [], []

    @mcp.tool
    async def wait(name: str) -> None:
        began.append(name)
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(name)

    async with serving(mcp, http=OURS) as url:
        writers = {name: (await connect(url))[1] for name in ("ann", "bob")}
        for name, writer in writers.items():
            body = tool_call("wait", {"name": name})
            writer.write(http_head(body) + json.dumps(body).encode())
        while len(began) < 2:
            await asyncio.sleep(0)
        writers["ann"].transport.abort()
        for _ in range(20):  # turns of the loop, in which no timer of ours comes due
            await asyncio.sleep(0)
        assert ended == ["ann"]
        writers["bob"].close()


@pytest.mark.parametrize("wrap", [lambda app: app, behind_middleware], ids=["bare", "behind a middleware"])
@pytest.mark.parametrize("path", ["/mcp", "/side"])
async def test_replies_that_are_not_read_have_a_deadline(wrap, path):
    from starlette.responses import Response

    mcp = MCPServer(store="memory://", limits=Limits(write_timeout=0.3))
    mcp.add_tool(lambda: "x" * 100_000, "text")
    mcp.custom_route("/side", ["POST"])(lambda request: Response(b"x" * 200_000))
    body = tool_call("text")
    async with serving(wrap(mcp.streamable_http_app()), http=OURS) as url:
        _, writer = await connect(url)
        writer.transport.pause_reading()

        def is_dropped():
            for _ in range(0 if writer.is_closing() else 3):
                writer.write(http_head(body).replace(b"/mcp", path.encode()) + json.dumps(body).encode())
            return writer.is_closing()

        await eventually(is_dropped)
        await eventually(lambda: mcp.worker.memory.used == 0)


@pytest.mark.parametrize("offer", ["Upgrade: h2c", "Upgrade: websocket", "Upgrade: h2c\r\nConnection: close"])
async def test_an_upgrade_that_is_not_taken_costs_a_request_nothing(offer):
    stream = request(CALL, "Connection: Upgrade", offer)
    async with drivers() as (direct, asgi, _):
        plain, _ = await direct.answers_to([request(CALL)])
        for driver in (direct, asgi):
            for cut in (0, 40, stream.index(b"{"), len(stream) - 1):
                assert (await driver.answers_to([stream[:cut], stream[cut:]]))[0] == plain


async def test_curl_may_offer_http_2():
    body = tool_call("text")
    headers = [part for field in [*headers_for(body).items(), LOGIN] for part in ("-H", ": ".join(field))]
    async with serving(app(), http=OURS) as url:
        done = await run(program("curl"), "-s", "--noproxy", "*", "--http2", *headers, "-d", json.dumps(body), url)
    assert json.loads(done.stdout)["result"]["content"][0]["text"] == "x"


async def test_a_websocket_outlives_the_deadline_for_a_head(clock):
    from websockets.asyncio.client import connect as open_websocket

    async def echo(scope, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        while (event := await receive())["type"] == "websocket.receive":
            await send({"type": "websocket.send", "text": event["text"]})

    settings = {"http": OURS, "ws": "websockets-sansio", "lifespan": "off", "ws_ping_interval": None}
    async with (
        serving(echo, **settings) as url,
        open_websocket(url.replace("http", "ws"), ping_interval=None, proxy=None) as socket,
    ):
        await clock.skip(100)
        await socket.send("still here")
        assert await socket.recv() == "still here"


async def test_padded_headers_are_not_remembered():
    async with drivers() as (direct, *_):
        tracemalloc.start()
        for number in range(50):
            await direct.answers_to([request(CALL, "User-Agent: a" + " " * (100_000 + number))])
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert kept < 2_000_000


async def test_a_large_head_is_refused_wherever_it_begins():
    large = request(CALL, "X-Note: " + "x" * 140_000)
    async with drivers() as (direct, *_):
        assert [status.split()[1] for status, _, _ in (await direct.answers_to([large]))[0]] == [b"431"]
        responses, closed = await direct.answers_to([request(CALL) + large])
        assert closed and len(responses) < 2


@pytest.mark.parametrize("first", [CALL, BODIES[8]], ids=["behind a call", "behind a stream"])
async def test_half_a_head_is_counted_and_has_a_deadline(first):
    mcp = MCPServer(store="memory://", limits=Limits(read_timeout=1))
    async with serving(mcp, http=OURS, timeout_keep_alive=100) as url:
        reader, writer = await connect(url)
        writer.write(request(first) + b"POST /mcp HTTP/1.1\r\nX-Note: " + b"x" * 30_000)
        await eventually(lambda: mcp.worker.memory.used > 30_000)
        assert (await asyncio.wait_for(reader.read(), 20)).startswith(b"HTTP/1.1 200")
        writer.close()


async def test_a_long_header_name_counts_against_its_stream():
    mcp = MCPServer(store="memory://")
    async with serving(mcp) as url:
        reader, writer = await connect(url)
        writer.write(request(BODIES[8], "X" * 50_000 + ": 1"))
        await reader.readuntil(b"acknowledged")
        assert mcp.worker.memory.used > 50_000
        writer.close()


async def test_a_disconnect_is_seen_behind_a_pipelined_request():
    mcp = MCPServer(store="memory://")
    mcp.add_tool(asyncio.Event().wait, "wait", structured_output=False)
    async with serving(mcp, http=OURS) as url:
        _, writer = await connect(url)
        writer.write(request(tool_call("wait")) + request(tool_call("wait")))
        await eventually(lambda: mcp.worker.calls.used)
        writer.close()
        await eventually(lambda: not mcp.worker.calls.used, seconds=2.5)  # a keep-alive would show it after three


async def test_uvicorns_own_limit_on_a_shutdown_ends_a_call():
    mcp, began = MCPServer(store="memory://", limits=Limits(shutdown_grace=100)), time.monotonic()
    mcp.add_tool(asyncio.Event().wait, "wait", structured_output=False)
    async with serving(mcp, http=OURS) as url:
        _, writer = await connect(url)
        writer.write(request(tool_call("wait")))
        await eventually(lambda: mcp.worker.calls.used)
    assert not mcp.worker.calls.used and time.monotonic() - began < 60
    writer.close()


async def test_no_event_follows_the_end_of_its_reply():
    mcp, go, left = MCPServer(store="memory://"), asyncio.Event(), []

    @mcp.tool
    async def work(ctx: Context) -> None:
        await ctx.report_progress(1)
        await go.wait()
        left.append(asyncio.create_task(ctx.report_progress(2)))
        await asyncio.sleep(0)  # it waits for the reader now
        socket.protocol.flow.write_paused = False  # who has read, though the waiting writer has not heard yet

    async with mcp.running():
        socket = Driver(mcp.streamable_http_app(), OURS).connect()
        socket.protocol.data_received(request(tool_call("work", meta={"progressToken": 1})))
        await eventually(lambda: b"progress" in socket.written)
        socket.protocol.pause_writing()
        go.set()
        await eventually(lambda: socket.written.endswith(b"\r\n0\r\n\r\n"))
        socket.protocol.flow.write_paused = True
        socket.protocol.resume_writing()
        await left[0]
        assert socket.written.endswith(b"\r\n0\r\n\r\n")
        socket.close()


async def test_cancelling_the_server_closes_its_port_and_its_lifespan():
    mcp, port = MCPServer(store="memory://", log_level=None), free_port()
    running = asyncio.create_task(mcp.run_streamable_http_async(port=port))
    await eventually(lambda: is_listening(port))
    running.cancel()
    await asyncio.wait([running])
    assert not is_listening(port) and not mcp.worker.lifespan.running
