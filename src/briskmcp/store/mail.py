"""JSON of any size from one worker to another, with a receipt.

Redis drops a subscriber that is a few megabytes behind, and with it all of that process's channels. So a channel
carries only a small Parcel, and large content waits under a key. Its sender waits too, and removes it afterwards: what
is sent one after another arrives in order, and the store holds nothing that a request is not counting.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

from briskmcp.protocol.budget import Claim
from briskmcp.protocol.codec import decode
from briskmcp.protocol.errors import unavailable
from briskmcp.protocol.weight import weigh
from briskmcp.runtime.background import Background
from briskmcp.store.base import Store, StoreError
from briskmcp.store.channel import Channel

# The most bytes that travel on a channel.
SMALL = 16 * 1024
# The same, to a worker of release 0.1.0, which collects no parcels.
MOST_WITHOUT_PARCELS = 2**20
_FORMAT = 1
_SPARE_SECONDS = 60
# A receipt is the parcel's key. The sender's name follows the channel's.
_RECEIPTS = Channel(f"mail:{_FORMAT}:", bytes.decode, str.encode)


class Parcel(msgspec.Struct):
    """What a sender publishes, inside a message of its own protocol. A later format may have other members."""

    format: int
    receipts: str = ""  # the sender's channel
    key: str = ""
    weight: int = 0
    enclosed: list[Any] = []  # the content, if it is small


class Mail:
    """One worker's end, for sending and collecting."""

    def __init__(self, store: Callable[[], Store]) -> None:
        self._store = store
        self._name = os.urandom(8).hex()
        self._awaited: dict[str, asyncio.Event] = {}
        self._background = Background()

    async def send(self, data: bytes, announce: Callable[[Parcel], Awaitable[None]], seconds: float) -> bool:
        """Have `announce` publish a parcel of the JSON `data`, and tell whether it was collected within `seconds`."""
        store, is_small = self._store(), len(data) <= SMALL
        receipts = _RECEIPTS.to(f"{self._name}:{os.getpid()}")  # workers may be forks of one process
        key = f"mail:{_FORMAT}:{os.urandom(12).hex()}"
        await receipts.subscribe(store, self._hear)
        collected = self._awaited[key] = asyncio.Event()
        try:
            if not is_small:
                await store.set(key, data, seconds + _SPARE_SECONDS)
            enclosed = [msgspec.Raw(data)] if is_small else []
            await announce(Parcel(_FORMAT, receipts.name, key, weigh(data)[0], enclosed))
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await collected.wait()
            return collected.is_set()
        finally:
            del self._awaited[key]
            if not is_small:
                self._background.spawn(store.delete(key))

    def _hear(self, key: str | None) -> None:
        if key is not None and key in self._awaited:
            self._awaited[key].set()

    @asynccontextmanager
    async def collect(self, parcel: Parcel, claim: Claim) -> AsyncIterator[Any]:
        """The content of a parcel, which `claim` counts. Its sender waits until the block ends.

        Raises:
            MCPError: There is no room for it, or it is no longer there.
        """
        if parcel.format != _FORMAT:
            raise unavailable("Another replica passed the message on in a format that this one does not read")
        try:
            claim.add(parcel.weight)
            yield parcel.enclosed[0] if parcel.enclosed else await self._fetch(parcel.key)
        finally:
            with suppress(StoreError):  # the sender goes on after its time
                await _RECEIPTS.named(parcel.receipts).publish(self._store(), parcel.key)

    async def _fetch(self, key: str) -> Any:
        data = await self._store().get(key)
        if data is None:
            raise unavailable("The message was no longer in the store when its replica came for it")
        return decode(data)
