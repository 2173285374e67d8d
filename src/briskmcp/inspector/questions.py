"""A client's callbacks that put a server's questions to the page."""

import asyncio
import itertools
from contextvars import ContextVar
from typing import NamedTuple

import jsonschema_rs

from briskmcp import types
from briskmcp.client.callbacks import ClientRequestContext
from briskmcp.inspector.feed import Feed
from briskmcp.protocol.errors import INVALID_PARAMS, RemoteError, clip
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.subschemas import properties_of
from briskmcp.runtime.json_schema import compile_schema

# The specification's code for a sampling request that the user rejects.
_REJECTED = -1
_CHECK_SECONDS = 5
# A form's formats, each with the one that checks it, and an example.
_FORMATS = {
    "email": ("idn-email", "ada@example.com"),
    "uri": ("iri", "https://example.com/page"),
    "date": ("date", "2027-01-31"),
    "date-time": ("date-time", "2027-01-31T09:30:00Z"),
}


class _Question(NamedTuple):
    server: str
    type: str
    params: JSON


# The forms that the running call has had filled in, by their keys in `inputRequests`.
_forms: ContextVar[dict[str, _Question]] = ContextVar("forms")


class PageQuestions:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._numbers = itertools.count(1)
        self._open: dict[int, tuple[_Question, asyncio.Future[types.ElicitResult]]] = {}

    async def elicit(self, context: ClientRequestContext, params: types.Model) -> types.ElicitResult:
        question = _Question(context.server, "elicitation", params.to_json())
        if "requestedSchema" in question.params:
            _forms.set({**_forms.get({}), context.request_id: question})
        return await self._ask(question)

    async def sample(
        self, context: ClientRequestContext, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult | types.ErrorData:
        """The user stands in for the model."""
        answer = await self._ask(_Question(context.server, "sampling", params.to_json()))
        if answer.action != "accept":
            return types.ErrorData(code=_REJECTED, message="The user declined the sampling request")
        reply = types.TextContent(text=str((answer.content or {}).get("text", "")))
        return types.CreateMessageResult(role="assistant", content=reply, model="typed-by-user", stop_reason="endTurn")

    async def fault_in(self, number: int, answer: types.ElicitResult) -> str | None:
        """Why an answer does not fit its form."""
        if number not in self._open or answer.action != "accept":
            return None
        schema, content = self._open[number][0].params.get("requestedSchema", {}), answer.content or {}
        try:
            fault = await compile_schema(schema, trusted=False).without_blocking(content, _CHECK_SECONDS)
        except (ValueError, TimeoutError):
            return None  # the schema cannot be used, so the server will have to judge
        return fault or _format_fault(schema, content)

    def answer(self, number: int, answer: types.ElicitResult) -> None:
        """The first answer counts: every open page shows the question."""
        if number in self._open and not (answered := self._open[number][1]).done():
            answered.set_result(answer)

    async def ask_again(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        """Middleware. A server has rules that no schema shows, and leaves a question open whose answer it refuses."""
        while True:
            try:
                return await call_next(request, exchange)
            except RemoteError as error:
                answers, forms = dict(request.params.get("inputResponses", {})), _forms.get({})
                accepted = [key for key in answers if key in forms and answers[key]["action"] == "accept"]
                if error.code != INVALID_PARAMS or not accepted:
                    raise
                refusal = error.message
            for key in accepted:
                answer = await self._ask(forms[key], refusal=refusal, content=answers[key].get("content"))
                answers[key] = answer.to_json()
            request = request.replace(params={**request.params, "inputResponses": answers})

    async def _ask(self, question: _Question, **earlier: object) -> types.ElicitResult:
        number = next(self._numbers)
        answered: asyncio.Future[types.ElicitResult] = asyncio.get_running_loop().create_future()
        self._open[number] = question, answered
        self._feed.stand(f"question {number}", "question", question=number, **question._asdict(), **earlier)
        try:
            return await answered
        finally:
            del self._open[number]
            self._feed.withdraw(f"question {number}", "settled", question=number)


def _format_fault(schema: JSON, content: JSON) -> str | None:
    for name, field in properties_of(schema).items():
        if name in content and (wanted := str(field.get("format"))) in _FORMATS:
            checked_as, example = _FORMATS[wanted]
            if not jsonschema_rs.is_valid({"format": checked_as}, content[name], validate_formats=True):
                return f"{name}: {clip(content[name])} is not of the format {wanted}, such as {example}"
    return None
