"""The app under somebody else's ASGI server: its shutdown, its workers, and its requests' ContextVars."""

import asyncio
import contextlib
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from briskmcp import AccessToken, Client, MCPServer
from tests.support.processes import Process, eventually, run, served
from tests.support.programs import ROOT
from tests.support.wire import headers_for, http_head, message, serving, text_of, tool_call

FOLDER = ROOT / "tests/servers"
LISTEN = message("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, id="L")
LARGE = "x" * 200_000


def uvicorn(app, *options, **env):
    command = [sys.executable, "-m", "uvicorn", f"hosted:{app}", "--port", "{port}", "--timeout-keep-alive", "60"]
    return Process(*command, *options, cwd=FOLDER, env=env)


def gunicorn(app, *options, **env):
    command = [sys.executable, "-m", "gunicorn", f"hosted:{app}", "-b", "127.0.0.1:{port}", "--no-control-socket"]
    return Process(*command, "-k", "uvicorn_worker.UvicornWorker", *options, cwd=FOLDER, env=env)


def briskmcp_run(app, *options):
    return served(FOLDER / "hosted.py", *options)


async def call(http, url, tool, headers=None, **arguments):
    body = tool_call(tool, arguments)
    reply = await http.post(url, json=body, headers=headers_for(body) | (headers or {}))
    value = reply.json()["result"]["structuredContent"]
    return value.get("result", value)


def listening(http, url):
    return http.stream("POST", url, json=LISTEN, headers=headers_for(LISTEN))


async def ends_in_good_order(stream):
    async with asyncio.timeout(20):
        await stream.aread()
    return "result" in json.loads(stream.text.rpartition("data: ")[2])


async def ended(server):
    await asyncio.to_thread(server.popen.wait, 60)
    return server.log.count("lifespan ended") == 1 and "Traceback" not in server.log


# Shutdown


@pytest.mark.parametrize("app", ["app", "mounted"])
async def test_a_gunicorn_worker_that_has_had_its_requests_ends_its_streams_and_is_replaced(http, app):
    with gunicorn(app, "--max-requests", "2") as server:
        async with listening(http, server.url) as stream:
            first = {await call(http, server.url, "pid") for _ in range(2)}
            assert await ends_in_good_order(stream)
        # One request, on a new connection: the next worker ends after two as well.
        async with httpx2.AsyncClient(timeout=60, trust_env=False) as fresh:
            assert await call(fresh, server.url, "pid") not in first
        assert server.log.count("lifespan ended") == 1 and "Traceback" not in server.log


async def test_uvicorn_at_its_limit_of_requests_ends_its_streams(http):
    with uvicorn("wired", "--limit-max-requests", "1") as server:
        async with listening(http, server.url) as stream:
            await call(http, server.url, "pid")
            assert await ends_in_good_order(stream)
        assert await ended(server)


@pytest.mark.parametrize("app", ["app", "wired"])
async def test_sigterm_ends_streams_with_no_handler_of_ours(http, app):
    with uvicorn(app) as server:
        async with listening(http, server.url) as stream:
            assert await call(http, server.url, "handler") == "uvicorn.server"
            server.terminate()
            assert await ends_in_good_order(stream)
        assert await ended(server)


@pytest.mark.parametrize("app", ["app", "wired", "mounted"])
async def test_a_task_has_its_grace_period_when_no_request_is_open(app):
    with uvicorn(app) as server:
        async with Client(server.url) as client:
            await client.start_task("slow_task")
        server.terminate()
        assert await ended(server) and "task finished" in server.log


async def test_sigterm_ends_streams_on_a_unix_socket_that_the_server_was_handed(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "s")
    with socket.create_server(path, family=socket.AF_UNIX) as sock:
        command = [sys.executable, "-m", "uvicorn", "hosted:app", "--fd", str(sock.fileno())]
        with subprocess.Popen(command, cwd=FOLDER, pass_fds=[sock.fileno()], stderr=subprocess.DEVNULL) as server:
            try:
                http = httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(uds=path), timeout=60, trust_env=False)
                async with http, listening(http, "http://127.0.0.1/mcp") as stream:
                    server.terminate()
                    assert await ends_in_good_order(stream)
            finally:
                server.kill()


ONE_REQUEST = """
import asyncio, signal, sys, httpx2
from briskmcp import MCPServer

def handlers():
    return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

async def main():
    for name in "ab":
        transport = httpx2.ASGITransport(MCPServer(name).streamable_http_app())
        async with httpx2.AsyncClient(transport=transport) as http:
            assert (await http.get("http://127.0.0.1/health")).status_code == 200

for own in (signal.SIG_DFL, lambda *_: None):
    signal.signal(signal.SIGTERM, own)
    before = handlers()
    asyncio.run(main())
    assert handlers() == before
    loop = asyncio.new_event_loop()
    loop.run_until_complete(main())
    loop.close()
    assert handlers() == before
    import uvloop
    uvloop.run(main())
    assert handlers() == before
"""


async def test_no_handler_outlives_the_loop_on_which_a_mounted_app_had_a_request():
    done = await run(sys.executable, "-c", ONE_REQUEST)
    assert (done.returncode, done.stderr) == (0, "")


def mounted(mcp):
    return Starlette(routes=[Mount("", mcp.streamable_http_app())])


async def test_a_server_works_again_after_the_asgi_server_that_served_it_has_stopped(http):
    mcp = MCPServer(store="memory://")
    mcp.add_tool(lambda: 1, "one", structured_output=False)
    app, handler, port = mounted(mcp), signal.getsignal(signal.SIGTERM), 0
    for _ in range(2):
        async with contextlib.AsyncExitStack() as outlasting:
            async with serving(app, port) as url:
                stream = await outlasting.enter_async_context(listening(http, url))
                assert stream.status_code == 200
            assert await ends_in_good_order(stream)
        port = httpx2.URL(url).port
    async with Client(mcp) as client:
        assert text_of(await client.call_tool("one")) == "1"
    assert signal.getsignal(signal.SIGTERM) is handler


async def test_one_of_two_asgi_servers_stops_without_the_others_streams(http):
    mcp = MCPServer(store="memory://")
    async with serving(mcp) as staying, listening(http, staying) as stream:
        async with serving(mcp) as leaving, Client(leaving) as client:
            await client.list_tools()
        await mcp.notify_tools_changed()
        lines = (line async for line in stream.aiter_lines() if line.startswith("data: "))
        assert "acknowledged" in await anext(lines) and "list_changed" in await anext(lines)


# Workers


async def in_each_worker(server, count, work):
    """`work(http)` for each worker, over a connection that stays with it."""
    seen = set()

    async def visit_one():
        async with httpx2.AsyncClient(timeout=60, trust_env=False) as http:
            if (pid := await call(http, server.url, "pid")) not in seen:
                seen.add(pid)
                await work(http)

    async def all_seen():
        await asyncio.gather(*(visit_one() for _ in range(4)))
        return len(seen) == count

    await eventually(lambda: server.log.count("startup complete") == count, 60)
    await eventually(all_seen, 60)


async def listed(http, url, method="tools/list"):
    body = message(method)
    reply = await http.post(url, json=body, headers=headers_for(body))
    return {item["name"] for item in reply.json()["result"][method.partition("/")[0]]}


@pytest.mark.parametrize(
    "how",
    [
        (briskmcp_run, "app", "--workers", "2"),
        (uvicorn, "app", "--workers", "2"),
        (gunicorn, "mounted", "--workers", "2", "--preload", "--keep-alive", "60"),
        (gunicorn, "wired", "--workers", "2", "--reuse-port", "--keep-alive", "60"),
    ],
    ids=lambda how: " ".join([how[0].__name__, *how[1:]]),
)
async def test_among_workers_only_code_that_each_runs_may_change_the_lists(how):
    async def check(http):
        for name, outcome in (await call(http, server.url, "change")).items():
            assert outcome.startswith(f"{name}() would change only this process") and "lifespan" in outcome
        assert await call(http, server.url, "change_as_a_watcher_would")
        tools = await listed(http, server.url)
        assert {"from_lifespan", "from_task", "handler"} <= tools and "new" not in tools
        if "mounted" in how:
            assert "only this process" in (await http.get(server.origin + "/change")).text

    with how[0](*how[1:]) as server:
        await in_each_worker(server, 2, check)
        async with Client(server.url) as client:
            task = await client.start_task("change")
            assert "done" not in (await client.wait_task(task.task_id)).structured_content.values()


@pytest.mark.parametrize(
    "how",
    [(briskmcp_run, "app", "--reload"), (uvicorn, "app", "--reload"), (gunicorn, "app")],
    ids=lambda how: how[0].__name__,
)
async def test_the_only_worker_of_a_parent_may_change_its_lists(http, how):
    with how[0](*how[1:]) as server:
        assert set((await call(http, server.url, "change")).values()) == {"done"}
        assert "new" in await listed(http, server.url)


async def test_a_twin_process_that_has_no_socket_is_no_worker(http, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\nos.read(0, 1)\nos._exit(0)\n")
    with uvicorn("app") as server:
        command = Path(f"/proc/{server.popen.pid}/cmdline").read_text().split("\0")[:-1]
        with subprocess.Popen(command, stdin=subprocess.PIPE, env={"PYTHONPATH": str(tmp_path)}):
            assert set((await call(http, server.url, "change")).values()) == {"done"}


async def test_each_worker_follows_a_folder_of_skills(tmp_path):
    async def check(http):
        if not (tmp_path / "notes").exists():  # once: writing it again would empty it while the other worker reads
            (tmp_path / "notes").mkdir()
            (tmp_path / "notes/SKILL.md").write_text("---\nname: notes\ndescription: Takes notes.\n---\nWrite.\n")
        assert "notes" in await listed(http, server.url, "resources/list")

    with uvicorn("app", "--workers", "2", SKILLS=tmp_path) as server:
        await in_each_worker(server, 2, check)


# Whose ContextVars a request sees


async def test_a_task_sees_nothing_of_the_request_that_started_a_mounted_servers_lifespan(http):
    with uvicorn("mounted") as server:
        assert await call(http, server.url, "who", {"x-user": "ann"}) == "ann"
        async with Client(server.url, headers={"x-user": "bob"}) as client:
            task = await client.start_task("who")
            assert text_of(await client.wait_task(task.task_id)) == "nobody"


async def test_what_a_tool_or_a_route_sets_does_not_reach_the_connections_next_request(http):
    with uvicorn("app", "--loop", "asyncio") as server:
        for _ in range(3):
            assert await call(http, server.url, "who", become="ann", padding=LARGE) == "nobody"
        for _ in range(3):
            assert (await http.post(server.origin + "/who", content=LARGE)).text == "nobody"


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
async def test_what_a_verifier_sets_reaches_its_own_tool_and_no_later_request(http, loop):
    names = ["ann", "bob", "cat"]
    with uvicorn("app", "--loop", loop, VERIFY=1) as server:
        for name in names:
            seen = await call(http, server.url, "who", {"authorization": f"Bearer {name}"}, padding=LARGE)
            assert seen == f"{name} after nobody"
        # A proxy may send the next request before the reply has come.
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        body = tool_call("who")
        heads = [http_head(body, extra=[("Authorization", f"Bearer {name}")]) for name in names]
        writer.write(b"".join(head + json.dumps(body).encode() for head in heads))
        for name in names:
            await reader.readuntil(f'"result":"{name} after '.encode())
            assert await reader.readuntil(b'"') == b'nobody"'
        writer.close()


async def test_the_servers_own_methods_act_for_the_http_caller():
    class Verifier:
        async def verify_token(self, token):
            return AccessToken(token=token, client_id=token, scopes=[token])

    mcp, secret = MCPServer(token_verifier=Verifier(), store="memory://"), {"scopes": ["admin"], "hidden": True}
    mcp.add_tool(lambda: "", "secret", **secret)
    mcp.add_prompt(lambda: "", "secret", **secret)
    mcp.add_resource(lambda: "", "a://secret", name="secret", **secret)
    mcp.add_resource(lambda id: "", "b://{id}", name="secret", **secret)

    @mcp.tool
    async def reach() -> list[bool]:
        lists = [mcp.list_tools(), mcp.list_prompts(), mcp.list_resources(), mcp.list_resource_templates()]
        uses = [mcp.call_tool("secret", {}), mcp.get_prompt("secret"), mcp.read_resource("a://secret")]
        shown = [any(item.name == "secret" for item in items) for items in await asyncio.gather(*lists)]
        return shown + [not isinstance(r, Exception) for r in await asyncio.gather(*uses, return_exceptions=True)]

    async def reached(token):
        async with Client(url, headers={"authorization": f"Bearer {token}"}) as client:
            return (await client.call_tool("reach")).structured_content["result"]

    async with serving(mcp) as url:
        assert await asyncio.gather(reached("guest"), reached("admin")) == [[False] * 7, [True] * 7]
    assert await reach() == [True] * 7
