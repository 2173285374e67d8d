"""A retry that reached one worker for a call that another holds: carried there and back through the store.

Each worker has a channel. A message is `[kind, sender, number, body]`, and the forwarding side picks the number. It
sends "retry" and "cancel"; the holder sends "notify", "alive", "result" and "error". From version 2, which a retry
states, a message may come as a "parcel" with the body `[kind, parcel, account]`. Version 1 ignores that kind.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec

from briskmcp.protocol.budget import Claim
from briskmcp.protocol.codec import decode, encode, weight_of
from briskmcp.protocol.errors import MCPError, TransportError, as_mcp_error, interrupted, unavailable
from briskmcp.protocol.handler import (
    JSON,
    SECRET_HEADERS,
    AccessToken,
    Exchange,
    Request,
    Result,
    account_of,
    current_caller,
)
from briskmcp.protocol.upstream_errors import for_caller
from briskmcp.runtime.background import Background
from briskmcp.worker.worker import Worker

if TYPE_CHECKING:  # a server that stands alone never loads these
    from briskmcp.service.relay.route import Route
    from briskmcp.store.mail import Mail

logger = logging.getLogger("briskmcp.service")


_VERSION = 2
_BEAT_SECONDS = 1
# A holder counts as gone after so many beats in which the store worked, or twice as many in all.
_SILENT_BEATS = 15

Resume = Callable[[str, Request, Exchange], Awaitable[Result]]


class _Retry(msgspec.Struct):
    ticket: str
    request: Request
    principal: AccessToken | None
    headers: dict[str, str] | None
    give_up_at: float  # by the store's clock; the forwarder waits at least until then
    address: str = ""
    version: int = 1


class _Inbox:
    """The holder's messages that the caller has not yet been given."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._unread: asyncio.Queue[tuple[str, Any, Claim]] = asyncio.Queue()
        self._refusal: MCPError | None = None

    def put(self, kind: str, body: Any, size: int) -> None:
        claim = self._claim.another()
        try:
            claim.add(size if kind == "notify" else 0)  # a holder of version 1 waits for no reader
        except MCPError as error:
            self._refusal = error
        if self._unread.empty() or not (kind == "alive" or self._refusal):
            self._unread.put_nowait((kind, body, claim))
        else:
            claim.release()

    async def get(self) -> tuple[str, Any]:
        kind, body, claim = await self._unread.get()
        claim.release()
        if self._refusal is not None:
            raise self._refusal
        return kind, body

    def close(self) -> None:
        while not self._unread.empty():
            self._unread.get_nowait()[2].release()


async def _beat(route: "Route") -> None:
    while True:
        await asyncio.sleep(_BEAT_SECONDS)
        await route.signal("alive")


async def _notify(route: "Route", serving: asyncio.Task[Any], method: str, params: JSON) -> None:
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
        self._listening = ""

    async def listen(self) -> None:
        """Be reachable for other workers from now on."""
        if self._listening != self._worker.id:
            await self._worker.store.subscribe(f"relay:{self._worker.id}", self._receive)
            self._listening = self._worker.id

    def close(self) -> None:
        """Stop serving what other workers have sent here."""
        self._background.cancel()

    @cached_property
    def _mail(self) -> "Mail":
        from briskmcp.store.mail import Mail

        return Mail(lambda: self._worker.store)

    def _route(self, peer: str, number: int, account: str = "") -> "Route":
        from briskmcp.service.relay.route import Route

        return Route(self._worker, self._mail, peer, number, account)

    def _receive(self, message: bytes | None) -> None:
        if message is None:
            return
        kind, sender, number, body = decode(message)
        if kind == "retry" or (kind == "parcel" and body[0] == "retry"):
            task = self._background.spawn(self._serve(self._route(sender, number), kind, body))
            self._serving[sender, number] = task
            self._worker.finish_first(task)
            task.add_done_callback(lambda _: self._serving.pop((sender, number), None))
        elif kind == "cancel":
            if (sender, number) in self._serving:
                self._serving[sender, number].cancel()
        elif number in self._inboxes:
            self._inboxes[number].put(kind, body, len(message))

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
                self._background.spawn(route.signal("cancel"))
        kind, body = outcome
        if kind == "result":
            return dict(body)
        status, headers = body["status"], body.get("headers")
        raise MCPError(body["code"], body["message"], body.get("data"), http_status=status, http_headers=headers)

    async def _retry(self, ticket: str, request: Request, exchange: Exchange) -> _Retry:
        principal, headers = exchange.principal, exchange.headers
        return _Retry(
            ticket,
            request,
            principal and msgspec.structs.replace(principal, token=""),
            None if headers is None else {name: value for name, value in headers.items() if name not in SECRET_HEADERS},
            await self._worker.store.now() + (_SILENT_BEATS - 1) * _BEAT_SECONDS,
            exchange.address,
            _VERSION,
        )

    async def _await_outcome(self, number: int, exchange: Exchange) -> tuple[str, Any]:
        try:
            while True:
                kind, body = await self._next_message(number)
                if kind == "parcel":
                    kind, parcel, _ = body
                    body = await self._open(kind, parcel, exchange)
                elif kind == "notify":
                    await exchange.notify(*body)
                if kind in ("result", "error"):
                    return kind, body
        except TimeoutError:
            logger.warning("A relayed retry was given up: the worker that holds its call does not answer")
            raise interrupted("the worker that held it does not answer, and has probably ended") from None
        except MCPError as error:
            raise interrupted(f"its reply could not be passed on. {error.message}") from None

    async def _open(self, kind: str, parcel: Any, exchange: Exchange) -> Any:
        with exchange.claim.another() if kind == "notify" else exchange.claim.keep() as claim:
            async with self._mail.collect(parcel, claim) as body:
                if kind == "notify":
                    await exchange.notify(*body)
                return body

    async def _next_message(self, number: int) -> tuple[str, Any]:
        """In a silence we send ourselves an echo. Only when that comes back is the silence surely the holder's."""
        echoes = beats = 0
        while echoes < _SILENT_BEATS and beats < 2 * _SILENT_BEATS:
            try:
                async with asyncio.timeout(_BEAT_SECONDS):
                    kind, body = await self._inboxes[number].get()
            except TimeoutError:
                beats += 1
                await self._route(self._worker.id, number).signal("echo")
                continue
            if kind != "echo":
                return kind, body
            echoes += 1
        raise TimeoutError

    # The holding side

    async def _serve(self, route: "Route", kind: str, body: Any) -> None:
        heartbeat = self._background.spawn(_beat(route))
        try:
            await self._answer(route, kind, body)
        except Exception as cause:
            error = as_mcp_error(cause, "from another worker")
            reply = {**error.to_json(), "status": error.http_status, "headers": dict(error.http_headers)}
            await route.reply("error", encode(reply))
        finally:
            heartbeat.cancel()

    async def _answer(self, route: "Route", kind: str, body: Any) -> None:
        if kind == "parcel":
            _, parcel, account = body
            with Claim(self._worker.memory, account) as claim:
                async with self._mail.collect(parcel, claim) as content:
                    retry = msgspec.convert(content, _Retry)
                await self._run(route, retry, claim)
            return
        retry = msgspec.convert(body, _Retry)
        route.takes_parcels = retry.version >= _VERSION
        with Claim(self._worker.memory, account_of(retry.principal, retry.address)) as claim:
            claim.add(weight_of(body))
            await self._run(route, retry, claim)

    async def _run(self, route: "Route", retry: _Retry, claim: Claim) -> None:
        if await self._worker.store.now() > retry.give_up_at:
            logger.warning("A relayed retry came too late to be run: this worker or the store was held up")
            raise unavailable("The request reached the worker that holds the call too late; send it again")
        serving = asyncio.current_task()
        assert serving is not None
        exchange = Exchange(
            partial(_notify, route, serving), retry.principal, retry.headers, None, retry.address, claim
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
        await route.reply("result", data)
