"""A child process and its three pipes, when one of them fails or is not read."""

import asyncio
import json
import os
import subprocess
import sys

import psutil
import pytest

from briskmcp import Client, StdioServerParameters, TransportError
from tests.support.kitchen import FILE
from tests.support.processes import eventually
from tests.support.programs import BRISKMCP
from tests.support.wire import text_of, tool_call

NOISY = """
import sys
from briskmcp import MCPServer

mcp = MCPServer("noisy")

@mcp.tool
def complain(text: str, times: int = 1) -> str:
    print(text * times, file=sys.stderr, flush=True)
    return "done"

mcp.run()
"""


def test_args_as_one_string_is_refused_with_the_list_to_write():
    with pytest.raises(TypeError, match=r"\['server.py'\]"):
        StdioServerParameters(command="python", args="server.py")


async def test_a_file_that_cannot_be_executed_is_a_transport_error_that_ran_nothing(tmp_path):
    (program := tmp_path / "server").write_bytes(b"\0no program")
    program.chmod(0o755)
    with pytest.raises(TransportError, match="could not start") as failed:
        async with Client([str(program)]):
            pass
    assert not failed.value.may_have_run


@pytest.mark.parametrize("blocking", [True, False])
async def test_an_errlog_that_nobody_reads_holds_up_no_call_and_later_says_what_was_dropped(blocking):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    os.set_blocking(writing, blocking)
    received = bytearray()

    def has_read(text):
        while chunk := pipe.read(2**20):
            received.extend(chunk)
        return text in received

    async def gets_a_line_through():
        await client.call_tool("complain", {"text": "later"})
        return has_read(b"later")

    with open(reading, "rb", buffering=0) as pipe, open(writing, "w") as errlog:
        async with Client(StdioServerParameters(command=sys.executable, args=["-c", NOISY], errlog=errlog)) as client:
            assert text_of(await client.call_tool("complain", {"text": "x", "times": 12_000_000})) == "done"
            await eventually(gets_a_line_through, 60)
            await client.call_tool("complain", {"text": "last"})
            await eventually(lambda: has_read(b"last\n"))
    assert b"bytes were dropped: stderr was not read]" in received and 8_000_000 < received.count(b"x") < 10_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_a_server_whose_output_cannot_be_written_ends_though_its_input_stays_open():
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with open("/dev/full", "wb") as full, subprocess.Popen([*BRISKMCP, "run", FILE], stdout=full, **pipes) as server:
        server.stdin.write(json.dumps(tool_call("add", {"a": 1, "b": 2})).encode() + b"\n")
        server.stdin.flush()
        assert server.wait(60) == 0
        assert b"lifespan ended" in server.stderr.read()


def test_a_child_that_is_slow_to_stop_is_killed_when_the_event_loop_ends():
    stubborn = "import os, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n" + NOISY + "time.sleep(60)"

    async def begin_to_close():
        before = set(psutil.Process().children())
        client = await Client([sys.executable, "-c", stubborn]).__aenter__()
        (child,) = set(psutil.Process().children()) - before
        await asyncio.wait([asyncio.create_task(client.close())], timeout=0.2)
        return child

    _, alive = psutil.wait_procs([asyncio.run(begin_to_close())], timeout=20)
    assert alive == []
