"""One event loop's connections to Redis. A connection works only on the loop, and in the process, that opened it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from briskmcp.runtime.background import Background

if TYPE_CHECKING:
    from briskmcp.store.redis.subscription import RedisSubscription

_TIMEOUT_SECONDS = 5
_TURNS = 50
_CONNECTIONS = 64


class Patience:
    """A timeout that a busy or stopped process does not use up: it takes its seconds and many turns of the loop."""

    async def __aenter__(self) -> None:
        self._timeout = await asyncio.timeout(None).__aenter__()
        self._wait(_TURNS)

    def _wait(self, turns: int) -> None:
        if turns:
            self._timer = asyncio.get_running_loop().call_later(_TIMEOUT_SECONDS / _TURNS, self._wait, turns - 1)
        else:
            self._timeout.reschedule(0)

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._timer.cancel()
        try:
            await self._timeout.__aexit__(kind, error, None)
        except TimeoutError:
            raise TimeoutError(f"no answer within {_TIMEOUT_SECONDS} s") from None


def new_client(url: str) -> Redis:
    """It sends nothing twice, and leaves timeouts to `Patience`."""
    pool = BlockingConnectionPool.from_url(
        url,
        max_connections=_CONNECTIONS,
        timeout=None,
        socket_timeout=None,
        socket_connect_timeout=None,
        socket_keepalive=True,
        retry=Retry(NoBackoff(), 0),
    )
    return Redis.from_pool(pool)


class RedisLink:
    def __init__(self, url: str) -> None:
        self.client = new_client(url)
        self.background = Background()
        self.subscriptions: dict[str, RedisSubscription] = {}
        self._url = url
        self._retired: Redis | None = None
        self._life = self._live()

    async def open(self) -> None:
        await anext(self._life)

    async def close(self) -> None:
        await self._life.aclose()

    async def _live(self) -> AsyncGenerator[None, None]:
        # A generator, since a loop that ends closes those: nothing is left open by a program that never calls `close`.
        try:
            yield
        finally:
            await self.background.close()
            await _close(self._retired)
            await _close(self.client)

    async def start_over(self, stale: Redis) -> None:
        """Look the address up again for every command from now on. Those under way keep their connections."""
        if stale is self.client:
            earlier, self._retired, self.client = self._retired, stale, new_client(self._url)
            await _close(earlier)


async def _close(client: Redis | None) -> None:
    if client is not None:
        with suppress(RedisError, OSError):
            async with Patience():
                await client.aclose()
