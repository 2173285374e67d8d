"""The server's side: which calls become tasks, and the methods that ask about them."""

import contextvars
import math
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakKeyDictionary

import msgspec

from briskmcp.extensions.base import Extension
from briskmcp.extensions.tasks.names import BECOME_TASK, CANCEL, FINAL, GET, IDENTIFIER, STATUS, UPDATE, require_tasks
from briskmcp.extensions.tasks.records import ANSWER, Call, State
from briskmcp.extensions.tasks.statuses import with_polled_statuses
from briskmcp.protocol import meta, methods
from briskmcp.protocol.budget import Budget
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import MCPError, clip, interrupted, invalid_params
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.limits import Limits, MiB
from briskmcp.runtime.json_schema import compile_schema
from briskmcp.runtime.rounds import INPUT_REQUIRED, answers_in

if TYPE_CHECKING:
    from briskmcp.extensions.tasks.worker import Worker
    from briskmcp.store import Store

_ID = re.compile(r"[0-9a-f]{32}")


class Server(Protocol):
    """What tasks need of an `MCPServer`."""

    limits: Limits
    memory: Budget
    store_url: str | None
    worker_id: str
    active_calls: int
    draining: bool
    on_drain: list[Callable[[], object]]
    subscriptions: Any
    threads: Any
    tools: Any

    @property
    def store(self) -> "Store": ...

    async def __call__(self, request: Request, exchange: Exchange) -> Result: ...

    def behind(self, extension: Extension) -> Handler: ...


class Tasks(Extension):
    """Added by the first tool with `task=`; pass one in `extensions=` to change a setting. Times are in seconds."""

    identifier = IDENTIFIER

    def __init__(
        self,
        *,
        ttl: float = 24 * 3600,
        poll_interval: float = 1,
        max_running: int = 100,
        max_queued: int = 5000,
        max_stored: int = 1024 * MiB,
        max_attempts: int = 5,
        lease: float = 8,
    ) -> None:
        self.ttl = ttl
        self.poll_interval = poll_interval
        self.max_running = max_running
        self.max_stored = max_stored
        self.max_attempts = max_attempts
        self.lease = lease
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise ValueError(f"Tasks.{name} must be a number greater than 0, not {value!r}")
        if not max_queued >= 0:
            raise ValueError(f"Tasks.max_queued must be 0 or more, not {max_queued!r}")
        self.max_queued = max_queued
        self._modes: WeakKeyDictionary[Any, bool | str] = WeakKeyDictionary()
        self._methods = {GET: self._get, UPDATE: self._update, CANCEL: self._cancel}
        self._context = contextvars.Context()
        self._started: Worker | None = None

    def attach(self, owner: Server) -> None:
        self._server = owner
        owner.subscriptions.filters.append(self._filter)
        owner.on_drain.append(self._drain)

    def _drain(self) -> None:
        if self._started is not None:
            self._started.drain()

    def enable(self, tool: Any, mode: bool | str) -> None:
        if mode not in (True, "required", "later"):
            raise ValueError(f'task= of {tool.key} must be True, False, "required" or "later", not {mode!r}')
        if mode == "later" and not tool.takes_context:
            raise ValueError(f'{tool.key} has task="later", so it needs a Context to call ctx.become_task() on')
        self._modes[tool] = mode

    def mode_of(self, request: Request) -> bool | str:
        """The `task=` of the tool that `request` calls."""
        name = request.params.get("name") if request.method == "tools/call" else None
        tool = self._server.tools.items.get(name) if type(name) is str else None
        return tool is not None and self._modes.get(tool, False)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._context = contextvars.copy_context()
        if self._server.store_url is not None:
            _ = self._worker  # it looks for orphans from now on
        try:
            yield
        finally:
            worker, self._started = self._started, None
            if worker is not None:
                await worker.close()

    @property
    def _worker(self) -> "Worker":
        if self._started is None:
            from briskmcp.extensions.tasks.worker import Worker

            self._started = Worker(self._server, self, self._server.behind(self), self._context)
        return self._started

    async def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        if mode := self.mode_of(request):
            return await self._call_tool(mode, request, exchange, call_next)
        if request.method not in self._methods:
            if request.method == methods.LISTEN:
                exchange = with_polled_statuses(self._server, request, exchange)
            return await call_next(request, exchange)
        require_tasks(request, f"{request.method} is part of {IDENTIFIER}")
        task_id = request.params.get("taskId")
        if type(task_id) is not str:
            raise invalid_params(f"{request.method} needs a `taskId` string")
        state = await self._find(task_id, exchange, whole=request.method == GET)
        if request.method == UPDATE and state and state.status == INPUT_REQUIRED and not state.questions:
            state = await self._find(task_id, exchange, whole=True)  # its questions are large
        if state is None:
            raise invalid_params(f"Unknown task {clip(task_id)}: it never existed, has expired, or is somebody else's")
        return await self._methods[request.method](task_id, state, request)

    # Making tasks

    async def _call_tool(self, mode: bool | str, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        tool = self._server.tools.find(request.params["name"], exchange, "tool")
        if mode == "required":
            require_tasks(request, f"the tool {tool.key} runs only as a task")
        if not request.declares(IDENTIFIER):
            return await call_next(request, exchange)
        if mode == "later":
            return await self._ask_first(tool, request, exchange, call_next)
        # A call that began as an ordinary one stays one, and wrong arguments are reported at once.
        if request.params.get("requestState") is not None or not tool.accepts(request.params.get("arguments")):
            return await call_next(request, exchange)
        return await self._create(tool, request, exchange, held=False)

    async def _ask_first(self, tool: Any, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        outer, exchange = exchange.held, exchange.redirect(exchange.notify)
        held = exchange.held = []
        result = await call_next(request, exchange)
        questions = result.get("inputRequests", {}) if result.get("resultType") == INPUT_REQUIRED else {}
        for_client = {key: question for key, question in questions.items() if question["method"] != BECOME_TASK}
        if for_client or not questions:
            if outer is not None:
                outer[:] = held
            return {**result, "inputRequests": for_client} if for_client else result
        answers = {**answers_in(request), **{key: {} for key in questions}}
        retry = {**request.params, "inputResponses": answers, "requestState": result["requestState"]}
        drop = held[0] if held else None
        try:
            return await self._create(tool, request.replace(params=retry), exchange, not tool.replay, drop)
        except MCPError as error:
            if drop is not None:
                drop()
            # Not a 503, which invites sending the request again: the function has run up to here.
            raise interrupted(f"it could not become a task ({error.message})") from None

    async def _create(
        self, tool: Any, request: Request, exchange: Exchange, held: bool, drop: Callable[[], None] | None = None
    ) -> Result:
        request = request.replace(meta={**request.meta, meta.PROGRESS_TOKEN: 0})
        principal = exchange.principal and msgspec.structs.replace(exchange.principal, token="")
        address = exchange.address if principal is None else ""
        call = Call(request, principal, exchange.headers is not None, tool.replay, held, address)
        now = await self._server.store.now()
        task = await self._worker.submit(call, State(exchange.owner, tool.key, self.ttl, now, now), exchange, drop)
        return {"resultType": "task", **task}

    # Asking about them

    async def _find(self, task_id: str, exchange: Exchange, *, whole: bool = False) -> State | None:
        read = self._worker.reader.whole if whole else self._worker.reader.outline
        state = await read(task_id, exchange) if _ID.fullmatch(task_id) else None
        if state is None or state.owner != exchange.owner:
            return None
        # Its owner may have come back with a weaker token.
        if (tool := self._server.tools.items.get(state.tool)) is not None:
            tool.authorize(exchange)
        return state

    def _adopt(self, task_id: str, state: State) -> None:
        if self._server.store_url is None and state.status not in FINAL:
            self._worker.asked_about(task_id)

    async def _get(self, task_id: str, state: State, request: Request) -> Result:
        self._adopt(task_id, state)
        return state.to_json(task_id, self.poll_interval, await self._server.store.now())

    async def _update(self, task_id: str, state: State, request: Request) -> Result:
        questions = state.questions or {}
        given = request.params.get("inputResponses")
        if not isinstance(given, dict):
            raise invalid_params(f"{UPDATE} needs an `inputResponses` object")
        if answers := {key: answer for key, answer in given.items() if key in questions}:
            for key, answer in answers.items():
                if fault := _fault_in(answer, questions[key]):
                    raise invalid_params(f"The answer to {key} does not fit its question, which stays open: {fault}")
            await self._worker.table.answer(task_id, {ANSWER + key: encode(value) for key, value in answers.items()})
        self._adopt(task_id, state)
        return {}

    async def _cancel(self, task_id: str, state: State, request: Request) -> Result:
        if state.status not in FINAL:
            state.become(await self._server.store.now(), "cancelled", "The client cancelled it")
            await self._worker.table.cancel(task_id, encode(state))
        return {}

    # Listening to them

    async def _filter(self, requested: JSON, request: Request, exchange: Exchange) -> tuple[JSON, list[str]]:
        subscriptions, agreed = self._server.subscriptions, []
        if task_ids := subscriptions.names(requested, "taskIds"):
            require_tasks(request, f"taskIds is part of {IDENTIFIER}")
            await self._worker.listen()
        for task_id in task_ids:
            try:
                if await self._find(task_id, exchange):
                    agreed.append(task_id)
            except MCPError as error:
                if error.http_status != 403:
                    raise
        return ({"taskIds": agreed} if agreed else {}), [subscriptions.topic_of(STATUS, task_id) for task_id in agreed]


def _fault_in(answer: Any, question: JSON) -> str | None:
    """Found now, a slip costs the client another try; found by the function, it would cost the whole task."""
    if not isinstance(answer, dict):
        return "it must be an object"
    if question["method"] != methods.ELICIT:
        return None
    if answer.get("action") not in ("accept", "decline", "cancel"):
        return "its action must be accept, decline or cancel"
    schema = question.get("params", {}).get("requestedSchema")
    if answer["action"] != "accept" or not isinstance(schema, dict):
        return None
    content = answer.get("content") or {}
    filled = {name: value for name, value in content.items() if value is not None} if type(content) is dict else content
    return compile_schema(schema)(filled)
