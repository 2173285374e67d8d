"""The client's side: following a task to its end, through its questions and its server's outages."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal, Unpack

from briskmcp import types
from briskmcp.extensions.base import Extension
from briskmcp.extensions.base_client import BaseClient, RequestOptions, require_complete
from briskmcp.extensions.tasks.names import CANCEL, FINAL, GET, IDENTIFIER, PROGRESS, UPDATE
from briskmcp.protocol import methods
from briskmcp.protocol.errors import (
    INTERRUPTED,
    InvalidResultError,
    MCPError,
    RemoteError,
    RequestTimeoutError,
    clip,
    is_temporary,
)
from briskmcp.protocol.handler import JSON, Exchange, Handler, Notify, Request, Result
from briskmcp.runtime.backoff import Backoff
from briskmcp.runtime.rounds import INPUT_REQUIRED, well_formed_questions

_SHORTEST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 60
_DEFAULT_POLL_SECONDS = 0.5
_CANCEL_SECONDS = 2


class Task(types.WithMeta, kw_only=True):
    """A task as its server last described it.

    Attributes:
        task_id: What `get_task`, `wait_task` and `cancel_task` take, in any process.
        status: `completed`, `failed` and `cancelled` are final. A tool's own failure counts as `completed`.
        created_at: In ISO 8601.
        last_updated_at: In ISO 8601.
        status_message: Its latest progress, or why it ended, for people to read.
        ttl_ms: How long after its creation the server keeps it; None for no limit.
        poll_interval_ms: The pause that the server asks for between two looks at it.
        input_requests: Its open questions, while it is `input_required`.
        result: The tool's result as plain JSON, once it is `completed`.
        error: Why it has `failed`.
    """

    task_id: str
    status: Literal["working", "input_required", "completed", "failed", "cancelled"]
    created_at: str
    last_updated_at: str
    status_message: str | None = None
    ttl_ms: int | float | None = None
    poll_interval_ms: int | float | None = None
    input_requests: JSON | None = None
    result: JSON | None = None
    error: types.ErrorData | None = None


class TasksClient(Extension):
    """Follows each task that a tool call becomes. Every `Client` has one, unless it is given `tasks=False`.

    Args:
        outage: How many seconds a task's server may be out of reach before following it is given up.
    """

    identifier = IDENTIFIER

    def __init__(self, *, outage: float = 300) -> None:
        self._outage = outage
        self._open = False

    def attach(self, owner: BaseClient) -> None:
        """Called once by the `Client` that it was given to, which it then sends its requests through."""
        self._client = owner

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Open while the client is. Outside it, a failed poll is not tried again."""
        self._open = True
        try:
            yield
        finally:
            self._open = False

    async def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        result = await call_next(request, exchange)
        if result.get("resultType") == "task" and request.method == methods.TOOL:
            return await self._follow(self._client.typed(result, Task), exchange.notify)
        return result

    async def start(self, params: JSON, **options: Unpack[RequestOptions]) -> Task | Result:
        """Send `tools/call`, and give its task without following it; or its result, where the server made none."""
        result = await self._client.request(methods.TOOL, params, bypass=self, **options)
        if result.get("resultType") == "task":
            return self._client.typed(result, Task)
        require_complete(result, self._client.address)
        return result

    async def get(self, task_id: str) -> Task:
        """Look at a task as it is now."""
        return self._client.typed(await self._client.request(GET, {"taskId": task_id}), Task)

    async def cancel(self, task_id: str) -> None:
        """Ask the server to stop a task."""
        await self._client.request(CANCEL, {"taskId": task_id})

    async def _follow(self, task: Task, notify: Notify) -> Result:
        """For a caller who never learns the id: when that caller gives up, the task is cancelled."""
        try:
            if task.status == "working":
                await asyncio.sleep(_poll_interval(task))
            task = await self._until_final(task.task_id, notify)
        except (Exception, asyncio.CancelledError) as error:
            if not isinstance(error, _StillRunningError):
                with suppress(MCPError, TimeoutError):
                    async with asyncio.timeout(_CANCEL_SECONDS):
                        await self.cancel(task.task_id)
            raise
        return self._outcome(task)

    async def wait(self, task_id: str, notify: Notify) -> Result:
        """Follow a task to its result, and send its progress to `notify`. Giving up leaves it running."""
        return self._outcome(await self._until_final(task_id, notify))

    def _outcome(self, task: Task) -> Result:
        if task.status == "cancelled":
            raise RemoteError(INTERRUPTED, f"The task {clip(task.task_id)} was cancelled")
        if task.status == "failed" and task.error is not None:
            raise RemoteError(task.error.code, task.error.message, task.error.data)
        if task.status == "completed" and task.result is not None:
            return task.result
        raise InvalidResultError(f"a {task.status} task has no result and no error", address=self._client.address)

    async def _until_final(self, task_id: str, notify: Notify) -> Task:
        clock, limit = asyncio.get_running_loop().time, self._client.total_timeout_seconds
        deadline, progress, answered = clock() + (limit or math.inf), _Progress(notify), set[str]()
        while True:
            task = self._client.typed(await self._request_through_outage(GET, {"taskId": task_id}, deadline), Task)
            await progress.show(task)
            if task.status in FINAL:
                return task
            asked = (task.input_requests or {}) if task.status == INPUT_REQUIRED else {}
            if questions := {key: question for key, question in asked.items() if key not in answered}:
                if not well_formed_questions(questions):
                    raise InvalidResultError("a task's inputRequests are malformed", excerpt=clip(questions))
                began = clock()
                answers = await self._client.answer(questions)
                deadline += clock() - began
                await self._request_through_outage(UPDATE, {"taskId": task_id, "inputResponses": answers}, deadline)
                answered.update(questions)
            if clock() >= deadline:
                raise _StillRunningError(task_id, f"it did not end within {limit:g} s (total_timeout_seconds)")
            await asyncio.sleep(_SHORTEST_POLL_SECONDS if questions else min(_poll_interval(task), deadline - clock()))

    async def _request_through_outage(self, method: str, params: JSON, deadline: float) -> Result:
        """Both methods are safe to send again."""
        clock, backoff = asyncio.get_running_loop().time, Backoff(2, shortest=0.1)
        deadline = min(deadline, clock() + self._outage)
        while True:
            try:
                return await self._client.request(method, params)
            except MCPError as error:
                may_pass = is_temporary(error) or error.code == INTERRUPTED  # such as a reply that found no room
                if not self._open or isinstance(error, InvalidResultError) or not may_pass:
                    raise
                if clock() >= deadline:
                    raise _StillRunningError(params["taskId"], f"its server stays out of reach ({error})") from error
            await backoff.pause(worked=False)


class _StillRunningError(RequestTimeoutError):
    def __init__(self, task_id: str, why: str) -> None:
        super().__init__(f"Stopped waiting for the task {clip(task_id)}: {why}. It was not cancelled; see wait_task")
        self.data = {"taskId": task_id}


class _Progress:
    """Turns a task's changes into the notifications that an ordinary call would have brought."""

    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._shown: JSON | str | None = None
        self._count = 0

    async def show(self, task: Task) -> None:
        numbers = (task.meta or {}).get(PROGRESS)
        message = task.status_message if task.status == "working" else None
        latest = numbers if isinstance(numbers, dict) else message
        if not latest or latest == self._shown:
            return
        self._shown = latest
        self._count += 1
        update = latest if isinstance(latest, dict) else {"progress": self._count, "message": latest}
        await self._notify(methods.PROGRESS, {"progressToken": 0, **update})


def _poll_interval(task: Task) -> float:
    if task.poll_interval_ms is None:
        return _DEFAULT_POLL_SECONDS
    # Bounded before it is divided, since a peer's integer may be too large for a float.
    return min(max(task.poll_interval_ms, _SHORTEST_POLL_SECONDS * 1000), _LONGEST_POLL_SECONDS * 1000) / 1000
