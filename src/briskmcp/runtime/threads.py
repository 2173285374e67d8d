"""Plain `def` functions in a bounded pool, of which no account can take all."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from briskmcp.protocol.budget import UNCOUNTED, Budget
from briskmcp.protocol.handler import current_caller
from briskmcp.runtime.crew import Crew, ThreadJob

# Threads of cancelled tasks that run on beside the pool. Any more count as their account's own.
_MAX_LEFT_RUNNING = 1024


def running_loop() -> asyncio.AbstractEventLoop | None:
    """None in a thread that runs no event loop."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class _CallersJob(ThreadJob):
    __slots__ = ("account", "claim", "is_beside")

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        ThreadJob.__init__(self, function, arguments)
        caller = current_caller.get()
        self.account = "" if caller is None else caller.account
        # A thread cannot be stopped, so it may hold its arguments long after its request has ended.
        self.claim = UNCOUNTED if caller is None else caller.claim.keep()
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
        self._waiting: dict[str, dict[_CallersJob, None]] = {}
        self._running: set[_CallersJob] = set()
        self._crew: Crew[_CallersJob] = Crew(self._on_done)

    def _notice_fork(self) -> None:
        if self._process != os.getpid():  # a fork leaves the threads behind
            self._begin()

    async def run(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        self._notice_fork()
        job = _CallersJob(function, arguments)
        if job.account not in self._waiting and self._slots.room(job.account) > 0:
            self._start(job)
        else:
            self._waiting.setdefault(job.account, {})[job] = None
        try:
            await job.finished
        except asyncio.CancelledError:
            if job in self._waiting.get(job.account, ()):
                self._stop_waiting(job)
                job.claim.release()
            raise
        if job.error is None:
            return job.value
        try:
            raise job.error
        finally:
            job.error = None  # or its traceback would hold it, and with it the arguments

    def _stop_waiting(self, job: _CallersJob) -> None:
        # Its account goes to the back, so that accounts take turns.
        jobs = self._waiting.pop(job.account)
        del jobs[job]
        if jobs:
            self._waiting[job.account] = jobs

    def _start_waiting(self) -> None:
        while (account := next((name for name in self._waiting if self._slots.room(name) > 0), None)) is not None:
            job = next(iter(self._waiting[account]))
            self._stop_waiting(job)
            if job.finished.cancelled() or job.finished.get_loop().is_closed():
                job.claim.release()
            else:
                self._start(job)

    def _start(self, job: _CallersJob) -> None:
        self._slots.take(job.account, anyway=True)
        self._running.add(job)
        self._crew.start(job)

    def _on_done(self, jobs: list[_CallersJob]) -> None:
        for job in jobs:
            self._running.discard(job)
            (self._beside if job.is_beside else self._slots).give_back(job.account)
            job.claim.release()
            if not job.finished.done() and not job.finished.get_loop().is_closed():
                job.finished.set_result(None)
        if self._waiting:
            self._start_waiting_on_their_loop()

    def _start_waiting_on_their_loop(self) -> None:
        """A function that has outlived its own loop reports from its thread."""
        if running_loop() is not None:
            self._start_waiting()
            return
        for loop in {job.finished.get_loop() for jobs in list(self._waiting.values()) for job in list(jobs)}:
            with suppress(RuntimeError):  # that one has closed too
                loop.call_soon_threadsafe(self._start_waiting)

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
        abandoned = (j for j in self._running if j.account == account and j.finished.cancelled() and not j.is_beside)
        if (job := next(abandoned, None)) is not None and self._beside.room(account) > 0:
            job.is_beside = True
            self._beside.take(account, anyway=True)
            self._slots.give_back(account)
