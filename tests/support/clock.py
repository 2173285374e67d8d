"""Time that passes when a test says so."""

import asyncio
import time

from tests.support.processes import eventually


class FakeClock:
    """Sets this process's clocks ahead, and with them the event loop's timers. Between skips they run as usual."""

    def __init__(self, monkeypatch):
        self._ahead = 0
        wall, monotonic = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: wall() + self._ahead)
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + self._ahead)

    async def skip(self, seconds):
        self._ahead += seconds
        await asyncio.sleep(0.001)  # the timers that are due go first

    async def until(self, condition, step):
        """Skip `step` seconds at a time until `condition()` (plain or async) is true, and return its value."""
        for _ in range(1000):
            value = condition()
            if value := (await value if asyncio.iscoroutine(value) else value):
                return value
            await self.skip(step)
        raise AssertionError(f"the condition did not come true in {1000 * step} s")


class RealClock:
    """The same for time that another process keeps, such as Redis."""

    async def skip(self, seconds):
        await asyncio.sleep(seconds)

    async def until(self, condition, step):
        return await eventually(condition)
