"""How much one caller may add to the store in a period.

Anonymous callers share a quota, since nothing reliable tells them apart. So that one of them cannot shut the others
out, each network has a small allowance for when the quota is gone. The allowances add up to at most a second quota.
"""

from briskmcp.protocol.errors import logger
from briskmcp.protocol.handler import network_of
from briskmcp.runtime.rounds import digest
from briskmcp.store.base import Store

_ALLOWANCES = 100


class Quota:
    """`limit` is in the unit of what is taken. A caller's period begins with its first use, and lasts `seconds`."""

    def __init__(self, store: Store, limit: int, seconds: float, complaint: str) -> None:
        self.complaint = complaint
        self._store = store
        self._limit = limit
        self._seconds = seconds

    async def take(self, account: str, owner: str, address: str, amount: int) -> bool:
        """Count `amount`, and tell whether it fits."""

        async def add(*payer: str) -> int:
            return await self._store.increment(f"{account}:{digest(payer)[:32]}", self._seconds, amount)

        if (used := await add("owner", owner)) <= self._limit:
            return True
        if used - amount <= self._limit:
            logger.warning("%s", self.complaint)
        if owner or not address or await add("network", network_of(address)) > self._limit // _ALLOWANCES:
            return False
        return await add("allowances") <= self._limit
