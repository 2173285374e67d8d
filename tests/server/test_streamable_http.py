import asyncio
import base64
import contextlib
import json
import socket
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from briskmcp import Client, Context, Limits, MCPError, MCPServer, TransportSecuritySettings
from tests.support.kitchen import FILE, marked, unique
from tests.support.processes import Process, eventually, served
from tests.support.wire import headers_for, http_head, message, serving, text_of, tool_call

ADD = tool_call("add", {"a": 1, "b": 2})


async def post(http, url, body=ADD, **changes):
    headers = headers_for(body) | {name.replace("_", "-"): value for name, value in changes.items()}
    return await http.post(url, json=body, headers={name: v for name, v in headers.items() if v is not None})


async def send_raw(url, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    writer.write(data)
    return reader, writer


async def reply_to(url, data):
    reader, writer = await send_raw(url, data)
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
    writer.close()
    return int(head.split()[1]), json.loads(body)


def events_of(reply):
    return [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: ")]


async def test_a_quick_call_is_json_and_a_talkative_one_a_stream(http, kitchen_url):
    quick = await post(http, kitchen_url, Accept=None)
    assert (quick.headers["content-type"], quick.json()["result"]["resultType"]) == ("application/json", "complete")
    stream = await post(http, kitchen_url, tool_call("steps", meta={"progressToken": "t"}))
    assert (stream.headers["content-type"], stream.headers["x-accel-buffering"]) == ("text/event-stream", "no")
    assert [event.get("method") for event in events_of(stream)] == ["notifications/progress"] * 3 + [None]
    accepted = await post(http, kitchen_url, {"jsonrpc": "2.0", "method": "notifications/anything"})
    assert (accepted.status_code, accepted.content) == (202, b"")


@pytest.mark.parametrize("json_response", [False, True])
async def test_a_long_call_gets_keep_alives_unless_json_is_forced(http, json_response):
    with served(FILE, *["--json-response"] * json_response, env={"LIMIT_KEEP_ALIVE_INTERVAL": 0.1}) as server:
        reply = await post(
            http, server.url, tool_call("hang", {"seconds": 1, "speak": json_response}, meta={"progressToken": 1})
        )
        assert reply.text.startswith("{" if json_response else ": keep-alive\n\n") and "woke" in reply.text
        async with Client(server.url) as client:
            for speak in (False, True):
                body = tool_call("hang", {"name": (name := unique()), "speak": speak}, meta={"progressToken": 1})
                _, writer = await send_raw(server.url, http_head(body) + json.dumps(body).encode())
                await marked(client, f"{name} began")
                writer.close()
                await marked(client, f"{name} cancelled")
    assert "Traceback" not in server.final_log


FUTURE = message("tools/list", meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"})
ROUTE = tool_call("route", {"region": "zürich"})


@pytest.mark.parametrize(
    ("body", "changes", "status", "code"),
    [
        (ADD, {"Mcp_Name": "echo"}, 400, -32020),
        (ADD, {"Mcp_Name": None}, 400, -32020),
        (ADD, {"Mcp_Method": "Tools/Call"}, 400, -32020),
        (ADD, {"MCP_Protocol_Version": None}, 400, -32020),
        (ADD, {"Mcp_Name": "=?base64?YWRk?="}, 200, None),
        (ROUTE, {}, 400, -32020),
        (ROUTE, {"Mcp_Param_Region": "=?base64?!?="}, 400, -32020),
        (ROUTE, {"Mcp_Param_Region": f"=?base64?{base64.b64encode('zürich'.encode()).decode()}?="}, 200, None),
        (FUTURE, {"MCP_Protocol_Version": "2099-01-01"}, 400, -32022),
        (message("nope"), {}, 404, -32601),
        ({**ADD, "params": {"name": "add"}}, {}, 400, -32602),
        ({**ADD, "id": None}, {}, 400, -32600),
        (ADD, {"Origin": "https://evil.example"}, 403, -31403),
        (ADD, {"Origin": "http://localhost.evil.example"}, 403, -31403),
        (ADD, {"Origin": "http://localhost:5173"}, 200, None),
    ],
)
async def test_headers_and_meta_are_checked(http, kitchen_url, body, changes, status, code):
    reply = await post(http, kitchen_url, body, **changes)
    assert (reply.status_code, reply.json().get("error", {}).get("code")) == (status, code)


async def test_an_unknown_host_is_told_the_setting_and_a_listed_origin_gets_cors(http, caplog):
    settings = TransportSecuritySettings(
        allowed_hosts=["mcp.example.com:*"], allowed_origins=["https://app.example.com"]
    )
    body = message("tools/list")
    async with serving(MCPServer().streamable_http_app(transport_security=settings)) as url:
        refused = await post(http, url, body, Host="tools.example.test")
        assert refused.status_code == 421 and "allowed_hosts" in refused.text and "allowed_hosts" in caplog.text
        reply = await post(http, url, body, Host="MCP.example.com", Origin="https://app.example.com")
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "https://app.example.com")
        asks = {"Origin": "https://app.example.com", "Access-Control-Request-Headers": "mcp-param-region"}
        assert (await http.options(url, headers=asks)).headers["access-control-allow-headers"] == "mcp-param-region"
        assert (await http.get(url.replace("/mcp", "/health"), headers={"Host": "10.0.0.7"})).json() == {"status": "ok"}


async def test_of_a_repeated_key_or_header_what_is_checked_is_what_runs(kitchen_url):
    data = json.dumps(ADD).replace('"name": "add"', '"name": "add", "name": "echo"').encode()
    assert (await reply_to(kitchen_url, http_head(ADD, len(data)) + data))[1]["error"]["code"] == -32020
    twice = http_head(ADD, extra=[("Mcp-Name", "echo")]) + json.dumps(ADD).encode()
    assert (await reply_to(kitchen_url, twice))[1]["error"]["code"] == -32020


async def test_oversized_deep_and_slow_bodies_are_refused_by_name(http):
    limits = Limits(max_message_size=5 * 2**20, max_buffered_bytes=10 * 2**20, read_timeout=2)
    async with serving(MCPServer(limits=limits)) as url:
        status, reply = await reply_to(url, http_head(ADD, 2**40))
        assert status == 413 and "max_message_size" in reply["error"]["message"]

        async def endless():
            for _ in range(7):
                yield b" " * 2**20

        assert (await http.post(url, content=endless())).status_code == 413
        for deep in (b"[" * 20_000, b"[" * 200 + b"]" * 200):
            assert "max_depth" in (await http.post(url, content=deep)).text
        halves = asyncio.gather(*(reply_to(url, http_head(ADD, 4 * 2**20) + b" " * 2**21) for _ in range(20)))
        assert (await post(http, url, message("tools/list"))).status_code == 200
        named = {(status, reply["error"]["message"].rpartition(".")[2]) for status, reply in await halves}
        assert named == {(408, "read_timeout)"), (503, "max_buffered_bytes)")}


async def test_abandoned_calls_leave_nothing_behind():
    with served(FILE) as server:
        process = psutil.Process(server.popen.pid)
        async with Client(server.url) as client:

            async def wave():
                name = unique()
                abandoned = [asyncio.create_task(client.call_tool("hang", {"name": name})) for _ in range(100)]
                await asyncio.gather(*(client.call_tool("add", {"a": n, "b": 1}) for n in range(100)))
                await marked(client, f"{name} began", 100)
                for call in abandoned:
                    call.cancel()
                await marked(client, f"{name} cancelled", 100)

            tasks, descriptors = (await client.call_tool("about")).structured_content["tasks"], process.num_fds()
            await wave()
            memory = process.memory_info().rss
            for _ in range(9):
                await wave()
            assert (await client.call_tool("about")).structured_content["tasks"] <= tasks + 1
        await eventually(lambda: process.num_fds() <= descriptors)
        assert process.memory_info().rss - memory < 6 * 2**20


def launch(how, **env):
    if how == "run":
        return served(FILE, env=env)
    command = [sys.executable, "-m", "uvicorn", f"kitchen:{how}", "--port", "{port}", "--proxy-headers"]
    process = Process(*command, cwd=FILE.parent, env=env)
    process.url = process.origin + ("/tools/mcp" if how == "mounted" else "/mcp")
    return process


@pytest.mark.parametrize("how", ["run", "app", "mounted"])
async def test_sigterm_ends_streams_at_once_and_gives_calls_a_grace_period(http, how):
    with launch(how, LIMIT_SHUTDOWN_GRACE=4) as server:
        assert (await post(http, server.url + "/")).status_code == 200
        assert (await http.get(server.url.replace("/mcp", "/hello"))).text == "hello"
        async with Client(server.url) as client:
            listen = message("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, id="L")
            async with http.stream("POST", server.url, json=listen, headers=headers_for(listen)) as stream:
                short, long = (asyncio.create_task(client.call_tool("hang", {"seconds": s})) for s in (2, 60))
                await marked(client, "hang began", 2)
                server.terminate()
                await stream.aread()
            assert not long.done()
            assert events_of(stream)[-1]["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"] == "L"
            assert text_of(await short) == "woke"
            with pytest.raises(MCPError, match="shut down") as caught:
                await long
            assert caught.value.code == -31410  # not the code that says "send it again"
        await eventually(lambda: server.popen.poll() is not None)
        assert (server.log.count("lifespan began"), server.log.count("lifespan ended")) == (1, 1)
        assert "Traceback" not in server.log


async def test_an_in_process_client_does_not_end_the_lifespan_under_a_mounted_app(http):
    log = []

    @contextlib.asynccontextmanager
    async def lifespan(server):
        log.append("began")
        yield
        log.append("ended")

    server = MCPServer(lifespan=lifespan)
    async with serving(server.streamable_http_app(), lifespan="off") as url:
        async with Client(server):
            await post(http, url, message("tools/list"))
        assert log == ["began"]


async def test_a_task_that_exits_does_not_take_the_server_along(kitchen_url):
    async with Client(kitchen_url) as client:
        assert (await client.call_tool("misbehave", {"how": "exit in task"})).is_error
        assert text_of(await client.call_tool("add", {"a": 1, "b": 1})) == "2"


async def test_the_connection_of_a_reader_that_has_stalled_is_let_go():
    body = tool_call("steps", {"count": 10**6}, meta={"progressToken": "x" * 50_000})
    with served(FILE, env={"LIMIT_WRITE_TIMEOUT": 0.3, "LIMIT_KEEP_ALIVE_INTERVAL": 0.1}) as server:
        process = psutil.Process(server.popen.pid)
        with socket.create_connection(("127.0.0.1", server.port)) as stalled:
            stalled.sendall(http_head(body) + json.dumps(body).encode())
            stalled.recv(1)
            await eventually(lambda: not any(found.raddr for found in process.net_connections()), 60)
    assert "Traceback" not in server.final_log


async def test_a_burst_coalesces_and_only_the_stalled_listener_is_closed():
    server = MCPServer(limits=Limits(write_timeout=0.3, keep_alive_interval=0.1))
    uri, quiet = "notes://" + "x" * 8000, "notes://quiet"

    @server.tool
    async def burst(ctx: Context):
        for _ in range(5000):
            await ctx.notify_resource_updated(quiet)

    def heard():
        return sum(event.data.count(b"resources/updated") for event in notices)

    notices = []
    async with serving(server) as url, Client(url, trace=notices.append) as client:
        body = message("subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}})
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as stalled:
            stalled.sendall(http_head(body) + json.dumps(body).encode())
            async with client.listen(resource_subscriptions=[quiet]) as healthy:
                await eventually(lambda: server.worker.subscriptions.count == 2)
                for _ in range(5000):  # each from a task of its own, so that they are no burst
                    await asyncio.create_task(server.notify_resource_updated(uri))
                    if server.worker.subscriptions.count == 1:
                        break
                await eventually(lambda: server.worker.subscriptions.count == 1)
                await client.call_tool("burst")
                assert (await anext(healthy)).uri == quiet
                await eventually(lambda: heard() >= 2)  # the first at once, and the last
                await asyncio.sleep(0.2)
    assert heard() < 50
