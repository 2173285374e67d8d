"""State between calls, behind handles that are unguessable and open only for their owner."""

import asyncio
import hashlib
import secrets
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import MCPError, ToolError, clip, interrupted
from briskmcp.protocol.handler import Exchange
from briskmcp.runtime.backoff import Backoff
from briskmcp.server.values.errors import UnwritableError
from briskmcp.server.values.stored_values import dump_value, load_value
from briskmcp.store.base import StoreError, read_counted

if TYPE_CHECKING:
    from briskmcp.store import Store

_UPDATE_ATTEMPTS = 200


class Handles:
    def __init__(self, store: "Store", caller: Exchange) -> None:
        self._store = store
        self._caller = caller

    def _key(self, handle: str) -> str:
        # Another caller computes another key, and reading the store reveals no handle.
        return "handle:" + hashlib.sha256(encode([self._caller.owner, handle])).hexdigest()

    async def _stored(self, handle: str) -> bytes:
        try:
            data = await read_counted(partial(self._store.get_within, self._key(handle)), self._caller.claim)
        except StoreError:
            raise
        except MCPError as error:
            # Not a 503, which invites sending the request again: the function has run up to here.
            raise interrupted(f"there is no room for the value of a handle. {error.message}") from None
        if data is None:
            raise ToolError(f"The handle {clip(handle)} is unknown or has expired: create a new one")
        return data

    async def create(self, value: Any, ttl: float, prefix: str) -> str:
        handle = f"{prefix}_{secrets.token_hex(16)}"
        await self._store.set(self._key(handle), encode(dump_value(value)), ttl)
        return handle

    async def read(self, handle: str, kind: Any) -> Any:
        return _load(handle, await self._stored(handle), kind)

    async def update(self, handle: str, kind: Any, change: Callable[[Any], Any], ttl: float | None) -> Any:
        backoff = Backoff(0.1, shortest=0.001)
        for _ in range(_UPDATE_ATTEMPTS):
            old = await self._stored(handle)
            value = _load(handle, old, kind, to_change=True)
            changed = change(value)
            if asyncio.iscoroutine(changed):
                changed.close()
                raise TypeError("update_handle takes a plain function: it may run more than once, so it must not wait")
            # `lambda items: items.pop(key)` returns a part of the value, which must not replace the whole.
            if changed is not None and changed is not value:
                if value != _load(handle, old, kind) or not isinstance(changed, type(value)):
                    raise TypeError("The change must either alter the value and return None, or return the new value")
                value = changed
            if await self._store.swap(self._key(handle), old, encode(dump_value(value, kind)), ttl):
                return value
            await backoff.pause()
        raise ToolError(f"Too many calls are changing the handle {clip(handle)} at once: try again")

    async def expire(self, handle: str) -> None:
        await self._store.delete(self._key(handle))


def _load(handle: str, data: bytes, kind: Any, *, to_change: bool = False) -> Any:
    try:
        return load_value(data, kind, to_change=to_change)
    except UnwritableError as error:
        raise ToolError(f"The handle {clip(handle)} is for something else: {error}") from None
    except ValueError:
        raise ToolError(f"The handle {clip(handle)} is for something else") from None
