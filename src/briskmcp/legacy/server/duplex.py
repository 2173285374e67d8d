"""One session on a two-way channel: stdio, an HTTP+SSE stream, or a client in the same process."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any

from briskmcp.legacy.revisions import FIRST, INITIALIZE
from briskmcp.legacy.server.events import Events, Send
from briskmcp.legacy.server.front import Front
from briskmcp.legacy.server.session import Greeting, Service, Session, read_greeting
from briskmcp.protocol.background import Background
from briskmcp.protocol.errors import MCPError, cut_short
from briskmcp.protocol.handler import JSON, Exchange
from briskmcp.protocol.jsonrpc import encode_error, encode_notification


class _Call:
    __slots__ = ("send",)

    def __init__(self, send: Send) -> None:
        self.send: Send | None = send  # None once nothing more may be sent

    async def notify(self, method: str, params: JSON) -> None:
        if self.send is not None:
            await self.send(encode_notification(method, params))


class Duplex:
    def __init__(self, service: Service, send: Send) -> None:
        self._service = service
        self._send = send
        self._front = Front(service)
        self._session = Session(Greeting(FIRST))
        self._tasks = Background()
        self._greeted = self._listening = False

    @property
    def busy(self) -> bool:
        return bool(self._session.running)

    def receive(self, message: Any, caller: Exchange) -> None:
        """`caller` says who sent it, and its claim is kept until the reply has been sent."""
        session, call = self._session, _Call(self._send)
        exchange = caller.redirect(call.notify)
        if type(message) is dict and message.get("method") == INITIALIZE:
            params = message.get("params")
            session.greet(read_greeting(params if type(params) is dict else {}))
            self._greeted = True
        elif self._greeted and not self._listening:
            # At any message after the handshake, since not every host sends notifications/initialized.
            self._listening = True
            self._tasks.spawn(Events(self._service, session, exchange).run(self._send))
        claim = exchange.claim.keep()
        answering = self._tasks.spawn(self._answer(message, call, exchange), is_request=True)
        answering.add_done_callback(lambda _: claim.release())

    def _answer(self, message: Any, call: _Call, exchange: Exchange) -> Coroutine[Any, Any, None]:
        """A batch's members start at once, so that a cancellation that follows finds them."""
        if type(message) is not list:
            return self._answer_one(message, call, exchange)
        try:
            return self._answer_batch(
                message, self._front.start_batch(message, self._session, exchange, self._send), call
            )
        except MCPError as error:
            return self._finish(call, encode_error(None, error))

    async def _answer_one(self, message: Any, call: _Call, exchange: Exchange) -> None:
        await self._finish(call, await self._front.reply(message, self._session, exchange, self._send))

    async def _answer_batch(self, batch: list[Any], replies: Awaitable[list[bytes | None]], call: _Call) -> None:
        await self._finish(call, self._front.join_batch(batch, await replies))

    async def _finish(self, call: _Call, reply: bytes | None) -> None:
        call.send = None
        if reply is not None:
            await self._send(reply)

    async def close(self) -> None:
        """End what still runs, and say so to whoever waits for it."""
        await asyncio.sleep(0)
        unanswered = [running.request_id for running in self._session.running if not running.cancelled]
        await self._tasks.close()
        for request_id in unanswered:
            self._tasks.spawn(self._refuse(request_id))
        await self._tasks.close(grace=1)

    async def _refuse(self, request_id: int | str) -> None:
        await self._send(encode_error(request_id, cut_short()))
