"""Multi round-trip requests, from the caller's side: on `input_required`, get answers and call again.

The client, the front for older clients and the task runner differ only in where answers come from.
"""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from briskmcp.protocol import methods
from briskmcp.protocol.errors import (
    InvalidResultError,
    MCPError,
    clip,
    invalid_params,
    missing_capability,
    note_that_it_began,
)
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.runtime.backoff import Backoff

INPUT_REQUIRED = "input_required"
DEFAULT_MAX_ROUNDS = 10
RETRY_MEMBERS = ("inputResponses", "requestState")

# Given a round's `inputRequests`, returns its `inputResponses`.
Answerer = Callable[[JSON], Awaitable[JSON]]

_canonical = msgspec.json.Encoder(order="sorted").encode


async def run_rounds(
    handler: Handler, request: Request, exchange: Exchange, answer: Answerer, max_rounds: int = DEFAULT_MAX_ROUNDS
) -> Result:
    """Call `handler` until its result is something other than `input_required`."""
    exchange = exchange.redirect(exchange.notify)
    held = exchange.held = []
    result = await handler(request, exchange)
    if result.get("resultType") != INPUT_REQUIRED:
        return result
    try:
        return await _later_rounds(result, handler, request, exchange, answer, max_rounds)
    except BaseException as error:
        for drop in held:
            drop()
        if isinstance(error, MCPError):
            note_that_it_began(error)
        raise


async def _later_rounds(
    result: Result, handler: Handler, request: Request, exchange: Exchange, answer: Answerer, max_rounds: int
) -> Result:
    rounds, backoff = 0, Backoff(1.5, shortest=0.07)
    while result.get("resultType") == INPUT_REQUIRED:
        questions, state = result.get("inputRequests"), result.get("requestState")
        if not methods.METHODS.get(request.method, methods.UNKNOWN).may_ask:
            raise InvalidResultError(f"{request.method} may not be answered with input_required")
        if not (questions or state is not None) or not well_formed_questions(questions or {}):
            raise InvalidResultError("input_required needs valid inputRequests or a requestState", excerpt=clip(result))
        if (rounds := rounds + 1) > max_rounds:
            raise InvalidResultError(f"the server still asks after {max_rounds} rounds (input_required_max_rounds)")
        params = first_round(request.params)
        if questions:
            params["inputResponses"] = await answer(questions)
        else:
            # Nothing to ask means "not ready yet".
            await backoff.pause(worked=False)
        if state is not None:
            params["requestState"] = state
        result = await handler(request.replace(params=params), exchange)
    return result


def well_formed_questions(questions: Any) -> bool:
    return isinstance(questions, dict) and all(
        isinstance(q, dict) and isinstance(q.get("method"), str) and isinstance(q.get("params", {}), dict)
        for q in questions.values()
    )


def is_retry(params: JSON) -> bool:
    return "requestState" in params or "inputResponses" in params


def first_round(params: JSON) -> JSON:
    """A copy of `params` without what a retry adds."""
    return {key: value for key, value in params.items() if key not in RETRY_MEMBERS}


def answers_in(request: Request) -> JSON:
    answers = request.params.get("inputResponses")
    if answers is None:
        return {}
    if not isinstance(answers, dict) or not all(isinstance(answer, dict) for answer in answers.values()):
        raise invalid_params("inputResponses must map each key of inputRequests to a result object")
    return answers


def digest(value: Any) -> str:
    """The same for equal JSON values, whatever the order of their keys."""
    return hashlib.sha256(_canonical(value)).hexdigest()


def binding(request: Request, exchange: Exchange) -> str:
    """What state is tied to: the principal, the method, the name and the arguments."""
    name = methods.name_of(request.method, request.params)
    return digest([exchange.owner, request.method, name, request.params.get("arguments") or {}])


def lacking(capabilities: JSON, method: str, params: JSON) -> JSON | None:
    """The client capability that a question needs and `capabilities` does not declare."""
    name = {methods.ELICIT: "elicitation", methods.SAMPLE: "sampling", methods.LIST_ROOTS: "roots"}.get(method)
    if name is None:
        return None
    feature = None
    if method == methods.ELICIT:
        feature = params.get("mode", "form")
    elif method == methods.SAMPLE and ("tools" in params or "toolChoice" in params):
        feature = "tools"
    declared = capabilities.get(name)
    # An empty elicitation capability means forms.
    if isinstance(declared, dict) and (feature is None or feature in declared or (feature == "form" and not declared)):
        return None
    return {name: {feature: {}} if feature else {}}


def require_capability(request: Request, method: str, params: JSON) -> None:
    required = lacking(request.capabilities, method, params)
    if required is not None:
        raise missing_capability(required, f"it cannot answer {method}")
