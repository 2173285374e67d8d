"""`subscriptions/listen`: change events from any replica to the streams that asked for them.

An event has a topic, and a stream holds at most one unsent event for each of its topics. So duplicates coalesce,
and a slow reader costs no more memory than its own filter.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from briskmcp.protocol import meta, methods
from briskmcp.protocol.budget import Budget
from briskmcp.protocol.codec import decode, encode
from briskmcp.protocol.errors import MCPError, invalid_params
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.runtime.background import Background, start_clean

if TYPE_CHECKING:
    from briskmcp.service.service import Service

_CHANNEL = "events"
_RETRY_SECONDS = 0.5
_BURST_SECONDS = 0.025
_TOPIC_BYTES = 400
_Change = tuple[str, str | None, object]

# Given the requested filter, returns the part of it that is honoured and the topics that this part stands for.
Filter = Callable[[JSON, Request, Exchange], Awaitable[tuple[JSON, list[str]]]]


def topic_of(method: str, name: str | None = None) -> str:
    return method if name is None else f"{method} {name}"


class _Stream:
    __slots__ = ("ended", "unsent", "woken")

    def __init__(self) -> None:
        self.unsent: dict[str, tuple[str, JSON]] = {}
        self.ended = False
        self.woken: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self.woken is not None and not self.woken.done():
            self.woken.set_result(None)


class Subscriptions:
    topic_of = staticmethod(topic_of)  # for extensions' filters

    def __init__(self, service: "Service") -> None:
        self.filters: list[Filter] = [self._core_filter]
        # Whether a caller may hear of a resource; asked again at each event, since the answer can change.
        self.may_read: Callable[[str, Exchange], bool] = lambda uri, exchange: True
        self._service = service
        self._places = Budget(service.limits.max_streams, "open streams", "Limits.max_streams")
        self._streams: set[_Stream] = set()
        self._by_topic: dict[str, set[_Stream]] = {}
        self._gap_reporter: asyncio.Task[None] | None = None
        self._gaps = 0
        self._repeated: dict[_Change, bool] = {}
        self._bursts = Background()

    @property
    def count(self) -> int:
        return len(self._streams)

    def watched(self, method: str) -> list[str]:
        """The names for which a stream of this process awaits `method`."""
        prefix = topic_of(method, "")
        return [topic.removeprefix(prefix) for topic in self._by_topic if topic.startswith(prefix)]

    def names(self, requested: JSON, member: str) -> list[str]:
        """A member of a filter that lists names, checked and without repeats."""
        names, limit = requested.get(member) or [], self._service.limits.max_subscriptions
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise invalid_params(f"notifications.{member} must be a list of strings")
        if len(names) > limit:
            raise invalid_params(f"notifications.{member} has more than {limit} entries (Limits.max_subscriptions)")
        return list(dict.fromkeys(names))

    async def _core_filter(self, requested: JSON, request: Request, exchange: Exchange) -> tuple[JSON, list[str]]:
        honoured: JSON = {member: True for member in methods.LIST_FILTERS if requested.get(member) is True}
        topics = [methods.LIST_FILTERS[member] for member in honoured]
        if uris := [uri for uri in self.names(requested, "resourceSubscriptions") if self.may_read(uri, exchange)]:
            honoured["resourceSubscriptions"] = uris
        return honoured, topics + [topic_of(methods.RESOURCE_UPDATED, uri) for uri in uris]

    async def _agree(self, request: Request, exchange: Exchange) -> tuple[JSON, list[str]]:
        requested = request.params.get("notifications")
        if not isinstance(requested, dict):
            raise invalid_params("subscriptions/listen needs a `notifications` object")
        parts = [await part(requested, request, exchange) for part in self.filters]
        if self._service.shared:
            await self._service.store.subscribe(_CHANNEL, self._receive)
        return {k: v for honoured, _ in parts for k, v in honoured.items()}, [t for _, ts in parts for t in ts]

    async def listen(self, request: Request, exchange: Exchange) -> Result:
        honoured, topics = await self._agree(request, exchange)
        exchange.claim.add(_TOPIC_BYTES * len(topics))
        self._places.take(exchange.account)
        stream, tag = _Stream(), {meta.SUBSCRIPTION_ID: request.id}
        stream.ended = self._service.draining
        self._streams.add(stream)
        for topic in topics:
            self._by_topic.setdefault(topic, set()).add(stream)
        try:
            await exchange.notify(methods.ACKNOWLEDGED, {"_meta": tag, "notifications": honoured})
            del honoured
            while stream.unsent or not stream.ended:
                if not stream.unsent:
                    stream.woken = asyncio.get_running_loop().create_future()
                    await stream.woken
                events, stream.unsent = stream.unsent, {}
                for method, params in events.values():
                    if method != methods.RESOURCE_UPDATED or self.may_read(params["uri"], exchange):
                        await exchange.notify(method, {**params, "_meta": {**params.get("_meta", {}), **tag}})
            return {"_meta": tag}
        finally:
            self._places.give_back(exchange.account)
            self._streams.discard(stream)
            for topic in topics:
                self._by_topic[topic].discard(stream)
                if not self._by_topic[topic]:
                    del self._by_topic[topic]

    def deliver(self, method: str, params: JSON, name: str | None = None) -> None:
        """Tell the streams of this process. `name` is the URI or id that the event is about."""
        topic, event = topic_of(method, name), (method, params)
        for stream in self._by_topic.get(topic, ()):
            stream.unsent[topic] = event
            stream.wake()

    async def publish(self, method: str, params: JSON, name: str | None = None) -> None:
        """Tell the streams of every replica."""
        self.deliver(method, params, name)
        if self._service.shared:
            try:
                await self._service.store.publish(_CHANNEL, encode([self._service.worker_id, method, params, name]))
            except MCPError:
                self._gaps += 1
                if self._gap_reporter is None or self._gap_reporter.done():
                    self._gap_reporter = start_clean(self._report_gaps())
                raise

    async def announce(self, method: str, uri: str | None = None, by: object = None) -> None:
        """Publish a change. What one call or task (`by`) repeats in a burst follows a moment later, as one event."""
        change = method, uri, by or asyncio.current_task()
        if change in self._repeated:
            self._repeated[change] = True
            return
        self._repeated[change] = False
        self._bursts.spawn(self._follow_burst(change))
        await self._publish_change(method, uri)

    async def _follow_burst(self, change: _Change) -> None:
        try:
            await asyncio.sleep(_BURST_SECONDS)
            while self._repeated[change]:
                self._repeated[change] = False
                with suppress(MCPError):  # the gap is reported
                    await self._publish_change(*change[:2])
                await asyncio.sleep(_BURST_SECONDS)
        finally:
            del self._repeated[change]

    def _publish_change(self, method: str, uri: str | None) -> Awaitable[None]:
        return self.publish(method, {} if uri is None else {"uri": uri}, uri)

    async def close(self) -> None:
        await self._bursts.close(grace=1)  # other replicas' listeners still need a burst's last event
        self.end_all()

    async def _report_gaps(self) -> None:
        """The other replicas have missed an event. Once the store is back, an event with no method tells them."""
        while self._gaps:
            await asyncio.sleep(_RETRY_SECONDS)
            if not self._service.lifespan.running:
                return
            with suppress(MCPError):
                gaps = self._gaps
                await self._service.store.publish(_CHANNEL, encode([self._service.worker_id, None, {}, None]))
                self._gaps -= gaps

    def _receive(self, message: bytes | None) -> None:
        sender, method, params, name = (None, None, {}, None) if message is None else decode(message)
        if sender == self._service.worker_id:
            return
        if method is None:
            # Ending a stream is the one way to tell its client that events may have been missed.
            self.end_all()
        else:
            self.deliver(method, params, name)

    def end_all(self) -> None:
        for stream in self._streams:
            stream.ended = True
            stream.wake()
