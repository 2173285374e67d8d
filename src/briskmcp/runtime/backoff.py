"""Pauses between attempts."""

import asyncio
import random
import time

_STABLE_SECONDS = 10


class Backoff:
    """Each pause is about twice the last, from `shortest` to `longest` seconds, until an attempt has worked a while."""

    def __init__(self, longest: float = 5, *, shortest: float = 0.25) -> None:
        self.failures = 0
        self._shortest = shortest
        self._longest = longest
        self._began = time.monotonic()

    def next_pause(self, worked: bool = True) -> float:
        """An attempt has ended. `worked` is false when it spent its time waiting in vain."""
        now = time.monotonic()
        self.failures = 1 if worked and now - self._began > _STABLE_SECONDS else self.failures + 1
        pause = min(self._shortest * 2.0 ** min(self.failures - 1, 16), self._longest) * random.uniform(0.5, 1)
        self._began = now + pause
        return pause

    async def pause(self, worked: bool = True) -> None:
        """Sleep for the next pause."""
        await asyncio.sleep(self.next_pause(worked))
