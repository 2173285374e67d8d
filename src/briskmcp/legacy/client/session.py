"""One session with an older server: the handshake, and what the server sends by itself."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from briskmcp.legacy import revisions
from briskmcp.legacy.client.calls import SessionCalls, wants_log
from briskmcp.legacy.client.link import Link, status_of
from briskmcp.legacy.client.listeners import Listeners
from briskmcp.legacy.revisions import without_tasks
from briskmcp.protocol import errors, meta, methods
from briskmcp.protocol.budget import Budget, Claim
from briskmcp.protocol.codec import weight_of
from briskmcp.protocol.errors import MCPError, RemoteError, TransportError, clip
from briskmcp.protocol.handler import JSON, Exchange, Request, RequestId, Result, TimeoutPause
from briskmcp.protocol.jsonrpc import encode_error, encode_notification, encode_result, id_of
from briskmcp.runtime.background import Background
from briskmcp.transport.connection import ConnectOptions
from briskmcp.transport.reading.oddities import Oddity
from briskmcp.transport.reading.results import read_capabilities

# A served session's callers are not known yet. Roots are left out: one caller's would become everybody's.
_FOR_ANY_CALLER: JSON = {"elicitation": {"form": {}, "url": {}}, "sampling": {}}
_REFUSALS_OF_A_NOTIFICATION = (400, 404, 422, 500, 501)


def _refuses_the_revision(error: MCPError) -> bool:
    """That era has no code of its own for this, so only the words tell. The modern code says that it is no use."""
    is_refusal = isinstance(error, RemoteError) or status_of(error) == 400
    return is_refusal and error.code != errors.UNSUPPORTED_PROTOCOL_VERSION and "version" in error.message.lower()


class Session:
    """`on_notification` gets what belongs to no call. With `is_one_persons`, all requests are one principal's."""

    discovered: Result

    def __init__(
        self,
        link: Link,
        options: ConnectOptions,
        on_notification: Callable[[str, JSON], None],
        *,
        is_one_persons: bool = False,
        on_interrupt: Callable[[], None] = lambda: None,
    ) -> None:
        self.link = link
        self.is_ready = False
        self.is_one_persons = is_one_persons
        self._options = options
        self._on_notification = on_notification
        self._on_interrupt = on_interrupt
        self._own_capabilities = options.meta.get(meta.CLIENT_CAPABILITIES) or {}
        self.calls = SessionCalls(self._own_capabilities, options.answer_directly, is_the_programs=not is_one_persons)
        self.listeners = Listeners(link, options.limits, self.calls.note_caller)
        self._level = len(meta.LOG_LEVELS)
        self._questions = Budget(options.limits.memory // 4, "bytes of questions", "Limits.max_buffered_bytes")
        self._answering: dict[RequestId | None, asyncio.Task[None]] = {}
        self._background = Background()
        link.attach(self)

    async def initialize(self, offered: str, pause: TimeoutPause) -> None:
        capabilities = without_tasks({**({} if self.calls.has_own_user else _FOR_ANY_CALLER), **self._own_capabilities})
        info = self._options.meta.get(meta.CLIENT_INFO) or {"name": "briskmcp", "version": meta.PACKAGE_VERSION}
        result = await self._greet(offered, {"capabilities": capabilities, "clientInfo": info}, pause)
        version, mode = result.get("protocolVersion"), self._options.mode
        if version == revisions.PREVIEW:
            version = revisions.FIRST
        if version not in revisions.REVISIONS or (mode in revisions.REVISIONS and version != mode):
            message = f"{self.link.address} speaks revision {clip(version)}, and was offered {offered}"
            data = {"supported": [version], "requested": offered}
            raise RemoteError(errors.UNSUPPORTED_PROTOCOL_VERSION, message, data)
        self._offers = without_tasks(read_capabilities(result.get("capabilities"), self._options.oddities))
        self.discovered = {"supportedVersions": [version], "capabilities": self._offers}
        self.discovered["_meta"] = {meta.SERVER_INFO: result["serverInfo"]} if "serverInfo" in result else {}
        if type(result.get("instructions")) is str:
            self.discovered["instructions"] = result["instructions"]

    async def _greet(self, offered: str, params: JSON, pause: TimeoutPause) -> Result:
        """A server should answer with the revision that it speaks. Some refuse any other, so each is offered."""
        refusals: list[MCPError] = []
        is_pinned = self._options.mode in revisions.REVISIONS
        for revision in [offered] if is_pinned else [r for r in revisions.REVISIONS if r <= offered]:
            request = Request(revisions.INITIALIZE, {"protocolVersion": revision, **params})
            try:
                return await self.link(request, Exchange(pause_timeout=pause))
            except MCPError as error:
                if not _refuses_the_revision(error):
                    raise
                refusals.append(error)
        raise refusals[0]

    async def finish_handshake(self, pause: TimeoutPause) -> None:
        try:
            await self.link.send(encode_notification(revisions.INITIALIZED, {}), pause)
        except TransportError as error:
            # A server that takes every message for a request refuses this one, and serves all the same.
            if error.status not in _REFUSALS_OF_A_NOTIFICATION:
                raise
            oddity = Oddity((), f"was answered with HTTP {error.status}, which was passed over")
            self._options.oddities.add(revisions.INITIALIZED, [oddity])
        with suppress(TransportError):  # calls work without it, and a listener asks again
            await self.link.open_event_stream()
        await self.want_logs(self._options.meta, pause)
        self.is_ready = True

    async def want_logs(self, fields: JSON, pause: TimeoutPause) -> None:
        """Lower the session's level to the one that `fields` asks for."""
        level = fields.get(meta.LOG_LEVEL)
        if level in meta.LOG_LEVELS[: self._level] and "logging" in self._offers:
            with suppress(RemoteError):
                await self.link(Request(revisions.SET_LEVEL, {"level": level}), Exchange(pause_timeout=pause))
            self._level = min(self._level, meta.LOG_LEVELS.index(level))

    # What the server sends

    def receive(self, message: JSON, exchange: Exchange | None = None) -> None:
        method, params = message["method"], message["params"]
        if "id" in message:
            self._start_answer(id_of(message), method, params, exchange)
        elif method == methods.CANCELLED:
            if (task := self._answering.get(id_of({"id": params.get("requestId")}))) is not None:
                task.cancel()
        elif method == methods.LOG_MESSAGE:
            if calls := self.calls.possible_recipients():
                wanting = (call for call in calls if wants_log(call.rounds.request.meta, params))
                next(wanting, calls[0]).log_soon(params)
            elif self.calls.has_own_user and wants_log(self._options.meta, params):
                self._on_notification(method, params)
        elif method != methods.PROGRESS:
            self._on_notification(method, params)
            self.listeners.offer(method, params)

    def _start_answer(self, request_id: RequestId | None, method: str, params: JSON, tied: Exchange | None) -> None:
        if request_id is None or len(self._answering) >= self._options.limits.max_concurrent_calls:
            return
        task = self._answering[request_id] = self._background.spawn(self._answer(request_id, method, params, tied))
        task.add_done_callback(lambda _: self._answering.pop(request_id, None))

    async def _answer(self, request_id: RequestId, method: str, params: JSON, tied: Exchange | None) -> None:
        try:
            key = os.urandom(8).hex()
            with Claim(self._questions, "") as claim:
                claim.add(weight_of(params))
                result = {} if method == revisions.PING else await self.calls.answer(key, method, params, tied)
            reply = encode_result(request_id, result, self._options.limits.max_message_size)
        except Exception as error:
            reply = encode_error(request_id, errors.as_mcp_error(error, method))
        del params  # they may be large, and the server may not be reading
        await self.link.send(reply)

    def interrupt(self, error: TransportError) -> None:
        self.listeners.interrupt(error)
        self._on_interrupt()

    def listen(self, request: Request, exchange: Exchange) -> Awaitable[Result]:
        return self.listeners.listen(request, exchange, self._offers)

    async def close(self) -> None:
        self.interrupt(errors.ConnectionClosedError("the session was closed", address=self.link.address))
        await self._background.close()
        await self.listeners.close()
        await self.link.close()
