"""Steps with the same name and the same JSON arguments. Only their order tells them apart, so it must be fixed."""

import asyncio
import itertools
import threading
from typing import Any, NamedTuple

from briskmcp.runtime.threads import running_loop

_clock = itertools.count()


class Origin(NamedTuple):
    """The task or thread that called `ctx.step`, and when. The step itself may run in another, as under `wait_for`."""

    caller: object
    moment: int

    @classmethod
    def here(cls) -> "Origin":
        return cls(asyncio.current_task() if running_loop() else threading.current_thread(), next(_clock))


class AlikeSteps:
    def __init__(self, function: Any, opaque: list[Any], first: Origin) -> None:
        self._function, self._opaque, self._caller = function, opaque, first.caller
        self._differ = self._unordered = False
        self._running = self._last_ended = 0

    def admit(self, function: Any, opaque: list[Any], origin: Origin) -> bool:
        """Count one more as running, and tell whether every run will give each of them its own result."""
        # A bound method is a new object each time, so the functions are compared by equality.
        self._differ |= function != self._function or [*map(id, opaque)] != [*map(id, self._opaque)]
        self._unordered |= origin.caller is not self._caller or self._running > 0 or origin.moment < self._last_ended
        self._running += 1
        return not (self._differ and self._unordered)

    def end_one(self) -> None:
        self._running -= 1
        self._last_ended = next(_clock)
