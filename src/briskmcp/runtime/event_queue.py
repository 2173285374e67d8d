"""Events on their way to a reader who may be slow."""

import asyncio
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from briskmcp.protocol.budget import UNCOUNTED, Claim
from briskmcp.protocol.codec import weight_of
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import JSON, Notify

T = TypeVar("T")


class EventQueue(Generic[T]):
    """For one reader. It holds one event for each topic, the latest, so repeats cost a slow reader nothing.

    Events are counted against the memory of `reader`, and `most` of them may wait. Close it when the reader goes.
    """

    __slots__ = ("_events", "_most", "_reader", "_woken", "ended")

    def __init__(self, reader: Claim = UNCOUNTED, most: float = 10_000) -> None:
        self.ended = False
        self._reader = reader
        self._most = most
        self._events: dict[Hashable, tuple[T, Claim]] = {}
        self._woken: asyncio.Future[None] | None = None

    def __bool__(self) -> bool:
        return bool(self._events)

    def put(self, topic: Hashable, event: T, weight: int = 0) -> bool:
        """Whether there was room for it. It takes the place of a waiting event of the same topic."""
        earlier = self._events.get(topic)
        if earlier is None and len(self._events) >= self._most:
            return False
        claim = self._reader.another() if weight else UNCOUNTED
        try:
            claim.add(weight)
        except MCPError:
            return False
        if earlier is not None:
            earlier[1].release()
        self._events[topic] = event, claim
        self.wake()
        return True

    def take(self) -> Iterator[T]:
        """The events that wait now, oldest first. Each is counted until the reader turns to the next."""
        for topic in list(self._events):
            if topic in self._events:  # else it was closed meanwhile
                event, claim = self._events.pop(topic)
                with claim:
                    yield event

    def changed(self) -> asyncio.Future[None]:
        """Done at the next `put`, `end` or `wake`."""
        self._woken = asyncio.get_running_loop().create_future()
        return self._woken

    async def wait(self) -> bool:
        """Wait until there are events to take. False once it has ended and all have been taken."""
        while not (self._events or self.ended):
            await self.changed()
        return bool(self._events)

    def wake(self) -> None:
        """For a reader who awaits `changed`, and has something else to look at."""
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)

    def end(self) -> None:
        """The reader gets what waits, and then stops."""
        self.ended = True
        self.wake()

    def close(self) -> None:
        """Drop what waits."""
        self.end()
        while self._events:
            self._events.popitem()[1][1].release()


class NotificationQueue(EventQueue[tuple[str, JSON]]):
    """Of another server's notifications, which are weighed."""

    __slots__ = ()

    def add(self, topic: Hashable, method: str, params: JSON) -> bool:
        """Whether there was room for it."""
        return self.put(topic, (method, params), weight_of(params) if params else 0)

    async def send(self, notify: Notify) -> None:
        """Pass on those that wait now."""
        for method, params in self.take():
            await notify(method, params)
