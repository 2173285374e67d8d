"""Tasks in a process that stays alive. test_task_recovery.py has the ones that do not."""

import asyncio
import contextlib
import sys
import threading
import time
from decimal import Decimal
from fractions import Fraction

import pytest

from briskmcp import (
    AccessToken,
    BlockingClient,
    Client,
    ConnectionClosedError,
    Context,
    Exchange,
    InvalidResultError,
    Limits,
    MCPError,
    MCPServer,
    RemoteError,
    Request,
    RequestTimeoutError,
    Tasks,
    ToolError,
    get_access_token,
    types,
)
from tests.support.clock import RealClock
from tests.support.kitchen import ANSWERS
from tests.support.processes import eventually, redis_server, run, valkey_server
from tests.support.wire import META, serving, text_of

NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
DECLARED = {**META, "io.modelcontextprotocol/clientCapabilities": {"extensions": {Tasks.identifier: {}}}}


@pytest.fixture(scope="module")
def redis_url():
    with redis_server() as redis:
        yield redis.url


@pytest.fixture(scope="module")
def valkey_url():
    with valkey_server() as valkey:
        yield valkey.url


@pytest.fixture(params=["memory", "sqlite", "redis", "valkey"])
def make(request, tmp_path):
    """Makes replicas of one server."""
    urls = {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/store.db"}
    url = urls.get(request.param) or request.getfixturevalue(f"{request.param}_url")
    return lambda **settings: build(url, tmp_path.name, **settings)


@pytest.fixture
def store_clock(request, make):
    """The clock of `make`'s store. Redis keeps its own."""
    is_remote = request.node.callspec.params["make"] in ("redis", "valkey")
    return RealClock() if is_remote else request.getfixturevalue("clock")


def build(store="memory://", name="tasks", limits=Limits(), **settings):
    mcp = MCPServer(name, store=store, limits=limits, extensions=[Tasks(**{"poll_interval": 0.05, **settings})])
    mcp.gate, mcp.events = asyncio.Event(), []

    @mcp.tool(task=True)
    async def where(ctx: Context, n: int = 0) -> str:
        return ctx.task_id or "no task"

    @mcp.tool(task=True)
    async def gated(ctx: Context, label: str = "") -> str:
        mcp.events.append(f"began{label}")
        try:
            await ctx.report_progress(1, 2, "half")
            await mcp.gate.wait()
            await ctx.report_progress(2, 2)
        finally:
            mcp.events.append(f"left{label}")
        return "through"

    async def ask_twice(ctx: Context) -> str:
        try:
            await ctx.step("prepare", mcp.events.append, "prepared")
            answers = await asyncio.gather(ctx.elicit("First?", NAME), ctx.elicit("Last?", NAME))
            again = await ctx.elicit("First?", NAME)
        finally:
            mcp.events.append("left")
        return " ".join(answer.data["name"] for answer in [*answers, again])

    mcp.add_tool(ask_twice, "held", task=True)
    mcp.add_tool(ask_twice, "replayed", task=True, replay=True)
    return mcp


def answering(asked):
    def answer(context, params):
        asked.append(context.request_id)
        return types.ElicitResult(action="accept", content={"name": params.message[:-1]})

    return answer


async def reaches(client, task, status):
    async def check():
        found = await client.get_task(task.task_id)
        return found if found.status == status else None

    return await eventually(check)


async def test_a_client_that_declares_tasks_gets_one_and_any_other_an_ordinary_call(make):
    mcp = make()
    async with Client(mcp) as client, Client(mcp, tasks=False) as plain:
        task = await client.start_task("where")
        assert text_of(await client.wait_task(task.task_id)) == task.task_id
        assert len(text_of(await client.call_tool("where"))) == 32
        assert text_of(await plain.call_tool("where")) == text_of(await plain.start_task("where")) == "no task"


async def test_a_tool_can_require_a_task():
    mcp = build()
    mcp.add_tool(lambda: "done", "strict", task="required")
    async with Client(mcp) as client, Client(mcp, tasks=False) as plain:
        assert text_of(await client.call_tool("strict")) == "done"
        with pytest.raises(RemoteError, match="only as a task") as refused:
            await plain.call_tool("strict")
        assert refused.value.data == {"requiredCapabilities": {"extensions": {Tasks.identifier: {}}}}


async def test_progress_is_the_status_message_and_reaches_the_callback(make):
    mcp, seen = make(), []
    async with Client(mcp) as client:
        task = await client.start_task("gated")
        waiting = asyncio.create_task(client.wait_task(task.task_id, lambda *update: seen.append(update)))
        await eventually(lambda: seen)
        assert (await client.get_task(task.task_id)).status_message == "half"
        mcp.gate.set()
        assert text_of(await waiting) == "through"
    assert seen == [(1, 2, "half"), (2, 2, None)]


@pytest.mark.parametrize("tool", ["held", "replayed"])
async def test_questions_inside_a_task_reach_the_callback_under_keys_that_never_repeat(make, tool):
    mcp, asked = make(), []
    async with Client(mcp, elicitation_callback=answering(asked)) as client:
        assert text_of(await client.call_tool(tool)) == "First Last First"
    assert len(asked) == len(set(asked)) == 3
    assert mcp.events.count("prepared") == 1


async def test_a_task_may_sample_and_its_question_may_be_declined():
    mcp = build()

    @mcp.tool(task=True)
    async def ask(ctx: Context) -> str:
        return f"{(await ctx.sample('Hi')).content.text} {(await ctx.elicit('Name?', NAME)).action}"

    callbacks = {**ANSWERS, "elicitation_callback": lambda context, params: types.ElicitResult(action="decline")}
    async with Client(mcp, **callbacks) as client:
        assert text_of(await client.wait_task((await client.start_task("ask")).task_id)) == "Hi! decline"


async def test_hand_returned_questions_get_fresh_keys_in_every_round():
    mcp, asked = build(), []

    @mcp.tool(task=True)
    def by_hand(ctx: Context):
        if (rounds := int(ctx.request_state or 0)) == 12:
            return ctx.input_responses["same"].content["name"]
        question = {"method": "elicitation/create", "params": {"message": "Again?", "requestedSchema": NAME}}
        return types.InputRequiredResult(input_requests={"same": question}, request_state=str(rounds + 1))

    async with Client(mcp, elicitation_callback=answering(asked)) as client:
        assert text_of(await client.call_tool("by_hand")) == "Again"
    assert len(set(asked)) == 12


async def test_an_answer_that_does_not_fit_leaves_its_question_open_and_the_first_good_one_stays(make):
    async with Client(make(), elicitation_callback=answering([])) as client:
        task = await client.start_task("held")
        first, second = (await reaches(client, task, "input_required")).input_requests

        def update(key, answer):
            return client.request("tasks/update", {"taskId": task.task_id, "inputResponses": {key: answer}})

        for bad in ({"action": "accept", "content": {"name": 7}}, {"action": "accept"}, {"action": "ok"}, []):
            with pytest.raises(RemoteError, match="stays open"):
                await update(first, bad)
        with pytest.raises(RemoteError, match="needs an `inputResponses` object"):
            await client.request("tasks/update", {"taskId": task.task_id})
        for key, name in [("never-asked", "Nobody"), (first, "Ada"), (first, "Eve")]:
            await update(key, {"action": "accept", "content": {"name": name}})
        assert list((await client.get_task(task.task_id)).input_requests) == [second]
        assert text_of(await client.wait_task(task.task_id)) == "Ada Last First"


@pytest.mark.parametrize("replay", [False, True])
async def test_a_tool_can_ask_first_and_then_become_a_task(replay):
    mcp, asked = build(), []

    @mcp.tool(task="later", replay=replay)
    def later(ctx: Context) -> str:
        first = ctx.elicit("Before?", NAME)
        ctx.step("prepare", mcp.events.append, "prepared")
        ctx.become_task()
        return f"{first.data['name']} {ctx.elicit('After?', NAME).data['name']} {ctx.task_id}"

    async with Client(mcp, elicitation_callback=answering(asked)) as client:
        task = await client.start_task("later")
        assert len(asked) == 1
        assert text_of(await client.wait_task(task.task_id)) == f"Before After {task.task_id}"
        assert mcp.events == ["prepared"]
    async with Client(mcp, elicitation_callback=answering(asked), tasks=False) as plain:
        assert text_of(await plain.call_tool("later")) == "Before After None"


@pytest.mark.parametrize(("tool", "status"), [("gated", "working"), ("held", "input_required")])
async def test_cancelling_stops_the_function(make, tool, status):
    mcp = make()
    async with Client(mcp, elicitation_callback=answering([])) as client:
        task = await client.start_task(tool)
        await eventually(lambda: mcp.events)
        await reaches(client, task, status)
        await client.cancel_task(task.task_id)
        await eventually(lambda: "left" in mcp.events)
        with pytest.raises(RemoteError, match="was cancelled"):
            await client.wait_task(task.task_id)


async def test_a_thread_sees_that_its_task_was_cancelled():
    mcp, began, saw = build(), threading.Event(), threading.Event()

    @mcp.tool(task=True)
    def spin(ctx: Context) -> None:
        began.set()
        while not ctx.cancelled:
            time.sleep(0.01)
        saw.set()

    async with Client(mcp) as client:
        task = await client.start_task("spin")
        await eventually(began.is_set)
        await client.cancel_task(task.task_id)
        await eventually(saw.is_set)


async def test_giving_up_call_tool_cancels_the_task_and_giving_up_wait_task_does_not():
    mcp, seen = build(), []
    async with Client(mcp) as client:
        task = await client.start_task("gated", {"label": " kept"})
        waits = [
            asyncio.create_task(client.wait_task(task.task_id, lambda *_: seen.append(1))),
            asyncio.create_task(client.call_tool("gated", {"label": " own"}, None, lambda *_: seen.append(1))),
        ]
        await eventually(lambda: len(seen) == 2)
        for wait in waits:
            wait.cancel()
        await eventually(lambda: "left own" in mcp.events)
        mcp.gate.set()
        assert text_of(await client.wait_task(task.task_id)) == "through"


async def test_the_total_timeout_names_the_task_and_leaves_it_running(clock):
    mcp, seen = build(), []
    async with Client(mcp) as patient, Client(mcp, total_timeout_seconds=30) as hasty:
        call = asyncio.create_task(hasty.call_tool("gated", progress_callback=lambda *update: seen.append(update)))
        await eventually(lambda: seen)
        await clock.until(call.done, step=1)
        with pytest.raises(RequestTimeoutError, match="total_timeout_seconds") as gave_up:
            await call
        mcp.gate.set()
        assert text_of(await patient.wait_task(gave_up.value.data["taskId"])) == "through"


async def test_failures_arrive_as_they_would_from_an_ordinary_call():
    mcp = build(limits=Limits(max_message_size=20_000))

    @mcp.tool(task=True)
    async def fail(how: str):
        if how == "large":
            return "x" * 30_000
        raise {
            "tool": ToolError("no stock"),
            "protocol": MCPError(-32000, "refused", {"why": 1}),
            "surrogate": MCPError(-32000, "\ud800"),
            "secret": ValueError("hunter2"),
            "exit": SystemExit(1),
        }[how]

    async with Client(mcp) as client:
        assert text_of(await client.call_tool("fail", {"how": "tool"})) == "no stock"
        for how in ("secret", "exit"):
            result = await client.call_tool("fail", {"how": how})
            assert result.is_error and "hunter2" not in text_of(result)
        for how, words in [("large", "max_message_size"), ("surrogate", "UTF-8"), ("protocol", "refused")]:
            with pytest.raises(RemoteError, match=words) as failed:
                await client.call_tool("fail", {"how": how})
        assert (failed.value.code, failed.value.data) == (-32000, {"why": 1})
        refused = await client.start_task("where", {"n": "many"})
        assert refused.is_error and "Invalid arguments" in text_of(refused)


@pytest.mark.parametrize("task_id", ["0" * 32, "", "../x", "é" * 5000, None, 7, ["a"]])
async def test_a_wrong_id_is_refused(task_id):
    async with Client(build()) as client:
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            with pytest.raises(RemoteError) as refused:
                await client.request(method, {"taskId": task_id})
            assert refused.value.code == types.INVALID_PARAMS and len(refused.value.message) < 300


async def test_tasks_beyond_the_running_bound_queue_in_order_and_beyond_the_queue_are_refused(make):
    mcp = make(max_running=1, max_queued=3)
    async with Client(mcp) as client:
        tasks = [await client.start_task("gated", {"label": str(n)}) for n in range(4)]
        with pytest.raises(RemoteError, match="max_queued"):
            await client.start_task("gated")
        assert (await client.get_task(tasks[3].task_id)).status_message == "Waiting for its turn"
        await client.cancel_task(tasks.pop(1).task_id)
        mcp.gate.set()
        for task in tasks:
            await client.wait_task(task.task_id)
        assert mcp.events == ["began0", "left0", "began2", "left2", "began3", "left3"]
        await eventually(lambda: mcp.worker.calls.used == 0)


async def test_a_task_that_waits_for_an_answer_lets_others_run():
    async with Client(build(max_running=1), elicitation_callback=answering([])) as client:
        await reaches(client, await client.start_task("held"), "input_required")
        assert not (await client.call_tool("where")).is_error


async def test_the_arguments_of_unfinished_tasks_share_a_budget():
    async with Client(build(limits=Limits(max_buffered_bytes=50_000))) as client:
        await client.start_task("gated", {"label": "x" * 10_000})
        with pytest.raises(RemoteError, match="limit of 50000 bytes.*max_buffered_bytes"):
            for _ in range(4):
                await client.start_task("gated", {"label": "x" * 10_000})


async def test_an_expired_task_is_stopped_and_forgotten(make, store_clock):
    mcp = make(ttl=1.5, lease=1)
    async with Client(mcp) as client:
        task = await client.start_task("gated")
        assert task.ttl_ms == 1500
        await eventually(lambda: mcp.events)
        await store_clock.skip(1.5)
        await eventually(lambda: "left" in mcp.events)
        with pytest.raises(RemoteError, match="expired"):
            await client.get_task(task.task_id)


@pytest.mark.parametrize("make", ["sqlite", "redis", "valkey"], indirect=True)
async def test_another_replica_reports_takes_answers_and_cancels(make):
    holder, other = make(), make()
    async with serving(holder) as first, serving(other) as second, contextlib.AsyncExitStack() as stack:
        here, there = [
            await stack.enter_async_context(Client(url, elicitation_callback=answering([]))) for url in (first, second)
        ]
        assert text_of(await there.wait_task((await here.start_task("held")).task_id)) == "First Last First"
        holder.events.clear()
        tasks = [await here.start_task("gated", {"label": str(n)}) for n in range(2)]
        ids = [task.task_id for task in tasks]
        events = await stack.enter_async_context(there.listen(extra={"taskIds": ids}))
        await there.cancel_task(ids[0])
        await eventually(lambda: "left0" in holder.events)
        holder.gate.set()
        final = {}
        async for event in events:
            assert event.method == "notifications/tasks"
            if event.params["status"] != "working":
                final[event.params["taskId"]] = event.params
            if len(final) == 2:
                break
    assert final[ids[0]]["status"] == "cancelled"
    assert final[ids[1]]["result"]["structuredContent"] == {"result": "through"}
    assert other.events == []


def caller(subject, scopes=("write",), notify=None):
    principal = AccessToken(token=f"token-of-{subject}", client_id="app", subject=subject, scopes=list(scopes))
    return Exchange(notify, principal, {"authorization": f"Bearer token-of-{subject}", "x-api-key": "key-of-all"})


async def test_a_task_answers_only_to_its_owner_and_no_credential_is_stored(tmp_path):
    mcp, heard = build(f"sqlite:///{tmp_path}/store.db"), []

    @mcp.tool(task=True, scopes=["write"])
    async def guarded(ctx: Context) -> str:
        await mcp.gate.wait()
        return f"{get_access_token().subject} {len(ctx.principal.token)} {len(ctx.headers)}"

    async def hear(method, params):
        heard.append(params["notifications"])

    async with mcp.running():
        call = Request("tools/call", {"name": "guarded"}, DECLARED)
        with pytest.raises(MCPError, match="needs the scopes"):
            await mcp(call, caller("ada", ()))
        params = {"taskId": (await mcp(call, caller("ada")))["taskId"], "inputResponses": {}}
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            for stranger in (caller("eve"), Exchange(), caller("ada", ())):
                with pytest.raises(MCPError, match="Unknown task|needs the scopes"):
                    await mcp(Request(method, params, DECLARED), stranger)
        listen = Request("subscriptions/listen", {"notifications": {"taskIds": [params["taskId"]]}}, DECLARED)
        with pytest.raises(MCPError, match="did not declare"):
            await mcp(listen.replace(meta=META), caller("ada"))
        for count, exchange in enumerate(
            [caller("eve", notify=hear), caller("ada", (), hear), caller("ada", notify=hear)]
        ):
            stream = asyncio.create_task(mcp(listen, exchange))
            await eventually(lambda count=count: len(heard) > count)
            stream.cancel()
        assert heard == [{}, {}, {"taskIds": [params["taskId"]]}]
        # Another process reads the files: closing one here would drop SQLite's locks on it.
        search = "import sys; data = b''.join(open(name, 'rb').read() for name in sys.argv[1:]);"
        search += "print([word in data for word in (b'guarded', b'token-of', b'key-of')])"
        assert (await run(sys.executable, "-c", search, *tmp_path.iterdir())).stdout == "[True, False, False]\n"
        mcp.gate.set()

        async def result():
            return (await mcp(Request("tasks/get", params, DECLARED), caller("ada"))).get("result")

        assert (await eventually(result))["structuredContent"] == {"result": "ada 12 2"}


async def test_a_tool_that_is_added_again_without_task_is_an_ordinary_one():
    mcp = MCPServer("late", store="memory://")
    async with Client(mcp) as client:
        mcp.add_tool(lambda: "first", "tool", task=True)
        task = await client.start_task("tool")
        assert text_of(await client.wait_task(task.task_id)) == "first"
        mcp.remove_tool("tool")
        mcp.add_tool(lambda: "second", "tool")
        assert text_of(await client.start_task("tool")) == "second"


def test_the_blocking_client_detaches_and_attaches():
    with BlockingClient(build()) as client:
        task = client.start_task("where")
        assert text_of(client.wait_task(task.task_id)) == task.task_id


def test_wrong_settings_are_named():
    with pytest.raises(ValueError, match="Tasks.max_running"):
        Tasks(max_running=0)
    with pytest.raises(ValueError, match="Tasks.max_queued"):
        Tasks(max_queued=-1)
    with pytest.raises(ValueError, match='"required" or "later"'):
        build().add_tool(lambda: 1, "tool", task="yes")
    with pytest.raises(ValueError, match="become_task"):
        build().add_tool(lambda: 1, "tool", task="later")


@pytest.mark.parametrize(
    "state",
    [
        {"status": "completed"},
        {"status": "failed"},
        {"status": "paused"},
        {"status": "input_required", "inputRequests": {"key": 7}},
    ],
)
async def test_a_malformed_task_is_one_typed_error(state):
    task = {"taskId": "t", "status": "working", "createdAt": "", "lastUpdatedAt": "", "pollIntervalMs": -5}
    replies = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {}},
        "tools/call": {**task, "resultType": "task"},
        "tasks/get": {**task, **state},
        "tasks/cancel": {},
    }

    async def server(request, exchange):
        return replies[request.method]

    async with Client(server) as client:
        with pytest.raises(InvalidResultError):
            await client.call_tool("tool")


async def test_a_server_with_a_task_tool_loads_no_store_or_client_code_until_a_task_is_made():
    program = """
import asyncio, sys
from briskmcp import Exchange, MCPServer, Request
mcp = MCPServer("lean")
mcp.add_tool(lambda: 1, "tool", task=True)
asyncio.run(mcp(Request("tools/call", {"name": "tool"}), Exchange()))
print([name for name in sys.modules if name.startswith("briskmcp") and (".store" in name or ".client" in name)])
"""
    assert (await run(sys.executable, "-c", program)).stdout == "[]\n"


@pytest.mark.parametrize("tasks", [True, False])
async def test_progress_of_any_number_type_arrives_as_a_number(tasks):
    mcp, seen = build(), []

    @mcp.tool(task=True)
    async def count(ctx: Context) -> None:
        await ctx.report_progress(Decimal("0.5"), Fraction(3, 2), 7)

    async with Client(mcp, tasks=tasks) as client:
        await client.call_tool("count", progress_callback=lambda *update: seen.append(update))
    assert seen == [(0.5, 1.5, "7")]


@pytest.mark.parametrize("tasks", [True, False])
async def test_closing_the_client_ends_its_calls_and_listeners(tasks):
    mcp = build()
    async with serving(mcp) as url:
        client = await Client(url, tasks=tasks).__aenter__()
        async with client.listen(tools_list_changed=True) as events:
            call = asyncio.create_task(client.call_tool("gated"))
            await eventually(lambda: mcp.events)
            await client.close()
            assert await anext(events, "ended") == "ended"
            with pytest.raises(ConnectionClosedError):
                await call
        mcp.gate.set()  # or the server would give its task the whole grace period


async def test_a_client_of_an_older_revision_gets_an_ordinary_call():
    async with serving(build()) as url, Client(url, mode="legacy") as client:
        assert text_of(await client.call_tool("where")) == "no task"
