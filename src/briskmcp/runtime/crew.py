"""The threads behind a ThreadPool, which are woken as seldom as is safe.

Waking a thread, and waking the event loop from it, costs more than a quick function does. So one thread works through
all the jobs that are ready. But any job may block, so whoever takes one and leaves others behind first makes sure that
one more thread is on its way. That thread also reports what has been finished meanwhile.

They are daemons, unlike those of `concurrent.futures`: a stuck function must not hold up the process's exit.
"""

import asyncio
import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

_IDLE_SECONDS = 60


class ThreadJob:
    """One call of a plain function, in its caller's context. It leaves `value` or `error`."""

    __slots__ = ("arguments", "context", "error", "finished", "function", "value")

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self.function = function
        self.arguments = arguments
        self.context = contextvars.copy_context()
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.value: Any = None
        self.error: BaseException | None = None

    def perform(self) -> None:
        try:
            if not self.finished.cancelled():
                self.value = self.context.run(self.function, **self.arguments)
        except BaseException as error:
            self.error = error
            del self  # or the error's traceback would hold the error, and with it the arguments


J = TypeVar("J", bound=ThreadJob)


class Crew(Generic[J]):
    """Gives every job a thread without delay. `on_done` gets finished jobs, on their loop unless that has closed."""

    def __init__(self, on_done: Callable[[list[J]], None]) -> None:
        self._on_done = on_done
        self._ready: deque[J] = deque()
        self._unreported: deque[J] = deque()
        # The most recently used thread goes first: its memory is still in the processor's cache.
        self._idle: list[queue.SimpleQueue[None]] = []
        self._one_is_coming = False
        self._summons_on: asyncio.AbstractEventLoop | None = None

    def start(self, job: J) -> None:
        self._ready.append(job)
        # At the end of this turn of the loop, which may bring more jobs.
        if self._summons_on is not (loop := job.finished.get_loop()):
            self._summons_on = loop
            loop.call_soon(self._summon_for_loop)

    def _summon_for_loop(self) -> None:
        self._summons_on = None
        self._summon()

    def _summon(self) -> None:
        while self._ready and not self._one_is_coming:
            self._one_is_coming = True
            try:
                bell = self._idle.pop()
            except IndexError:
                if self._hire():
                    return
            else:
                bell.put(None)
                return

    def _hire(self) -> bool:
        try:
            threading.Thread(target=self._work, name="briskmcp-worker", daemon=True).start()
            return True
        except RuntimeError as error:  # the system has no thread to give
            self._one_is_coming = False
            with suppress(IndexError):
                job = self._ready.popleft()
                job.error = error
                self._unreported.append(job)
            self._report()
            return False

    def _work(self) -> None:
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        while True:
            self._one_is_coming = False
            self._report()
            while self._perform_next():
                pass
            self._idle.append(bell)
            self._report()
            if not self._is_rung(bell):
                return

    def _perform_next(self) -> bool:
        try:
            job = self._ready.popleft()
        except IndexError:
            return False
        if self._ready and not self._one_is_coming:
            self._summon()
        if self._unreported and not self._one_is_coming:  # or they would wait for this job
            self._report()
        job.perform()
        self._unreported.append(job)
        del job  # as in `perform`
        return True

    def _is_rung(self, bell: queue.SimpleQueue[None]) -> bool:
        try:
            bell.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with suppress(ValueError):  # else it is about to be
                self._idle.remove(bell)
                return False
            bell.get()
        return True

    def _report(self) -> None:
        by_loop: dict[asyncio.AbstractEventLoop, list[J]] = {}
        while self._unreported:
            try:
                job = self._unreported.popleft()
            except IndexError:  # another thread is at it too
                break
            by_loop.setdefault(job.finished.get_loop(), []).append(job)
        for loop, jobs in by_loop.items():
            try:
                loop.call_soon_threadsafe(self._on_done, jobs)
            except RuntimeError:  # the loop has closed
                self._on_done(jobs)
