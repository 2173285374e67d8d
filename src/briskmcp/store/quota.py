"""How much one caller may add to the store in a period.

Anonymous callers share a quota, since nothing reliable tells them apart. So that one of them cannot shut the others
out, each network has a small allowance for when the quota is gone. The allowances add up to at most a second quota.
"""

import asyncio
import logging
from dataclasses import dataclass, field

from briskmcp.protocol.handler import network_of
from briskmcp.runtime.rounds import digest
from briskmcp.store.base import Store, StoreError

logger = logging.getLogger("briskmcp.store")


_ALLOWANCES = 100


@dataclass(slots=True)
class _Sum:
    """What one payer takes in one turn of the loop. The first to come sends it for all."""

    amount: int
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    before: int | None = None  # the count without it
    error: StoreError | None = None


class Quota:
    """`limit` is in the unit of what is taken. A caller's period begins with its first use, and lasts `seconds`."""

    def __init__(self, store: Store, limit: int, seconds: float, complaint: str) -> None:
        self.complaint = complaint
        self._store = store
        self._limit = limit
        self._seconds = seconds
        self._unsent: dict[tuple[str, ...], _Sum] = {}

    async def take(self, account: str, owner: str, address: str, amount: int) -> bool:
        """Count `amount`, and tell whether it fits."""

        async def add(*payer: str) -> int:
            return await self._add(account, payer, amount)

        if (used := await add("owner", owner)) <= self._limit:
            return True
        if used - amount <= self._limit:
            logger.warning("%s", self.complaint)
        if owner or not address or await add("network", network_of(address)) > self._limit // _ALLOWANCES:
            return False
        return await add("allowances") <= self._limit

    async def _add(self, account: str, payer: tuple[str, ...], amount: int) -> int:
        """The count with `amount`. Those that come together share a round trip, and count in their order."""
        name = account, *payer
        while (shared := self._unsent.get(name)) is not None:
            place = shared.amount = shared.amount + amount
            await shared.ended.wait()
            if shared.error is not None:
                raise shared.error
            if shared.before is not None:  # else its sender was cancelled
                return shared.before + place
        shared = self._unsent[name] = _Sum(amount)
        try:
            try:
                await asyncio.sleep(0)
            finally:
                del self._unsent[name]
            count = await self._store.increment(f"{account}:{digest(payer)[:32]}", self._seconds, shared.amount)
            shared.before = count - shared.amount
            return shared.before + amount
        except StoreError as error:
            shared.error = error
            raise
        finally:
            shared.ended.set()
