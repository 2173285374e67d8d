"""The client's side: following a task to its end, through its questions and its server's outages."""

import asyncio
import math
import random
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, Protocol, TypeVar

from briskmcp import types
from briskmcp.extensions.base import Extension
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
from briskmcp.protocol.handler import JSON, Notify, Result
from briskmcp.runtime.rounds import INPUT_REQUIRED, well_formed_questions

R = TypeVar("R", bound=types.Model)

_POLL_SECONDS = (0.02, 60)
_DEFAULT_POLL_SECONDS = 0.5
_BACKOFF_SECONDS = (0.1, 2)
_CANCEL_SECONDS = 2


class Task(types.WithMeta, kw_only=True):
    """A task as its server last described it. `result` is the tool's result as plain JSON."""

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


class Owner(Protocol):
    """What tasks need of a `Client`."""

    address: str
    total_timeout_seconds: float | None

    async def request(self, method: str, params: JSON | None = None) -> Result: ...

    def typed(self, result: Result, kind: type[R]) -> R: ...

    def answer(self, questions: JSON) -> Awaitable[JSON]: ...


class TasksClient(Extension):
    """Every `Client` has one. `outage` is how many seconds a task's server may be out of reach."""

    identifier = IDENTIFIER

    def __init__(self, *, outage: float = 300) -> None:
        self.outage = outage
        self._open = False

    def attach(self, owner: Owner) -> None:
        self._client = owner

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._open = True
        try:
            yield
        finally:
            self._open = False

    async def get(self, task_id: str) -> Task:
        return self._client.typed(await self._client.request(GET, {"taskId": task_id}), Task)

    async def cancel(self, task_id: str) -> None:
        await self._client.request(CANCEL, {"taskId": task_id})

    async def follow(self, created: Result, notify: Notify) -> Result:
        """For a caller who never learns the id: when that caller gives up, the task is cancelled."""
        task = self._client.typed(created, Task)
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
        """For a caller who has the id: the task goes on without that caller."""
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
            task = self._client.typed(await self._insist(GET, {"taskId": task_id}, deadline), Task)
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
                await self._insist(UPDATE, {"taskId": task_id, "inputResponses": answers}, deadline)
                answered.update(questions)
            if clock() >= deadline:
                raise _StillRunningError(task_id, f"it did not end within {limit:g} s (total_timeout_seconds)")
            await asyncio.sleep(_POLL_SECONDS[0] if questions else min(_poll_interval(task), deadline - clock()))

    async def _insist(self, method: str, params: JSON, deadline: float) -> Result:
        """Both methods are safe to send again."""
        clock, pause = asyncio.get_running_loop().time, _BACKOFF_SECONDS[0]
        deadline = min(deadline, clock() + self.outage)
        while True:
            try:
                return await self._client.request(method, params)
            except MCPError as error:
                may_pass = is_temporary(error) or error.code == INTERRUPTED  # such as a reply that found no room
                if not self._open or isinstance(error, InvalidResultError) or not may_pass:
                    raise
                if clock() >= deadline:
                    raise _StillRunningError(params["taskId"], f"its server stays out of reach ({error})") from error
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _BACKOFF_SECONDS[1])


class _StillRunningError(RequestTimeoutError):
    def __init__(self, task_id: str, why: str) -> None:
        super().__init__(f"Stopped waiting for the task {clip(task_id)}: {why}. It was not cancelled; see wait_task")
        self.data = {"taskId": task_id}


class _Progress:
    """Turns a task's changes into the notifications that an ordinary call would have brought."""

    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._shown: Any = None
        self._count = 0

    async def show(self, task: Task) -> None:
        numbers = (task.meta or {}).get(PROGRESS)
        latest = numbers if isinstance(numbers, dict) else task.status == "working" and task.status_message
        if latest and latest != self._shown:
            self._shown, self._count = latest, self._count + 1
            update = latest if isinstance(latest, dict) else {"progress": self._count, "message": latest}
            await self._notify(methods.PROGRESS, {"progressToken": 0, **update})


def _poll_interval(task: Task) -> float:
    if task.poll_interval_ms is None:
        return _DEFAULT_POLL_SECONDS
    return min(max(task.poll_interval_ms, _POLL_SECONDS[0] * 1000), _POLL_SECONDS[1] * 1000) / 1000
