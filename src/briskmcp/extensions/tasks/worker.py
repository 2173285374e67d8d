"""A process's share of the tasks: those whose leases it holds, and the orphans that it takes over."""

import asyncio
import contextvars
import secrets
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from briskmcp.extensions.tasks.job import Job
from briskmcp.extensions.tasks.names import STATUS
from briskmcp.extensions.tasks.records import ANSWER, Call, State, read_state
from briskmcp.protocol.background import Background
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import unavailable
from briskmcp.protocol.handler import JSON, Exchange, Handler
from briskmcp.protocol.rounds import INPUT_REQUIRED
from briskmcp.store.base import StoreError
from briskmcp.store.quota import Quota
from briskmcp.store.tasks import BY_CLIENT, CHANNEL

if TYPE_CHECKING:
    from briskmcp.extensions.tasks.server import Server, Tasks

_RENEWALS_PER_LEASE = 4
_CLAIM_BATCH = 100
_LAST_WRITE_SECONDS = 2


class Worker:
    def __init__(self, server: "Server", settings: "Tasks", handler: Handler, context: contextvars.Context) -> None:
        self.server = server
        self.settings = settings
        self.handler = handler
        self.table = server.store.tasks(settings.lease)
        self.slots = asyncio.Semaphore(settings.max_running)
        self.last_attempt = asyncio.Semaphore(1)
        complaint = f"One caller's tasks have used their {settings.max_stored} bytes of the store (Tasks.max_stored)"
        self.quota = Quota(server.store, settings.max_stored, settings.ttl, complaint)
        # Never a request's context: a task must behave the same when another worker runs it.
        self.background = Background(context)
        self._closed = False
        self._jobs: dict[str, Job] = {}
        self._size = 0
        self._listening = False
        self._subscribing = asyncio.Lock()
        self.background.spawn(self._tend())

    def replays(self, name: str) -> bool:
        tool = self.server.tools.items.get(name)
        return tool is None or bool(tool.replay)  # a call of an unknown tool fails by itself, and says so

    # Jobs

    @property
    def _room(self) -> int:
        return 0 if self.stopping else self.settings.max_running + self.settings.max_queued - len(self._jobs)

    async def submit(self, call: Call, state: State, exchange: Exchange, drop: Callable[[], None] | None) -> JSON:
        """Store a new task, start it here and return it. `drop` ends a function that began before its task."""
        data = encode(call)
        if self._room <= 0:
            raise unavailable(f"{len(self._jobs)} tasks are already running or waiting (Tasks.max_queued)")
        if self._size and self._size + len(data) > self.server.limits.memory:
            raise unavailable(f"Unfinished tasks already hold {self._size} bytes (Limits.max_buffered_bytes)")
        # In hex, since an id that began with a dash would be read as an option on a command line.
        job = Job(self, secrets.token_hex(16), self.server.worker_id)
        job.call, job.state, job.size = call, state, len(data)
        made = state.to_json(job.task_id, self.settings.poll_interval)
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._start(job, job.begin(data, exchange, stored))
        if drop is not None:
            job.task.add_done_callback(lambda _: drop())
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
            self._size -= job.size
            if self._jobs.get(job.task_id) is job:
                del self._jobs[job.task_id]

        if job.task_id in self._jobs:
            self._jobs[job.task_id].stop("lost")
        self._jobs[job.task_id] = job
        self._size += job.size
        job.task = self.background.spawn(work)
        job.task.add_done_callback(forget)

    async def adopt(self, among: Sequence[str] | None = None) -> None:
        """Take over orphans: any, or only these."""
        if among is not None and not (among := [task_id for task_id in among if task_id not in self._jobs]):
            return
        while (count := min(self._room, _CLAIM_BATCH)) > 0:
            holder = f"{self.server.worker_id}.{secrets.token_hex(4)}"
            claimed = await self.table.claim(holder, count, among)
            for task_id, attempts in claimed.items():
                if self.stopping:
                    await self.table.write(task_id, holder, None, {}, attempts, "release")
                else:
                    job = Job(self, task_id, holder, attempts)
                    self._start(job, job.resume())
            if len(claimed) < count:
                return

    async def _renew(self, jobs: Sequence[Job]) -> None:
        held = {job.task_id: job for job in jobs if job.stored}
        if held:
            for task_id in await self.table.renew({task_id: job.holder for task_id, job in held.items()}):
                held[task_id].stop("lost")

    async def _tend(self) -> None:
        turns_to_wait, renewed_at = 0, time.time()
        while True:
            try:
                await self._renew(list(self._jobs.values()))
                if time.time() - renewed_at > self.settings.lease:
                    turns_to_wait = 2  # a machine that slept or stalled makes every worker on it look dead
                renewed_at = time.time()
                if turns_to_wait:
                    turns_to_wait -= 1
                else:
                    # The default store may be shared with a process that has other credentials, so there a task
                    # goes only to a worker that its client has turned to.
                    await self.adopt(None if self.server.store_url else self.server.subscriptions.watched(STATUS))
            except StoreError:
                turns_to_wait = 2  # the others could not renew either, and get the chance first
            await asyncio.sleep(self.settings.lease / _RENEWALS_PER_LEASE)

    # Any worker's tasks

    async def read(self, task_id: str) -> State | None:
        """As the client should see it: without the questions that it has answered."""
        data = await self.table.read(task_id)
        if data is None:
            return None
        state = read_state(data)
        if state.questions:
            answered = await self.table.notes(task_id, [ANSWER + key for key in state.questions])
            state.questions = {key: value for key, value in state.questions.items() if ANSWER + key not in answered}
            state.status = INPUT_REQUIRED if state.questions else "working"
        return state

    async def listen(self) -> None:
        if not self._listening:
            async with self._subscribing:
                if not self._listening:
                    await self.server.store.subscribe(CHANNEL, self._receive)
                    self._listening = True

    def _receive(self, message: bytes | None) -> None:
        if message is None:
            for job in self._jobs.values():
                job.wake()
            for task_id in self.server.subscriptions.watched(STATUS):
                self._announce(task_id)
            return
        by, task_id = chr(message[0]), message[1:].decode()
        if by == BY_CLIENT and task_id in self._jobs:
            self.background.spawn(self._look_at(self._jobs[task_id]))
        self._announce(task_id)

    async def _look_at(self, job: Job) -> None:
        job.wake()
        await self._renew([job])  # a task that was cancelled has no lease

    def _announce(self, task_id: str) -> None:
        self.server.subscriptions.deliver(STATUS, {"taskId": task_id}, task_id)

    # Stopping

    @property
    def stopping(self) -> bool:
        return self._closed or self.server.draining

    def drain(self) -> None:
        """What waits is handed back now. What runs gets the grace period; under replay, until its next step."""

        def ended(_: object) -> None:
            self.server.active_calls -= 1

        for job in self._jobs.values():
            # Shutdown waits for calls. Counted sooner, tasks would crowd out the requests that ask about them.
            self.server.active_calls += 1
            job.task.add_done_callback(ended)
            if job.stored and not job.running:
                job.stop("shutdown")

    async def close(self) -> None:
        self._closed = True
        for job in self._jobs.values():
            job.stop("shutdown")
        if self._jobs:
            await asyncio.wait([job.task for job in self._jobs.values()], timeout=_LAST_WRITE_SECONDS)
        await self.background.close()
