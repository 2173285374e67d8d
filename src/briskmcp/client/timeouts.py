"""An idle timeout that notifications reset, and an absolute one. Giving up cancels the request on the wire."""

import asyncio
import math

from briskmcp.protocol.errors import ConnectionClosedError, RequestTimeoutError
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.methods import LISTEN, name_of

# Why a request was ended. The first two are the names of the settings.
_IDLE, _TOTAL, _CLOSED = "read_timeout_seconds", "total_timeout_seconds", "closed"


class _Watch:
    """The clock of one request. As a context manager, it is that request's TimeoutPause."""

    __slots__ = ("ended_by", "heard_at", "idle", "loop", "outer", "pauses", "task", "timer", "until")

    def __init__(self, outer: Exchange, idle: float, total: float) -> None:
        self.outer = outer
        self.task = asyncio.current_task()
        self.loop = asyncio.get_running_loop()
        self.heard_at = self.loop.time()
        self.pauses = 0
        self.idle = idle
        self.until = self.heard_at + total
        self.ended_by = ""
        self.timer = self.loop.call_later(min(idle, total, 3600), self.check)

    async def notify(self, method: str, params: JSON) -> None:
        # Time in the user's callback is not the server's silence.
        with self:
            await self.outer.notify(method, params)

    def __enter__(self) -> None:
        self.pauses += 1

    def __exit__(self, *exc_info: object) -> None:
        self.pauses -= 1
        self.heard_at = self.loop.time()

    def check(self) -> None:
        now = self.loop.time()
        left = min((now if self.pauses else self.heard_at) + self.idle, self.until) - now
        if left > 0.001:
            self.timer = self.loop.call_later(min(left, 3600), self.check)
        else:
            self.end(_TOTAL if self.until - now <= 0.001 else _IDLE)

    def end(self, why: str) -> None:
        if self.task is not None and not self.ended_by:
            self.ended_by = why
            self.task.cancel()


class _ListenWatch(_Watch):
    __slots__ = ()

    async def notify(self, method: str, params: JSON) -> None:
        # Only the acknowledgement is waited for; after it, silence is normal.
        self.timer.cancel()
        await self.outer.notify(method, params)


class Timeouts:
    """Middleware. An exchange with a `read_timeout` overrides the idle timeout for its request."""

    def __init__(self, idle: float | None, total: float | None, address: str) -> None:
        self._idle = math.inf if idle is None else idle
        self._total = math.inf if total is None else total
        self.address = address
        self._watches: set[_Watch] = set()

    def end_all(self) -> None:
        """The client is closing: every request in flight fails."""
        for watch in self._watches:
            watch.end(_CLOSED)

    async def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        own = exchange.read_timeout
        idle, total = (self._idle, self._total) if own is None else (own, max(own, self._total))
        watch = (_ListenWatch if request.method == LISTEN else _Watch)(exchange, idle, total)
        self._watches.add(watch)
        watched = exchange.redirect(watch.notify)
        watched.pause_timeout = watch
        try:
            return await call_next(request, watched)
        except asyncio.CancelledError:
            if not watch.ended_by or watch.task is None or watch.task.uncancel():
                raise
            if watch.ended_by == _CLOSED:
                raise ConnectionClosedError("the client was closed", address=self.address) from None
            what = f"{request.method} {name_of(request.method, request.params) or ''}".strip()
            seconds = total if watch.ended_by == _TOTAL else idle
            message = f"{what} timed out after {seconds:g} s ({watch.ended_by})"
            raise RequestTimeoutError(message, address=self.address) from None
        finally:
            self._watches.discard(watch)
            watch.timer.cancel()
