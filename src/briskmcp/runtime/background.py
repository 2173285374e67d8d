"""Whose ContextVars work sees: a request has its own, and work that no request waits for has nobody's."""

import asyncio
import contextvars
import logging
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar

from briskmcp.protocol.errors import MCPError

logger = logging.getLogger("briskmcp.runtime")


T = TypeVar("T")


def start_clean(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that may outlive the request that happens to start it, and so must see nothing of that request."""
    return asyncio.create_task(work, context=contextvars.Context())


@types.coroutine
def run_in(context: contextvars.Context, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await `work` in `context`. A task would do the same, and cost a quick call two turns of the event loop."""
    step: Any = work.send
    value: Any = None
    while True:
        try:
            waiting_for = context.run(step, value)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            value = None  # an exception that was thrown in refers to this frame
        try:
            value, step = (yield waiting_for), work.send
        except BaseException as error:
            value, step = error, work.throw


async def awaited(function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """A coroutine for `run_in`, of a function that may begin its work before it is awaited."""
    return await function(*arguments)


class Background:
    """Each piece of work runs in a copy of `context`, which by default is empty."""

    def __init__(self, context: contextvars.Context | None = None) -> None:
        self._context = context or contextvars.Context()
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, Any], *, is_request: bool = False) -> asyncio.Task[Any]:
        """With `is_request`, the work is the caller's own request, and gets a copy of the caller's context."""
        task = asyncio.create_task(work, context=None if is_request else self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        try:
            error = task.exception()
        except asyncio.CancelledError:  # fetched, since the task would keep it, and with it the work's frames
            return
        if isinstance(error, MCPError):  # a peer or the store is away, which the next request reports
            logger.debug("Background work failed: %s", error)
        elif error is not None:
            logger.error("Background work failed", exc_info=error)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def close(self, grace: float = 0) -> None:
        """Give the work `grace` seconds to finish, then cancel it."""
        if self._tasks and grace:
            await asyncio.wait(self._tasks, timeout=grace)
        self.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)
