"""A session's change notifications, for one of its streams.

That era has no way to say that events may have been missed, other than to send one for everything.
"""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable

from briskmcp.legacy.revisions import without
from briskmcp.legacy.server.listen import PageListen
from briskmcp.legacy.server.pages import Page, place_of
from briskmcp.legacy.server.session import ServedSession
from briskmcp.protocol import meta
from briskmcp.protocol.errors import unavailable
from briskmcp.protocol.handler import JSON, Exchange
from briskmcp.protocol.jsonrpc import encode_notification
from briskmcp.runtime.background import Background
from briskmcp.runtime.event_queue import EventQueue
from briskmcp.worker.worker import Worker

Send = Callable[[bytes], Awaitable[None]]

# What an idle stream takes, besides its listens.
STREAM_BYTES = 16 * 1024
_SETTLE_SECONDS = 10
_EVENT_BYTES = 256


class SessionEvents:
    """`caller` opened the stream. With `missed`, the stream follows one that has ended."""

    def __init__(
        self, worker: Worker, session: ServedSession, caller: Exchange, name: str = "", *, missed: bool = False
    ) -> None:
        self._worker = worker
        self._session = session
        self._caller = caller
        self._name = name
        self._missed = missed
        self._streams = session.settings.streams
        self._listens: list[PageListen] = []
        self._tasks: Background | None = None  # while it runs
        # A message; or a listen that is behind, which stands for an event about each of its topics.
        self._unsent: EventQueue[bytes | PageListen] = EventQueue(caller.claim, most=math.inf)

    async def run(self, send: Send) -> None:
        """Until it is stopped or the session ends. Its listens see the ContextVars that this call sees."""
        session, self._tasks = self._session, Background(contextvars.copy_context())
        session.events[self._name] = self
        try:
            self.wake()
            self._missed = False
            while await self._unsent.wait():
                await self._send_waiting(send)
        finally:
            del session.events[self._name]
            self.stop()
            self._tasks.cancel()
            for listen in self._listens:
                listen.close()
            self._listens = []  # they call back here

    async def _send_waiting(self, send: Send) -> None:
        for event in self._unsent.take():
            if isinstance(event, bytes):
                await send(event)
            else:
                for method, params in event.everything():
                    await send(encode_notification(method, params))

    def wake(self) -> None:
        """The session's settings have changed."""
        settings = self._session.settings
        while len(self._listens) < len(settings.pages):
            self._listens.append(self._new_listen())
        for listen, page in zip(self._listens, settings.pages, strict=False):
            if listen.page is not page:
                listen.follow(page)
        for listen in self._listens[len(settings.pages) :]:
            listen.follow(Page())
        if any(name not in settings.streams for name in self._streams):  # what that one had not sent went with it
            for listen in self._listens:
                self._catch_up(listen)
        self._streams = settings.streams
        if settings.ended:
            self.stop()

    def _new_listen(self) -> PageListen:
        assert self._tasks is not None
        return PageListen(
            self._worker,
            self._session,
            self._caller,
            self._tasks,
            with_lists=not self._listens,
            missed=self._missed,
            on_event=self._add,
            on_gap=self._catch_up,
        )

    def stop(self) -> None:
        """End `run`, and drop what has not been sent."""
        self._unsent.close()

    async def settled(self, uri: str | None = None) -> None:
        """Wait until the subscription to `uri` is in force, or all are. Raises MCPError if that one cannot be."""
        listens = self._listens
        if uri is not None:
            number = place_of(uri, self._session.settings.pages)
            listens = [] if number is None else listens[number : number + 1]
        try:
            async with asyncio.timeout(_SETTLE_SECONDS):
                for listen in listens:
                    await listen.settled.wait()
        except TimeoutError:
            raise unavailable("The subscription was not acknowledged in time") from None
        if uri is not None and listens and (refusal := listens[0].refusal_of(uri)) is not None:
            raise refusal

    @property
    def _takes_events(self) -> bool:
        # A message goes on only one of a session's streams. One that could not be recorded is not listed.
        return not self._unsent.ended and self._name not in self._session.settings.streams[:-1]

    def _catch_up(self, listen: PageListen) -> None:
        if self._takes_events:
            self._unsent.put(listen, listen)

    def _add(self, listen: PageListen, method: str, params: JSON) -> None:
        if not self._takes_events:
            return
        fields = without(params.get("_meta") or {}, meta.SUBSCRIPTION_ID)
        message = encode_notification(method, without(params, "_meta") | ({"_meta": fields} if fields else {}))
        topic = method, str(params.get("uri"))
        if not self._unsent.put(topic, message, _EVENT_BYTES + len(message)):
            self._catch_up(listen)
