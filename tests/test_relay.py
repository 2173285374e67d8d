"""What passes between replicas through stock Redis: whatever its size, their clocks, or a pause of one of them."""

import asyncio
import contextlib
import os
import signal
import sys
import time

import pytest

from briskmcp import Client, Context, Exchange, MCPServer, Request, RequestStateSecurity, ResourceUpdated
from tests.legacy.scripted import Host, SseHost, call, messages_of, reply_in
from tests.support.processes import Process, eventually, redis_server
from tests.support.programs import ROOT
from tests.support.wire import CAN_ELICIT, headers_for, message, tool_call

MB = 10**6
LARGE = 29 * 2**20  # more than Redis lets wait for a subscriber, once it has rounded the size up
LOGGED = {**CAN_ELICIT, "io.modelcontextprotocol/logLevel": "info"}


def replica(store, **env):
    command = [sys.executable, "-m", "briskmcp", "run", ROOT / "tests/servers/replica.py", "--transport", "sse"]
    return Process(*command, "--port", "{port}", env={"BRISKMCP_STORE": store, **env})


@pytest.fixture(scope="module")
def redis():
    with redis_server() as server:
        yield server


@pytest.fixture(scope="module")
def pair(redis, private_folders):
    with replica(redis.url) as holder, replica(redis.url) as other:
        yield holder, other


@contextlib.contextmanager
def stopped(process):
    os.kill(process.popen.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process.popen.pid, signal.SIGCONT)


@contextlib.asynccontextmanager
async def bystanders(*replicas):
    """Their streams last through the block."""
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(Client(server.url)) for server in replicas]
        streams = [await stack.enter_async_context(c.listen(resource_subscriptions=["a://1"])) for c in clients]
        yield
        await clients[0].call_tool("touch", {"uri": "a://1"})
        assert [await anext(events) for events in streams] == [ResourceUpdated("a://1")] * len(replicas)


def post(http, server, body):
    return http.post(server.url, json=body, headers=headers_for(body))


async def retry_for(http, holder, text="", **arguments):
    body = tool_call("ask", arguments, meta=LOGGED)
    asked = reply_in(await post(http, holder, body))["result"]
    answers = {key: {"action": "accept", "content": {"text": text}} for key in asked["inputRequests"]}
    return body | {"params": body["params"] | {"requestState": asked["requestState"], "inputResponses": answers}}


def text_in(reply):
    assert "result" in reply, reply
    return reply["result"]["content"][0]["text"]


async def resumed(http, server):
    return int(text_in(reply_in(await post(http, server, tool_call("count_resumed")))))


@pytest.mark.parametrize(("size", "answer"), [(LARGE, 0), (1, LARGE)])
async def test_a_large_result_or_answer_is_relayed_and_ends_nobodys_stream(http, pair, size, answer):
    holder, other = pair
    async with bystanders(holder, other):
        retry = await retry_for(http, holder, "y" * answer, size=size)
        count, _, rest = text_in(reply_in(await post(http, other, retry))).partition(" ")
        assert (int(count), len(rest)) == (answer, size)


@pytest.mark.parametrize(("logs", "log_size"), [(80, 500_000), (4000, 10_000)])
async def test_a_burst_of_logs_waits_for_a_replica_that_pauses(http, pair, logs, log_size):
    holder, other = pair
    async with bystanders(holder, other):
        retry = await retry_for(http, holder, logs=logs, log_size=log_size)
        async with http.stream("POST", other.url, json=retry, headers=headers_for(retry)) as reply:
            with stopped(other):
                await asyncio.sleep(1.5)
            *heard, result = [each async for each in messages_of(reply)]
    assert [int(log["params"]["data"].split()[0]) for log in heard] == list(range(logs)) and text_in(result) == "0 x"


async def test_an_older_hosts_large_answer_reaches_the_replica_that_asked(http, pair):
    asker, other = pair
    host = await Host(http, asker.url).initialize(capabilities={"elicitation": {}})
    async with bystanders(asker, other), host.stream(call("ask")) as reply:
        messages = messages_of(reply)
        answer = {"action": "accept", "content": {"text": "y" * LARGE}}
        await host.post({"jsonrpc": "2.0", "id": (await anext(messages))["id"], "result": answer}, other.url)
        assert text_in(await asyncio.wait_for(anext(messages), 20)) == f"{LARGE} x"


async def test_large_and_small_posts_reach_an_sse_stream_on_another_replica_in_order(http, pair):
    holder, other = pair
    async with bystanders(holder, other), SseHost(http, holder.origin) as host:
        sizes = [LARGE, 0, MB, 0]
        for size in sizes:
            assert (await host.post(call("large", padding="y" * size), other.origin)).status_code == 202
        assert [int(text_in(await asyncio.wait_for(host.next(), 20))) for _ in sizes] == sizes


async def test_a_holder_that_pauses_is_waited_for_and_one_that_was_given_up_does_not_go_on(http, pair):
    holder, other = pair
    given_up, patient = await retry_for(http, holder), await retry_for(http, holder)
    before = await resumed(http, holder)
    with stopped(holder):
        first = asyncio.ensure_future(post(http, other, given_up))
        await asyncio.wait([first], timeout=8)
        assert not first.done()
        second = asyncio.ensure_future(post(http, other, patient))
        error = reply_in(await first)["error"]
    assert error["code"] == -31410 and "may have taken effect" in error["message"]
    assert text_in(reply_in(await second)) == "0 x" and await resumed(http, holder) == before + 1


async def test_a_result_waits_for_a_store_that_pauses(http, redis, pair):
    holder, other = pair
    retry = await retry_for(http, holder, logs=1, seconds=1)
    async with http.stream("POST", other.url, json=retry, headers=headers_for(retry)) as reply:
        with stopped(redis):
            await asyncio.sleep(7)  # longer than a command may take
        *_, result = [each async for each in messages_of(reply)]
    assert text_in(result) == "0 x"


@pytest.fixture(scope="module", params=[6, -1200])
def skewed(request, redis, private_folders):
    with replica(redis.url, SKEW=request.param) as server:
        yield server


async def test_answers_are_relayed_between_replicas_whose_clocks_differ(http, pair, skewed):
    for holder, other in [(pair[0], skewed), (skewed, pair[0])]:
        assert text_in(reply_in(await post(http, other, await retry_for(http, holder)))) == "0 x"


async def test_sessions_and_rate_limits_hold_between_replicas_whose_clocks_differ(http):
    with (
        redis_server() as redis,
        replica(redis.url, SKEW=1200, SESSION_TIMEOUT=600) as ahead,
        replica(redis.url, SESSION_TIMEOUT=600) as behind,
    ):
        hosts = [await Host(http, server.url).initialize() for server in (ahead, behind)]
        statuses = [await host.status(server.url) for host in hosts for server in (ahead, behind)]
        prompt, began = message("prompts/get", {"name": "limited"}), time.time() // 600
        passed = [(await post(http, server, prompt)).status_code for server in (ahead, behind) * 3].count(200)
        assert statuses == [200] * 4
        assert passed == 2 or time.time() // 600 > began  # unless a window ended meanwhile


async def test_state_that_is_sealed_with_keys_from_settings_opens_no_store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    mcp = MCPServer("keys", request_state_security=RequestStateSecurity(keys=["k" * 32]))
    async with mcp.running():
        assert await mcp.worker.seal.open(await mcp.worker.seal.seal("state", "a call", 60), "a call") == "state"
    assert not list(tmp_path.iterdir())


def asking_server(store, seen):
    async def watch(ctx: Context) -> str:
        await ctx.elicit_url("Go", "https://example.com")
        seen.append(server.worker.memory.used)
        return "done"

    server = MCPServer("s", store=store)
    server.add_tool(watch)
    return server


async def first_round(holder, caller, **more):
    first = await holder(Request("tools/call", {"name": "watch"}, CAN_ELICIT), caller)
    answers = {key: {"action": "accept"} for key in first["inputRequests"]}
    params = {"name": "watch", "requestState": first["requestState"], "inputResponses": answers, **more}
    return Request("tools/call", params, CAN_ELICIT)


async def test_a_relayed_retry_counts_in_its_holders_memory_until_it_ends(tmp_path):
    store, seen, caller = f"sqlite:///{tmp_path}/store.db", [], Exchange(address="192.0.2.1")
    holder, other = asking_server(store, seen), asking_server(store, seen)
    async with holder.running(), other.running():
        await other(await first_round(holder, caller, padding="y" * MB), caller)
        assert seen[0] > MB
        await eventually(lambda: other.worker.memory.used == 0)
