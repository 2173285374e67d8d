"""Plain functions that belong to one call, and must not overlap: opening something, using it, and closing it."""

import asyncio
import concurrent.futures
import contextvars
import queue
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from briskmcp.runtime.round_end import CLEAN_UP_SECONDS
from briskmcp.runtime.threads import ThreadPool

_Job = concurrent.futures.Future[tuple[Any, BaseException | None]]


class CallThread:
    """Unlike the pool itself, it lets a cancelled caller go on only once the function that runs has returned.

    With `keeps`, all run in one thread, which the call has until `close`: some connections work in no other.
    """

    def __init__(self, pool: ThreadPool, *, keeps: bool) -> None:
        self._pool = pool
        self._keeps = keeps
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._carrier: asyncio.Future[Any] | None = None
        self._is_stuck = False

    @property
    def is_kept(self) -> bool:
        return self._keeps and self._carrier is not None

    async def run(self, function: Callable[[], Any], *, is_clean_up: bool = False) -> Any:
        """A function that has not begun when its caller is cancelled never runs, unless it cleans up."""
        job: _Job = concurrent.futures.Future()
        context = contextvars.copy_context()
        carrier = self._send(lambda: _perform(job, context, function), is_clean_up)
        if self._is_stuck:
            return None
        waits = [asyncio.wrap_future(job), carrier]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            if is_clean_up or not job.cancel():
                await self._outwait(waits[0])
            raise
        if not job.done():
            carrier.result()  # the system had no thread to give
        value, error = job.result(0)
        if error is not None:
            raise error
        return value

    def _send(self, work: Callable[[], None], is_clean_up: bool) -> asyncio.Future[Any]:
        if self._keeps:
            self._work.put(work)
            self._carrier = self._carrier or asyncio.ensure_future(self._pool.run(self._serve, {}))
        elif is_clean_up:  # the pool may be full of calls that wait for what this gives back
            self._carrier = asyncio.get_running_loop().run_in_executor(None, work)
        else:
            self._carrier = asyncio.ensure_future(self._pool.run(work, {}))
        return self._carrier

    def _serve(self) -> None:
        while (work := self._work.get()) is not None:
            work()

    async def _outwait(self, finished: asyncio.Future[Any]) -> None:
        try:
            await asyncio.wait([finished])
        except asyncio.CancelledError:  # once more, as when the process ends: a stuck function must not hold that up
            with suppress(asyncio.CancelledError):
                await asyncio.wait([finished], timeout=CLEAN_UP_SECONDS)
            self._is_stuck = not finished.done()

    def close(self) -> None:
        self._work.put(None)
        if self._carrier is not None and not self._is_stuck:
            self._carrier.cancel()  # it may still wait for its thread


def _perform(job: _Job, context: contextvars.Context, function: Callable[[], Any]) -> None:
    if job.set_running_or_notify_cancel():
        try:
            job.set_result((context.run(function), None))
        except BaseException as error:
            job.set_result((None, error))
