"""A teardown that has begun gets some seconds to finish, also when its call is cancelled meanwhile.

It cannot be shielded in another task, since it may hold cancel scopes. So whoever cancels a call does it from here.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from briskmcp.runtime.round_end import CLEAN_UP_SECONDS

# With the cancellation that has been put off, if there is one.
_tearing_down: dict[asyncio.Future[Any], asyncio.TimerHandle | None] = {}


@contextmanager
def tearing_down(task: asyncio.Task[Any]) -> Iterator[None]:
    if task in _tearing_down:
        yield
        return
    _tearing_down[task] = None
    try:
        yield
    finally:
        if (put_off := _tearing_down.pop(task)) is not None:
            put_off.cancel()
            task.cancel()


def cancel_after_teardown(task: asyncio.Future[Any]) -> None:
    if task not in _tearing_down:
        task.cancel()
    elif _tearing_down[task] is None:
        _tearing_down[task] = task.get_loop().call_later(CLEAN_UP_SECONDS, task.cancel)
