"""Work that one worker at a time may do, among all replicas."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from briskmcp.protocol.errors import unavailable
from briskmcp.runtime.backoff import Backoff
from briskmcp.store.base import Store, StoreError

# A worker that dies with a lock holds up the others for this long.
_LEASE_SECONDS = 10
_LONGEST_WAIT_SECONDS = 25


@asynccontextmanager
async def locked(store: Store, key: str) -> AsyncIterator[None]:
    """A stalled holder can lose it, so write with `swap`. Raises MCPError if it stays taken."""
    mark, backoff, clock = os.urandom(12), Backoff(0.25, shortest=0.02), asyncio.get_running_loop().time
    deadline = clock() + _LONGEST_WAIT_SECONDS
    while not await store.swap(key, None, mark, _LEASE_SECONDS):
        if clock() > deadline:
            raise unavailable("Another request is still at the same work; send this one again")
        await backoff.pause(worked=False)

    async def renew() -> None:
        while True:
            await asyncio.sleep(_LEASE_SECONDS / 4)
            with suppress(StoreError):
                await store.swap(key, mark, mark, _LEASE_SECONDS)

    renewing = asyncio.create_task(renew())
    try:
        yield
    finally:
        renewing.cancel()
        with suppress(StoreError):  # it expires
            await store.swap(key, mark, None)
