"""One session's way to an older server."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from briskmcp.legacy.revisions import INITIALIZE
from briskmcp.protocol.errors import ConnectionClosedError, MCPError, RemoteError, TransportError
from briskmcp.protocol.handler import JSON, NO_PAUSE, Exchange, Request, Result, TimeoutPause
from briskmcp.transport.multiplexer import Multiplexer, Send


class SessionForgottenError(ConnectionClosedError):
    """The server refused a request, without running it, because it does not know the session."""

    def __init__(self, address: str) -> None:
        super().__init__("the server has forgotten the session", address=address, may_have_run=False)


def status_of(error: MCPError) -> int | None:
    """The HTTP status of the reply that `error` stands for."""
    if isinstance(error, TransportError):
        return error.status
    return error.http_status if isinstance(error, RemoteError) else None


class Inbox(Protocol):
    def receive(self, message: JSON, exchange: Exchange | None = None) -> None:
        """A request or notification from the server. `exchange` is that of the call whose stream it came on."""

    def interrupt(self, error: TransportError) -> None:
        """Notifications have been, or will be, missed."""


class Link(Protocol):
    """A Handler for requests of that era."""

    address: str

    @property
    def failure(self) -> TransportError | None:
        """Why the session is over, if it is."""

    async def __call__(self, request: Request, exchange: Exchange) -> Result: ...

    def attach(self, inbox: Inbox) -> None: ...

    async def send(self, message: bytes, pause: TimeoutPause = NO_PAUSE) -> None:
        """A notification or a response."""

    async def open_event_stream(self) -> None:
        """Start to receive what belongs to no call, and return once that has begun."""

    async def close(self) -> None: ...


class ChannelLink:
    """Over a channel that somebody else opened, and closes."""

    def __init__(self, channel: Multiplexer) -> None:
        self.address = channel.address
        self.channel = channel
        self._detach: Callable[[], None] = lambda: None

    @property
    def failure(self) -> TransportError | None:
        return self.channel.failure

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        may_cancel = request.method != INITIALIZE
        return await self.channel(request, exchange, may_cancel=may_cancel, send=self._send_for(exchange))

    def _send_for(self, caller: Exchange) -> Send:
        """What carries this caller's request, and its cancellation."""
        return self.channel.send

    def attach(self, inbox: Inbox) -> None:
        channel = self.channel
        before = channel.on_unmatched, channel.on_failure

        def detach() -> None:
            channel.on_unmatched, channel.on_failure = before

        self._detach = detach
        channel.on_unmatched, channel.on_failure = inbox.receive, inbox.interrupt

    async def send(self, message: bytes, pause: TimeoutPause = NO_PAUSE) -> None:
        await self.channel.writable()
        self.channel.send(message)

    async def open_event_stream(self) -> None:
        pass

    async def close(self) -> None:
        self._detach()


class OwningLink(ChannelLink):
    """Over a channel that lives only for this session. `end` closes it."""

    def __init__(self, channel: Multiplexer, end: Callable[[], Awaitable[None]]) -> None:
        super().__init__(channel)
        self._end = end

    async def close(self) -> None:
        await self._end()
