"""One task on the worker that holds its lease: queued, run round by round, and written down on the way.

`attempts` counts the runs that began since the task last got anywhere. It is stored before a run begins, so the next
holder knows whether the function may have run, and how many workers it has been through.
"""

import asyncio
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from briskmcp.extensions.tasks.names import BECOME_TASK
from briskmcp.extensions.tasks.records import ANSWER, CALL, STEP, Call, State, read_call, read_state
from briskmcp.protocol import methods
from briskmcp.protocol.codec import decode, encode
from briskmcp.protocol.errors import INTERRUPTED, RATE_LIMITED, MCPError, as_mcp_error, logger
from briskmcp.protocol.handler import JSON, Exchange, current_caller
from briskmcp.protocol.jsonrpc import encode_error, encode_result
from briskmcp.protocol.rounds import INPUT_REQUIRED, digest, run_rounds
from briskmcp.store.base import StoreError
from briskmcp.store.tasks import Notes, Then

if TYPE_CHECKING:
    from briskmcp.extensions.tasks.worker import Worker

_PROGRESS_SECONDS = 0.1
_RETRY_SECONDS = 0.5
# An answer is announced; this is for an announcement that was lost without a trace.
_ANSWER_POLL_SECONDS = 30
# What `tasks/get` puts around a result, apart from the last progress. Also the least that a task counts as.
_ENVELOPE_BYTES = 1024
_LONGEST_MESSAGE = 2000
_QUEUED = "Waiting for its turn"
_NOT_RUN_AGAIN = (
    "The tool is not marked replay=True, so it was not run again. Check what took effect before you start a new call."
)


class Job:
    """The call's `Journal` too."""

    task: asyncio.Task[None]
    state: State
    call: Call
    expires_in: float

    def __init__(self, worker: "Worker", task_id: str, holder: str, attempts: int = 0) -> None:
        self.task_id = task_id
        self.holder = holder
        self.steps: JSON = {}
        self.size = 0
        self.stored = False
        self.running = False  # as against queued, or waiting for an answer
        self.stopped: Literal["lost", "shutdown", "finished", None] = None
        self._worker = worker
        self._attempts = attempts
        self._address = ""  # the caller's, which is not stored
        self._slots = ExitStack()
        self._writing = asyncio.Lock()
        self._reporter: asyncio.Task[None] | None = None
        self._answered: asyncio.Event | None = None
        self._asked: Counter[str] = Counter()

    # The two ways in

    async def begin(self, call: bytes, exchange: Exchange, stored: asyncio.Future[None]) -> None:
        """A new task. `stored` is settled once any replica can answer for it."""
        self._address = exchange.address
        try:
            if self._worker.slots.locked():
                self.state.message = _QUEUED
            else:
                await self._take_slots()
            self._attempts = int(self.running or self.call.held)
            await self._worker.listen()
            if not await self._count(_ENVELOPE_BYTES):
                raise MCPError(RATE_LIMITED, self._worker.quota.complaint)
            await self._worker.table.create(
                self.task_id, self.holder, encode(self.state), {CALL: call}, self._attempts, self.state.ttl
            )
        except (MCPError, asyncio.CancelledError) as error:
            self._free_slots()
            if not stored.done():
                stored.set_exception(error if isinstance(error, MCPError) else _interrupted("its server shut down."))
            return
        self.stored = True
        if not stored.done():
            stored.set_result(None)
        await self._run(Exchange(self._notify, exchange.principal, exchange.headers, self, exchange.address))

    async def resume(self) -> None:
        """A task whose lease was claimed. If the store fails here, the lease runs out and it is claimed again."""
        self.stored = True
        try:
            await self._worker.listen()
            state, notes = await self._worker.table.read(self.task_id), await self._worker.table.notes(self.task_id)
        except StoreError:
            return
        if state is None or CALL not in notes:
            return
        self.state, self.call = read_state(state), read_call(notes[CALL])
        self.steps = {key.removeprefix(STEP): decode(note) for key, note in notes.items() if key.startswith(STEP)}
        if self.call.replay and not self._worker.replays(self.state.tool):
            await self._fail(_interrupted(f"its server was restarted with a changed tool. {_NOT_RUN_AGAIN}"))
        elif self._attempts and not self.call.replay:
            await self._fail(_interrupted(f"its worker died or lost touch with the store. {_NOT_RUN_AGAIN}"))
        elif self._attempts >= self._worker.settings.max_attempts:
            why = f"its worker died {self._attempts} times in a row, so it was given up (Tasks.max_attempts)."
            await self._fail(_interrupted(why))
        else:
            await self._run(Exchange(self._notify, self.call.principal, {} if self.call.over_http else None, self))

    def stop(self, why: Literal["lost", "shutdown"]) -> None:
        if self.stopped is None:
            self.stopped = why
            self.task.cancel()

    # Running

    async def _run(self, exchange: Exchange) -> None:
        current_caller.set(exchange)
        self.expires_in = max(self.state.time_left, 1)
        begun = self.running
        try:
            if not begun:
                await self.rest()
                await self._take_slots()
                begun = True
                self._attempts += 1
                if self.state.message == _QUEUED:
                    self.state.become("working")
                await self._write_or_stop()
            result = await run_rounds(self._worker.handler, self.call.request, exchange, self._answers, sys.maxsize)
            size = len(encode_result(0, result, self._worker.server.limits.max_message_size - _ENVELOPE_BYTES))
        except asyncio.CancelledError:
            await self._leave(begun)
        except Exception as error:
            await self._fail(as_mcp_error(error, self.call.request.method))
        else:
            self.state.result = {"resultType": "complete", **result}
            await self._finish("completed", size)
        finally:
            self._free_slots()

    async def _take_slots(self) -> None:
        # A task's last attempt shares its worker with no other's, so only the one that kills it is given up.
        last = 0 < self._attempts == self._worker.settings.max_attempts - 1
        for slots in [self._worker.last_attempt, self._worker.slots] if last else [self._worker.slots]:
            await slots.acquire()
            self._slots.callback(slots.release)
        # Each brings a thread, or a few dozen long tasks would keep every plain function of the server waiting.
        self._slots.enter_context(self._worker.server.threads.spare())
        self.running = True

    def _free_slots(self) -> None:
        self.running = False
        self._slots.close()

    async def _leave(self, begun: bool) -> None:
        if self.stopped == "lost":
            return
        if self.call.replay or not (begun or self.call.held):
            self.stopped = "finished"
            self._attempts = max(0, self._attempts - begun)  # an orderly stop is not held against it
            await self._write(then="release")
        else:
            await self._fail(_interrupted(f"its server shut down. {_NOT_RUN_AGAIN}"))

    async def _fail(self, error: MCPError) -> None:
        if error.code == INTERRUPTED:
            logger.warning("%s (tool %s)", error.message, self.state.tool)
        reply = encode_error(None, error)
        self.state.error = error_json = decode(reply)["error"]
        await self._finish("failed", len(reply), error_json["message"][:_LONGEST_MESSAGE])

    async def _finish(self, status: str, size: int, message: str | None = None) -> None:
        self.stopped = "finished"
        self.state.become(status, message)
        if size > _ENVELOPE_BYTES:
            with suppress(StoreError):  # the work is done, so its outcome is kept whether it fits or not
                await self._count(size - _ENVELOPE_BYTES)
        await self._write(then="finish")

    # Writing

    async def _count(self, size: int) -> bool:
        return await self._worker.quota.take("task-quota", self.state.owner, self._address, size)

    async def _write(self, notes: Notes | None = None, then: Then = "keep") -> bool:
        """The notes, or else the state. It waits out a store that is down; False means that the lease is gone."""
        async with self._writing:
            state = None if notes else encode(self.state)
            while self.state.time_left > 0:
                with suppress(StoreError):
                    return await self._worker.table.write(
                        self.task_id, self.holder, state, notes or {}, self._attempts, then
                    )
                await asyncio.sleep(_RETRY_SECONDS)
            return False

    async def _write_or_stop(self, notes: Notes | None = None) -> None:
        if not await self._write(notes):
            await self._halt("lost")

    async def _halt(self, why: Literal["lost", "shutdown"]) -> NoReturn:
        self.stop(why)
        await asyncio.sleep(0)  # the cancellation reaches the function
        raise asyncio.CancelledError

    async def record(self, key: str, value: Any) -> None:
        self._attempts = 1
        await self._write_or_stop({STEP + key: encode(value)})
        self.steps[key] = value

    async def rest(self) -> None:
        if self._worker.stopping:
            await self._halt("shutdown")

    async def _notify(self, method: str, params: JSON) -> None:
        # A run that starts from the top again repeats progress that has been shown.
        shown = self.state.progress
        if method != methods.PROGRESS or self.stopped or (shown and params["progress"] <= shown["progress"]):
            return
        progress: JSON = {name: params[name] for name in ("progress", "total") if name in params}
        message = " of ".join(f"{number:.15g}" for number in progress.values())
        if "message" in params:
            message = progress["message"] = params["message"][:_LONGEST_MESSAGE]
        self.state.progress = decode(encode(progress))  # what JSON cannot carry fails here, in the function
        self.state.become(self.state.status, message, self.state.questions)
        if self._reporter is None:
            self._reporter = self._worker.background.spawn(self._report())

    async def _report(self) -> None:
        written = None
        while not self.stopped and written is not self.state.progress:
            written = self.state.progress
            if not await self._write():
                self.stop("lost")
            await asyncio.sleep(_PROGRESS_SECONDS)
        self._reporter = None

    # Asking

    def wake(self) -> None:
        if self._answered is not None:
            self._answered.set()

    async def _answers(self, questions: JSON) -> JSON:
        """A key on the wire names the question and how often it has come up: unique, and the same on every run."""
        answers, waiting = dict[str, Any](), {}
        for key, question in questions.items():
            if question["method"] == BECOME_TASK:
                answers[key] = {}
            else:
                self._asked[name := digest([key, question])[:16]] += 1
                waiting[f"{name}-{self._asked[name]}"] = key
        while waiting:
            self._answered = asyncio.Event()
            try:
                notes = await self._worker.table.notes(self.task_id, [ANSWER + name for name in waiting])
            except StoreError:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            answers |= {waiting.pop(key.removeprefix(ANSWER)): decode(note) for key, note in notes.items()}
            if waiting:
                await self._wait_for({name: questions[key] for name, key in waiting.items()}, self._answered)
        if self.state.status == INPUT_REQUIRED:
            self.state.become("working", self.state.message)
            await self._write_or_stop()
        if not self.running:
            await self._take_slots()
        return answers

    async def _wait_for(self, questions: JSON, answered: asyncio.Event) -> None:
        if self.running:
            self._attempts = 1
            self.state.become(INPUT_REQUIRED, self.state.message, questions)
            await self._write_or_stop()
            self._free_slots()
            await self.rest()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_POLL_SECONDS):
                await answered.wait()


def _interrupted(why: str) -> MCPError:
    return MCPError(INTERRUPTED, f"The task was interrupted: {why}")
