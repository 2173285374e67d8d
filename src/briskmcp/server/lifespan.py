"""Start-up and shutdown, once per process, however many apps and clients share the server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from briskmcp.protocol.background import start_clean
from briskmcp.protocol.errors import logger

_CLEAN_UP_SECONDS = 20


class Lifespan:
    """Keeps a context open in a task of its own, since it is entered and left on behalf of different tasks."""

    def __init__(self, context: Callable[[], AbstractAsyncContextManager[None]]) -> None:
        self.running = False
        self.pinned = False  # somebody relies on it who will not release it, such as a mounted app
        self._context = context
        self.owners = 0
        self._guests = 0
        self._stop = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Start unless running. If nobody releases it, it ends with the event loop."""
        loop = asyncio.get_running_loop()
        if self._task is not None and self._task.get_loop() is loop and self._stop.is_set():
            await asyncio.wait([self._task])
        if self._task is None or self._task.done() or self._task.get_loop().is_closed():
            self.loop = loop
            self._stop = asyncio.Event()
            self._started: asyncio.Future[None] = loop.create_future()
            self._task = start_clean(self._run())
        elif self._task.get_loop() is not loop:
            raise RuntimeError("This server already runs on another event loop: reach it over its transport")
        await asyncio.shield(self._started)

    async def _run(self) -> None:
        try:
            async with self._context():
                self.running = True
                self._started.set_result(None)
                # A closing loop cancels this task; the user's clean-up should run as at any other stop.
                with suppress(asyncio.CancelledError):
                    await self._stop.wait()
                self.running = False
        except Exception as error:
            if self._started.done():
                logger.exception("The server's lifespan failed")
            else:
                self._started.set_exception(error)
        finally:
            self.running = self.pinned = False
            self._started.cancel()

    async def acquire(self) -> None:
        """Keep it running until `release`, which ends it unless a guest is still there."""
        self.owners += 1
        try:
            await self.start()
        except BaseException:
            self.owners -= 1
            raise

    async def release(self) -> None:
        self.owners -= 1
        if not self.owners and not self._guests:
            await self.stop()

    @asynccontextmanager
    async def visit(self) -> AsyncIterator[None]:
        """For an in-process client: the last one to leave ends it, unless anybody else relies on it."""
        self.pinned = self.pinned or (self.running and not self.owners and not self._guests)
        self._guests += 1
        try:
            await self.start()
            yield
        finally:
            self._guests -= 1
            if not (self._guests or self.owners or self.pinned):
                await self.stop()

    async def stop(self) -> None:
        if self._task is not None:
            self._stop.set()
            if not (await asyncio.wait([self._task], timeout=_CLEAN_UP_SECONDS))[0]:
                logger.error("The lifespan's clean-up took more than %d s, and is cancelled", _CLEAN_UP_SECONDS)
                self._task.cancel()
