"""An older client's messages, on any transport, as calls of the service."""

import asyncio
import math
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from briskmcp.legacy import revisions
from briskmcp.legacy.server import pages, shapes
from briskmcp.legacy.server.events import Send
from briskmcp.legacy.server.refusals import try_listening
from briskmcp.legacy.server.session import (
    QUESTION_FEATURES,
    RunningRequest,
    ServedSession,
    SessionSettings,
    new_question_id,
)
from briskmcp.protocol import errors, meta, methods
from briskmcp.protocol.budget import Claim
from briskmcp.protocol.codec import weight_of
from briskmcp.protocol.errors import MCPError, as_mcp_error, clip, invalid_params, method_not_found
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.jsonrpc import (
    encode_error,
    encode_notification,
    encode_request,
    encode_result,
    id_of,
    read_reply,
    read_request,
)
from briskmcp.runtime.rounds import RETRY_MEMBERS, require_capability, run_rounds
from briskmcp.worker.worker import Worker

MAX_BATCH = 100
# What a request takes while it waits in a task of its own, besides its message.
REQUEST_BYTES = 8 * 1024
# The room that must be left for a question to be asked, or its answer could not get in.
_ANSWER_BYTES = 64 * 1024
_MAX_URI_LENGTH = 8192
_MAX_SUBSCRIBED_LENGTH = 2**19
# Such a client sees no rounds and sets no bound on them; this one only ends a function that asks for ever.
_MAX_ROUNDS = 1000
_MODERN_ONLY = [name for name, facts in methods.METHODS.items() if facts.modern_only]
# `task` asks for that era's kind of task, and a server that does not offer them ignores it.
_IGNORED_MEMBERS = frozenset([*RETRY_MEMBERS, "task"])


class _UnansweredError(MCPError):
    def __init__(self, method: str, why: str) -> None:
        super().__init__(errors.INTERNAL_ERROR, f"The call was ended, because the client {why} ({method})")


def is_answer(message: Any) -> bool:
    return type(message) is dict and "method" not in message and ("result" in message or "error" in message)


def _with_growing_progress(exchange: Exchange) -> Exchange:
    """Each round may count from the start, but the client sees one request."""
    latest = -math.inf

    async def notify(method: str, params: JSON) -> None:
        nonlocal latest
        if method == methods.PROGRESS and isinstance(progress := params.get("progress"), int | float):
            if progress <= latest:
                return
            latest = progress
        await exchange.notify(method, params)

    return exchange.redirect(notify)


class Translator:
    """`send` carries a message of the server's own to the client; it is None where the transport cannot."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._max_size = worker.limits.max_message_size
        self._own_methods = {
            revisions.INITIALIZE: self._initialize,
            revisions.PING: self._ping,
            revisions.SET_LEVEL: self._set_level,
            revisions.SUBSCRIBE: self._subscribe,
            revisions.UNSUBSCRIBE: self._subscribe,
        } | dict.fromkeys(_MODERN_ONLY, self._refuse)

    async def receive(
        self, message: Any, session: ServedSession, exchange: Exchange, send: Send | None
    ) -> bytes | None:
        """The response to one message, if it gets one. Raises MCPError for one that gets an error."""
        if is_answer(message):
            await session.deliver(message)
            return None
        request = read_request(message)
        if "id" in message:
            return await self.serve(request, session, exchange, send)
        if request.method == methods.CANCELLED and type(request_id := request.params.get("requestId")) in (int, str):
            await session.deliver({"method": request.method, "params": {"requestId": request_id}})
        return None

    async def reply(self, message: Any, session: ServedSession, exchange: Exchange, send: Send | None) -> bytes | None:
        """The same, with an error as a response."""
        try:
            return await self.receive(message, session, exchange, send)
        except (Exception, SystemExit) as error:
            return encode_error(id_of(message), as_mcp_error(error, "from an older client"))

    def start_batch(
        self, batch: list[Any], session: ServedSession, exchange: Exchange, send: Send | None
    ) -> Awaitable[list[bytes | None]]:
        if session.version > revisions.WITH_BATCHES:
            raise MCPError(errors.INVALID_REQUEST, f"Revision {session.version} has no batches: send one at a time")
        if not 0 < len(batch) <= MAX_BATCH:
            raise MCPError(errors.INVALID_REQUEST, f"A batch holds from 1 to {MAX_BATCH} messages")
        if any(type(message) is dict and message.get("method") == revisions.INITIALIZE for message in batch):
            raise MCPError(errors.INVALID_REQUEST, "initialize may not be part of a batch")
        exchange.claim.add(REQUEST_BYTES * sum(not is_answer(message) for message in batch))
        return asyncio.gather(*(self.reply(message, session, exchange, send) for message in batch))

    def join_batch(self, batch: list[Any], replies: list[bytes | None]) -> bytes | None:
        parts, room = [], self._max_size
        for message, reply in zip(batch, replies, strict=True):
            if reply is not None:
                fits = len(reply) < room
                parts.append(reply if fits else encode_error(id_of(message), self._left_out()))
                room -= len(parts[-1]) + 1
        return b"[%b]" % b",".join(parts) if parts else None

    def _left_out(self) -> MCPError:
        why = f"the batch's replies are larger than {self._max_size} bytes (Limits.max_message_size)"
        return MCPError(errors.TOO_LARGE, f"The request ran, but {why}")

    async def serve(
        self, request: Request, session: ServedSession, exchange: Exchange, send: Send | None
    ) -> bytes | None:
        """None for a request that the client cancelled, which gets no response."""
        method = request.method
        request.meta = {**request.meta, **session.meta}
        if send is None:
            request.meta[meta.CLIENT_CAPABILITIES] = revisions.without(request.capabilities, *QUESTION_FEATURES)
        if not _IGNORED_MEMBERS.isdisjoint(request.params):
            request.params = revisions.without(request.params, *_IGNORED_MEMBERS)
        session.running.add(running := RunningRequest(request.id))
        try:
            if method in self._own_methods:
                result = await self._own_methods[method](request, session, exchange)
            else:
                ask = partial(self._ask_all, request, session, exchange.claim, send)
                if meta.PROGRESS_TOKEN in request.meta:
                    exchange = _with_growing_progress(exchange)
                result = await run_rounds(self._worker, request, exchange, ask, _MAX_ROUNDS)
                result = shapes.reshape(method, result, session.version)
        except asyncio.CancelledError:
            if running.task.cancelling() > int(running.cancelled):  # by somebody besides the client
                raise
            if not running.cancelled:
                raise MCPError(errors.INTERNAL_ERROR, "The request was cancelled inside the server") from None
        except MCPError as error:
            could_not_ask = error.code == errors.MISSING_REQUIRED_CLIENT_CAPABILITY or type(error) is _UnansweredError
            if not running.cancelled and not (could_not_ask and method == "tools/call"):
                raise shapes.error(method, error) from None
            # As a tool error it reaches the model, which can tell the user.
            result = {"content": [{"type": "text", "text": error.message}], "isError": True}
        finally:
            session.running.discard(running)
            if running.cancelled:
                running.task.uncancel()
        return None if running.cancelled else encode_result(request.id, result, self._max_size, exchange.claim)

    # Questions

    async def _ask_all(
        self, request: Request, session: ServedSession, claim: Claim, send: Send | None, questions: JSON
    ) -> JSON:
        for question in questions.values():
            require_capability(request, question["method"], question.get("params", {}))
        if send is None:
            raise _UnansweredError(request.method, "takes no event stream, so it cannot be asked")
        answers = {}
        try:
            with claim.another() as waiting:
                waiting.add(REQUEST_BYTES + 2 * weight_of(questions))  # twice, since they are encoded too
                waiting.require(_ANSWER_BYTES)
                await session.expect_answers()
                # One at a time: many hosts of that era can show only one dialog.
                for key, question in questions.items():
                    answers[key] = await self._ask(session, send, question["method"], question.get("params", {}))
                    claim.add(weight_of(answers[key]))  # the call keeps it, and the message that brought it has ended
        except MCPError as error:
            if error.code != errors.UNAVAILABLE:
                raise
            raise errors.interrupted(f"its question could not be kept open. {error.message}") from None
        return answers

    async def _ask(self, session: ServedSession, send: Send, method: str, params: JSON) -> Result:
        question_id = new_question_id()
        answer = session.questions[question_id] = asyncio.get_running_loop().create_future()
        try:
            await send(encode_request(question_id, method, shapes.question(method, params, session.version), {}))
            async with asyncio.timeout(self._worker.input_timeout):
                reply = await answer
        except (TimeoutError, asyncio.CancelledError) as cause:
            await send(encode_notification(methods.CANCELLED, {"requestId": question_id}))
            if isinstance(cause, TimeoutError):
                raise _UnansweredError(method, "did not answer within Limits.input_timeout") from None
            raise
        finally:
            del session.questions[question_id]
        try:
            return read_reply(reply)
        except MCPError as error:
            raise _UnansweredError(method, f"answered with the error {clip(error.message, 300)}") from None

    # The methods that only that era has

    async def _initialize(self, request: Request, session: ServedSession, exchange: Exchange) -> Result:
        discovered = await self._worker(Request("server/discover", {}, request.meta, request.id), exchange)
        return shapes.initialize_result(discovered, self._worker.name, session.version)

    async def _ping(self, request: Request, session: ServedSession, exchange: Exchange) -> Result:
        return {}

    async def _refuse(self, request: Request, session: ServedSession, exchange: Exchange) -> Result:
        raise method_not_found(request.method)

    async def _set_level(self, request: Request, session: ServedSession, exchange: Exchange) -> Result:
        level = request.params.get("level")
        if level not in meta.LOG_LEVELS:
            raise invalid_params(f"The level must be one of {', '.join(meta.LOG_LEVELS)}, not {clip(level)}")
        await session.change(lambda settings: replace(settings, level=level))
        return {}

    async def _subscribe(self, request: Request, session: ServedSession, exchange: Exchange) -> Result:
        uri, limit = request.params.get("uri"), self._worker.limits.max_subscriptions
        if type(uri) is not str or len(uri) > _MAX_URI_LENGTH:
            raise invalid_params(f"{request.method} needs a `uri` string of at most {_MAX_URI_LENGTH} characters")

        def add(settings: SessionSettings) -> SessionSettings:
            if pages.place_of(uri, settings.pages) is not None:
                return settings
            if pages.count_of(settings.pages) >= limit:
                raise invalid_params(f"This session already has {limit} subscriptions (Limits.max_subscriptions)")
            if len(uri) + pages.length_of(settings.pages) > _MAX_SUBSCRIBED_LENGTH:
                raise invalid_params(f"A session's subscribed URIs may have {_MAX_SUBSCRIBED_LENGTH} characters in all")
            return replace(settings, pages=pages.with_uri(uri, settings.pages))

        def remove(settings: SessionSettings) -> SessionSettings:
            return replace(settings, pages=pages.without_uri(uri, settings.pages))

        if request.method == revisions.UNSUBSCRIBE:
            await session.change(remove)
            with suppress(MCPError):
                await session.settled(uri)
            return {}
        is_new = pages.place_of(uri, session.settings.pages) is None
        await session.change(add)
        try:
            if not session.events:  # no listen is here to be refused
                await try_listening(self._worker, session, exchange, [uri])
            await session.settled(uri)
        except MCPError:
            if is_new:
                await session.change(remove)
            raise
        return {}
