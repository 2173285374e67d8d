"""A run of a user's function, with the answers and finished steps that earlier runs left it."""

import asyncio
import logging
import math
from collections.abc import Callable
from typing import Any, TypedDict

from briskmcp.protocol.errors import INTERNAL_ERROR, MCPError
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.runtime.held import AskingCall, parse_answer
from briskmcp.runtime.round_end import ANSWERED_QUESTION_SECONDS, CLEAN_UP_SECONDS
from briskmcp.runtime.rounds import answers_in
from briskmcp.server.asking.step_order import AlikeSteps

logger = logging.getLogger("briskmcp.server")


class RoundState(TypedDict, total=False):
    """What `requestState` carries, sealed, from one round to the next."""

    held: str  # the ticket of a function that waits in memory,
    worker: str  # and where it waits
    answers: JSON  # under replay: the answers so far,
    steps: JSON  # the finished steps,
    asked: list[str]  # and the keys of the last round's questions
    own: str | None  # the `request_state` of a result that was returned by hand


class Run(AskingCall):
    progress = -math.inf  # the latest that was sent, by any Context of this run

    def __init__(
        self, request: Request, exchange: Exchange, state: RoundState, *, replay: bool, is_task_tool: bool
    ) -> None:
        super().__init__(request, exchange)
        self.replay = replay
        self.is_task_tool = is_task_tool
        self.last_questions: JSON = {}
        self.own_state: str | None = state.get("own")
        self.steps: JSON = {**(exchange.journal.steps if exchange.journal else {}), **state.get("steps", {})}
        self.steps_to_claim: dict[str, set[str]] | None = None  # by name; steps.py keeps it, and the next two
        self.steps_to_retry: dict[str, list[str]] = {}
        self.alike_steps: dict[str, AlikeSteps] = {}
        self.answers: JSON = {}
        self._unclaimed: set[str] = set()
        if state or "inputResponses" in request.params:
            self._take_answers(state, answers_in(request))

    @property
    def is_over(self) -> bool:
        return self.task.done()

    @property
    def is_given_up(self) -> bool:
        return self.cancelled

    def _take_answers(self, state: RoundState, given: JSON) -> None:
        # Only a question that we really asked can have an answer.
        self.answers = {
            **state.get("answers", {}),
            **{key: given[key] for key in state.get("asked", ()) if key in given},
        }
        self._unclaimed = {key for key, answer in self.answers.items() if answer}  # release 0.1.0 stored empty ones

    async def wait_for(self, key: str, request: JSON, parse: Callable[[JSON], Any]) -> Any:
        if key not in self.answers:
            return await super().wait_for(key, request, parse)
        self._unclaimed.discard(key)
        try:
            return parse_answer(parse, self.answers[key])
        except MCPError as error:
            await self.fail(error)

    async def hand_over(self) -> None:
        """Return once the call runs durably, or at once if it cannot."""
        while self.exchange.journal is None and self.handover is not None and self.handover.suits(self.request):
            await self.next_round()

    def memory(self) -> RoundState:
        """What the next run needs to get as far as this one."""
        recorded = self.exchange.journal.steps if self.exchange.journal else {}
        steps = {key: value for key, value in self.steps.items() if key not in recorded}
        state = RoundState()
        if self.replay and self.answers:
            state["answers"] = self.answers
        if self.replay and steps:
            state["steps"] = steps
        return state

    async def replay_round(self) -> Result | None:
        """The result, or None after cancelling a function that waits for the answers to `self.last_questions`."""
        try:
            result = await self.outcome()
            deadline = asyncio.get_running_loop().time() + ANSWERED_QUESTION_SECONDS
            while result is None and self._unclaimed and asyncio.get_running_loop().time() < deadline:
                await asyncio.sleep(0.01)
                result = await self.outcome()
            if result is not None:
                return result
            self.last_questions = self.questions()
        finally:
            if not self.task.done():
                self.cancel()
        # Its clean-up belongs to this round, and must not overlap the next run.
        await asyncio.wait([self.task], timeout=CLEAN_UP_SECONDS)
        if self._unclaimed:
            message = (
                "A question came back reworded when the function ran again, so its answer cannot be used. "
                "Put whatever changes between runs in ctx.step(...), or set replay=False"
            )
            logger.error("%s (in %s)", message, self.request.method)
            raise MCPError(INTERNAL_ERROR, message)
        return None
