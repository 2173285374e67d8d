"""The contract for tasks that every store engine meets.

A task is a state, which anyone may read, and notes. While it is unfinished it has a lease, and only the lease's holder
may write. A lease that ran out still counts until somebody claims it, so a slow worker loses nothing that nobody took.

A late lease alone does not show that its worker is dead, so a worker also attends: it leaves a sign that lasts as long
as its process, and needs no CPU. No clock decides alone either, since it may have jumped, or every worker may have been
stopped or shut out together. A lease is as old as the store says, but no older than the claimer has seen it grow.
"""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Literal, NamedTuple

from briskmcp.protocol.errors import MCPError

# Changes are announced on this channel, atomically with the change: one of these marks, then the task's id.
CHANNEL = "tasks"
BY_HOLDER, BY_CLIENT = "h", "c"

Notes = Mapping[str, bytes]
# What becomes of the lease after a write. Finishing drops the notes too.
Then = Literal["keep", "release", "finish"]

# The holder of a worker that attends, with the version of that arrangement. The first release's workers only renew.
HOLDER_MARK = "attends-1:"
_HOLDER = re.compile(HOLDER_MARK + r"([0-9a-f]{16})\.")
# After so many leases, even a worker that attends has stopped for good, or its machine has vanished.
_FROZEN_LEASES = 15
# A worker with no sign of life may be dead or only cut off. By default this is 13.6 s, which outlasts an outage of 12 s
# with the pauses between renewals around it, and still has a dead worker's tasks taken over within 15 s.
_SILENT_LEASES = 1.7
_CLAIMS_PER_LEASE = 4


class Late(NamedTuple):
    """A lease that is released, or at least half used. `is_alive` is None where the store cannot tell."""

    task_id: str
    holder: str
    age: float
    is_alive: bool | None


class _Watched(NamedTuple):
    """A late lease, as this worker last saw it. The times are its own, and monotonic."""

    late: Late
    seen_at: float
    seen_for: float  # the seconds in which it has been seen to stay late


def worker_of(holder: str) -> str | None:
    found = _HOLDER.match(holder)
    return found[1] if found else None


class TaskTable(ABC):
    """One worker's way to the tasks.

    `lease` and `ttl` are in seconds. An expired task does not exist. Every method may raise StoreError.
    """

    def __init__(self, lease: float) -> None:
        self.lease = lease
        self.worker = os.urandom(8).hex()
        self._watched: dict[str, _Watched] = {}

    def new_holder(self) -> str:
        return f"{HOLDER_MARK}{self.worker}.{os.urandom(4).hex()}"

    @abstractmethod
    async def attend(self) -> None:
        """Show that this worker is alive, until `leave` and the end of the running event loop. It may be repeated."""

    @abstractmethod
    def leave(self) -> None: ...

    @abstractmethod
    async def create(self, task_id: str, holder: str, state: bytes, notes: Notes, attempts: int, ttl: float) -> None:
        """Store a new task, leased to `holder`."""

    @abstractmethod
    async def read(self, task_id: str) -> bytes | None:
        """The state."""

    @abstractmethod
    async def read_within(self, task_id: str, most: int) -> bytes | int | None:
        """The state, or only its size if that is more than `most` bytes."""

    @abstractmethod
    async def noted(self, task_id: str, keys: Sequence[str]) -> set[str]:
        """Those of `keys` that have a note."""

    @abstractmethod
    async def notes(self, task_id: str, keys: Sequence[str] | None = None) -> dict[str, bytes]:
        """Those of `keys` that exist, or all."""

    @abstractmethod
    async def write(
        self, task_id: str, holder: str, state: bytes | None, notes: Notes, attempts: int, then: Then = "keep"
    ) -> bool:
        """False, with nothing written, unless `holder` has the lease. A note that exists is never replaced."""

    @abstractmethod
    async def answer(self, task_id: str, notes: Notes) -> None:
        """Add the client's notes to an unfinished task."""

    @abstractmethod
    async def cancel(self, task_id: str, state: bytes) -> None:
        """Finish an unfinished task, whoever holds it."""

    @abstractmethod
    async def renew(self, holders: Mapping[str, str]) -> list[str]:
        """Extend leases, given as holders by task. Returns the tasks whose lease is no longer that holder's."""

    @abstractmethod
    async def _late(self, among: Collection[str] | None) -> list[Late]:
        """Oldest task first."""

    @abstractmethod
    async def _take(self, holder: str, orphans: Sequence[Late]) -> dict[str, int]:
        """Lease to `holder` those that are still late and have not changed hands. Returns attempts by task."""

    async def claim(
        self, holder: str, count: int, among: Collection[str] | None = None, besides: Container[str] = ()
    ) -> dict[str, int]:
        """Take up to `count` tasks whose worker has gone, oldest first. Returns attempts by task.

        Where the store cannot tell that at once, it takes calls over half a lease to find out.
        """
        try:
            orphans = self._orphans([late for late in await self._late(among) if late.task_id not in besides], among)
            return await self._take(holder, orphans[:count]) if orphans else {}
        except MCPError:
            self._watched.clear()  # the holders could not renew either
            raise

    def next_claim_in(self) -> float:
        """The seconds until `claim` should be called again: sooner when a silent worker's time is nearly up."""
        now, silence = time.monotonic(), _SILENT_LEASES * self.lease
        silent = [seen for seen in self._watched.values() if seen.late.is_alive is None]
        left = [silence - seen.late.age - (now - seen.seen_at) for seen in silent]
        soonest = min((seconds for seconds in left if seconds > 0), default=self.lease)
        # Leases that run out one after another are taken together.
        return min(max(soonest, self.lease / 32), self.lease / _CLAIMS_PER_LEASE)

    def _orphans(self, leases: Sequence[Late], among: Collection[str] | None) -> list[Late]:
        now = time.monotonic()
        watched = {late.task_id: _Watched(late, now, self._seen_for(late, now)) for late in leases}
        orphans = [seen.late for seen in watched.values() if self._is_orphan(seen.late, seen.seen_for)]
        if among is not None:  # those that were not looked at this time are remembered for a while
            for task_id, seen in self._watched.items():
                if task_id not in among and now - seen.seen_at < self._longest:
                    watched.setdefault(task_id, seen)
        self._watched = watched
        return orphans

    @property
    def _longest(self) -> float:
        return _FROZEN_LEASES * self.lease

    def _seen_for(self, late: Late, now: float) -> float:
        if late.task_id not in self._watched:
            return 0
        before, then, seconds = self._watched[late.task_id]
        if late.age < before.age or (late.holder, late.is_alive) != (before.holder, before.is_alive):
            return 0
        # After a long pause between two looks, it may be this process that was stopped, and the holder with it.
        return seconds + min(now - then, self.lease / 3)

    def _is_orphan(self, late: Late, seen_for: float) -> bool:
        if not late.holder or late.is_alive is False:
            return True
        # This worker's own is one that it was given without hearing of it.
        if late.is_alive and worker_of(late.holder) != self.worker:
            return seen_for >= self._longest
        leases = 1 if late.is_alive else _SILENT_LEASES
        return late.age >= leases * self.lease and seen_for >= self.lease / 2
