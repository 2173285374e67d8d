"""Another server's notifications, on their way to a reader who may be slow."""

from collections.abc import Hashable

from briskmcp.protocol.budget import Claim
from briskmcp.protocol.codec import weight_of
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import JSON, Notify

_MAX_COUNT = 10_000


class Unsent:
    """At most one notification for each topic, counted against the reader's memory. Close it when the reader goes."""

    __slots__ = ("_claim", "_notifications")

    def __init__(self, reader: Claim) -> None:
        self._claim = reader
        self._notifications: dict[Hashable, tuple[str, JSON, Claim]] = {}

    def __bool__(self) -> bool:
        return bool(self._notifications)

    def add(self, topic: Hashable, method: str, params: JSON) -> bool:
        """Whether there was room for it."""
        if (earlier := self._notifications.get(topic)) is None and len(self._notifications) >= _MAX_COUNT:
            return False
        claim = self._claim.another()
        try:
            claim.add(weight_of(params) if params else 0)
        except MCPError:
            return False
        if earlier is not None:
            earlier[2].release()
        self._notifications[topic] = method, params, claim
        return True

    async def send(self, notify: Notify) -> None:
        """Those that wait now, in the order of their coming."""
        for topic in list(self._notifications):
            method, params, claim = self._notifications.pop(topic)
            with claim:
                await notify(method, params)

    def close(self) -> None:
        while self._notifications:
            self._notifications.popitem()[1][2].release()
