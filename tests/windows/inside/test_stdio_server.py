import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from briskmcp import Client
from tests.support.processes import eventually, run
from tests.support.wire import text_of, tool_call
from tests.windows.inside.programs import SERVER, child


def line(*arguments, **options):
    return json.dumps(tool_call(*arguments, **options), ensure_ascii=False).encode() + b"\n"


async def test_a_host_may_write_600_kb_before_it_reads():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, SERVER], **pipes) as server:
        try:
            requests = b"".join(line("echo", {"text": "x" * 10_000}, id=number) for number in range(60))
            await asyncio.wait_for(asyncio.to_thread(server.stdin.write, requests), 60)
            server.stdin.flush()
            assert {json.loads(server.stdout.readline())["id"] for _ in range(60)} == set(range(60))
        finally:
            server.kill()


async def test_the_wire_is_utf8_with_bare_line_feeds_and_so_is_what_a_tool_prints():
    text = "é日本🙂\x1a"
    done = await run(sys.executable, SERVER, stdin=line("echo", {"text": text, "aloud": True}).replace(b"\n", b"\r\n"))
    assert (done.returncode, done.stdout.count("\n"), done.stdout.count("\r")) == (0, 1, 0), done.stderr
    assert json.loads(done.stdout)["result"]["content"][0]["text"] == text
    assert done.stderr.splitlines() == [text, "lifespan ended"]


@pytest.mark.parametrize("python", ["python.exe", "pythonw.exe"])
async def test_a_tools_child_gets_neither_end_of_the_wire(python):
    target = child(Path(sys.executable).with_name(python))
    async with Client(target) as client:
        assert text_of(await client.call_tool("run_a_child")) == "7"
        await eventually(lambda: "from the child" in target.errlog.getvalue())


@pytest.mark.parametrize("arguments", [[SERVER], ["-m", "briskmcp", "run", SERVER]], ids=["python", "run"])
async def test_a_tool_can_use_a_pool_of_processes(arguments):
    async with Client(child(args=arguments)) as client:
        assert text_of(await client.call_tool("use_a_pool")) == "7"


@pytest.mark.parametrize("key", ["SIGINT", "SIGBREAK"])
def test_ctrl_c_and_ctrl_break_let_calls_and_the_lifespan_end(key):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, SERVER], bufsize=0, **pipes) as server:
        server.stdin.write(line("press", {"key": key}))
        assert b"finished" in server.stdout.read()
        assert (server.stderr.read().strip(), server.wait()) == (b"lifespan ended", 0)
