"""Tasks of several callers: none takes all of a limit, none sees another, and each is told the truth."""

import asyncio
import contextlib

import pytest
import redis

from briskmcp import Client, Context, Limits, MCPError, MCPServer, Request, get_access_token
from briskmcp.protocol.errors import INTERRUPTED, UNAVAILABLE
from tests.extensions.test_tasks import DECLARED, NAME, build, caller
from tests.support.memory import stays_below
from tests.support.processes import eventually, redis_server, served
from tests.support.wire import text_of

MB = 1_000_000


async def start(mcp, who, tool, **arguments):
    return (await mcp(Request("tools/call", {"name": tool, "arguments": arguments}, DECLARED), caller(who)))["taskId"]


async def reaching(mcp, who, task_id, *statuses):
    async def check():
        task = await mcp(Request("tasks/get", {"taskId": task_id}, DECLARED), caller(who))
        return task["status"] in (statuses or ("completed", "failed")) and task

    return await eventually(check)


async def start_until_refused(mcp, who, setting, tool="gated", **arguments):
    task_ids = []
    with pytest.raises(MCPError, match=setting) as refused:
        for _ in range(100):
            task_ids.append(await start(mcp, who, tool, **arguments))
    assert refused.value.code == UNAVAILABLE
    return task_ids


def with_holder(mcp):
    @mcp.tool(task=True, replay=True)
    async def hold(text: str) -> int:
        mcp.events.append(get_access_token().subject)
        await mcp.gate.wait()
        return len(text)

    return mcp


async def test_a_caller_whose_tasks_hold_their_share_of_memory_is_refused_and_another_is_served():
    mcp = with_holder(build(limits=Limits(max_buffered_bytes=40 * MB)))
    async with mcp.running():
        task_ids = await start_until_refused(mcp, "eve", "max_buffered_bytes", "hold", text="x" * 3 * MB)
        assert mcp.worker.memory.used > len(task_ids) * 3 * MB > 20 * MB
        task_id = await start(mcp, "ada", "hold", text="x" * 3 * MB)
        mcp.gate.set()
        assert (await reaching(mcp, "ada", task_id))["status"] == "completed"
        await eventually(lambda: mcp.worker.memory.used == 0)


SERVER = """
import asyncio
from briskmcp import MCPServer, StaticTokenVerifier

mcp = MCPServer("s", token_verifier=StaticTokenVerifier({"eve-token": "eve", "ada-token": "ada"}))

@mcp.tool(task=True)
async def hold(text: str, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return len(text)
"""


async def test_on_default_limits_tasks_with_the_largest_arguments_shut_out_only_their_caller(tmp_path):
    def client(who):
        return Client(server.url, headers={"Authorization": f"Bearer {who}-token"})

    (tmp_path / "server.py").write_text(SERVER)
    text, env = "x" * 27 * MB, {"BRISKMCP_STORE": f"sqlite:///{tmp_path}/store.db"}
    with served(tmp_path / "server.py", env=env) as server, stays_below(server.popen.pid):
        async with client("eve") as eve, client("ada") as ada:
            with pytest.raises(MCPError, match="max_buffered_bytes"):
                for _ in range(30):
                    await eve.start_task("hold", {"text": text, "seconds": 600})
            assert text_of(await ada.call_tool("hold", {"text": text, "seconds": 0})) == str(len(text))
    (tmp_path / "store.db").unlink()


async def test_a_caller_who_fills_the_queue_leaves_another_a_place_and_a_slot():
    mcp = build(max_running=4, max_queued=8)
    async with mcp.running():
        task_ids = await start_until_refused(mcp, "eve", "max_queued")
        assert (await reaching(mcp, "ada", await start(mcp, "ada", "where")))["status"] == "completed"
        await mcp(Request("tasks/cancel", {"taskId": task_ids.pop(4)}, DECLARED), caller("eve"))
        mcp.gate.set()
        assert {(await reaching(mcp, "eve", task_id))["status"] for task_id in task_ids} == {"completed"}


async def test_adopted_tasks_wait_for_their_owners_share_of_memory_and_hold_up_nobody_else(tmp_path):
    store, limits = f"sqlite:///{tmp_path}/store.db", Limits(max_buffered_bytes=10 * MB)
    first, second = with_holder(build(store)), with_holder(build(store, limits=limits))
    async with first.running():
        tasks = [(who, await start(first, who, "hold", text="x" * 2 * MB)) for who in ["eve"] * 8 + ["ada"]]
    async with second.running():
        await eventually(lambda: "ada" in second.events)
        assert second.events.count("eve") == 3 and 8 * MB < second.worker.memory.used < 10 * MB
        second.gate.set()
        assert {(await reaching(second, *task))["status"] for task in tasks} == {"completed"}
        await eventually(lambda: second.worker.memory.used == 0)


async def test_a_task_whose_steps_outgrow_its_share_of_memory_fails_as_one_that_has_run():
    mcp = build(limits=Limits(max_buffered_bytes=10 * MB))

    @mcp.tool(task=True, replay=True)
    async def hoard(ctx: Context) -> None:
        for _ in range(30):
            await ctx.step("page", lambda: "x" * MB)

    async with mcp.running():
        error = (await reaching(mcp, "eve", await start(mcp, "eve", "hoard")))["error"]
        assert error["code"] == INTERRUPTED and "max_buffered_bytes" in error["message"]
        await eventually(lambda: mcp.worker.memory.used == 0)


async def test_answers_count_as_memory_while_their_task_holds_them():
    mcp = build()

    @mcp.tool(task=True)
    async def ask(ctx: Context) -> None:
        await ctx.elicit("Name?", NAME)
        await mcp.gate.wait()

    meta = {**DECLARED}
    meta["io.modelcontextprotocol/clientCapabilities"] = {
        "elicitation": {},
        "extensions": {"io.modelcontextprotocol/tasks": {}},
    }
    async with mcp.running():
        task_id = (await mcp(Request("tools/call", {"name": "ask"}, meta), caller("eve")))["taskId"]
        (key,) = (await reaching(mcp, "eve", task_id, "input_required"))["inputRequests"]
        answers = {key: {"action": "accept", "content": {"name": "x" * MB}}}
        await mcp(Request("tasks/update", {"taskId": task_id, "inputResponses": answers}, meta), caller("eve"))
        await eventually(lambda: mcp.worker.memory.used > MB)


async def test_a_task_and_its_calls_in_process_see_its_owner_on_whichever_worker(tmp_path):
    inner = MCPServer("inner")
    inner.add_tool(lambda: get_access_token().subject, "who")

    def replica():
        mcp = build(f"sqlite:///{tmp_path}/store.db")

        @mcp.tool(task=True, replay=True)
        async def who(ctx: Context) -> list[str]:
            await mcp.gate.wait()
            in_thread = await ctx.step("thread", lambda: get_access_token().subject)
            async with Client(inner) as client:
                return [get_access_token().subject, in_thread, text_of(await client.call_tool("who"))]

        return mcp

    first, second = replica(), replica()
    async with first.running():
        tasks = [(name, await start(first, name, "who")) for name in ("ada", "bob")]
    async with second.running():
        tasks.append(("eve", await start(second, "eve", "who")))
        second.gate.set()
        for name, task_id in tasks:
            assert (await reaching(second, name, task_id))["result"]["structuredContent"]["result"] == [name] * 3


@contextlib.asynccontextmanager
async def losing_one_reply(port, sent):
    """A way to Redis on which the reply to the first task's creation never comes."""

    async def connect(reader, writer):
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", port)
        replies = asyncio.create_task(copy(back_reader, writer, None))
        await copy(reader, back_writer, replies)
        replies.cancel()
        writer.close()

    async def copy(reader, writer, replies):
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if replies and b"\r\ncreate\r\n" in data and not sent.is_set():
                    replies.cancel()
                    sent.set()
                writer.write(data)
            writer.close()

    with contextlib.closing(await asyncio.start_server(connect, "127.0.0.1", 0)) as proxy:
        yield f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"


async def test_a_task_whose_creation_got_no_reply_is_withdrawn_and_not_said_to_have_been_refused():
    with redis_server() as server, redis.from_url(server.url) as admin:
        sent, other = asyncio.Event(), with_holder(build(server.url))
        async with losing_one_reply(server.port, sent) as url, other.running():
            await reaching(other, "ada", await start(other, "ada", "where"))  # Redis has the script from here on
            mcp = with_holder(build(url))
            async with mcp.running():
                with pytest.raises(MCPError) as failed:
                    await start(mcp, "eve", "hold", text="")
                assert failed.value.code == INTERRUPTED
                await eventually(lambda: not admin.xlen("briskmcp:tasks:tasks"))
                assert len(admin.keys("briskmcp:tasks:task:*")) == 2 and not mcp.events


async def test_a_task_whose_caller_gave_up_before_it_had_its_id_does_not_run():
    mcp = build()
    async with mcp.running():
        starting = asyncio.create_task(start(mcp, "eve", "gated"))
        await asyncio.sleep(0)
        assert mcp.worker.memory.used
        starting.cancel()
        await eventually(lambda: mcp.worker.memory.used == 0)
        assert mcp.events == []
