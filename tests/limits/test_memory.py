"""Whatever a peer makes a process hold is counted. Each process here runs under a cap, and must stay below 1 GiB."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from briskmcp import Client, InvalidResultError, MCPError
from tests.gateway.rig import TOKENS, write_config
from tests.limits.rig import HUNGRY, LARGE, answer_to, hungry, refusal, watching
from tests.support.memory import stays_below
from tests.support.processes import Process, eventually
from tests.support.programs import BRISKMCP, ROOT
from tests.support.wire import http_head, message, tool_call

FULL = -31503, "max_buffered_bytes"
ENDLESS = [sys.executable, str(ROOT / "tests/servers/endless.py")]


def gateway(folder, **servers):
    entries = {name: {"command": command[0], "args": command[1:]} for name, command in servers.items()}
    path = write_config(folder / "gateway.json", entries, auth=TOKENS)
    return watching(Process(*BRISKMCP, "gateway", path, "--transport", "streamable-http", "--port", "{port}"))


async def test_a_message_of_many_small_arrays_is_refused_before_it_is_decoded():
    body = tool_call("length", {"value": "HERE"})
    nested = b"[%b]" % b",".join([b"[" * 100 + b"]" * 100] * 164_000)
    with hungry() as rig:
        post = await rig.send("ann", body, json.dumps(body).encode().replace(b'"HERE"', nested))
        assert refusal(await post.reply()) == (-31413, "max_buffered_bytes")


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * LARGE,
        lambda: 'A "quoted" line, [with] {marks}, and 😀.\n' * (LARGE // 56),
        lambda: "1,22,333\n" * (LARGE // 10),
        lambda: list(range(LARGE // 9)),
        lambda: [{"id": n, "name": f"customer {n}", "city": "Amsterdam", "total": n / 4} for n in range(LARGE // 80)],
        lambda: [{"id": n, "name": f"customer {n}", "city": "Zürich", "total": n / 4} for n in range(LARGE // 90)],
        lambda: [{"id": n, "name": "bob", "ok": True} for n in range(LARGE // 43)],
        lambda: [n % 10 for n in range(LARGE // 3)],
        lambda: [[n % 1000 + 0.5, n % 7700 + 0.25] for n in range(LARGE // 18)],
    ],
    ids=["text", "prose", "csv", "numbers", "records", "records beyond ASCII", "small records", "digits", "points"],
)
async def test_30_megabytes_as_users_send_them_are_served(make):
    value = make()
    with hungry() as rig:
        assert (await rig.call("ann", "length", {"value": value}))["result"]["structuredContent"]["result"] == len(
            value
        )


async def test_a_message_that_could_never_fit_is_not_invited_again():
    with hungry(max_buffered_bytes=8_000_000) as rig:
        assert refusal(await rig.call("ann", "length", {"value": "x" * 3_000_000 + "😀"})) == (-31413, FULL[1])


async def test_a_caller_whose_share_has_shrunk_can_still_cancel_its_tasks():
    padding = {"padding": "x" * 2_000_000}
    with hungry(max_buffered_bytes=40_000_000) as rig:
        async with rig.client("ann") as ann:
            tasks = []
            with pytest.raises(MCPError, match="max_buffered_bytes"):
                for _ in range(40):
                    tasks.append(await ann.start_task("wait_as_task", padding))
            for _ in range(3):
                assert "inputRequests" in (await rig.call("bob", "ask", padding))["result"]
            assert refusal(await rig.call("ann", "count", {"name": "any"})) == FULL
            for task in tasks:
                await ann.cancel_task(task.task_id)

            async def is_served():
                return "result" in await rig.call("ann", "length", {"value": "x" * 2_000_000})

            await eventually(is_served)


async def test_lists_that_wait_for_a_slow_upstream_are_counted(tmp_path):
    with gateway(tmp_path, large=[*ENDLESS, "large"], tardy=[*ENDLESS, "tardy"]) as rig:
        assert "result" in await rig.call("ann", "tardy__go") and "result" in await rig.call("ann", "large__go")
        posts = [await rig.send("ann", message("tools/list")) for _ in range(80)]
        for post in posts:
            await post.head()
        assert 503 in [post.status for post in posts] and "result" in await rig.call("bob", "large__go")


async def test_replies_that_are_not_read_refuse_their_caller_alone_and_can_still_be_read():
    with hungry() as rig:
        posts = []
        for _ in range(67):
            posts.append(await rig.send("ann", tool_call("produce", {"size": LARGE})))
            await posts[-1].head()
        served = [post for post in posts if post.status == 200]
        assert len(served) == await rig.count("produce") and refusal(await posts[-1].reply()) == FULL
        assert await rig.serves_a_large_message("bob")
        for post in served:
            assert (await post.reply())["result"]["content"][0]["text"] == "x" * LARGE
        assert await rig.serves_a_large_message("ann")


async def test_a_result_that_finds_no_room_says_that_its_call_ran():
    with hungry("--json-response") as rig:
        posts = [await rig.send("ann", tool_call("produce", {"size": LARGE, "seconds": 2})) for _ in range(67)]
        for post in posts:
            await post.head()
        dropped = [await post.reply() for post in posts if int(post.headers["content-length"]) < 1000]
        ran = [reply for reply in dropped if refusal(reply) == (-31410, "max_buffered_bytes")]
        assert ran and await rig.count("produce") == len(posts) - len(dropped) + len(ran)


async def test_a_reply_that_is_not_read_has_a_deadline():
    with hungry(write_timeout=1, max_buffered_bytes=100_000_000) as rig:
        while await (await rig.send("ann", tool_call("produce", {"size": LARGE}))).head() == 200:
            assert len(rig.posts) < 30
        await eventually(lambda: rig.serves_a_large_message("ann"))


async def test_notifications_that_are_not_read_count_too():
    with hungry() as rig:
        for _ in range(67):
            post = await rig.send("ann", tool_call("shout", {"size": LARGE}, meta={"progressToken": 1}))
            await post.head()
        assert refusal(await post.reply()) == FULL


async def test_results_that_are_kept_for_a_repeated_retry_give_way():
    with hungry() as rig:
        retries = []
        for _ in range(65):
            retries.append(answer_to(await rig.call("ann", "ask", {"size": LARGE})))
            assert "result" in await rig.call("ann", "ask", {"size": LARGE}, **retries[-1])
        again = await rig.call("ann", "ask", {"size": LARGE}, **retries[-1])
        assert again["result"]["content"][0]["text"] == "x" * LARGE
        gone = (await rig.call("ann", "ask", {"size": LARGE}, **retries[0]))["error"]
        assert gone["code"] == -31410 and "may have taken effect" in gone["message"]
        assert await rig.count("answered") == 65


async def test_unanswered_questions_refuse_their_caller_alone_and_can_still_be_answered():
    arguments = {"padding": "x" * LARGE}
    with hungry() as rig:
        replies = [await rig.call("ann", "ask", arguments) for _ in range(68)]
        assert refusal(replies[-1]) == FULL and await rig.serves_a_large_message("bob")
        for asked in [reply for reply in replies if "result" in reply]:
            assert "content" in (await rig.call("ann", "ask", arguments, **answer_to(asked)))["result"]
        assert await rig.serves_a_large_message("ann")


@pytest.mark.parametrize("tool", ["wait", "block"])
async def test_uploads_to_a_slow_tool_refuse_their_caller_alone(tool):
    body = tool_call(tool, {"padding": "x" * LARGE})
    data = json.dumps(body).encode()
    with hungry("--json-response") as rig:
        posts = [await rig.send("ann", body, data) for _ in range(69)]
        assert refusal(await posts[-1].reply()) == FULL and await rig.serves_a_large_message("bob")
        rig.hang_up()
        if tool == "wait":
            await eventually(lambda: rig.serves_a_large_message("ann"))
        else:  # a thread cannot be stopped, so it still has its arguments
            assert refusal(await (await rig.send("ann", body, data)).reply()) == FULL


async def test_uploads_that_arrive_together_are_refused_before_they_are_read():
    body = tool_call("wait", {"padding": "x" * LARGE})
    data = json.dumps(body).encode()

    async def upload():
        post = await rig.connect()
        post.writer.write(http_head(body, len(data), [("Authorization", "Bearer ann-token")]))
        for start in range(0, len(data), 2**18):
            post.writer.write(data[start : start + 2**18])
            await post.writer.drain()

    with hungry() as rig:
        await asyncio.gather(*(upload() for _ in range(69)))
        await rig.counts("wait", 1)
        assert await rig.count("wait") < 13 and await rig.serves_a_large_message("bob")


async def test_a_stdio_host_that_does_not_read_is_refused_and_gets_every_reply():
    command = [*BRISKMCP, "run", HUNGRY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        with stays_below(server.pid):
            for number in range(67):
                server.stdin.write(json.dumps(tool_call("produce", {"size": LARGE}, number)).encode() + b"\n")
            server.stdin.flush()
            replies = [
                (r["id"], "result" in r or refusal(r)) for r in (json.loads(next(server.stdout)) for _ in range(67))
            ]
        server.stdin.close()
    assert sorted(number for number, _ in replies) == list(range(67))
    assert {outcome for _, outcome in replies} <= {True, FULL, (-31410, FULL[1])} and replies[0][1] is True


async def test_a_list_that_never_ends_is_given_up():
    async with Client([*ENDLESS, "pages"]) as client:
        with pytest.raises(InvalidResultError, match="max_buffered_bytes"):
            await client.list_tools()


async def test_an_upstream_that_pages_for_ever_costs_a_gateway_only_its_own_tools(tmp_path):
    with gateway(tmp_path, endless=[*ENDLESS, "pages"], fine=[*ENDLESS, "fine"]) as rig:
        async with rig.client("ann") as ann, rig.client("bob") as bob:
            for listing in await asyncio.gather(*(client.list_tools() for client in [ann, bob] * 4)):
                assert [tool.name for tool in listing.tools] == ["fine__go"]


async def test_calls_that_are_given_up_on_a_stopped_child_leave_nothing_behind(tmp_path):
    body = tool_call("stopped__go", {"padding": "x" * LARGE})
    data = json.dumps(body).encode()
    with gateway(tmp_path, stopped=[*ENDLESS, "stopped"], fine=[*ENDLESS, "fine"]) as rig:
        assert "result" in await rig.call("ann", "stopped__go")
        [child] = [c for c in psutil.Process(rig.process.popen.pid).children() if "stopped" in c.cmdline()]
        child.send_signal(signal.SIGSTOP)
        try:
            for _ in range(68):
                post = await rig.send("ann", body, data)
                await asyncio.sleep(0.1)
                post.writer.close()
            assert "result" in await rig.call("bob", "fine__go")
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()


@pytest.mark.parametrize("line", [b"x" * 2**20, b"a: b\r\n" * 2**17], ids=["one header", "many"])
async def test_a_head_that_never_ends_is_refused(line):
    with hungry() as rig:
        post = await rig.connect()
        post.writer.write(b"POST /mcp HTTP/1.1\r\nx: ")
        with pytest.raises(ConnectionError):
            for _ in range(400):
                post.writer.write(line)
                await post.writer.drain()


async def test_a_few_requests_can_be_pipelined_and_an_endless_run_cannot():
    request = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with hungry() as rig:
        post = await rig.connect()
        post.writer.write(request * 16)
        for _ in range(16):
            assert await post.head() == 200 and await post.reply() == {"status": "ok"}
        with pytest.raises(ConnectionError):
            for _ in range(100):
                post.writer.write(request * 10_000)
                await post.writer.drain()


async def test_a_large_head_is_told_why():
    with hungry() as rig:
        post = await rig.connect()
        post.writer.write(b"GET /health HTTP/1.1\r\n" + b"a: b\r\n" * 300 + b"\r\n")
        assert await post.head() == 431 and "256 headers" in (await post.reply())["error"]["message"]


async def test_half_sent_heads_have_a_deadline_and_an_idle_connection_does_not():
    with hungry(read_timeout=1) as rig:
        silent, half, again, idle = [await rig.connect() for _ in range(4)]
        for post in (again, idle):
            await rig.send("ann", message("tools/list"), post=post)
            await post.reply()
            del post.status
        for post in (half, again):
            post.writer.write(b"POST /mcp HTTP/1.1\r\nHost: 127")
        async with asyncio.timeout(20):
            assert await silent.reader.read() == b""
            assert [refusal(await post.reply()) for post in (half, again)] == [(-31408, "read_timeout")] * 2
        assert "result" in await (await rig.send("ann", message("tools/list"), post=idle)).reply()


async def test_half_sent_heads_count_against_their_address():
    with hungry(max_buffered_bytes=2**20) as rig:
        posts = [await rig.connect("127.0.0.2") for _ in range(20)]
        for post in posts:
            post.writer.write(b"POST /mcp HTTP/1.1\r\nx: " + b"x" * 60_000)
        assert refusal(await posts[-1].reply()) == FULL and await rig.count("none") == 0


async def test_a_gateway_runs_on_when_a_child_floods_a_stderr_that_nobody_reads(tmp_path):
    path = write_config(tmp_path / "gateway.json", {"noisy": {"command": ENDLESS[0], "args": [ENDLESS[1], "noisy"]}})
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *BRISKMCP, "gateway", path, "--transport", "stdio", stdin=pipe, stdout=pipe, stderr=(ends := os.pipe())[1]
    )
    try:
        async with asyncio.timeout(60):
            for number in range(3):
                process.stdin.write(json.dumps(tool_call("noisy__go", id=number)).encode() + b"\n")
                assert "result" in json.loads(await process.stdout.readline())
            process.stdin.close()
            assert await process.wait() == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        for end in ends:
            os.close(end)
