"""Saving a file, losing the server, and stopping."""

import os
import re
import shlex
import signal
import sys
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import expect

from briskmcp import MCPError, MCPServer
from tests.inspector.dev import TRACKER, dev, opened
from tests.support.processes import Process, eventually, free_port, served
from tests.support.programs import PEERS, mcp1_python
from tests.support.wire import serving

pytestmark = pytest.mark.asyncio(loop_scope="module")
SERVER = """
import asyncio, os
from briskmcp import MCPServer
from words import GREETING
mcp = MCPServer("greeter")

@mcp.tool
async def greet(name: str, seconds: float = 0) -> str:
    await asyncio.sleep(seconds)
    return f"{GREETING} {name}"

@mcp.tool
def pid() -> int:
    return os.getpid()

if __name__ == "__main__":
    mcp.run()
"""


async def test_a_broken_file_shows_its_traceback_and_each_save_reloads(browser, tmp_path):
    server, words = tmp_path / "my server.py", tmp_path / "words.py"
    server.write_text("x = 1\n1 / 0\n")
    words.write_text("GREETING = 'Hello'")
    with dev(server, env={"PYTHONDONTWRITEBYTECODE": ""}) as process:
        async with opened(browser, process) as inspector:
            trouble = inspector.page.locator("#trouble")
            await expect(trouble).to_contain_text('my server.py", line 2')
            await expect(trouble).to_contain_text("ZeroDivisionError")
            assert (await trouble.inner_text()).count("File ") == 1
            server.write_text(SERVER)
            await inspector.call("greet", name="Ada")
            await expect(inspector.result).to_contain_text("Hello Ada")
            await expect(trouble).to_be_hidden()

            # The same size and time, which Python's bytecode cache takes for no change.
            await inspector.call("greet", seconds="100")
            await expect(inspector.row("tools/call greet")).to_contain_text("open")
            before, draft = words.stat(), tmp_path / "draft"
            draft.write_text("GREETING = 'Howdy'")
            os.utime(draft, ns=(before.st_atime_ns, before.st_mtime_ns))
            draft.replace(words)
            await expect(inspector.result).to_contain_text("the connection to the server was closed")
            await inspector.call("greet", seconds="0")
            await expect(inspector.result).to_contain_text("Howdy Ada")

            server.write_text(SERVER.replace("name: str", "name: str, loud: bool = False"))
            await expect(inspector.field("loud")).to_be_visible()
            await expect(inspector.field("name")).to_have_value("Ada")

            server.write_text(SERVER.replace("seconds: float = 0", "seconds: float = 0.5"))
            await expect(inspector.field("seconds")).to_have_attribute("placeholder", "0.5")
            await expect(inspector.field("seconds")).to_have_value("0")  # it was typed, though it was the default then
            await expect(inspector.field("name")).to_have_value("Ada")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_ends_the_inspector_and_its_server(browser, tmp_path, number):
    (tmp_path / "server.py").write_text(SERVER)
    (tmp_path / "words.py").write_text("GREETING = 'Hello'")
    with dev(shlex.join([sys.executable, "server.py"]), cwd=tmp_path) as process:
        async with opened(browser, process) as inspector:
            await inspector.call("pid")
            child = int(await inspector.result.locator(".literal").inner_text())
            await inspector.call("greet", name="Ada", seconds="100")
            process.popen.send_signal(number)
            await expect(inspector.page.locator("#trouble")).to_contain_text("briskmcp dev has stopped")
        await eventually(lambda: process.popen.poll() is not None)
    assert (process.popen.returncode, process.final_log.count("\n")) == (0, 2), process.final_log
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


async def test_a_server_that_is_down_is_reached_with_reconnect(browser):
    port = free_port()
    with dev(f"http://127.0.0.1:{port}/mcp") as process:
        async with opened(browser, process) as inspector:
            await expect(inspector.page.locator("#trouble")).to_contain_text(f"127.0.0.1:{port}")
            with served(TRACKER, port=port):
                await inspector.press("Reconnect", inspector.page)
                await inspector.call("list_tickets")
                await expect(inspector.result).to_contain_text("Dark theme")


@pytest.mark.parametrize("kind", ["briskmcp", "streamable-http", "sse"])
async def test_the_status_follows_a_server_that_dies_and_comes_back(browser, kind):
    port = free_port()

    def server():
        if kind == "briskmcp":
            return served(TRACKER, port=port)
        return Process(mcp1_python(), PEERS / "mcp1_server.py", kind, "{port}", port=port)

    with server() as first, dev(first.origin + ("/sse" if kind == "sse" else "/mcp")) as process:
        async with opened(browser, process) as inspector:
            await expect(inspector.sidebar).to_contain_text("Tools")
            await expect(inspector.status).to_have_text("Connected")
            first.kill()
            await expect(inspector.status).to_have_text("Disconnected")
            await expect(inspector.log).to_contain_text(f"127.0.0.1:{port}")
            with server():
                await expect(inspector.status).to_have_text("Connected")


async def test_the_status_follows_the_calls_to_a_server_that_has_no_stream(browser):
    async def refuse_streams(request, exchange, call_next):
        if request.method == "subscriptions/listen":
            raise MCPError(-32601, "Method not found")
        return await call_next(request, exchange)

    def server():
        mcp = MCPServer("plain", middleware=[refuse_streams])
        mcp.add_tool(lambda: "here", "where")
        return serving(mcp, port)

    port = free_port()
    async with AsyncExitStack() as first:
        with dev(await first.enter_async_context(server())) as process:
            async with opened(browser, process) as inspector:
                await inspector.choose("where")
                await first.aclose()
                await inspector.press("Call")
                await expect(inspector.status).to_have_text("Disconnected")
                async with server():
                    await inspector.press("Call")
                    await expect(inspector.status).to_have_text("Connected")


PLANNER = """
from pydantic import BaseModel
from briskmcp import MCPServer
mcp = MCPServer("planner")

class Place(BaseModel):
    city: str
    floor: int = {default}

@mcp.tool
def plan(title: str, place: Place, labels: dict, notes: list[str], seats: int = {default}, size: {more}):
    return "got " + repr([title, place, labels, notes, seats, size])
"""


async def test_a_save_keeps_what_was_typed_and_the_rest_follows_the_server(browser, tmp_path):
    (server := tmp_path / "server.py").write_text(PLANNER.format(default=1, more="str = 'S', old: str = ''"))
    with dev(server) as process:
        async with opened(browser, process) as inspector:
            await inspector.choose("plan")
            await inspector.press("Add item")
            typed = {"city": "Oslo", "labels": '{"a": ', "seats": "1", "size": "12", "old": "kept", "title": "Hal"}
            for name, text in typed.items():
                await inspector.field(name).clear()
                await inspector.field(name).fill(text)
            server.write_text(PLANNER.format(default=2, more="int = 0"))
            await expect(inspector.field("floor")).to_have_value("2")
            await expect(inspector.view).to_contain_text('not sent: {"old":"kept"}')
            await expect(inspector.field("labels")).to_have_value('{"a": ')
            await inspector.page.keyboard.type("f")
            await inspector.field("labels").fill("{}")
            await inspector.field("notes item").fill("ring")
            await inspector.press("Call")
            await expect(inspector.result).to_contain_text("['Half', Place(city='Oslo', floor=2), {}, ['ring'], 1, 12]")

            await inspector.press("JSON", inspector.view.locator("form"))
            text = inspector.field("Arguments as JSON")
            server.write_text(PLANNER.format(default=3, more="int = 0"))
            await expect(text).to_have_value(re.compile(r'"Oslo",\s+"floor": 3.*"seats": 1', re.S))
            await text.fill('{"title": ')
            server.write_text(PLANNER.format(default=4, more="int = 0"))
            await expect(inspector.view.locator("details")).to_contain_text('"default": 4')
            await expect(text).to_have_value('{"title": ')
