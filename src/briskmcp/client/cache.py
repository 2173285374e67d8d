"""Results kept for as long as `ttlMs` allows, and for whom `cacheScope` allows."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from briskmcp.protocol import meta, methods
from briskmcp.protocol.codec import decode, encode
from briskmcp.protocol.errors import RemoteError
from briskmcp.protocol.handler import JSON, CacheMode, Exchange, Handler, Request, Result
from briskmcp.protocol.limits import MiB
from briskmcp.runtime.rounds import digest, is_retry

_MAX_TTL_SECONDS = 24 * 3600
# These change with every request, and never change its result.
_INCIDENTAL_META = frozenset([meta.PROGRESS_TOKEN, meta.CLIENT_INFO, meta.LOG_LEVEL, "traceparent", "tracestate"])


@dataclass(frozen=True, kw_only=True)
class CacheConfig:
    """Bounds on the results that a client keeps. The least recently used go first.

    Attributes:
        max_entries: Each page of a list is one.
        max_bytes: Of all entries together, as JSON.
    """

    max_entries: int = 1024
    max_bytes: int = 64 * MiB


class _Key(NamedTuple):
    request: str  # a digest
    identity: str | None  # None for a result that is the same for everybody


class _Entry(NamedTuple):
    data: bytes
    expires: float
    changed_by: str
    uri: object


class ResultCache:
    """Middleware. `identity` says whom private results belong to; where it gives None, they are not kept."""

    def __init__(self, config: CacheConfig, identity: Callable[[Exchange], str | None]) -> None:
        self._config = config
        self._identity = identity
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()
        self._size = 0
        self._changes = 0

    async def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        facts = methods.facts_of(request.method)
        if request.method == methods.LISTEN:
            return await call_next(request, exchange.redirect(lambda m, p: self._pass_notice(m, p, exchange)))
        if not facts.cacheable or is_retry(request.params) or (mode := exchange.cache_mode) == "bypass":
            return await call_next(request, exchange)
        identity, changes = self._identity(exchange), self._changes
        changed_by = facts.changed_by or request.method  # so that a dead cursor can drop a list with no notification
        if self._entries and (kept := self._look_up(request, identity, mode)) is not None:
            return kept
        try:
            result = await call_next(request, exchange)
        except RemoteError:
            if "cursor" in request.params:  # a kept page would hand out the same dead cursor again
                self.notice(changed_by, {})
            raise
        ttl, public = result.get("ttlMs"), result.get("cacheScope") == "public"
        fresh = isinstance(ttl, int | float) and ttl > 0 and result.get("resultType", "complete") == "complete"
        # A notice or a login that came during the request may have outdated its result.
        if (
            fresh
            and changes == self._changes
            and (public or (identity is not None and identity == self._identity(exchange)))
        ):
            expires = time.monotonic() + min(result["ttlMs"], _MAX_TTL_SECONDS * 1000) / 1000
            entry = _Entry(encode(result), expires, changed_by, request.params.get("uri"))
            self._keep(_Key(_digest_of(request), None if public else identity), entry)
        return result

    def _look_up(self, request: Request, identity: str | None, mode: CacheMode) -> Result | None:
        """A kept result that may be used. Those that may not are dropped."""
        name = _digest_of(request)
        for key in (_Key(name, None), _Key(name, identity)):
            entry = self._entries.get(key)
            if entry is not None and mode == "use" and (seconds_left := entry.expires - time.monotonic()) > 0:
                self._entries.move_to_end(key)
                # Whoever caches this in turn must not start the clock again.
                return {**decode(entry.data), "ttlMs": int(seconds_left * 1000)}
            self._drop(key)
        return None

    async def _pass_notice(self, method: str, params: JSON, exchange: Exchange) -> None:
        self.notice(method, params)
        await exchange.notify(method, params)

    def notice(self, method: str, params: JSON) -> None:
        """Drop what a notification outdates. A new subscription outdates all that it might have heard of."""
        if method in (methods.PROGRESS, methods.LOG_MESSAGE):
            return
        self._changes += 1
        for key, entry in list(self._entries.items()):
            if method == methods.ACKNOWLEDGED or (method == entry.changed_by and entry.uri == params.get("uri")):
                self._drop(key)

    def _keep(self, key: _Key, entry: _Entry) -> None:
        self._drop(key)
        if len(entry.data) <= self._config.max_bytes:
            self._entries[key] = entry
            self._size += len(entry.data)
        while len(self._entries) > self._config.max_entries or self._size > self._config.max_bytes:
            self._drop(next(iter(self._entries)))

    def _drop(self, key: _Key) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            self._size -= len(entry.data)


def _digest_of(request: Request) -> str:
    return digest(
        [request.method, request.params, {k: v for k, v in request.meta.items() if k not in _INCIDENTAL_META}]
    )
