import asyncio
import json
import os
import pty
import shlex
import subprocess

import pytest

from briskmcp import Client, MCPServer, TransportError
from tests.support.kitchen import FILE
from tests.support.processes import eventually, free_port, run, served
from tests.support.programs import BRISKMCP, ROOT
from tests.support.wire import serving


def briskmcp(*arguments, **options):
    return run(*BRISKMCP, *arguments, **options)


@pytest.mark.parametrize("target", [str(FILE), f"{FILE}:mcp", shlex.join([*BRISKMCP, "run", str(FILE)])])
async def test_a_file_or_a_command_is_a_target(target):
    done = await briskmcp("call", target, "add", "a=1", "b:=2")
    assert (done.returncode, done.stdout) == (0, "3\n")


async def test_listing_reading_and_prompting(kitchen_url, tmp_path):
    assert "add(a: integer, b: integer)\n      Add two numbers." in (await briskmcp("list", kitchen_url)).stdout
    assert (
        json.loads((await briskmcp("list", kitchen_url, "prompts", "--json")).stdout)["prompts"][0]["name"] == "greet"
    )
    assert (await briskmcp("prompt", kitchen_url, "greet", "name=007")).stdout == "user:\nHello 007\n"
    await briskmcp("read", kitchen_url, "data://bytes", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == bytes(range(256))


async def test_values_follow_the_schema_and_text_stays_text(kitchen_url, tmp_path):
    assert (
        await briskmcp("call", kitchen_url, "echo", "text=007=\xa0\u200d\x1b[2J")
    ).stdout == "007=\xa0\u200d\\x1b[2J\n"
    (tmp_path / "in.json").write_text('\ufeff{"text": "é\\u009b"}\r\n')
    done = await briskmcp("call", kitchen_url, "echo", "--arguments", tmp_path / "in.json", "--json")
    assert json.loads(done.stdout)["structuredContent"] == {"result": "é\x9b"} and "\x9b" not in done.stdout


async def test_a_value_follows_its_schema_through_a_reference():
    schema = {"type": "object", "properties": {"zip": {"$ref": "#/$defs/zip"}}, "$defs": {"zip": {"type": "string"}}}
    mcp = MCPServer("post")
    mcp.add_tool(lambda zip: repr(zip), "find", input_schema=schema)
    async with serving(mcp) as url:
        assert (await briskmcp("call", url, "find", "zip=10115")).stdout == "'10115'\n"


async def test_headers_are_sent_but_not_traced(kitchen_url):
    done = await briskmcp("call", kitchen_url, "about", "-H", "X-Team: hunter2", "--trace")
    assert json.loads(done.stdout)["header"] == "hunter2"
    assert "> Mcp-Name: about" in done.stderr and "< 200" in done.stderr and "X-Team" not in done.stderr


async def test_exit_codes_tell_failures_apart(kitchen_url):
    cases = {
        1: (kitchen_url, "add", "a=x"),
        2: (kitchen_url, "add", "a"),
        3: (kitchen_url, "nope"),
        4: (f"http://127.0.0.1:{free_port()}/mcp", "add"),
    }
    for code, arguments in cases.items():
        done = await briskmcp("call", *arguments)
        assert (done.returncode, done.stdout) == (code, "") and "Traceback" not in done.stderr


async def test_misshapen_schemas_and_values_end_in_no_traceback(tmp_path):
    results = {
        "tools/list": {
            "tools": [
                {"name": "a", "inputSchema": {"properties": ["x"]}},
                {"name": "b", "inputSchema": {"properties": {"x": {"anyOf": 1}, "y": True}, "required": True}},
            ]
        },
        "prompts/list": {"prompts": [{"name": "p", "arguments": ["x", {"name": "y"}]}]},
        "tools/call": {"content": []},
        "resources/read": {"contents": [{"uri": "a://b", "blob": "a"}]},
    }

    async def misshape(request, exchange, call_next):
        return results.get(request.method) or await call_next(request, exchange)

    mcp = MCPServer("odd", middleware=[misshape])
    mcp.add_tool(lambda: None, "a")
    mcp.prompt("p")(lambda: "")
    (kept := tmp_path / "kept").write_text("as it was")
    async with serving(mcp) as url:
        assert "  a()\n  b(x?: any, y?: any)\n\nPrompts\n  p(y?)\n" in (await briskmcp("list", url)).stdout
        assert [(await briskmcp("call", url, tool, "x=1")).returncode for tool in "ab"] == [0, 0]
        assert (await briskmcp("call", url, "a", "x:=" + "[" * 20_000)).returncode == 2
        done = await briskmcp("read", url, "a://b", "-o", kept)
    assert (done.returncode, "not Base64" in done.stderr, kept.read_text()) == (4, True, "as it was")


@pytest.mark.parametrize(
    ("typed", "result"), [(b"y\ngreen\nblue\n\ny\n", "blue"), (b"n\n", "decline"), (b"y\n\n\n\n", "cancel")]
)
async def test_questions_are_asked_in_the_terminal(kitchen_url, typed, result):
    done = await briskmcp("call", kitchen_url, "confirm", "name=it", stdin=typed)
    assert done.stdout == result + "\n" and "kitchen asks: Sure about it" in done.stderr


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [*BRISKMCP, "call", "examples/sprint_tracker.py", "sprint_report", "sprint=s1"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, cwd=ROOT, env={**os.environ, "TERM": "xterm"}
    ) as process:
        os.close(theirs)
        screen = b""
        while b"100%" not in screen:
            screen += os.read(ours, 4096)
        assert json.load(process.stdout)["open_points"] == 13
    os.close(ours)
    assert "━".encode() in screen


async def test_listen_prints_events(kitchen_url):
    listening = asyncio.create_task(briskmcp("listen", kitchen_url, "notes://cli", "--count", "1", "--json"))
    async with Client(kitchen_url) as client:
        while not listening.done():
            await client.call_tool("touch", {"uri": "notes://cli"})
            await asyncio.sleep(0.1)
    assert json.loads(listening.result().stdout) == {"event": "ResourceUpdated", "uri": "notes://cli"}


async def test_reload_serves_the_saved_file(tmp_path):
    source = "from briskmcp import MCPServer\nmcp = MCPServer({!r})\n"
    (file := tmp_path / "my server.py").write_text(source.format("first"))

    async def is_called(name):
        file.write_text(source.format(name))
        await asyncio.sleep(2)
        try:
            async with Client(server.url) as client:
                return client.server_info.name == name
        except TransportError:
            return False

    with served(file, "--reload") as server:
        await eventually(lambda: is_called("first"), 60)
        await eventually(lambda: is_called("second one"), 60)


async def test_run_names_a_missing_extra_in_one_line_and_shows_where_any_other_import_failed(tmp_path):
    (tmp_path / "redis.py").write_text("raise ImportError('It is not installed')")
    (tmp_path / "s.py").write_text("from briskmcp import MCPServer\nmcp = MCPServer('s', store='redis://127.0.0.1')")
    done = await briskmcp("run", tmp_path / "s.py")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "pip install 'briskmcp[redis]'" in done.stderr
    (tmp_path / "s.py").write_text("import redis")
    assert 's.py", line 1' in (await briskmcp("run", tmp_path / "s.py")).stderr


async def test_a_file_may_be_named_in_capitals(tmp_path):
    (tmp_path / "S.PY").write_text(
        "from briskmcp import MCPServer\nmcp = MCPServer()\nmcp.add_tool(lambda: 3, 'three')"
    )
    assert (await briskmcp("call", tmp_path / "S.PY", "three")).stdout == "3\n"


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("x = 1", [], "defines no"),
        ("from briskmcp import MCPServer as S\na, b = S(), S()", [], "has a, b"),
        ("", ["--port", "1"], "only for HTTP"),
    ],
)
async def test_run_explains_what_it_cannot_serve(tmp_path, source, options, words):
    (tmp_path / "s.py").write_text(source)
    done = await briskmcp("run", tmp_path / "s.py", *options)
    assert done.returncode == 2 and words in done.stderr
