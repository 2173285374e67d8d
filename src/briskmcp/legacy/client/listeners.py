"""`subscriptions/listen` in a session with an older server, which knows one set of subscriptions for all listeners."""

import asyncio
import copy
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from briskmcp.legacy import revisions
from briskmcp.legacy.client.link import Link
from briskmcp.protocol import errors, meta, methods
from briskmcp.protocol.errors import ConnectionClosedError, MCPError, RemoteError, TransportError
from briskmcp.protocol.handler import JSON, Exchange, Request, Result, TimeoutPause
from briskmcp.protocol.limits import Limits
from briskmcp.protocol.listen_filter import URIS, filter_of, lists_in, names_in
from briskmcp.protocol.uris import Spellings, normal_form
from briskmcp.runtime.background import Background
from briskmcp.runtime.event_queue import NotificationQueue

# The capability of the feature that each change notification belongs to.
_CAPABILITY_OF = {facts.changed_by: facts.capability for facts in methods.METHODS.values() if facts.changed_by}


class _Listener:
    def __init__(self, lists: set[str], exchange: Exchange) -> None:
        self.lists = lists
        self.owner = exchange.owner
        self.uris: dict[str, None] = {}
        self.unsent = NotificationQueue(exchange.claim)
        self.failure: TransportError | None = None
        self._spellings = Spellings()
        self._folders: set[str] = set()
        self._folder_lengths: set[int] = set()

    def watch(self, uri: str) -> None:
        self.uris[uri] = None
        self._spellings.add(uri)
        self._folders.add(folder := normal_form(uri).rstrip("/") + "/")
        self._folder_lengths.add(len(folder))

    def _watches_part(self, uri: str) -> bool:
        # An update may name a part of the resource that was subscribed to.
        normal = normal_form(uri)
        return any(normal[:length] in self._folders for length in self._folder_lengths)

    def offer(self, method: str, params: JSON) -> None:
        if method in self.lists:
            self._add(method, params)
        elif method == methods.RESOURCE_UPDATED and self.uris:
            uri = str(params.get("uri"))
            for own in self._spellings.of(uri) or [uri] * self._watches_part(uri):
                self._add(method, {**params, "uri": own})

    def _add(self, method: str, params: JSON) -> None:
        if not self.unsent.add((method, str(params.get("uri"))), method, params):
            self.fail(ConnectionClosedError("notifications were not read in time"))

    def fail(self, error: TransportError) -> None:
        """Its reader gets what is unsent, and then the error."""
        self.failure = error
        self.unsent.end()


class Listeners:
    """`note_caller` is told who subscribes, since the server may speak of that at any later time."""

    def __init__(self, link: Link, limits: Limits, note_caller: Callable[[Exchange], None]) -> None:
        self._link = link
        self._limits = limits
        self._note_caller = note_caller
        self._listeners: set[_Listener] = set()
        # By normal form: how many listeners have each spelling. To the server these may be one subscription or
        # several, so each is subscribed to, and none is given up while another is in use.
        self._subscribed: dict[str, Counter[str]] = {}
        self._subscribing = asyncio.Lock()
        self._background = Background()

    def offer(self, method: str, params: JSON, owner: str | None = None) -> None:
        """To every listener, or to those of one owner."""
        for listener in self._listeners:
            if owner in (None, listener.owner):
                listener.offer(method, params)

    def interrupt(self, error: TransportError) -> None:
        # Ending a listen is the one way to tell its reader that events may have been missed.
        for listener in self._listeners:
            listener.fail(error)

    def _wanted(self, request: Request, offers: JSON) -> tuple[JSON, list[str]]:
        """The list changes and the URIs that the request asks for, of the features that the server offers."""
        requested = filter_of(request)
        uris = names_in(requested, URIS, self._limits)
        # Many servers send what they do not declare, so offering the feature at all is enough.
        offered = [member for member in lists_in(requested) if _CAPABILITY_OF[methods.LIST_FILTERS[member]] in offers]
        return dict.fromkeys(offered, True), uris if _CAPABILITY_OF[methods.RESOURCE_UPDATED] in offers else []

    async def listen(self, request: Request, exchange: Exchange, offers: JSON) -> Result:
        async def notify(method: str, params: JSON) -> None:
            own = fields if type(fields := params.get("_meta")) is dict else {}
            await exchange.notify(method, {**params, "_meta": {**own, meta.SUBSCRIPTION_ID: request.id}})

        honoured, uris = self._wanted(request, offers)
        await self._link.open_event_stream()
        listener = _Listener({methods.LIST_FILTERS[member] for member in honoured}, exchange)
        self._listeners.add(listener)
        try:
            if uris:
                self._note_caller(exchange)
            for uri in uris:
                await self._subscribe(listener, uri, exchange.pause_timeout)
            honoured |= {URIS: list(listener.uris)} if listener.uris else {}
            await notify(methods.ACKNOWLEDGED, {"notifications": honoured})
            if self._link.failure is not None:  # it may have failed before there was a listener to tell
                listener.fail(self._link.failure)
            while await listener.unsent.wait():
                await listener.unsent.send(notify)
            assert listener.failure is not None
            raise copy.copy(listener.failure)
        finally:
            self._listeners.discard(listener)
            listener.unsent.close()
            if listener.uris and self._link.failure is None:
                self._background.spawn(self._unsubscribe(list(listener.uris)))

    async def _subscribe(self, listener: _Listener, uri: str, pause: TimeoutPause) -> None:
        normal = normal_form(uri)
        async with self._subscribing:
            try:
                if uri not in self._subscribed.get(normal, ()):
                    await self._link(Request(revisions.SUBSCRIBE, {"uri": uri}), Exchange(pause_timeout=pause))
            except RemoteError as error:
                if error.code in (errors.UNAVAILABLE, errors.RATE_LIMITED):
                    raise
                return  # the acknowledgement leaves it out
            self._subscribed.setdefault(normal, Counter())[uri] += 1
            listener.watch(uri)

    async def _unsubscribe(self, uris: list[str]) -> None:
        for uri in uris:
            normal = normal_form(uri)
            async with self._subscribing:
                self._subscribed[normal] -= Counter([uri])
                if not self._subscribed[normal]:
                    del self._subscribed[normal]
                    with suppress(MCPError, TimeoutError):
                        async with asyncio.timeout(self._limits.read_timeout):
                            await self._link(Request(revisions.UNSUBSCRIBE, {"uri": uri}), Exchange())

    async def close(self) -> None:
        await self._background.close()
