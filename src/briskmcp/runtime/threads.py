"""Plain `def` functions in a bounded pool.

The threads are daemons, unlike those of `concurrent.futures`: a stuck function must not hold up the process's exit.
"""

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from briskmcp.protocol.budget import UNCOUNTED, Budget
from briskmcp.protocol.handler import current_caller

_IDLE_SECONDS = 60
# Threads of cancelled tasks that run on beside the pool. Any more count as their account's own.
_MAX_LEFT_RUNNING = 1024


def running_loop() -> asyncio.AbstractEventLoop | None:
    """None in a thread that runs no event loop."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class _Job:
    __slots__ = ("account", "arguments", "claim", "context", "function", "is_beside", "outcome")

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        caller = current_caller.get()
        self.account = "" if caller is None else caller.account
        # A thread cannot be stopped, so it may hold its arguments long after its request has ended.
        self.claim = UNCOUNTED if caller is None else caller.claim.keep()
        self.function = function
        self.arguments = arguments
        self.context = contextvars.copy_context()
        self.outcome: asyncio.Future[tuple[Any, BaseException | None]] = asyncio.get_running_loop().create_future()
        self.is_beside = False


class ThreadPool:
    """No account can take every thread. The counters belong to the event loop; threads only take jobs and report."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._begin()

    def _begin(self) -> None:
        self._process = os.getpid()
        self._slots = Budget(self._size, "threads", "Limits.threads")
        self._beside = Budget(_MAX_LEFT_RUNNING, "threads", "")
        self._waiting: dict[str, dict[_Job, None]] = {}
        self._running: set[_Job] = set()
        # The most recently used thread goes first: its memory is still in the processor's cache.
        self._idle: list[queue.SimpleQueue[_Job]] = []

    def _notice_fork(self) -> None:
        if self._process != os.getpid():  # a fork leaves the threads behind
            self._begin()

    async def run(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        self._notice_fork()
        job = _Job(function, arguments)
        if job.account not in self._waiting and self._slots.room(job.account) > 0:
            self._start(job)
        else:
            self._waiting.setdefault(job.account, {})[job] = None
        try:
            value, error = await job.outcome
        except asyncio.CancelledError:
            if job in self._waiting.get(job.account, ()):
                self._stop_waiting(job)
                job.claim.release()
            raise
        if error is None:
            return value
        try:
            raise error
        finally:
            del error, job  # or the error's traceback would hold the error, and with it the arguments

    def _stop_waiting(self, job: _Job) -> None:
        # Its account goes to the back, so that accounts take turns.
        jobs = self._waiting.pop(job.account)
        del jobs[job]
        if jobs:
            self._waiting[job.account] = jobs

    def _start_waiting(self) -> None:
        while (account := next((name for name in self._waiting if self._slots.room(name) > 0), None)) is not None:
            job = next(iter(self._waiting[account]))
            self._stop_waiting(job)
            if job.outcome.cancelled():
                job.claim.release()
            else:
                self._start(job)

    def _start(self, job: _Job) -> None:
        self._slots.take(job.account, anyway=True)
        self._running.add(job)
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            try:
                threading.Thread(target=self._work, args=(inbox,), name="briskmcp-worker", daemon=True).start()
            except RuntimeError as error:  # the system has no thread to give
                self._done(job, None, error)
                return
        inbox.put(job)

    def _work(self, inbox: queue.SimpleQueue[_Job]) -> None:
        while True:
            try:
                job = inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with suppress(ValueError):  # else a job is on its way
                    self._idle.remove(inbox)
                    return
                continue
            self._perform(inbox, job)
            del job

    def _perform(self, inbox: queue.SimpleQueue[_Job], job: _Job) -> None:
        value, error = None, None
        try:
            value = job.context.run(job.function, **job.arguments)
        except BaseException as raised:
            error = raised
        self._idle.append(inbox)
        try:
            job.outcome.get_loop().call_soon_threadsafe(self._done, job, value, error)
        except RuntimeError:  # the loop has closed
            self._forget(job)
        del error, job  # as in `run`

    def _forget(self, job: _Job) -> None:
        self._running.discard(job)
        (self._beside if job.is_beside else self._slots).give_back(job.account)
        job.claim.release()

    def _done(self, job: _Job, value: Any, error: BaseException | None) -> None:
        self._forget(job)
        if not job.outcome.done():
            job.outcome.set_result((value, error))
        if self._waiting:
            self._start_waiting()

    @contextmanager
    def spare(self, account: str = "") -> Iterator[None]:
        """`account` may run one more thread: for a task, or while one of its threads only waits for a user."""
        self._notice_fork()
        self._slots.give_back(account)
        self._start_waiting()
        try:
            yield
        finally:
            self._slots.give_back(account, -1)
            self._leave_running(account)

    def _leave_running(self, account: str) -> None:
        """The thread of a cancelled task keeps the place that it brought, until its function returns."""
        abandoned = (j for j in self._running if j.account == account and j.outcome.cancelled() and not j.is_beside)
        if (job := next(abandoned, None)) is not None and self._beside.room(account) > 0:
            job.is_beside = True
            self._beside.take(account, anyway=True)
            self._slots.give_back(account)
