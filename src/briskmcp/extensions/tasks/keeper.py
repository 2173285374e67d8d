"""Keeps a worker's leases from a thread with its own event loop, which no tool can block and no request delays."""

import asyncio
import concurrent.futures
import contextvars
import logging
import os
import selectors
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from briskmcp.store.base import StoreError
from briskmcp.store.tasks import TaskTable

logger = logging.getLogger("briskmcp.extensions")


# Both pauses come off the outage that a worker's tasks outlast.
_RENEWALS_PER_LEASE = 8
_RETRIES_PER_LEASE = 32
_ATTENDANCES_PER_LEASE = 4
_LEAVING_SECONDS = 2


class Keeper:
    """`held` gives the holders by task, on any thread. `on_lost` gets each lost one, on the loop that made this."""

    def __init__(
        self, table: TaskTable, held: Callable[[], Mapping[str, str]], on_lost: Callable[[str, str], None]
    ) -> None:
        self._table = table
        self._held = held
        self._on_lost = on_lost
        self._worker_loop = asyncio.get_running_loop()
        self._selector = selectors.DefaultSelector()
        self._loop = asyncio.SelectorEventLoop(self._selector)
        self._stop = asyncio.Event()
        self._tried: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._tried.set_running_or_notify_cancel()  # so that one waiter's cancellation is not everybody's
        self._thread = threading.Thread(
            target=contextvars.Context().run, args=(self._serve,), name="briskmcp-leases", daemon=True
        )
        self._thread.start()

    async def ready(self) -> None:
        """Wait for the first try to attend, which comes easier before the tasks take the CPU."""
        if not self._tried.done():
            await asyncio.wrap_future(self._tried)

    def _serve(self) -> None:
        _selectors.add(self._selector)
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._keep())
        finally:
            _selectors.discard(self._selector)
            self._table.leave()

    async def _keep(self) -> None:
        renewing = asyncio.create_task(self._renew_for_ever())
        attending = asyncio.create_task(self._attend_for_ever())
        # A loop that was closed with no clean-up has left its tasks for good.
        while not self._stop.is_set() and not self._worker_loop.is_closed():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), self._table.lease)
        renewing.cancel()
        attending.cancel()

    async def _attend_for_ever(self) -> None:
        while True:
            try:
                with suppress(StoreError):
                    await self._table.attend()
            finally:
                if not self._tried.done():
                    self._tried.set_result(None)
            await asyncio.sleep(self._table.lease / _ATTENDANCES_PER_LEASE)

    async def _renew_for_ever(self) -> None:
        has_failed = False
        while True:
            await asyncio.sleep(self._table.lease / (_RETRIES_PER_LEASE if has_failed else _RENEWALS_PER_LEASE))
            has_failed = False
            try:
                if held := self._held():
                    for task_id in await self._table.renew(held):
                        self._worker_loop.call_soon_threadsafe(self._on_lost, task_id, held[task_id])
            except StoreError:
                has_failed = True  # it has logged the cause
            except Exception:
                logger.exception("The leases of tasks could not be renewed")

    async def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        await asyncio.to_thread(self._thread.join, _LEAVING_SECONDS)


_selectors: set[selectors.BaseSelector] = set()


def _drop_connections() -> None:
    """A child that a tool forks must not keep the connection open that says its parent is alive."""
    while _selectors:
        nothing = os.open(os.devnull, os.O_RDWR)
        for key in list((_selectors.pop().get_map() or {}).values()):
            os.dup2(nothing, key.fd, inheritable=False)  # not closed, since a socket object still has the number
        os.close(nothing)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_connections)
