"""Pauses between attempts."""

import random
import time

_SHORTEST_SECONDS = 0.25
_STABLE_SECONDS = 10


class Backoff:
    """Each pause is about twice the last, up to `longest` seconds, until an attempt has worked for a while."""

    def __init__(self, longest: float = 5) -> None:
        self.failures = 0
        self._longest = longest
        self._began = time.monotonic()

    def next_pause(self, worked: bool = True) -> float:
        """An attempt has ended. `worked` is false when it spent its time waiting in vain."""
        now = time.monotonic()
        self.failures = 1 if worked and now - self._began > _STABLE_SECONDS else self.failures + 1
        pause = min(_SHORTEST_SECONDS * 2.0 ** min(self.failures - 1, 16), self._longest) * random.uniform(0.5, 1)
        self._began = now + pause
        return pause
