import asyncio
import json
import re
import socket
import struct

from briskmcp import Client
from tests.support.kitchen import ANSWERS
from tests.support.processes import Process, eventually, served
from tests.support.programs import BRISKMCP
from tests.support.wire import text_of
from tests.windows.inside.programs import SERVER, npm_shims, started


async def test_ctrl_break_lets_calls_and_the_lifespan_end():
    with served(SERVER) as server:
        async with Client(server.url) as client:
            assert text_of(await client.call_tool("press", {"key": "SIGBREAK"})) == "finished"
        await eventually(lambda: server.popen.poll() is not None)
        assert (server.popen.returncode, "lifespan ended" in server.log) == (0, True)


async def test_callers_that_reset_their_connections_at_once_do_not_end_the_listening():
    with served(SERVER) as server:
        for _ in range(100):
            with socket.create_connection(("127.0.0.1", server.port)) as sock:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("hh", 1, 0))
        async with Client(server.url) as client:
            assert text_of(await client.call_tool("echo", {"text": "here"})) == "here"
        assert "Traceback" not in server.log


async def test_every_worker_answers_and_can_start_a_stdio_server():
    async def ask():
        async with Client(server.url) as client:
            workers.add((await started(client))["pid"])

    async def both_have_answered():
        await asyncio.gather(*(ask() for _ in range(8)))
        return len(workers) == 2

    workers = set()
    with served(SERVER, "--workers", "2") as server:
        await eventually(lambda: server.log.count("startup complete") == 2, 90)
        async with Client(server.url) as client:
            assert "Selector" in text_of(await client.call_tool("ask_another"))
        await eventually(both_have_answered, 90)


async def test_the_gateway_serves_a_batch_file_and_a_url_and_keeps_its_audit_log(tmp_path, kitchen_url):
    async def both_have_started():
        listed = await client.list_tools(cache_mode="bypass")
        return {"local__started", "far__confirm"} <= {tool.name for tool in listed.tools}

    servers = {"local": {"command": str(npm_shims(tmp_path)), "args": ["?a=1&x=2"]}, "far": {"url": kitchen_url}}
    config = tmp_path / "gateway.json"
    config.write_text(json.dumps({"mcpServers": servers, "gateway": {"audit": "audit.jsonl"}}))
    with Process(*BRISKMCP, "gateway", config, "--port", "{port}") as gateway:
        async with Client(gateway.url, **ANSWERS) as client:
            await eventually(both_have_started, 90)
            assert (await client.call_tool("local__started")).structured_content["arguments"] == ["?a=1&x=2"]
            assert text_of(await client.call_tool("far__confirm", {"name": "it"})) == "blue"
        await eventually(lambda: b"confirm" in (tmp_path / "audit.jsonl").read_bytes())


async def test_the_bridge_serves_a_url_over_stdio(kitchen_url):
    async with Client([*BRISKMCP, "bridge", kitchen_url], **ANSWERS) as client:
        assert text_of(await client.call_tool("confirm", {"name": "it"})) == "blue"


async def test_the_inspector_serves_its_page_with_scripts_that_a_browser_runs(http):
    with Process(*BRISKMCP, "dev", SERVER, "--port", "{port}", "--no-open") as dev:
        address = await eventually(lambda: re.search(r"http://\S+token\S+", dev.log))
        page = await http.get(address[0], follow_redirects=True)
        script = await http.get(page.url.join(re.search(r'src="([^":]+\.js)"', page.text)[1]))
    assert script.headers["content-type"].startswith("text/javascript")
