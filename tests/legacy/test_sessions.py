"""Sessions on the wire, with requests written by hand."""

import asyncio
import contextlib
import json

import pytest
from hypothesis import given, strategies as st
from starlette.applications import Starlette
from starlette.routing import Mount

from briskmcp import AccessToken, AuthSettings, Client, Context, Limits, MCPError, MCPServer
from briskmcp.legacy.server import session_id
from briskmcp.legacy.server.session import read_greeting
from briskmcp.service.service import Service
from tests.legacy.scripted import Host, call, messages_of, rpc, updates_of
from tests.support.kitchen import FILE, unique
from tests.support.processes import eventually, free_port, redis_server, served
from tests.support.programs import BRISKMCP
from tests.support.wire import serving, tool_call

FORM = {"type": "object", "properties": {}}
CAN_ASK = {"elicitation": {}}


def make_server(marks=None, **options):
    mcp = MCPServer("replica", **{"store": "memory://", **options})
    marks = [] if marks is None else marks

    @mcp.tool
    async def whoami(ctx: Context) -> dict:
        await ctx.info("asked")
        name = ctx.client_info and ctx.client_info.name
        return {"version": ctx.protocol_version, "name": name, "can": ctx.client_capabilities.to_json()}

    @mcp.tool
    async def work(ctx: Context, seconds: float = 60, ask: bool = False) -> str:
        marks.append("began")
        try:
            await ctx.warning("working")
            await (ctx.elicit("Sure?", FORM) if ask else asyncio.sleep(seconds))
        except asyncio.CancelledError:
            marks.append("cancelled")
            raise
        marks.append("finished")
        return "done"

    @mcp.tool(scopes=["admin"])
    async def guarded() -> str:
        return "in"

    return mcp


@contextlib.asynccontextmanager
async def replicas(store, marks=None, **options):
    async with (
        serving(make_server(marks, store=store, **options)) as a,
        serving(make_server(marks, store=store, **options)) as b,
    ):
        yield a, b


async def whoami(host, url=None):
    async with host.stream(call("whoami"), url) as reply:
        streamed = reply.headers["content-type"] == "text/event-stream"
        messages = [message async for message in messages_of(reply)] if streamed else [json.loads(await reply.aread())]
    return {**messages[-1]["result"]["structuredContent"], "logged": streamed}


async def test_a_session_outlives_its_server_and_a_plain_call_needs_no_store(http):
    options = {"store": f"redis://127.0.0.1:{free_port()}"}
    async with serving(make_server(**options)) as url:
        capabilities = {**CAN_ASK, "tasks": {}, "extensions": {"io.modelcontextprotocol/tasks": {}, "a/b": {}}}
        host = await Host(http, url).initialize("2025-06-18", capabilities=capabilities, clientInfo={"name": "old"})
    async with serving(make_server(**options)) as url:
        seen = await whoami(host, url)
        assert (seen["version"], seen["name"]) == ("2025-06-18", "old")
        assert seen["can"] == {"elicitation": {}, "extensions": {"a/b": {}}}
        assert (
            "store" in (await host.post(rpc("resources/subscribe", {"uri": "a://b"}), url)).json()["error"]["message"]
        )


async def test_settings_cancellations_and_the_end_cross_replicas(http, shared_store):
    marks = []
    async with replicas(shared_store, marks) as (a, b):
        host = await Host(http, a).initialize()
        assert (await whoami(host, b))["logged"]
        await host.post(rpc("logging/setLevel", {"level": "warning"}), a)

        async def quiet():
            return not (await whoami(host, b))["logged"]

        await eventually(quiet)
        stranger = await Host(http, a).initialize()
        async with host.stream(call("work", id=7), a) as reply:
            await stranger.post(rpc("notifications/cancelled", {"requestId": 7}, None), a)
            await asyncio.sleep(0.1)
            assert marks == ["began"]
            assert (await host.post(rpc("notifications/cancelled", {"requestId": 7}, None), b)).status_code == 202
            assert [message.get("method") async for message in messages_of(reply)] == ["notifications/message"]
        await eventually(lambda: marks == ["began", "cancelled"])

        async with host.stream(url=a) as events, host.stream(call("work"), a) as reply:
            assert (await http.delete(b, headers=host.headers)).status_code == 200
            await events.aread()
            await reply.aread()
        await eventually(lambda: marks.count("cancelled") == 2)
        assert [await host.status(a), await host.status(b), await stranger.status(b)] == [404, 404, 200]
    async with serving(make_server(store=shared_store)) as newcomer:
        assert await host.status(newcomer) == 404


async def test_a_lost_connection_cancels_a_call_only_where_nothing_else_could(http):
    marks = []
    async with serving(make_server(marks)) as url:
        for host, end in [(await Host(http, url).initialize(), "finished"), (Host(http, url), "cancelled")]:
            marks.clear()
            async with host.stream(call("work", seconds=1 if end == "finished" else 60)):
                pass
            await eventually(lambda: len(marks) == 2)
            assert marks[1] == end


@pytest.mark.parametrize("ending", ["cancel", "error", "silence"])
async def test_a_question_that_gets_no_answer_ends_the_tool(http, ending):
    marks = []
    async with serving(make_server(marks, limits=Limits(input_timeout=1 if ending == "silence" else 60))) as url:
        host = await Host(http, url).initialize(capabilities=CAN_ASK)
        async with host.stream(call("work", ask=True)) as reply:
            messages = messages_of(reply)
            _, question = await anext(messages), await anext(messages)
            if ending == "cancel":
                await host.post(rpc("notifications/cancelled", {"requestId": 1}, None))
            elif ending == "error":
                await host.post({"jsonrpc": "2.0", "id": question["id"], "error": {"code": 1, "message": "no dialog"}})
            rest = [message async for message in messages]
        await eventually(lambda: marks == ["began", "cancelled"])
    if ending != "error":
        assert rest.pop(0)["params"] == {"requestId": question["id"]}
    assert [message["result"]["isError"] for message in rest] == ([] if ending == "cancel" else [True])


class Names:
    async def verify_token(self, token):
        return AccessToken(token=token, client_id="app", scopes=[], subject=token)


async def test_a_session_belongs_to_its_principal(http):
    auth = AuthSettings(issuer_url="https://login.example", resource_server_url="https://mcp.example/mcp")
    async with serving(make_server(token_verifier=Names(), auth=auth).sse_app()) as url:
        ann = await Host(http, url, {"Authorization": "Bearer ann"}).initialize()
        bob = Host(http, url, {**ann.headers, "Authorization": "Bearer bob"})
        assert await bob.status() == (await http.delete(url, headers=bob.headers)).status_code == 404
        assert (await http.get(url, headers=bob.headers)).status_code == 404
        assert await Host(http, url, {"Mcp-Session-Id": ann.headers["Mcp-Session-Id"]}).status() == 401
        assert await ann.status() == 200
        refused = await ann.post(call("guarded"))
        assert refused.status_code == 403 and 'scope="admin"' in refused.headers["www-authenticate"]

        origin = url.removesuffix("/mcp")
        async with http.stream("GET", origin + "/sse", headers={"Authorization": "Bearer ann"}) as stream:
            lines = stream.aiter_lines()
            _, endpoint = await anext(lines), origin + (await anext(lines)).removeprefix("data: ")
            assert [await bob.status(endpoint), await ann.status(endpoint)] == [404, 202]


async def test_a_session_expires_when_no_replica_has_seen_it(http, tmp_path):
    async with replicas(f"sqlite:///{tmp_path}/store.db", limits=Limits(session_timeout=3)) as (a, b):
        busy, idle, listening = [await Host(http, a).initialize() for _ in range(3)]
        async with listening.stream():
            for _ in range(22):
                await asyncio.sleep(0.2)
                assert await busy.status(a) == 200
            assert [await host.status(b) for host in (busy, idle, listening)] == [200, 404, 200]
        assert await idle.status(a) == 404


async def test_at_the_cap_idle_sessions_give_way_and_busy_ones_do_not(http):
    async with serving(make_server(limits=Limits(max_sessions=2))) as url:
        hosts = [await Host(http, url).initialize() for _ in range(5)]
        assert [await host.status() for host in hosts] == [200] * 5
        async with hosts[0].stream(), hosts[1].stream():
            refused = await Host(http, url).post(rpc("initialize"))
            assert refused.status_code == 503 and "Limits.max_sessions" in refused.text


async def test_an_event_goes_on_one_stream_and_stops_after_unsubscribing(http):
    mcp = make_server()
    async with serving(mcp) as url:
        host = await Host(http, url).initialize()
        for uri in ("a://1", "a://2", "a://3"):
            await host.post(rpc("resources/subscribe", {"uri": uri}))
        async with host.stream() as first:
            async with host.stream() as second:
                await mcp.notify_resource_updated("a://1")
                messages = messages_of(second)
                assert await anext(messages) == rpc("notifications/resources/updated", {"uri": "a://1"}, None)
                await host.post(rpc("resources/unsubscribe", {"uri": "a://2"}))
            updates = updates_of(first)
            assert [await anext(updates), await anext(updates)] == ["a://1", "a://3"]  # it takes over, and catches up
            await mcp.notify_resource_updated("a://2")
            await mcp.notify_resource_updated("a://3")
            assert await anext(updates) == "a://3"


async def test_after_the_store_was_away_the_host_is_told_to_read_again(http):
    with redis_server() as redis:
        async with serving(make_server(store=redis.url)) as url:
            host = await Host(http, url).initialize()
            await host.post(rpc("resources/subscribe", {"uri": "a://1"}))
            async with host.stream() as stream:
                redis.kill()
                assert (await whoami(host))["version"] == "2025-11-25"
                await asyncio.to_thread(redis.start)
                messages = messages_of(stream)
                told = [await anext(messages) for _ in range(4)]
            assert (told[0]["method"], told[3]["params"]) == ("notifications/tools/list_changed", {"uri": "a://1"})


async def test_abandoned_calls_and_streams_leave_no_task_behind():
    mcp = make_server(marks := [])

    async def abandon(url):
        async with Client(url, mode="legacy", elicitation_callback=lambda *_: asyncio.sleep(60)) as client:
            before = marks.count("began")
            calls = [asyncio.create_task(client.call_tool("work", {"ask": n % 2 == 0})) for n in range(40)]
            async with client.listen(resource_subscriptions=["a://1"]):
                await eventually(lambda: marks.count("began") == before + 40)
            for pending in calls:
                pending.cancel()
            await eventually(lambda: marks.count("cancelled") == before + 40)

    async with serving(mcp.sse_app()) as url:
        baseline = len(asyncio.all_tasks())
        await abandon(url)
        await abandon(url.replace("/mcp", "/sse"))
        await eventually(lambda: len(asyncio.all_tasks()) <= baseline)


async def test_a_question_is_streamed_even_where_json_is_preferred(http):
    async with serving(make_server().streamable_http_app(json_response=True)) as url:
        host = await Host(http, url).initialize(capabilities=CAN_ASK)
        assert not (await whoami(host))["logged"]
        async with host.stream(call("work", ask=True)) as reply:
            messages = messages_of(reply)
            await host.post({"jsonrpc": "2.0", "id": (await anext(messages))["id"], "result": {"action": "accept"}})
            assert (await anext(messages))["result"]["structuredContent"] == {"result": "done"}
        host.headers["Accept"] = "application/json"
        assert (await host.result(call("work", ask=True)))["isError"]


async def test_any_service_is_served_and_its_refusals_do_not_end_the_session(http):
    async def handler(request, exchange):
        if request.method == "server/discover":
            return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        raise MCPError(-31429, "Slow down", http_headers={"retry-after": "7"})

    async with serving(Service(handler, {"name": "plain"}, store="memory://")) as url:
        host = await Host(http, url).initialize("1999-01-01", clientInfo=7, capabilities=[])
        assert host.greeting["protocolVersion"] == "2025-11-25"
        assert host.greeting["serverInfo"] == {"name": "plain", "version": ""}
        reply = await host.post(call("any"))
        assert (reply.status_code, reply.headers["retry-after"]) == (200, "7") and reply.json()["error"][
            "code"
        ] == -31429


@pytest.mark.parametrize(
    ("body", "headers", "status", "code"),
    [
        (rpc("no/such"), {}, 200, -32601),
        (rpc("subscriptions/listen"), {}, 400, -32602),
        (rpc("resources/read", {"uri": "no://such"}), {}, 200, -32002),
        (rpc("logging/setLevel", {"level": "loud"}), {}, 200, -32602),
        (rpc("resources/subscribe", {"uri": 1}), {}, 200, -32602),
        (rpc("ping"), {"Mcp-Session-Id": "from-another-server"}, 404, -32001),
        (rpc("ping"), {"MCP-Protocol-Version": "1999-01-01"}, 400, -32600),
        (call("add", a=1, b=2), {"Mcp-Name": "echo"}, 400, -32020),
        ([rpc("ping")], {}, 400, -32600),
        (7, {}, 400, -32600),
    ],
)
async def test_errors_have_the_codes_and_statuses_of_that_era(http, kitchen_sse, body, headers, status, code):
    host = await Host(http, kitchen_sse.url).initialize()
    host.headers |= headers
    reply = await host.post(body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)


BATCH = [
    call("add", a=1, b=2),
    rpc("notifications/initialized", id=None),
    rpc("no/such", id=2),
    call("add", a=2, b=2),
    7,
]


def outcomes(replies):
    return [(r.get("id"), r["error"]["code"] if "error" in r else r["result"]["content"][0]["text"]) for r in replies]


async def test_a_batch_is_answered_as_one(http, kitchen_sse):
    host = await Host(http, kitchen_sse.url).initialize("2025-03-26")
    assert outcomes((await host.post(BATCH)).json()) == [(1, "3"), (2, -32601), (1, "4"), (None, -32600)]
    assert (await host.post(BATCH[1:2])).status_code == 202
    for refused in ([], [rpc("initialize")], [rpc("ping")] * 101):
        assert (await host.post(refused)).status_code == 400


async def test_one_stdio_process_serves_both_eras_and_loads_the_older_only_when_asked():
    process = await asyncio.create_subprocess_exec(*BRISKMCP, "run", FILE, stdin=-1, stdout=-1, stderr=-3)

    async def ask(message):
        process.stdin.write(json.dumps(message).encode() + b"\n")
        return json.loads(await process.stdout.readline())

    async def modules():
        return (await ask(tool_call("about")))["result"]["structuredContent"]["modules"]

    assert not [name for name in await modules() if "legacy" in name]
    assert (await ask(rpc("ping")))["result"] == {}
    assert (await ask(rpc("initialize", {"protocolVersion": "2025-03-26"})))["result"]["instructions"] == "Cook."
    assert outcomes(await ask(BATCH)) == [(1, "3"), (2, -32601), (1, "4"), (None, -32600)]
    await ask(subscribe := rpc("resources/subscribe", {"uri": "notes://a"}))
    undone = [{**subscribe, "method": "resources/unsubscribe"}, subscribe]
    process.stdin.write("".join(json.dumps(message) + "\n" for message in undone).encode())
    assert [json.loads(await process.stdout.readline())["result"] for _ in range(2)] == [{}, {}]
    assert not {"briskmcp.store", "briskmcp.client", "cryptography", "uvicorn"} & set(await modules())
    process.stdin.write(json.dumps(call("hang")).encode() + b"\n")
    process.stdin.close()
    assert "shut down" in json.loads(await process.stdout.readline())["error"]["message"]
    assert await process.wait() == 0


async def test_sigterm_ends_the_streams_and_lets_a_call_finish(http):
    with served(FILE, "--transport", "sse") as server:
        host, name = await Host(http, server.url).initialize(), unique()
        async with host.stream() as events, http.stream("GET", server.origin + "/sse") as stream:
            lines = stream.aiter_lines()
            _, endpoint = await anext(lines), server.origin + (await anext(lines)).removeprefix("data: ")
            await http.post(endpoint, json=call("hang", name=name, seconds=2))

            async def began():
                return (await host.result(call("count_of", name=f"{name} began")))["content"][0]["text"] == "1"

            await eventually(began)
            server.terminate()
            await events.aread()
            assert "woke" in "".join([line async for line in lines])
        await eventually(lambda: server.popen.poll() is not None)
        assert "Traceback" not in server.log


async def test_a_mounted_app_names_its_message_endpoint_with_the_prefix(http):

    app = Starlette(routes=[Mount("/tools", make_server().sse_app())])
    async with serving(app) as url, http.stream("GET", url.replace("/mcp", "/tools/sse")) as stream:
        lines = stream.aiter_lines()
        assert await anext(lines) == "event: endpoint"
        assert (await anext(lines)).startswith("data: /tools/messages/?session_id=")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=400),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "version", "elicitation", "form", "extensions", "x"]), inner)
    ),
    max_leaves=12,
)


@given(JSON, JSON, JSON, st.text())
def test_any_greeting_makes_a_short_id_that_only_its_owner_can_use(version, capabilities, info, owner):
    greeting = read_greeting({"protocolVersion": version, "capabilities": capabilities, "clientInfo": info})
    name = session_id.issue(greeting, owner, 0)
    assert len(name) <= session_id.MAX_LENGTH and name.isascii() and name.isprintable() and " " not in name
    carried = session_id.read(name, owner).greeting
    assert carried.capabilities.get("elicitation") == greeting.capabilities.get("elicitation")
    assert session_id.read(name, owner + "x") is session_id.read(name[:9] + name[10:], owner) is None


@given(st.text())
def test_no_text_with_a_right_check_value_breaks_the_reader(text):
    assert session_id.read(f"1.{text}.{session_id.key_of(f'1.{text}', '')[:12]}", "") is None
