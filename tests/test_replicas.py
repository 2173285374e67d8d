"""Two replicas behind a real nginx, in round-robin."""

import asyncio
import contextlib
import shutil

import pytest
import redis

from briskmcp import AccessToken, Client, Context, Exchange, MCPError, MCPServer, Request, ResourceUpdated
from tests.support.docs import runs
from tests.support.kitchen import ANSWERS, FILE, choose_blue, count_of, unique
from tests.support.processes import eventually, free_port, is_listening, nginx, served
from tests.support.programs import program
from tests.support.wire import CAN_ELICIT, text_of


@pytest.fixture
def cluster(shared_store):
    env = {"BRISKMCP_STORE": shared_store}
    with served(FILE, env=env) as first, served(FILE, env=env) as second, nginx([first.port, second.port]) as balancer:
        yield balancer, first, second


async def total(replicas, name):
    counts = []
    for replica in replicas:
        async with Client(replica.url) as client:
            counts.append(await count_of(client, name))
    return counts


async def test_confirmations_events_and_progress_cross_the_balancer(cluster):
    balancer, *replicas = cluster
    async with Client(balancer.url, **ANSWERS) as client, contextlib.AsyncExitStack() as streams:
        for tool in ("confirm", "confirm_replayed"):
            name, updates = unique(), []
            options = {"progress_callback": lambda *update, to=updates: to.append(update)}
            results = await asyncio.gather(*(client.call_tool(tool, {"name": name}, **options) for _ in range(190)))
            # One at a time, every retry lands on the other replica.
            results += [await client.call_tool(tool, {"name": name}, **options) for _ in range(10)]
            assert [text_of(result) for result in results] == ["blue"] * 200 and len(updates) == 200
            for part in ("step", "after"):
                counts = await total(replicas, f"{name} {part}")
                assert sum(counts) == 200 and min(counts) > 0

        uris = [f"notes://{n}" for n in range(20)]
        listeners = [await streams.enter_async_context(client.listen(resource_subscriptions=uris)) for _ in range(6)]
        for uri in uris:
            await client.call_tool("touch", {"uri": uri})
        for events in listeners:
            assert {await anext(events) for _ in uris} == set(map(ResourceUpdated, uris))

        heard = asyncio.Event()
        call = asyncio.create_task(client.call_tool("hang", {"speak": True}, progress_callback=lambda *_: heard.set()))
        await asyncio.wait_for(heard.wait(), 20)
        assert not call.done()
        call.cancel()


async def test_when_a_replica_dies_between_rounds_replayed_calls_complete_and_its_held_ones_fail(cluster):
    balancer, victim, survivor = cluster
    asked, killed = asyncio.Semaphore(0), asyncio.Event()

    async def answer_later(context, params):
        asked.release()
        await killed.wait()
        return choose_blue(context, params)

    async with Client(balancer.url, elicitation_callback=answer_later) as client:
        calls = {}
        for tool in ("confirm", "confirm_replayed"):
            calls[tool] = [asyncio.create_task(client.call_tool(tool, {"name": tool})) for _ in range(20)]
            for _ in range(20):
                await asked.acquire()
        lost, kept = await total([victim, survivor], "confirm before")
        (steps,) = await total([survivor], "confirm_replayed step")
        victim.kill()
        await asyncio.sleep(0.2)
        killed.set()
        assert [text_of(result) for result in await asyncio.gather(*calls["confirm_replayed"])] == ["blue"] * 20
        held = await asyncio.gather(*calls["confirm"], return_exceptions=True)
    errors = [outcome for outcome in held if isinstance(outcome, MCPError)]
    assert len(errors) == lost > 0 and all("interrupted" in error.message for error in errors)
    assert [await total([survivor], name) for name in ("confirm before", "confirm after")] == [[kept], [kept]]
    assert await total([survivor], "confirm_replayed step") == [steps]


@runs("docs/deployment.md", "redis-server")
async def test_the_manuals_replicas_answer_one_anothers_questions_under_their_public_name(example, tmp_path):
    program("redis-server")
    shutil.copy(FILE, tmp_path / "server.py")
    redis_port, second_port = free_port(), free_port()
    for shown, port in [("--port 8001", "--port {port}"), ("--port 8002", f"--port {second_port}")]:
        example.replace(shown, port)
    example.replace("--port 6379", f"--port {redis_port}")
    example.replace(":6379", f":{redis_port}")
    with example.serving() as first:
        await eventually(lambda: is_listening(redis_port) and is_listening(second_port), 90)
        with nginx([first.port, second_port]) as balancer, redis.Redis("127.0.0.1", redis_port) as store:
            async with Client(balancer.url, headers={"Host": "mcp.example.com"}, **ANSWERS) as client:
                assert text_of(await client.call_tool("confirm", {"name": "x", "rounds": 3})) == "blue"
            assert store.keys("briskmcp:kitchen:*")


@runs("docs/deployment.md", "--workers")
async def test_workers_of_one_command_share_the_default_store(example, tmp_path):
    shutil.copy(FILE, tmp_path / "server.py")
    example.replace("\n", " --port {port}\n")
    with example.serving() as server:
        pids = set()

        async def confirm_on_fresh_connections():
            async with Client(server.url, headers={"Connection": "close"}, **ANSWERS) as client:
                pids.add((await client.call_tool("about")).structured_content["pid"])
                assert text_of(await client.call_tool("confirm", {"name": "x", "rounds": 3})) == "blue"

        for _ in range(100):
            await asyncio.gather(*(confirm_on_fresh_connections() for _ in range(8)))
            if len(pids) > 1:
                break
        await asyncio.gather(*(confirm_on_fresh_connections() for _ in range(16)))
    assert len(pids) > 1


async def test_a_relayed_round_keeps_its_credentials_and_is_cancelled_with_its_caller(shared_store, clock):
    log, resumed = [], "resumed by t with Bearer t"
    caller = Exchange(
        None, AccessToken(token="t", client_id="c", scopes=[]), {"authorization": "Bearer t", "host": "h"}
    )

    async def act(ctx: Context):
        await ctx.elicit_url("Go", "https://example.com")
        log.append(f"resumed by {ctx.principal.token} with {ctx.headers['authorization']}")
        try:
            await asyncio.sleep(60)
        finally:
            log.append("cancelled")

    holder, other = MCPServer("s", store=shared_store), MCPServer("s", store=shared_store)
    holder.add_tool(act)
    other.add_tool(act)
    async with holder.running(), other.running():
        first = await holder(Request("tools/call", {"name": "act"}, CAN_ELICIT), caller)
        answers = {key: {"action": "accept"} for key in first["inputRequests"]}
        params = {"name": "act", "requestState": first["requestState"], "inputResponses": answers}
        retry = asyncio.create_task(other(Request("tools/call", params, CAN_ELICIT), caller))
        await eventually(lambda: log)
        for _ in range(20):  # longer than the 15 s of silence after which a holder counts as gone
            await clock.skip(1)
            await asyncio.sleep(0.1)  # the store carries the holder's sign of life in real time
        assert log == [resumed] and not retry.done()
        retry.cancel()
        await eventually(lambda: log == [resumed, "cancelled"])
