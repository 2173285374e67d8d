"""A process's share of the tasks: those whose leases it holds, and the orphans that it takes over."""

import asyncio
import contextvars
import secrets
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from briskmcp.extensions.tasks.job import Job
from briskmcp.extensions.tasks.keeper import Keeper
from briskmcp.extensions.tasks.names import STATUS
from briskmcp.extensions.tasks.reader import Reader
from briskmcp.extensions.tasks.records import CALL, State, StoredCall
from briskmcp.extensions.tasks.slots import Slots
from briskmcp.protocol.budget import Budget
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import unavailable
from briskmcp.protocol.handler import JSON, Exchange, Handler
from briskmcp.protocol.weight import weigh
from briskmcp.runtime.background import Background
from briskmcp.store.base import StoreError
from briskmcp.store.channel import Channel
from briskmcp.store.quota import Quota
from briskmcp.store.tasks import BY_CLIENT, CHANNEL
from briskmcp.worker.worker import Worker

if TYPE_CHECKING:
    from briskmcp.extensions.tasks.server import Tasks

_CLAIM_BATCH = 100
_LAST_WRITE_SECONDS = 2


class _Change(NamedTuple):
    """The store publishes one with each write: a letter for who wrote, and then the task's id."""

    by: str
    task_id: str


_CHANGES = Channel(CHANNEL, lambda data: _Change(data[:1].decode(), data[1:].decode()))


class Runner:
    def __init__(self, worker: Worker, settings: "Tasks", handler: Handler, context: contextvars.Context) -> None:
        self.worker = worker
        self.settings = settings
        self.handler = handler
        self.table = worker.store.tasks(settings.lease)
        self.reader = Reader(self.table)
        self.places = Budget(settings.max_running + settings.max_queued, "tasks running or waiting", "Tasks.max_queued")
        self.slots = Slots(settings.max_running)
        self.loading = asyncio.Lock()
        self.last_attempt = asyncio.Semaphore(1)
        complaint = f"One caller's tasks have used their {settings.max_stored} bytes of the store (Tasks.max_stored)"
        self.quota = Quota(worker.store, settings.max_stored, settings.ttl, complaint)
        # Never a request's context: a task must behave the same when another worker runs it.
        self.background = Background(context)
        self._closed = False
        self._jobs: dict[str, Job] = {}
        self._keeper: Keeper | None = None
        self._asked: set[str] = set()
        self._was_asked = asyncio.Event()
        self._listening = False
        self.background.spawn(self._tend())

    def replays(self, name: str) -> bool:
        tool = None if self.worker.registry is None else self.worker.registry.tool_named(name)
        return tool is None or bool(tool.replay)  # a call of an unknown tool fails by itself, and says so

    # Jobs

    async def submit(self, call: StoredCall, state: State, exchange: Exchange, drop: Callable[[], None] | None) -> JSON:
        """Store a new task, start it here and return it. `drop` ends a function that began before its task."""
        if self.stopping:
            raise unavailable("The server is shutting down; send the request again")
        notes = {CALL: encode(call)}
        # In hex, since an id that began with a dash would be read as an option on a command line.
        job = Job(self, secrets.token_hex(16), self.table.new_holder())
        job.state = state
        job.admit(call, weigh(notes[CALL])[0], exchange.address)
        made = state.to_json(job.task_id, self.settings.poll_interval, state.created)
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        caller = Exchange(None, exchange.principal, exchange.headers, admission=exchange.admission)
        caller.reveals = exchange.reveals
        self._start(job, job.begin(notes, caller, stored))
        if drop is not None:
            job.task.add_done_callback(lambda _: drop(), context=contextvars.Context())
        try:
            await asyncio.wait([stored, job.task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            stored.cancel()
            raise
        if not stored.done():
            raise unavailable("The server is shutting down; send the request again")
        stored.result()
        return made

    def _start(self, job: Job, work: Coroutine[Any, Any, None]) -> None:
        def forget(_: object) -> None:
            job.share.release()
            if self._jobs.get(job.task_id) is job:
                del self._jobs[job.task_id]

        self._jobs[job.task_id] = job
        job.task = self.background.spawn(work)
        job.task.add_done_callback(forget, context=contextvars.Context())

    # Leases

    async def attend(self) -> None:
        """Be ready to hold tasks: hear of their changes, and show the other workers that this one lives."""
        self._keeper = self._keeper or Keeper(self.table, self._held, self._lose)
        await self.listen()
        await self._keeper.ready()

    def _held(self) -> dict[str, str]:
        return {task_id: job.holder for task_id, job in self._jobs.copy().items() if job.stored}

    def _lose(self, task_id: str, holder: str) -> None:
        if (job := self._jobs.get(task_id)) is not None and job.holder == holder:
            job.stop("lost")

    def asked_about(self, task_id: str) -> None:
        """A client has turned to this worker for an unfinished task, which may be an orphan."""
        if task_id not in self._jobs:
            self._asked.add(task_id)
            self._was_asked.set()

    async def _tend(self) -> None:
        while True:
            asked, self._asked = self._asked, set()
            self._was_asked.clear()
            with suppress(StoreError):
                if self.worker.store_url:
                    await self._adopt(None)
                # The default store may be shared with a process that has other credentials, so there a task
                # goes only to a worker that its client has turned to.
                elif among := asked.union(self.worker.subscriptions.watched(STATUS)).difference(self._jobs):
                    await self._adopt(among)
            with suppress(TimeoutError):
                async with asyncio.timeout(self.table.next_claim_in()):
                    await self._was_asked.wait()

    async def _adopt(self, among: Collection[str] | None) -> None:
        """Take over orphans: any, or only these."""
        while not self.stopping and (count := min(self.places.limit - len(self._jobs), _CLAIM_BATCH)) > 0:
            holder = self.table.new_holder()
            claimed = await self.table.claim(holder, count, among, besides=self._jobs)
            for task_id, attempts in claimed.items():
                if self.stopping:
                    await self.table.write(task_id, holder, None, {}, attempts, "release")
                else:
                    job = Job(self, task_id, holder, attempts)
                    self._start(job, job.resume())
            if len(claimed) < count:
                return

    # Any worker's tasks

    async def listen(self) -> None:
        if not self._listening:
            await _CHANGES.subscribe(self.worker.store, self._receive)
            self._listening = True

    def _receive(self, change: _Change | None) -> None:
        if change is None:
            for job in self._jobs.values():
                job.wake()
            for task_id in self.worker.subscriptions.watched(STATUS):
                self._announce(task_id)
            return
        if change.by == BY_CLIENT and change.task_id in self._jobs:
            self.background.spawn(self._look_at(self._jobs[change.task_id]))
        self._announce(change.task_id)

    async def _look_at(self, job: Job) -> None:
        job.wake()
        if job.stored and await self.table.renew({job.task_id: job.holder}):
            job.stop("lost")  # a task that was cancelled has no lease

    def _announce(self, task_id: str) -> None:
        self.worker.subscriptions.deliver(STATUS, {"taskId": task_id}, task_id)

    # Stopping

    @property
    def stopping(self) -> bool:
        return self._closed or self.worker.draining

    def drain(self) -> None:
        """What waits is handed back now. What runs gets the grace period; under replay, until its next step."""
        for job in self._jobs.values():
            self.worker.finish_first(job.task)
            if job.stored and not job.running:
                job.stop("shutdown")

    async def close(self) -> None:
        self._closed = True
        for job in self._jobs.values():
            job.stop("shutdown")
        if self._jobs:
            await asyncio.wait([job.task for job in self._jobs.values()], timeout=_LAST_WRITE_SECONDS)
        await self.background.close()
        if self._keeper is not None:
            await self._keeper.close()
