"""One task on the worker that holds its lease: queued, run round by round, and written down on the way.

`attempts` counts the runs that began since the task last got anywhere. It is stored before a run begins, so the next
holder knows whether the function may have run, and how many workers it has been through.
"""

import asyncio
import logging
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from msgspec.structs import replace

from briskmcp.extensions.tasks.records import ANSWER, CALL, STEP, State, StoredCall, read_call, read_state
from briskmcp.extensions.tasks.share import Share
from briskmcp.protocol import methods
from briskmcp.protocol.codec import decode, encode
from briskmcp.protocol.errors import INTERRUPTED, RATE_LIMITED, MCPError, as_mcp_error, interrupted
from briskmcp.protocol.handler import JSON, Exchange, account_of, current_caller
from briskmcp.protocol.jsonrpc import encode_error, encode_result
from briskmcp.protocol.weight import weigh
from briskmcp.runtime.rounds import INPUT_REQUIRED, digest, run_rounds
from briskmcp.store.base import StoreError
from briskmcp.store.tasks import Notes, Then

if TYPE_CHECKING:
    from briskmcp.extensions.tasks.runner import Runner

logger = logging.getLogger("briskmcp.extensions")


_PROGRESS_SECONDS = 0.1
_RETRY_SECONDS = 0.5
# An answer is announced; this is for an announcement that was lost without a trace.
_ANSWER_POLL_SECONDS = 30
# What `tasks/get` puts around a result, apart from the last progress. Also the least that a task counts as.
_ENVELOPE_BYTES = 1024
_LONGEST_MESSAGE = 2000
_QUEUED = "Waiting for its turn"
_UNCONFIRMED = "the store did not confirm its task, which another worker may yet run"
_NOT_RUN_AGAIN = (
    "The tool is not marked replay=True, so it was not run again. Check what took effect before you start a new call."
)


class Job:
    """The call's `Journal` too."""

    task: asyncio.Task[None]
    state: State
    call: StoredCall
    expires_in: float

    def __init__(self, runner: "Runner", task_id: str, holder: str, attempts: int = 0) -> None:
        self.task_id = task_id
        self.holder = holder
        self.steps: JSON = {}
        self.share = Share(runner.places, runner.worker.memory)
        self.stored = False
        self.running = False  # as against queued, or waiting for an answer
        self.stopped: Literal["lost", "shutdown", "finished", None] = None
        self._runner = runner
        self._attempts = attempts
        self._address = ""
        self._slots = ExitStack()
        self._writing = asyncio.Lock()
        self._reporter: asyncio.Task[None] | None = None
        self._answered: asyncio.Event | None = None
        self._asked: Counter[str] = Counter()
        self._reached: set[str] = set()  # the questions' keys on the wire

    # The two ways in

    def admit(self, call: StoredCall, weight: int, address: str) -> None:
        """Count the task against its caller's limits, or raise the refusal."""
        self.share.take(account_of(call.principal, address), weight)
        self.call, self._address = call, address

    async def begin(self, notes: dict[str, bytes], caller: Exchange, stored: asyncio.Future[None]) -> None:
        """A new task. `caller` has what is never stored, and `stored` is settled once any replica can answer for it."""
        try:
            may_exist = await self._create(notes, stored)
        except BaseException:
            self._free_slots()
            raise
        notes.clear()  # the call is in memory once, and not encoded too
        if self.stored and not stored.done():
            stored.set_result(None)
            await self._run(caller)
        else:
            self._free_slots()
            if may_exist:
                await self._withdraw()

    async def _create(self, notes: Notes, stored: asyncio.Future[None]) -> bool:
        """Whether the store may have it now. A failure goes to `stored`."""
        runner, was_sent = self._runner, False
        try:
            if runner.slots.is_free(self.share.account):
                await self._take_slots()
            else:
                self.state.message = _QUEUED
            self._attempts = int(self.running or self.call.held)
            await runner.attend()
            if not await self._count(_ENVELOPE_BYTES):
                raise MCPError(RATE_LIMITED, runner.quota.complaint)
            was_sent = True
            await runner.table.create(
                self.task_id, self.holder, encode(self.state), notes, self._attempts, self.state.ttl
            )
            self.stored = True
            return True
        except asyncio.CancelledError:
            failure = _interrupted("its server shut down.")
        except StoreError as error:
            was_sent = was_sent and error.may_have_written
            failure = interrupted(_UNCONFIRMED) if was_sent else error
        except MCPError as error:
            failure = error
        if not stored.done():
            stored.set_exception(failure)
        return was_sent

    async def _withdraw(self) -> None:
        """Nobody has its id, so no worker should run it."""
        self.stopped = "finished"
        await self._become("cancelled", "Its caller never got its id")
        await self._write(then="finish")

    async def resume(self) -> None:
        """A task whose lease was claimed."""
        self.stored = True
        try:
            if not await self._load_when_it_fits():
                return
        except asyncio.CancelledError:
            if self.stopped != "lost":
                await self._runner.table.write(self.task_id, self.holder, None, {}, self._attempts, "release")
            return
        if why := self._why_not_resume(self.call):
            await self._fail(_interrupted(why))
        else:
            await self._run(Exchange(None, self.call.principal, {} if self.call.over_http else None))

    def _why_not_resume(self, call: StoredCall) -> str | None:
        if call.replay and not self._runner.replays(self.state.tool):
            return f"its server was restarted with a changed tool. {_NOT_RUN_AGAIN}"
        if self._attempts and not call.replay:
            return f"its worker died or lost touch with the store. {_NOT_RUN_AGAIN}"
        if self._attempts >= self._runner.settings.max_attempts:
            return f"its worker died {self._attempts} times in a row, so it was given up (Tasks.max_attempts)."
        return None

    async def _load_when_it_fits(self) -> bool:
        """Until then it holds only its lease. False if the task is over."""
        while True:
            with suppress(MCPError):  # no room, or no store
                async with self._runner.loading:  # one at a time, since its size is not known before
                    self.share.require_again()
                    return await self._load()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _load(self) -> bool:
        runner = self._runner
        await runner.attend()
        await runner.worker.store.now()  # from here on, that cannot fail
        state, notes = await runner.table.read(self.task_id), await runner.table.notes(self.task_id)
        if state is None or CALL not in notes:
            return False
        self.state, call = read_state(state), read_call(notes[CALL])
        if self._why_not_resume(call):
            self.call = replace(call, request=call.request.replace(params={}))  # it fails with no wait for room
            return True
        weight = sum(weigh(note)[0] for key, note in notes.items() if not key.startswith(ANSWER))
        self.admit(call, weight, call.address)
        self.steps = {key.removeprefix(STEP): decode(note) for key, note in notes.items() if key.startswith(STEP)}
        return True

    def stop(self, why: Literal["lost", "shutdown"]) -> None:
        if self.stopped is None:
            self.stopped = why
            self.task.cancel()

    # Running

    async def _run(self, caller: Exchange) -> None:
        exchange = caller.redirect(self._notify)
        exchange.journal, exchange.claim = self, self.share.claim
        exchange.address, exchange.route = self._address, self.call.route
        exchange.request = self.call.request
        current_caller.set(exchange)
        begun = self.running
        try:
            self.expires_in = max(await self._time_left(), 1)
            if not begun:
                await self.rest()
                await self._take_slots()
                begun = True
                self._attempts += 1
                if self.state.message == _QUEUED:
                    await self._become("working")
                await self._write_or_stop()
            result = await run_rounds(self._runner.handler, self.call.request, exchange, self._answers, sys.maxsize)
            size = len(encode_result(0, result, self._runner.worker.limits.max_message_size - _ENVELOPE_BYTES))
            self.share.keep(2 * size)  # as it is and encoded, until the store has taken it
        except asyncio.CancelledError:
            await self._leave(begun)
        except Exception as error:
            await self._fail(as_mcp_error(error, self.call.request.method))
        else:
            self.state.result = {"resultType": "complete", **result}
            await self._finish("completed", size)
        finally:
            exchange.request = None
            self._free_slots()

    async def _take_slots(self) -> None:
        # A task's last attempt shares its worker with no other's, so only the one that kills it is given up.
        runner, account = self._runner, self.share.account
        if 0 < self._attempts == runner.settings.max_attempts - 1:
            await runner.last_attempt.acquire()
            self._slots.callback(runner.last_attempt.release)
        await runner.slots.acquire(account)
        self._slots.callback(runner.slots.release, account)
        # Each brings a thread, or a few dozen long tasks would keep every plain function of the server waiting.
        self._slots.enter_context(runner.worker.threads.spare(account))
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
        await self._become(status, message)
        if size > _ENVELOPE_BYTES:
            with suppress(StoreError):  # the work is done, so its outcome is kept whether it fits or not
                await self._count(size - _ENVELOPE_BYTES)
        await self._write(then="finish")

    # Writing

    async def _become(self, status: str, message: str | None = None, questions: JSON | None = None) -> None:
        self.state.become(await self._runner.worker.store.now(), status, message, questions)

    async def _time_left(self) -> float:
        return self.state.time_left(await self._runner.worker.store.now())

    async def _count(self, size: int) -> bool:
        return await self._runner.quota.take("task-quota", self.state.owner, self._address, size)

    async def _write(self, notes: Notes | None = None, then: Then = "keep") -> bool:
        """The notes, or else the state. It waits out a store that is down; False means that the lease is gone."""
        async with self._writing:
            state = None if notes else encode(self.state)
            while True:
                with suppress(StoreError):
                    return await self._runner.table.write(
                        self.task_id, self.holder, state, notes or {}, self._attempts, then
                    )
                if await self._time_left() <= 0:
                    return False
                await asyncio.sleep(_RETRY_SECONDS)

    async def _write_or_stop(self, notes: Notes | None = None) -> None:
        if not await self._write(notes):
            await self._halt("lost")

    async def _halt(self, why: Literal["lost", "shutdown"]) -> NoReturn:
        self.stop(why)
        await asyncio.sleep(0)  # the cancellation reaches the function
        raise asyncio.CancelledError

    async def record(self, key: str, value: Any) -> None:
        self._attempts = 1
        note = encode(value)
        try:
            self.share.grow(weigh(note)[0])
        finally:  # it has run, so it is written down whether it fits or not
            await self._write_or_stop({STEP + key: note})
            self.steps[key] = value

    async def rest(self) -> None:
        if self._runner.stopping:
            await self._halt("shutdown")

    async def _notify(self, method: str, params: JSON) -> None:
        now = await self._runner.worker.store.now()
        # A run that starts from the top again repeats progress that has been shown.
        shown = self.state.progress
        if method != methods.PROGRESS or self.stopped or (shown and params["progress"] <= shown["progress"]):
            return
        progress: JSON = {name: params[name] for name in ("progress", "total") if name in params}
        message = " of ".join(f"{number:.15g}" for number in progress.values())
        if "message" in params:
            message = progress["message"] = params["message"][:_LONGEST_MESSAGE]
        self.state.progress = decode(encode(progress))  # what JSON cannot carry fails here, in the function
        self.state.become(now, self.state.status, message, self.state.questions)
        if self._reporter is None:
            self._reporter = self._runner.background.spawn(self._report())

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
            self._asked[name := digest([key, question])[:16]] += 1
            waiting[f"{name}-{self._asked[name]}"] = key
        # A run that starts from the top again passes earlier questions, while a later one is open and may be answered.
        self._reached.update(waiting)
        while waiting:
            self._answered = asyncio.Event()
            try:
                notes = await self._runner.table.notes(self.task_id, [ANSWER + name for name in waiting])
            except StoreError:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            self.share.grow(sum(weigh(note)[0] for note in notes.values()))
            answers |= {waiting.pop(key.removeprefix(ANSWER)): decode(note) for key, note in notes.items()}
            if waiting:
                await self._wait_for({name: questions[key] for name, key in waiting.items()}, self._answered)
        if self.state.status == INPUT_REQUIRED and (self.state.questions or {}).keys() <= self._reached:
            await self._become("working", self.state.message)
            await self._write_or_stop()
        if not self.running:
            await self._take_slots()
        return answers

    async def _wait_for(self, questions: JSON, answered: asyncio.Event) -> None:
        if self.running:
            self._attempts = 1
            await self._become(INPUT_REQUIRED, self.state.message, questions)
            await self._write_or_stop()
            self._free_slots()
            await self.rest()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_POLL_SECONDS):
                await answered.wait()


def _interrupted(why: str) -> MCPError:
    return MCPError(INTERRUPTED, f"The task was interrupted: {why}")
