"""One server, in the ways that somebody else's ASGI server may be given it."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from contextvars import ContextVar

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from briskmcp import AccessToken, MCPServer

user = ContextVar("user", default="nobody")
begun = asyncio.Event()


@contextlib.asynccontextmanager
async def lifespan(server):
    async def add_later():
        await begun.wait()
        server.add_tool(pid, "from_task")

    server.add_tool(pid, "from_lifespan")
    adding = asyncio.create_task(add_later())
    yield
    adding.cancel()
    await asyncio.sleep(0.3)  # longer than a server that does not wait for it takes to end
    print("lifespan ended", file=sys.stderr)


class Verifier:
    async def verify_token(self, token):
        user.set(f"{token} after {user.get()}")
        return AccessToken(token=token, client_id=token, scopes=[])


mcp = MCPServer("hosted", lifespan=lifespan, token_verifier=Verifier() if "VERIFY" in os.environ else None)
mcp.add_prompt(lambda: "", "old")
mcp.add_resource(lambda: "", "a://old", name="old")
if "SKILLS" in os.environ:
    mcp.add_skills(os.environ["SKILLS"])


@mcp.tool
async def pid() -> int:
    begun.set()
    return os.getpid()


@mcp.tool
async def handler() -> str:
    return signal.getsignal(signal.SIGTERM).__module__


@mcp.tool(task=True)
async def who(become: str = "", padding: str = "") -> str:
    seen = user.get()
    if become:
        user.set(become)
    return seen


@mcp.tool(task="required")
async def slow_task() -> None:
    await asyncio.sleep(1)
    print("task finished", file=sys.stderr)


CHANGES = {
    "add_tool": lambda: mcp.add_tool(pid, "new"),
    "remove_tool": lambda: mcp.remove_tool("handler"),
    "add_prompt": lambda: mcp.add_prompt(lambda: "", "new"),
    "remove_prompt": lambda: mcp.remove_prompt("old"),
    "add_resource": lambda: mcp.add_resource(lambda: "", "a://new", name="new"),
    "remove_resource": lambda: mcp.remove_resource("a://old"),
    "add_app": lambda: mcp.add_app("ui://new", "<html></html>"),
    "add_skills": lambda: mcp.add_skills(os.path.dirname(__file__)),
    "completion": lambda: mcp.completion(lambda ref, argument, context: []),
}


@mcp.tool(task=True)
async def change() -> dict[str, str]:
    outcomes = dict.fromkeys(CHANGES, "done")
    for name, make in CHANGES.items():
        try:
            make()
        except RuntimeError as error:
            outcomes[name] = str(error)
    return outcomes


@mcp.tool
def change_as_a_watcher_would() -> bool:
    def watch():
        with mcp.in_every_worker():
            mcp.add_tool(pid, "watched")

    (watcher := threading.Thread(target=watch)).start()
    watcher.join()
    return mcp.worker.registry.tool_named("watched") is not None


@mcp.custom_route("/who", methods=["POST"])
async def who_route(request):
    seen = user.get()
    user.set("the route's caller")
    await request.body()
    return PlainTextResponse(seen)


async def change_route(request):
    return PlainTextResponse((await change())["add_tool"])


def naming_the_user(app):
    async def middleware(scope, receive, send):
        token = user.set(dict(scope.get("headers", ())).get(b"x-user", b"nobody").decode())
        try:
            await app(scope, receive, send)
        finally:
            user.reset(token)

    return middleware


@contextlib.asynccontextmanager
async def wiring(outer):
    async with mcp.running():
        yield


app = mcp.streamable_http_app()
mounted = naming_the_user(Starlette(routes=[Route("/change", change_route), Mount("", mcp.streamable_http_app())]))
wired = Starlette(routes=[Mount("", mcp.streamable_http_app())], lifespan=wiring)
