"""The default executor of the event loop that `run()` makes, behind `asyncio.to_thread`."""

import concurrent.futures
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[concurrent.futures.Future[Any], Callable[[], Any]]
_LAST_JOBS_SECONDS = 2


class DaemonExecutor(concurrent.futures.ThreadPoolExecutor):
    """Its threads are daemons, so a job that is stuck does not hold up the exit. asyncio insists on the base class."""

    def __init__(self) -> None:
        super().__init__()
        self.unfinished: set[concurrent.futures.Future[Any]] = set()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._started = 0
        self._most = min(32, (os.cpu_count() or 1) + 4)  # as asyncio's own

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[T]:
        if self._started < min(self._most, len(self.unfinished) + 1):
            threading.Thread(target=self._work, name=f"asyncio_{self._started}", daemon=True).start()
            self._started += 1
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self.unfinished.add(future)
        future.add_done_callback(self.unfinished.discard)
        self._jobs.put((future, functools.partial(fn, *args, **kwargs)))
        return future

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            _perform(*job)
            del job  # an idle thread must not keep its last job's data

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in range(self._started):
            self._jobs.put(None)
        if wait:
            concurrent.futures.wait(self.unfinished.copy(), _LAST_JOBS_SECONDS)


def _perform(future: concurrent.futures.Future[Any], function: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
            del future, function  # the error's traceback holds this frame
