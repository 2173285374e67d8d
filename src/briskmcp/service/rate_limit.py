"""A rate limit that holds across replicas."""

import math
from collections import Counter
from collections.abc import Callable, Collection

from briskmcp.protocol.errors import RATE_LIMITED, MCPError
from briskmcp.protocol.handler import Exchange, Handler, Request, Result
from briskmcp.runtime.rounds import digest
from briskmcp.worker.worker import Worker, get_worker

# How many have been made with each set of settings. Replicas run one program, so theirs get the same numbers.
_made: Counter[str] = Counter()


class RateLimit:
    """A middleware that refuses a caller's requests past a rate, counted over all replicas in the store.

    Args:
        limit: How many requests each window lets through.
        per: The window, in seconds.
        methods: The methods that count.
        key: Gives whom a request counts against, or None for one that does not count. The default is its principal.
        name: Names its counters in the store, which limits with one name share. By default each limit has its own.
    """

    def __init__(
        self,
        limit: int,
        per: float = 60,
        *,
        methods: Collection[str] = ("tools/call", "prompts/get", "resources/read", "completion/complete"),
        key: Callable[[Request, Exchange], str | None] = lambda request, exchange: exchange.owner,
        name: str | None = None,
    ) -> None:
        if limit < 1 or per <= 0:
            raise ValueError("A rate limit needs a limit of 1 or more, and a window longer than 0 seconds")
        self._limit = limit
        self._per = per
        self._methods = frozenset([methods] if isinstance(methods, str) else methods)
        self._key = key
        self._name = name
        settings = digest([limit, per, sorted(self._methods)])[:16]
        _made[settings] += 1
        self._name_when_wrapped = f"{settings}-{_made[settings]}"

    async def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        """Count the request, and pass it on unless its window is used up."""
        if request.method in self._methods and (caller := self._key(request, exchange)) is not None:
            worker = get_worker()
            await count_request(worker, f"rate:{self._name_in(worker)}:{digest(caller)[:32]}", self._limit, self._per)
        return await call_next(request, exchange)

    def _name_in(self, worker: Worker) -> str:
        if self._name is not None:
            return f"named-{self._name}"
        return str(worker.layers.index(self)) if self in worker.layers else self._name_when_wrapped


async def count_request(worker: Worker, key: str, limit: int, per: float) -> None:
    """Count one request under `key`, and raise the 429 error when its window is used up."""
    window, elapsed = divmod(await worker.store.now(), per)
    if await worker.store.increment(f"{key}:{int(window)}", per + 1) > limit:
        wait = math.ceil(per - elapsed)
        message = f"The rate limit of {limit} requests in {per:g} s is reached: try again in {wait} s"
        raise MCPError(RATE_LIMITED, message, {"retryAfter": wait}, http_headers={"retry-after": str(wait)})
