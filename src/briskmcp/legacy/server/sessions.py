"""Streamable HTTP sessions, on any number of replicas.

A replica's table is only a cache, rebuilt from the id and from a record in the store. There is a record once the
client has changed a setting, opened a stream, or stayed for long. News of a change is published, so a plain call
checks only memory, and goes on when the store is away.

Ids cost nothing to make, so it is records that are capped: each caller may write so many KiB in each period of
Limits.session_timeout. A record that lives on is counted again in the next period.
"""

import asyncio
import os
import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from briskmcp.legacy.revisions import SESSION_NOT_FOUND
from briskmcp.legacy.server import session_id
from briskmcp.legacy.server.news import BULLETINS, Bulletin, Changed, News
from briskmcp.legacy.server.record import kib_of
from briskmcp.legacy.server.session import Greeting, SessionSettings
from briskmcp.legacy.server.shared_session import SharedSession
from briskmcp.protocol.budget import Budget, Claim
from briskmcp.protocol.errors import MCPError, unavailable
from briskmcp.protocol.handler import Exchange
from briskmcp.runtime.background import Background
from briskmcp.store import StoreError
from briskmcp.store.mail import Mail
from briskmcp.store.quota import Quota
from briskmcp.worker.worker import Worker

_LEAST_QUOTA = 100_000  # KiB; a low Limits.max_sessions limits sessions at one time, not sessions in a day
_LOOK_UP_SECONDS = 1
_STORE_RETRY_SECONDS = 10
# What a session takes besides its URIs, and what each character of its id may add once decoded.
_SESSION_BYTES = 2048
_BYTES_PER_CHARACTER = 8


def not_found() -> MCPError:
    message = "Session not found: it has ended or expired, or is somebody else's. Send a new initialize"
    return MCPError(SESSION_NOT_FOUND, message, http_status=404)


class Sessions:
    """One replica's table. An idle session gives way to anybody, since it can come back; a busy one is its caller's."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.timeout = worker.limits.session_timeout
        self.background = Background()
        self.mail = Mail(lambda: worker.store)
        self.epoch = 0  # grows whenever news may have been missed
        self._by_key: dict[str, SharedSession] = {}
        self._by_id: dict[tuple[str, str], SharedSession] = {}
        # The least recently used first, each with the claim through which a lack of memory removes it.
        self._idle: OrderedDict[SharedSession, Claim] = OrderedDict()
        self._busy = Budget(worker.limits.max_sessions, "sessions in use", "Limits.max_sessions")
        self._listening: str | None = None
        self._name = os.urandom(12).hex()
        self._retry_at = 0.0
        quota = max(_LEAST_QUOTA, worker.limits.max_sessions)
        complaint = f"One caller's sessions have used their {quota} KiB of the store (Limits.max_sessions)"
        self._quota = Quota(worker.store, quota, self.timeout, complaint)

    async def create(self, greeting: Greeting, caller: Exchange) -> str:
        name = session_id.issue(greeting, caller.owner, await self._time_of_issue())
        session = self._admit(name, caller)
        session.used_at = session.renewed_at = time.monotonic()
        if self._listening == self.worker.id:
            session.synced = self.epoch
        elif time.monotonic() > self._retry_at:
            session.loading = self.background.spawn(self._load(session))
        return name

    async def _time_of_issue(self) -> float:
        with suppress(TimeoutError, StoreError):
            async with asyncio.timeout(_LOOK_UP_SECONDS if time.monotonic() > self._retry_at else 0):
                return await self.worker.store.now()
        return time.time()  # the store has never been reached, and a session works without it

    def cached(self, name: str, caller: Exchange) -> SharedSession | None:
        """Like `find`, if memory alone shows that the session is good."""
        session = self._by_id.get((name, caller.owner))
        if session is None or session.synced != self.epoch or session.settings.ended:
            return None
        if time.monotonic() - session.used_at > self.timeout:
            return None
        self._enter(session)
        session.touch()
        return session

    async def find(self, name: str, caller: Exchange) -> SharedSession:
        """The session, which is busy until the `with` block on it ends."""
        session = self._by_id.get((name, caller.owner)) or self._admit(name, caller)
        self._enter(session)
        try:
            if not session.settings.ended and time.monotonic() > self._retry_at:
                await self._look_up(session)
            if session.settings.ended:
                raise not_found()
            self.worker.memory.require(session.account, 0)  # for the subscriptions that came with it
        except BaseException:
            self.leave(session)
            raise
        session.touch()
        return session

    async def _look_up(self, session: SharedSession) -> None:
        if session.loading is None or session.loading.done():
            session.loading = self.background.spawn(self._load(session))
        done, _ = await asyncio.wait([session.loading], timeout=_LOOK_UP_SECONDS)
        if not done:
            self._retry_at = time.monotonic() + _STORE_RETRY_SECONDS

    async def _load(self, session: SharedSession) -> None:
        try:
            await session.load()
        except StoreError:
            self._retry_at = time.monotonic() + _STORE_RETRY_SECONDS
        else:
            self._retry_at = 0

    def _enter(self, session: SharedSession) -> None:
        if not session.users:
            self._busy.take(session.account)
            self._idle.pop(session).release()
        session.users += 1

    def leave(self, session: SharedSession) -> None:
        session.users -= 1
        if not session.users:
            self._busy.give_back(session.account)
            self._set_idle(session)

    def _set_idle(self, session: SharedSession) -> None:
        claim = self._idle[session] = Claim(self.worker.memory, session.account)
        claim.yield_to_others(partial(self._forget, session))

    def _forget(self, session: SharedSession) -> None:
        self._idle.pop(session).release()
        del self._by_id[session.entry], self._by_key[session.key]
        session.release()

    def _admit(self, name: str, caller: Exchange) -> SharedSession:
        content = session_id.read(name, caller.owner)
        if content is None:
            raise not_found()
        self._make_room(caller.account)
        session = SharedSession(
            self, name, session_id.key_of(name, caller.owner), caller, content.issued, content.greeting
        )
        session.count_in(self.worker.memory, session.account, _SESSION_BYTES + _BYTES_PER_CHARACTER * len(name))
        self._by_id[session.entry] = self._by_key[session.key] = session
        self._set_idle(session)
        return session

    def _make_room(self, account: str) -> None:
        """Forget some of what has expired; when full, also the idle session that was used longest ago."""
        expired_before = time.monotonic() - self.timeout
        for _ in range(min(len(self._idle), 64)):
            oldest = next(iter(self._idle))
            if len(self._by_id) < self._busy.limit and oldest.used_at > expired_before:
                return
            self._forget(oldest)
        if len(self._by_id) >= self._busy.limit:
            self._busy.require(account, 1)

    async def count(self, settings: SessionSettings, owner: str, address: str) -> SessionSettings:
        """Take from the owner's quota what this record needs and has not yet had."""
        period, size = int(await self.worker.store.now() // self.timeout), kib_of(settings)
        counted = settings.counted if settings.period == period else 0
        if size > counted and not await self._quota.take(f"session-quota:{period}", owner, address, size - counted):
            raise unavailable(self._quota.complaint)
        return replace(settings, period=period, counted=max(counted, size))

    async def listen(self) -> None:
        # The store drops its subscribers when the service stops, and each start has a new worker id.
        if self._listening != (worker_id := self.worker.id):
            await BULLETINS.subscribe(self.worker.store, self._receive)
            if self._listening != worker_id:
                self._listening = worker_id
                self.epoch += 1

    async def publish(self, key: str, news: News) -> None:
        await BULLETINS.publish(self.worker.store, Bulletin(self._name, key, news))

    def _receive(self, bulletin: Bulletin | None) -> None:
        if bulletin is None:
            self.epoch += 1
            for session in self._by_key.values():
                if session.events:
                    session.hear(Changed())
        elif bulletin.sender != self._name and bulletin.key in self._by_key:
            self._by_key[bulletin.key].hear(bulletin.news)
