"""What a page asks of the server. A call runs as a task, and reports to its page through the feed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from typing import Any

import msgspec

from briskmcp.client.client import Client
from briskmcp.extensions.apps import AppsClient
from briskmcp.extensions.skills.client import SkillsClient
from briskmcp.extensions.skills.entries import Skill
from briskmcp.extensions.tasks import names as tasks
from briskmcp.inspector.feed import Feed
from briskmcp.protocol.errors import INTERNAL_ERROR, InvalidResultError, MCPError, invalid_params
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.uri_template import UriTemplate
from briskmcp.runtime.json_schema import compile_schema

_INTERRUPTED = {"error": {"message": "The call was cancelled, because the connection to the server was closed."}}
_current: ContextVar[tuple[Feed, str, int] | None] = ContextVar("briskmcp.inspector.call", default=None)


def update(kind: str, value: Any) -> None:
    """Tells the page how the call stands that this code runs in, if there is one."""
    if (current := _current.get()) is not None:
        feed, page, call = current
        feed.tell(page, "update", call=call, type=kind, value=value)


async def show_tasks(request: Request, exchange: Exchange, call_next: Handler) -> Result:
    """Middleware, since it sees each poll of the task that a call follows."""
    result = await call_next(request, exchange)
    if result.get("resultType") == "task" or request.method == tasks.GET:
        update("task", {name: result.get(name) for name in ("taskId", "status", "statusMessage")})
    return result


class PageCalls:
    def __init__(self, feed: Feed, open_client: Callable[[], Awaitable[Client]]) -> None:
        self._feed = feed
        self._open_client = open_client
        self._tasks: dict[tuple[str, int], asyncio.Task[JSON]] = {}
        self._connected: set[asyncio.Task[Any]] = set()
        self._interrupting = False
        self._operations: dict[str, Callable[..., Awaitable[JSON]]] = {
            "request": _request,
            "call_tool": _call_tool,
            "read_app": _read_app,
            "read_template": _read_template,
            "read_skill": _read_skill,
            "watch": self._watch,
        }

    def start(self, page: str, call: int, operation: str, args: JSON) -> None:
        def report(task: asyncio.Task[JSON]) -> None:
            self._tasks.pop((page, call), None)
            stopped = _INTERRUPTED if self._interrupting else {"cancelled": True}
            self._feed.tell(page, "outcome", call=call, **(stopped if task.cancelled() else task.result()))

        if operation not in self._operations:
            raise ValueError(f"The operation must be one of {', '.join(self._operations)}")
        self._tasks[page, call] = asyncio.create_task(self._run(page, call, operation, args))
        self._tasks[page, call].add_done_callback(report)

    def cancel(self, page: str, call: int | None = None) -> None:
        """One call, or all of a page's."""
        for (owner, number), task in self._tasks.items():
            if owner == page and call in (None, number) and not task.cancelling():
                task.cancel()

    async def interrupt(self) -> None:
        """Ends the calls on the present client. Those that wait for the next one go on waiting."""
        if running := list(self._connected):
            self._interrupting = True
            for task in running:
                task.cancel()
            await asyncio.wait(running)
            self._interrupting = False

    async def _run(self, page: str, call: int, operation: str, args: JSON) -> JSON:
        _current.set((self._feed, page, call))
        task = self._tasks[page, call]
        try:
            client = await self._open_client()
            self._connected.add(task)
            began = time.perf_counter()
            outcome = await self._operations[operation](client, **args)
            return {**outcome, "milliseconds": (time.perf_counter() - began) * 1000}
        except MCPError as error:
            return {"error": error.to_json()}
        except Exception as error:
            return {"error": {"code": INTERNAL_ERROR, "message": f"{type(error).__name__}: {error}"}}
        finally:
            self._connected.discard(task)

    async def _watch(self, client: Client, uri: str) -> JSON:
        async with client.listen(resource_subscriptions=[uri]) as events:
            if uri not in (events.honored.resource_subscriptions or ()):
                raise invalid_params("The server does not tell of changes to this resource")
            update("watching", uri)
            async for event in events:
                self._feed.log("change", f"{type(event).__name__} {uri}")
                update("changed", uri)
        return {}


async def _request(client: Client, method: str, params: JSON) -> JSON:
    context = copy_context()  # a transport may call back from a task of its own

    def on_progress(progress: float, total: float | None, message: str | None) -> None:
        context.run(update, "progress", {"progress": progress, "total": total, "message": message})

    return {"result": await client.request(method, params, progress_callback=on_progress)}


async def _call_tool(client: Client, name: str, arguments: JSON, schema: JSON | None = None) -> JSON:
    """A result that other clients would refuse is shown all the same, with the reason."""
    outcome = await _request(client, "tools/call", {"name": name, "arguments": arguments})
    result = outcome["result"]
    if schema is None or result.get("isError"):
        return outcome
    try:
        fault = (
            compile_schema(schema)(result["structuredContent"]) if "structuredContent" in result else "it is missing"
        )
    except ValueError as error:
        return {**outcome, "warning": f"The tool's output schema cannot be used: {error}"}
    return {**outcome, "warning": fault and f"The structuredContent does not fit the tool's output schema: {fault}"}


async def _read_template(client: Client, template: str, values: JSON) -> JSON:
    uri = UriTemplate(template).expand(msgspec.convert(values, dict[str, str | list[str]]))
    return await _request(client, "resources/read", {"uri": uri})


async def _read_app(client: Client, uri: str) -> JSON:
    return {"result": (await client.extension(AppsClient).read_app(uri)).to_json()}


async def _read_skill(client: Client, skill: JSON, uri: str) -> JSON:
    """A file that a host would refuse is shown all the same, with the reason."""
    outcome = await _request(client, "resources/read", {"uri": uri})
    try:
        await client.extension(SkillsClient).read_file(client.typed(skill, Skill), uri)
    except InvalidResultError as error:
        return {**outcome, "warning": str(error)}
    return outcome
