"""A client's callbacks that put a server's questions to the page."""

import asyncio
import itertools

from briskmcp import types
from briskmcp.client.callbacks import ClientRequestContext
from briskmcp.inspector.feed import Feed
from briskmcp.protocol.handler import JSON

# The specification's code for a sampling request that the user rejects.
_REJECTED = -1


class PageQuestions:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._numbers = itertools.count(1)
        self._open: dict[int, asyncio.Future[types.ElicitResult]] = {}

    async def elicit(self, context: ClientRequestContext, params: types.Model) -> types.ElicitResult:
        return await self._ask(context.server, "elicitation", params.to_json())

    async def sample(
        self, context: ClientRequestContext, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult | types.ErrorData:
        """The user stands in for the model."""
        answer = await self._ask(context.server, "sampling", params.to_json())
        if answer.action != "accept":
            return types.ErrorData(code=_REJECTED, message="The user declined the sampling request")
        reply = types.TextContent(text=str((answer.content or {}).get("text", "")))
        return types.CreateMessageResult(role="assistant", content=reply, model="typed-by-user", stop_reason="endTurn")

    def answer(self, number: int, answer: types.ElicitResult) -> None:
        """The first answer counts: every open page shows the question."""
        if number in self._open and not self._open[number].done():
            self._open[number].set_result(answer)

    async def _ask(self, server: str, kind: str, params: JSON) -> types.ElicitResult:
        number = next(self._numbers)
        self._open[number] = asyncio.get_running_loop().create_future()
        self._feed.stand(f"question {number}", "question", question=number, server=server, type=kind, params=params)
        try:
            return await self._open[number]
        finally:
            del self._open[number]
            self._feed.withdraw(f"question {number}", "settled", question=number)
