"""Listening to one channel of Redis. Each has a connection of its own, so that its trouble stays its own.

Redis drops a subscriber that is a few megabytes behind. So a large message is left under a key, and only the key is
published, on a second channel. While a subscriber of an older release is there, the message itself is published.
"""

import asyncio
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from redis.asyncio.client import PubSub
from redis.exceptions import RedisError

from briskmcp.runtime.backoff import Backoff
from briskmcp.store.base import StoreError, Subscriber
from briskmcp.store.redis.link import Patience, new_client

if TYPE_CHECKING:
    from briskmcp.store.redis.store import RedisStore

# Before a channel's name, with the version of this arrangement.
BY_KEY = "by-key-1:"

_PROBE_SECONDS = 5
_UNANSWERED_PROBES = 3
_LONGEST_PAUSE_SECONDS = 2


class RedisSubscription:
    def __init__(self, store: "RedisStore", name: str, deliver: Subscriber) -> None:
        self._store = store
        self._name = name
        self._deliver = deliver
        self._subscribed = False
        self._waiting: list[asyncio.Future[None]] = []

    async def ready(self) -> None:
        """Return once messages arrive, or raise why the next attempt failed."""
        if not self._subscribed:
            self._waiting.append(asyncio.get_running_loop().create_future())
            await self._waiting[-1]

    def _settle(self, error: StoreError | None) -> None:
        waiting, self._waiting = self._waiting, []
        for future in waiting:
            if future.done():
                continue
            if error is None:
                future.set_result(None)
            else:
                future.set_exception(error)

    async def listen(self) -> None:
        """Subscribers hear of a gap when the connection breaks, and again once it is back."""
        backoff = Backoff(_LONGEST_PAUSE_SECONDS)
        try:
            while True:
                try:
                    await self._connect_and_read()
                except (RedisError, OSError) as error:
                    self._settle(self._store.failure(error, f"listening to the channel {self._name!r}: "))
                except StoreError as error:
                    self._settle(error)
                if worked := self._subscribed:
                    self._subscribed = False
                    self._deliver(None)
                await backoff.pause(worked)
        finally:
            if self._waiting:
                self._settle(self._store.failure(ConnectionError("it was closed")))

    async def _connect_and_read(self) -> None:
        probe = f"probe:{os.urandom(8).hex()}"
        names = [self._store.channel_prefix + name for name in (self._name, BY_KEY + self._name, probe)]
        client = new_client(self._store.url.escaped)
        pubsub = client.pubsub()
        try:
            async with Patience():
                await pubsub.subscribe(*names)
                while await pubsub.get_message(timeout=_PROBE_SECONDS) is None:
                    pass
            self._subscribed = True
            self._deliver(None)
            self._settle(None)
            await self._read(pubsub, probe)
        finally:
            with suppress(RedisError, OSError):
                await pubsub.aclose()
                await client.aclose()

    async def _read(self, pubsub: PubSub, probe: str) -> None:
        """A ping would not do: after a switchover, the server that is no longer the primary still answers those."""
        unanswered, probed_at = 0, time.monotonic()
        while unanswered < _UNANSWERED_PROBES:
            message = await pubsub.get_message(timeout=_PROBE_SECONDS)
            unanswered = unanswered + 1 if message is None else 0
            if message is not None and message["type"] == "message":
                channel = message["channel"].decode().removeprefix(self._store.channel_prefix)
                if channel == self._name:
                    self._deliver(message["data"])
                elif channel != probe:
                    self._deliver(await self._store.get(message["data"].decode()))
            if message is None or time.monotonic() - probed_at > _PROBE_SECONDS:
                probed_at = time.monotonic()
                with suppress(StoreError):
                    if not await self._store.send(probe, b""):
                        raise ConnectionError("its connection no longer leads to the primary")
        raise TimeoutError("its connection has gone silent")
