"""One session on a two-way channel: stdio, an HTTP+SSE stream, or a client in the same process."""

import asyncio
import contextvars
from collections.abc import Awaitable, Coroutine
from typing import Any

from briskmcp.legacy.revisions import FIRST, INITIALIZE
from briskmcp.legacy.server.events import STREAM_BYTES, Send, SessionEvents
from briskmcp.legacy.server.session import Greeting, ServedSession, read_greeting
from briskmcp.legacy.server.translator import REQUEST_BYTES, Translator, is_answer
from briskmcp.protocol.budget import UNCOUNTED
from briskmcp.protocol.errors import MCPError, cut_short
from briskmcp.protocol.handler import Exchange, RequestId
from briskmcp.protocol.jsonrpc import Outlet, encode_error
from briskmcp.protocol.methods import CANCELLED
from briskmcp.runtime.background import Background
from briskmcp.worker.worker import Worker


def _gets_no_reply(message: Any) -> bool:
    """These make room, so they are taken when there is little."""
    return is_answer(message) or (type(message) is dict and message.get("method") == CANCELLED and "id" not in message)


class Duplex:
    """`send` returns once the client has read the message.

    Events are the `opener`'s, if a request opened the channel and is now making this object. Otherwise they are for
    whoever sends `initialize`, and see nobody's ContextVars.
    """

    def __init__(self, worker: Worker, send: Send, opener: Exchange | None = None) -> None:
        self._worker = worker
        self._send = send
        self._translator = Translator(worker)
        self._session = ServedSession(Greeting(FIRST))
        self._session.count_in(worker.memory, "" if opener is None else opener.account, STREAM_BYTES)
        self._opener = opener
        self._tasks = Background(None if opener is None else contextvars.copy_context())
        self._greeter: Exchange | None = None
        self._greeting_claim = UNCOUNTED
        self._listening = False

    @property
    def busy(self) -> bool:
        return bool(self._session.running)

    def receive(self, message: Any, caller: Exchange) -> None:
        """`caller` says who sent it, and its claim is kept until the reply has been sent.

        Raises:
            MCPError: There is no room for it.
        """
        outlet = Outlet(self._send)
        if _gets_no_reply(message):
            outlet.send = None
        else:
            caller.claim.add(REQUEST_BYTES)
        if type(message) is dict and message.get("method") == INITIALIZE:
            self._greet(message.get("params"), caller)
        elif self._greeter is not None and not self._listening:
            # At any message after the handshake, since not every host sends notifications/initialized.
            self._listening = True
            self._tasks.spawn(SessionEvents(self._worker, self._session, self._opener or self._greeter).run(self._send))
        claim = caller.claim.keep()
        answering = self._tasks.spawn(self._answer(message, outlet, caller.redirect(outlet.notify)), is_request=True)
        answering.add_done_callback(lambda _: claim.release())

    def _greet(self, params: Any, caller: Exchange) -> None:
        self._session.greet(read_greeting(params if type(params) is dict else {}))
        self._greeting_claim.release()
        self._greeter, self._greeting_claim = caller, caller.claim.keep()

    async def refuse(self, message_id: RequestId, error: MCPError) -> None:
        """For a message that could not be received. If it was an answer, its call need not wait any longer."""
        if not self._session.take({"id": message_id, "error": error.to_json()}):
            await self._send(encode_error(message_id, error))

    def _answer(self, message: Any, outlet: Outlet, exchange: Exchange) -> Coroutine[Any, Any, None]:
        """A batch's members start at once, so that a cancellation that follows finds them."""
        if type(message) is not list:
            return self._answer_one(message, outlet, exchange)
        try:
            return self._answer_batch(
                message, self._translator.start_batch(message, self._session, exchange, self._send), outlet
            )
        except MCPError as error:
            return self._finish(outlet, encode_error(None, error))

    async def _answer_one(self, message: Any, outlet: Outlet, exchange: Exchange) -> None:
        await self._finish(outlet, await self._translator.reply(message, self._session, exchange, self._send))

    async def _answer_batch(self, batch: list[Any], replies: Awaitable[list[bytes | None]], outlet: Outlet) -> None:
        await self._finish(outlet, self._translator.join_batch(batch, await replies))

    async def _finish(self, outlet: Outlet, reply: bytes | None) -> None:
        send, outlet.send = outlet.send, None
        if send is not None and reply is not None:
            await send(reply)

    async def close(self) -> None:
        """End what still runs, and say so to whoever waits for it."""
        self._session.release()
        self._greeting_claim.release()
        self._greeting_claim = UNCOUNTED
        await asyncio.sleep(0)
        unanswered = [running.request_id for running in self._session.running if not running.cancelled]
        await self._tasks.close()
        for request_id in unanswered:
            self._tasks.spawn(self.refuse(request_id, cut_short()))
        await self._tasks.close(grace=1)
