"""The calls under way in a session, and whose a question or a log message from the server is.

That era does not say which call a server's request belongs to, except by the HTTP stream that it comes on.
Where calls may be different people's, what cannot be tied to one person is shown to nobody.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from briskmcp.protocol import meta, methods
from briskmcp.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, MCPError, TransportError, clip, method_not_found
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.held import AskingCall
from briskmcp.protocol.rounds import Answerer, lacking
from briskmcp.protocol.waiting import user_is_busy

# How long a call that was given up may still be the one that speaks, since a server may go on with it.
_AFTERMATH_SECONDS = 30
_MAX_QUEUED_LOGS = 10_000
_QUESTIONS = (methods.ELICIT, methods.SAMPLE, methods.LIST_ROOTS)


class _Rounds(AskingCall):
    shown: frozenset[str] = frozenset()  # the questions that the caller was last given

    def questions(self) -> JSON:
        self.shown = frozenset(self.pending)
        return super().questions()


class Call:
    """A call through all of its rounds. `exchange` is what a link sees of it."""

    __slots__ = ("_logs", "exchange", "hold", "logging", "owner", "rounds")

    def __init__(self, request: Request, exchange: Exchange) -> None:
        self.exchange = exchange.redirect(self.notify)
        self.owner = exchange.owner
        self.rounds = _Rounds(request, exchange)
        self.hold = user_is_busy()
        self.logging: asyncio.Task[None] | None = None
        self._logs: deque[JSON] = deque(maxlen=_MAX_QUEUED_LOGS)

    async def notify(self, method: str, params: JSON) -> None:
        # The server has one log level for the whole session.
        if method != methods.LOG_MESSAGE or wants_log(self.rounds.request.meta, params):
            await self.rounds.exchange.notify(method, params)

    def log_soon(self, params: JSON) -> None:
        """For a reader that serves other calls too, and so cannot wait for this caller."""
        self._logs.append(params)
        if self.logging is None or self.logging.done():
            self.logging = asyncio.create_task(self._pass_logs())

    async def _pass_logs(self) -> None:
        while self._logs:
            await self.notify(methods.LOG_MESSAGE, self._logs.popleft())


def wants_log(fields: JSON, params: JSON) -> bool:
    wanted = fields.get(meta.LOG_LEVEL)
    return wanted in meta.LOG_LEVELS and params.get("level") in meta.LOG_LEVELS[meta.LOG_LEVELS.index(wanted) :]


class Calls:
    def __init__(self, capabilities: JSON, answer_directly: Answerer | None) -> None:
        self._capabilities = capabilities  # those of the client's own callbacks
        self._answer_directly = answer_directly
        self._open: dict[Call, None] = {}
        self._given_up: dict[str, float] = {}  # by owner, the latest last

    async def run(self, call: Call, work: Callable[[], Awaitable[Result]]) -> Result:
        self._open[call] = None
        try:
            return await work()
        except (asyncio.CancelledError, TransportError) as cause:
            self._given_up.pop(call.owner, None)
            self._given_up[call.owner] = time.monotonic()
            if len(self._given_up) > 2:  # two owners already show that some call is not the asker's
                del self._given_up[next(iter(self._given_up))]
            if call.logging is not None and isinstance(cause, asyncio.CancelledError):
                call.logging.cancel()
            raise
        finally:
            del self._open[call]
            for question in call.rounds.pending.values():
                if not question.answer.done():
                    question.answer.set_result(None)
            if call.logging is not None:
                await asyncio.wait([call.logging])

    def speaker(self) -> Call | None:
        """The call that a message with no tie is about, or another of the same person's."""
        if not self._open:
            return None
        since = time.monotonic() - _AFTERMATH_SECONDS
        owners = [call.owner for call in self._open] + [o for o, when in self._given_up.items() if when > since]
        # Anonymous callers may be different people.
        if len(owners) > 1 and not (owners[0] and len(set(owners)) == 1):
            return None
        return next((call for call in self._open if not call.rounds.pending), next(iter(self._open)))

    async def answer(self, key: str, method: str, params: JSON, tied: Exchange | None) -> Result:
        """Raises the MCPError that the server is to get."""
        if method not in _QUESTIONS:
            raise method_not_found(method)
        question = {"method": method, "params": params}
        directly = self._answer_directly if lacking(self._capabilities, method, params) is None else None
        call = next((call for call in self._open if call.exchange is tied), None)
        # Roots are the session's, whichever call happens to be under way.
        if tied is None and not (directly and method == methods.LIST_ROOTS):
            call = self.speaker()
        able = call and call in self._open and lacking(call.rounds.request.capabilities, method, params) is None
        if call and able and (answer := await _ask_caller(call, key, question)) is not None:
            return answer
        if directly is not None:
            with ExitStack() as holds:
                for waiting in self._open:
                    holds.enter_context(waiting.hold)
                direct: Result = (await directly({key: question}))[key]
                return direct
        if call is not None or self._answer_directly is not None:
            raise MCPError(METHOD_NOT_FOUND, f"The caller cannot answer {clip(method)}")
        raise MCPError(
            INTERNAL_ERROR,
            "This connection is shared, and the question cannot be tied to one caller, so it was put to nobody. "
            "Try the call again",
        )


async def _ask_caller(call: Call, key: str, question: JSON) -> Result | None:
    """None if the call finished before its caller saw the question, which was therefore not about it."""
    answer: Result | None = None
    try:
        answer = await call.rounds.wait_for(key, question, dict)
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) is not None and task.cancelling():
            raise
    if answer is None and (call.rounds.cancelled or key in call.rounds.shown):
        raise MCPError(INTERNAL_ERROR, "The call ended before its question was answered")
    return answer
