"""The gateway's case of one upstream and one user: a remote server in its own names, with nothing decided."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from briskmcp.client.client import Client
from briskmcp.host.discovery import in_our_revision
from briskmcp.protocol import meta
from briskmcp.protocol.errors import INTERNAL_ERROR, INTERRUPTED, UNAVAILABLE, MCPError, TransportError, is_temporary
from briskmcp.protocol.handler import Exchange, Request, Result
from briskmcp.protocol.methods import is_safe_to_repeat
from briskmcp.protocol.sending import before_sending
from briskmcp.service.service import Service

_REFUSALS = (401, 403, 429)


class Bridge(Service):
    """It connects when it is asked, and never by itself, since connecting may open a browser for a login."""

    def __init__(self, client: Client) -> None:
        info = {"name": "briskmcp-bridge", "version": meta.PACKAGE_VERSION}
        super().__init__(self._forward, info, lifespan=self._running, store="memory://", log_level="WARNING")
        self._client = client
        self._is_open = False
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def _running(self, service: Service) -> AsyncIterator[None]:
        try:
            yield
        finally:
            self._is_open = False
            await self._client.close()

    async def _open(self) -> None:
        async with self._opening:
            if not self._is_open:
                with before_sending():
                    await self._client.__aenter__()
                self._is_open = True

    async def _forward(self, request: Request, exchange: Exchange) -> Result:
        try:
            if not self._is_open:
                await self._open()
            result = await self._client.handler(request, exchange)
        except TransportError as error:
            # The one user is also the one who can put it right, so they get the whole cause.
            if error.may_have_run and not is_safe_to_repeat(request.method) and error.status not in _REFUSALS:
                raise MCPError(INTERRUPTED, f"{error.message}; the call may have run") from None
            raise MCPError(UNAVAILABLE if is_temporary(error) else INTERNAL_ERROR, error.message) from None
        return in_our_revision(result) if request.method == "server/discover" else result
