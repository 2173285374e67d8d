"""A run of a user's function, with the answers and finished steps that earlier runs left it."""

import asyncio
import logging
import math
from collections.abc import Callable
from typing import Any

from briskmcp.protocol.errors import INTERNAL_ERROR, MCPError
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.runtime.held import AskingCall, parse_answer
from briskmcp.server.asking.step_order import AlikeSteps

logger = logging.getLogger("briskmcp.server")


# How long a slower sibling task gets to come back to its answered question.
_STRAGGLER_SECONDS = 0.5
_CLEAN_UP_SECONDS = 5


class Run(AskingCall):
    progress = -math.inf  # the latest that was sent, by any Context of this run

    def __init__(self, request: Request, exchange: Exchange, replay: bool, state: JSON, given: JSON) -> None:
        super().__init__(request, exchange)
        self.replay = replay
        self.own_state: str | None = state.get("own")
        self.steps: JSON = {**(exchange.journal.steps if exchange.journal else {}), **state.get("steps", {})}
        self.steps_to_claim: dict[str, set[str]] | None = None  # by name; steps.py keeps it, and the next two
        self.steps_to_retry: dict[str, list[str]] = {}
        self.alike_steps: dict[str, AlikeSteps] = {}
        # Only a question that we really asked can have an answer.
        asked = state.get("asked", ())
        self.answers: JSON = {**state.get("answers", {}), **{key: given[key] for key in asked if key in given}}
        self._unclaimed = set(self.answers)

    async def wait_for(self, key: str, request: JSON, parse: Callable[[JSON], Any]) -> Any:
        if key not in self.answers:
            return await super().wait_for(key, request, parse)
        self._unclaimed.discard(key)
        try:
            return parse_answer(parse, self.answers[key])
        except MCPError as error:
            await self.fail(error)

    def memory(self) -> JSON:
        """What the next run needs to get as far as this one."""
        recorded = self.exchange.journal.steps if self.exchange.journal else {}
        parts = {"answers": self.answers, "steps": {k: v for k, v in self.steps.items() if k not in recorded}}
        return {name: part for name, part in parts.items() if part and self.replay}

    async def replay_round(self) -> Result | None:
        """The result, or None after cancelling a function that waits for the answers to `self.last_questions`."""
        try:
            result = await self.outcome()
            deadline = asyncio.get_running_loop().time() + _STRAGGLER_SECONDS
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
        await asyncio.wait([self.task], timeout=_CLEAN_UP_SECONDS)
        if self._unclaimed:
            message = (
                "A question came back reworded when the function ran again, so its answer cannot be used. "
                "Put whatever changes between runs in ctx.step(...), or set replay=False"
            )
            logger.error("%s (in %s)", message, self.request.method)
            raise MCPError(INTERNAL_ERROR, message)
        return None
