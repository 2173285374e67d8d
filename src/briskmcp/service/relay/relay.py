"""The two ends of a relayed retry: the worker that forwards it, and the one that holds its call."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from briskmcp.protocol.budget import Claim
from briskmcp.protocol.codec import encode, weight_of
from briskmcp.protocol.errors import MCPError, TransportError, as_mcp_error, interrupted, unavailable
from briskmcp.protocol.handler import (
    JSON,
    SECRET_HEADERS,
    Exchange,
    Request,
    Result,
    account_of,
    current_caller,
)
from briskmcp.protocol.upstream_errors import for_caller
from briskmcp.runtime.background import Background
from briskmcp.service.relay.messages import (
    RELAY,
    VERSION,
    Alive,
    Cancel,
    Echo,
    Failure,
    FailureBody,
    InParcel,
    Notify,
    RelayMessage,
    Retry,
    RetryBody,
    Success,
)
from briskmcp.service.relay.route import Route
from briskmcp.store.mail import Mail
from briskmcp.worker.worker import Worker

logger = logging.getLogger("briskmcp.service")


_BEAT_SECONDS = 1
# A holder counts as gone after so many beats in which the store worked, or twice as many in all.
_SILENT_BEATS = 15

Resume = Callable[[str, Request, Exchange], Awaitable[Result]]


class _Inbox:
    """The holder's messages that the caller has not yet been given."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._unread: asyncio.Queue[tuple[RelayMessage, Claim]] = asyncio.Queue()
        self._refusal: MCPError | None = None

    def put(self, message: RelayMessage) -> None:
        claim = self._claim.another()
        try:
            if isinstance(message, Notify):  # a holder of version 1 waits for no reader
                claim.add(len(encode(message)))
        except MCPError as error:
            self._refusal = error
        if self._unread.empty() or not (isinstance(message, Alive) or self._refusal):
            self._unread.put_nowait((message, claim))
        else:
            claim.release()

    async def get(self) -> RelayMessage:
        message, claim = await self._unread.get()
        claim.release()
        if self._refusal is not None:
            raise self._refusal
        return message

    def close(self) -> None:
        while not self._unread.empty():
            _, claim = self._unread.get_nowait()
            claim.release()


async def _beat(route: Route) -> None:
    while True:
        await asyncio.sleep(_BEAT_SECONDS)
        await route.signal(Alive)


async def _notify(route: Route, serving: asyncio.Task[Any], method: str, params: JSON) -> None:
    if not serving.done() and not await route.notify(method, params):
        serving.cancel()  # as when a caller of this worker's own stops reading


class Relay:
    """Both ends: `forward` sends a retry to its holder, and `resume` serves those that other workers send here."""

    def __init__(self, worker: Worker, resume: Resume) -> None:
        self._worker = worker
        self._resume = resume
        self._numbers = itertools.count()
        self._inboxes: dict[int, _Inbox] = {}
        self._serving: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._background = Background()
        self._mail = Mail(lambda: worker.store)
        self._listening = ""

    async def listen(self) -> None:
        """Be reachable for other workers from now on."""
        if self._listening != self._worker.id:
            await RELAY.to(self._worker.id).subscribe(self._worker.store, self._receive)
            self._listening = self._worker.id

    def close(self) -> None:
        """Stop serving what other workers have sent here."""
        self._background.cancel()

    def _route(self, peer: str, number: int, account: str = "") -> Route:
        return Route(self._worker, self._mail, peer, number, account)

    def _receive(self, message: RelayMessage | None) -> None:
        if message is None:  # a forwarder notices a loss by the silence
            return
        call = message.sender, message.number
        if isinstance(message, Retry) or (isinstance(message, InParcel) and message.holds(Retry)):
            task = self._serving[call] = self._background.spawn(self._serve(message))
            self._worker.finish_first(task)
            task.add_done_callback(lambda _: self._serving.pop(call, None))
        elif isinstance(message, Cancel):
            if call in self._serving:
                self._serving[call].cancel()
        elif message.number in self._inboxes:
            self._inboxes[message.number].put(message)

    # The forwarding side

    async def forward(self, peer: str, ticket: str, request: Request, exchange: Exchange) -> Result:
        """The outcome of `resume(ticket, request, exchange)` on `peer`, which gets no token or secret header."""
        await self.listen()
        number = next(self._numbers)
        route = self._route(peer, number, exchange.account)
        retry, outcome = await self._retry(ticket, request, exchange), None
        self._inboxes[number] = _Inbox(exchange.claim)
        try:
            await route.send_retry(encode(retry), _SILENT_BEATS * _BEAT_SECONDS)
            outcome = await self._await_outcome(number, exchange)
        finally:
            self._inboxes.pop(number).close()
            if outcome is None:  # a caller who has left, or is told of an interruption, must not have the call go on
                self._background.spawn(route.signal(Cancel))
        if isinstance(outcome, Failure):
            raise outcome.body.error()
        return outcome.body

    async def _retry(self, ticket: str, request: Request, exchange: Exchange) -> RetryBody:
        principal, headers = exchange.principal, exchange.headers
        return RetryBody(
            ticket,
            request,
            principal and msgspec.structs.replace(principal, token=""),
            None if headers is None else {name: value for name, value in headers.items() if name not in SECRET_HEADERS},
            await self._worker.store.now() + (_SILENT_BEATS - 1) * _BEAT_SECONDS,
            exchange.address,
            VERSION,
        )

    async def _await_outcome(self, number: int, exchange: Exchange) -> Success | Failure:
        try:
            while True:
                message = await self._next_message(number)
                if isinstance(message, InParcel):
                    message = await self._open(message, exchange)
                elif isinstance(message, Notify):
                    await exchange.notify(*message.body)
                if isinstance(message, Success | Failure):
                    return message
        except TimeoutError:
            logger.warning("A relayed retry was given up: the worker that holds its call does not answer")
            raise interrupted("the worker that held it does not answer, and has probably ended") from None
        except MCPError as error:
            raise interrupted(f"its reply could not be passed on. {error.message}") from None

    async def _open(self, wrapped: InParcel, exchange: Exchange) -> RelayMessage:
        """A notification is passed on while the holder waits, which holds it to the caller's pace."""
        with exchange.claim.another() if wrapped.holds(Notify) else exchange.claim.keep() as claim:
            async with self._mail.collect(wrapped.body.parcel, claim) as content:
                message = wrapped.unpack(content)
                if isinstance(message, Notify):
                    await exchange.notify(*message.body)
                return message

    async def _next_message(self, number: int) -> RelayMessage:
        """In a silence we send ourselves an echo. Only when that comes back is the silence surely the holder's."""
        echoes = beats = 0
        while echoes < _SILENT_BEATS and beats < 2 * _SILENT_BEATS:
            try:
                async with asyncio.timeout(_BEAT_SECONDS):
                    message = await self._inboxes[number].get()
            except TimeoutError:
                beats += 1
                await self._route(self._worker.id, number).signal(Echo)
                continue
            if not isinstance(message, Echo):
                return message
            echoes += 1
        raise TimeoutError

    # The holding side

    async def _serve(self, message: Retry | InParcel) -> None:
        route = self._route(message.sender, message.number)
        heartbeat = self._background.spawn(_beat(route))
        try:
            await self._answer(route, message)
        except Exception as cause:
            await route.reply(Failure, encode(FailureBody.of(as_mcp_error(cause, "from another worker"))))
        finally:
            heartbeat.cancel()

    async def _answer(self, route: Route, message: Retry | InParcel) -> None:
        if isinstance(message, InParcel):
            with Claim(self._worker.memory, message.body.account) as claim:
                async with self._mail.collect(message.body.parcel, claim) as content:
                    retry = msgspec.convert(content, RetryBody)
                await self._run(route, retry, claim)
            return
        retry = msgspec.convert(message.body, RetryBody)
        route.takes_parcels = retry.version >= VERSION
        with Claim(self._worker.memory, account_of(retry.principal, retry.address)) as claim:
            claim.add(weight_of(message.body))
            await self._run(route, retry, claim)

    async def _run(self, route: Route, retry: RetryBody, claim: Claim) -> None:
        if await self._worker.store.now() > retry.give_up_at:
            logger.warning("A relayed retry came too late to be run: this worker or the store was held up")
            raise unavailable("The request reached the worker that holds the call too late; send it again")
        serving = asyncio.current_task()
        assert serving is not None
        exchange = Exchange(
            partial(_notify, route, serving), retry.principal, retry.headers, address=retry.address, claim=claim
        )
        current_caller.set(exchange)
        try:
            data = encode(await self._resume(retry.ticket, retry.request, exchange))
        except TransportError as error:
            raise for_caller(error, retry.request.method, "The server behind this one", logger) from None
        if len(data) > (limit := self._worker.limits.max_message_size):
            raise interrupted(f"its result is {len(data)} bytes, and the limit is {limit} (Limits.max_message_size)")
        try:
            claim.add_result(len(data))
        except MCPError as error:
            raise interrupted(f"its result was dropped. {error.message}") from None
        await route.reply(Success, data)
