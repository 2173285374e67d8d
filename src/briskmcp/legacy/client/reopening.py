"""A session with an older server that is opened when it is needed, and again once it has ended."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from briskmcp.legacy.client.era import HandshakeError
from briskmcp.legacy.client.link import Link, SessionForgottenError, status_of
from briskmcp.legacy.client.session import Session
from briskmcp.protocol import errors
from briskmcp.protocol.errors import ConnectionClosedError, MCPError, RemoteError
from briskmcp.protocol.handler import Result, TimeoutPause
from briskmcp.protocol.sending import before_sending

OpenLink = Callable[[TimeoutPause], Awaitable[Link]]
Work = Callable[[Session], Awaitable[Result]]

# What a server with only the two endpoints of HTTP+SSE says to a POST.
_WRONG_TRANSPORT = (400, 404, 405)


class ReopeningSession:
    """`transports` are tried in order, and the one that works is kept. `offered` is the revision to ask for.

    Each `pause` is that of the request which waits for the handshake, since the server may ask for a login there.
    """

    def __init__(self, transports: Sequence[OpenLink], offered: str, make_session: Callable[[Link], Session]) -> None:
        self.transports = transports
        self.offered = offered
        self.session: Session | None = None
        self._make_session = make_session
        self._opening = asyncio.Lock()
        self._closed = False

    @property
    def is_open(self) -> bool:
        return self.session is not None and self.session.link.failure is None

    async def run(self, work: Work, pause: TimeoutPause) -> Result:
        try:
            return await work(await self.ready(pause))
        except SessionForgottenError:
            # It was refused before it ran, so sending it again repeats nothing.
            return await work(await self.ready(pause))

    async def ready(self, pause: TimeoutPause) -> Session:
        session = self.session
        if session is not None and session.is_ready and session.link.failure is None:
            return session
        async with self._opening:
            with before_sending():
                session = await self._initialized(pause)
                if not session.is_ready:
                    try:
                        await session.finish_handshake(pause)
                    except MCPError:
                        await self._drop_session()
                        raise
        return session

    async def initialize(self, pause: TimeoutPause) -> None:
        """The first half of the handshake. The first request does the rest."""
        async with self._opening:
            await self._initialized(pause)

    async def _initialized(self, pause: TimeoutPause) -> Session:
        if self._closed:
            raise ConnectionClosedError("the client is closed")
        if self.session is None or self.session.link.failure is not None:
            await self._drop_session()
            try:
                self.session = await self._try_each_transport(pause)
            except RemoteError as error:
                raise HandshakeError(error.code, error.message, error.data, http_status=error.http_status) from None
            if self._closed:  # in the meantime
                await self._drop_session()
                raise ConnectionClosedError("the client is closed")
        return self.session

    async def _try_each_transport(self, pause: TimeoutPause) -> Session:
        first, *others = self.transports
        try:
            return await self._open(await first(pause), pause)
        except MCPError as error:
            status = status_of(error)
            if not others or status not in _WRONG_TRANSPORT or error.code == errors.UNSUPPORTED_PROTOCOL_VERSION:
                raise
            try:
                link = await others[0](pause)
            except MCPError as second:
                # With no stream there either, the answer to the POST says more.
                raise (second if status_of(second) in (None, 401, 403) else error) from None
        self.transports = others
        return await self._open(link, pause)

    async def _open(self, link: Link, pause: TimeoutPause) -> Session:
        session = self._make_session(link)
        try:
            await session.initialize(self.offered, pause)
        except BaseException:
            await session.close()
            raise
        return session

    async def _drop_session(self) -> None:
        session, self.session = self.session, None
        if session is not None:
            await session.close()

    async def close(self) -> None:
        self._closed = True
        await self._drop_session()
