"""A rate limit that holds across replicas."""

import math
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from briskmcp.protocol.errors import RATE_LIMITED, MCPError
from briskmcp.protocol.handler import Exchange, Handler, Request, Result
from briskmcp.runtime.rounds import digest

if TYPE_CHECKING:
    from briskmcp.service.service import Service


class RateLimit:
    """Middleware: at most `limit` requests in each window of `per` seconds, for each principal or each `key`."""

    def __init__(
        self,
        limit: int,
        per: float = 60,
        *,
        methods: Collection[str] = ("tools/call", "prompts/get", "resources/read", "completion/complete"),
        key: Callable[[Request, Exchange], str | None] = lambda request, exchange: exchange.owner,
    ) -> None:
        if limit < 1 or per <= 0:
            raise ValueError("A rate limit needs a limit of 1 or more, and a window longer than 0 seconds")
        self._limit = limit
        self._per = per
        self._methods = frozenset([methods] if isinstance(methods, str) else methods)
        self._key = key

    def attach(self, service: "Service") -> None:
        self._service = service
        # Two limits of one server must not count into the same key.
        self._name = f"rate:{service.middleware.index(self)}"

    async def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        if request.method in self._methods and (caller := self._key(request, exchange)) is not None:
            await count_request(self._service, f"{self._name}:{digest(caller)[:32]}", self._limit, self._per)
        return await call_next(request, exchange)


async def count_request(service: "Service", key: str, limit: int, per: float) -> None:
    """Count one request under `key`, and raise the 429 error when its window is used up."""
    window, elapsed = divmod(await service.store.now(), per)
    if await service.store.increment(f"{key}:{int(window)}", per + 1) > limit:
        wait = math.ceil(per - elapsed)
        message = f"The rate limit of {limit} requests in {per:g} s is reached: try again in {wait} s"
        raise MCPError(RATE_LIMITED, message, {"retryAfter": wait}, http_headers={"retry-after": str(wait)})
