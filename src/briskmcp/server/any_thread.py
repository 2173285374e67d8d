"""The way back from a plain `def` function's thread to the event loop, for the methods of its Context."""

import asyncio
import concurrent.futures
import functools
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from typing import Any, TypeVar, cast

from briskmcp.runtime.threads import running_loop

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


def from_any_thread(method: F, *, frees_thread: bool = False) -> F:
    """Makes a Context method block when no event loop runs in the calling thread: there, leave out the `await`."""

    @functools.wraps(method)
    def call(context: Any, *args: Any, **kwargs: Any) -> Any:
        here = running_loop()
        if here is context._loop:
            return method(context, *args, **kwargs)
        if context.cancelled:
            raise asyncio.CancelledError

        async def on_loop() -> Any:
            with context._worker.threads.spare(context._run.exchange.account) if frees_thread else nullcontext():
                return await method(context, *args, **kwargs)

        future = asyncio.run_coroutine_threadsafe(on_loop(), context._loop)
        if here is not None:
            return _wait(future)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            # That one is an Exception, which a function's own `except Exception` would swallow.
            raise asyncio.CancelledError from None

    return cast(F, call)


def waits_from_any_thread(method: F) -> F:
    """The same for a method that waits for a user or for another thread, which must not use up the pool."""
    return from_any_thread(method, frees_thread=True)


async def _wait(future: concurrent.futures.Future[Any]) -> Any:
    return await asyncio.wrap_future(future)
