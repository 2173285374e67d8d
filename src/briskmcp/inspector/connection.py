"""The one client behind the page, made anew on each reconnect."""

import asyncio
import io
import sys
from collections.abc import Callable
from typing import Any

from briskmcp.client.callbacks import Notification
from briskmcp.client.client import Client
from briskmcp.extensions.apps import AppsClient
from briskmcp.extensions.skills.client import SkillsClient
from briskmcp.inspector.calls import PageCalls, log_to_pages
from briskmcp.inspector.catalog import load_catalog
from briskmcp.inspector.faults import Faults
from briskmcp.inspector.feed import Feed
from briskmcp.inspector.questions import PageQuestions
from briskmcp.inspector.timeline import Timeline
from briskmcp.protocol import methods
from briskmcp.protocol.errors import ConnectionClosedError, MCPError, RemoteError, TransportError, printable
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.meta import PROTOCOL_VERSION

# Takes `errlog`, the stream for a child's stderr, and any of Client's options.
ClientFactory = Callable[..., Client]
_STDERR_TAIL = 20_000
_SUBSCRIBE_SECONDS = 2


class _Stderr(io.TextIOBase):
    """A child's stderr goes to the page and to the terminal. Its control characters are escaped already."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self.tail = ""

    def write(self, text: str) -> int:
        self.tail = (self.tail + text)[-_STDERR_TAIL:]
        if text.strip():
            self._feed.log("stderr", text.strip("\n"), "error" if "Traceback (most recent" in text else "info")
        return sys.stderr.write(text)

    def last_words(self) -> str:
        """A server that exits at once is started a second time, in case it only dislikes the newest revision."""
        half = self.tail[: len(self.tail) // 2]
        return (half if half * 2 == self.tail else self.tail).strip()


class ServerConnection:
    """`watched` names the file whose saving reconnects, for the page's advice."""

    def __init__(self, factory: ClientFactory, feed: Feed, watched: str | None = None) -> None:
        self._factory = factory
        self._feed = feed
        self._client: Client | None = None
        self._settled = asyncio.Event()
        self._stale = asyncio.Event()
        self._server: JSON = {"status": "connecting", "watched": watched}
        self.questions = PageQuestions(feed)
        self.calls = PageCalls(feed, self._open_client)

    def reconnect(self) -> None:
        self._settled.clear()
        self._stale.set()

    async def run(self) -> None:
        while True:
            self._stale.clear()
            self._settled.clear()
            attempt = asyncio.create_task(self._connect())
            try:
                await self._stale.wait()
            finally:
                self._settled.clear()
                self._show("connecting")
                await self.calls.interrupt()
                attempt.cancel()
                await asyncio.wait([attempt])

    async def _open_client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise ConnectionClosedError("There is no connection to the server")
        return self._client

    def _show(self, status: str, **facts: Any) -> None:
        self._server |= {"status": status, **facts}
        self._feed.stand("server", "server", **self._server)

    async def _ask_again(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        """Middleware. An older server's error ends its call, so there is no question left to answer."""
        if self._server.get("revision") != PROTOCOL_VERSION:
            return await call_next(request, exchange)
        return await self.questions.ask_again(request, exchange, call_next)

    async def _watch_replies(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        """Middleware. HTTP has no connection to lose, so only the fate of requests and streams tells of the server."""
        try:
            result = await call_next(request, exchange)
        except MCPError as error:
            if isinstance(error, RemoteError):
                self._heard()
            elif _is_unreachable(error) and self._server["status"] == "connected":
                self._feed.log("inspector", f"Disconnected: {error.message}", "error")
                self._show("disconnected")
            raise
        self._heard()
        return result

    def _heard(self) -> None:
        if self._server["status"] == "disconnected":
            self._show("connected")

    async def _connect(self) -> None:
        stderr, faults = _Stderr(self._feed), Faults(self._feed)
        timeline = Timeline(self._feed, faults.add_stray)
        try:
            client = self._factory(
                errlog=stderr,
                trace=timeline,
                cache=None,  # what the page shows is what the server says now
                extensions=[AppsClient(), SkillsClient()],
                middleware=[self._ask_again, self._watch_replies, self.calls.show_polls, timeline.mark_failures],
                log_level="debug",
                message_handler=self._on_notification,
                elicitation_callback=self.questions.elicit,
                sampling_callback=self.questions.sample,
            )
            faults.watch(client.pipeline.oddities, timeline)
            self._show("connecting", address=printable(client.address))
            async with client:
                await self._serve(client, faults)
        except Exception as error:  # whatever it is, the page stays up and says it
            message = str(error)
            if isinstance(error, ConnectionClosedError) and stderr.tail:
                message = message.removesuffix(f": {error.excerpt}")
            self._show("failed", error=printable(message), stderr=stderr.last_words())
            timeline.close(cause=str(error))
            self._settled.set()
        finally:
            self._client = None
            timeline.close()

    async def _serve(self, client: Client, faults: Faults) -> None:
        capabilities = client.server_capabilities.to_json()
        info = client.server_info and client.server_info.to_json()
        facts = {"revision": client.protocol_version, "instructions": client.instructions}
        self._client = client
        self._show("connected", info=info, capabilities=capabilities, **facts)
        self._settled.set()
        changing = [name for name in ("tools", "prompts", "resources") if capabilities.get(name, {}).get("listChanged")]
        try:
            await self._follow_changes(client, faults, {f"{name}_list_changed": True for name in changing})
        except MCPError as error:
            self._feed.log("inspector", f"Changes to the lists will not show: {error.message}", "warning")
        await self._list(client, faults)
        await asyncio.Event().wait()

    async def _follow_changes(self, client: Client, faults: Faults, wanted: dict[str, Any]) -> None:
        """Lists after subscribing, so that no change falls between the two, and before too if that takes long."""
        # An older server has one stream for all that it says, and the end of that stream shows that it died.
        if not wanted and client.protocol_version == PROTOCOL_VERSION:
            return
        meanwhile = asyncio.create_task(self._list(client, faults, after=_SUBSCRIBE_SECONDS))
        try:
            async with client.listen(**wanted) as events:
                meanwhile.cancel()
                await self._list(client, faults)
                async for event in events:
                    self._heard()
                    self._feed.log("change", type(event).__name__)
                    await self._list(client, faults)
        finally:
            meanwhile.cancel()

    async def _list(self, client: Client, faults: Faults, after: float = 0) -> None:
        await asyncio.sleep(after)
        with faults.listing():
            self._feed.stand("catalog", "catalog", **await load_catalog(client))

    def _on_notification(self, notice: Notification) -> None:
        if notice.method == methods.LOG_MESSAGE:
            log_to_pages(self._feed, notice.params)


def _is_unreachable(error: MCPError) -> bool:
    """No reply came, or only a proxy's. A timeout or a malformed result is about one request."""
    return isinstance(error, ConnectionClosedError) or (
        type(error) is TransportError and error.status in (None, 502, 503, 504)
    )
