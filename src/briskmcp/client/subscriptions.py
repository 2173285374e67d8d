"""`client.listen`: a stream of change events that outlives its connections."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Self

from briskmcp import types
from briskmcp.client.callbacks import Notification
from briskmcp.protocol import methods
from briskmcp.protocol.budget import Budget, Claim
from briskmcp.protocol.codec import weight_of
from briskmcp.protocol.errors import UNAUTHORIZED, ConnectionClosedError, MCPError, is_temporary
from briskmcp.protocol.handler import JSON, Notify, Result
from briskmcp.protocol.limits import MiB
from briskmcp.runtime.backoff import Backoff
from briskmcp.runtime.event_queue import EventQueue

logger = logging.getLogger("briskmcp.client")

_MAX_UNREAD_BYTES = 64 * MiB
# No event counts as less, which bounds their number too.
_LEAST_WEIGHT = _MAX_UNREAD_BYTES // 10_000


@dataclass(frozen=True)
class ToolsListChanged:
    """The server's tools have changed: list them again."""


@dataclass(frozen=True)
class PromptsListChanged:
    """The server's prompts have changed: list them again."""


@dataclass(frozen=True)
class ResourcesListChanged:
    """The server's resources or resource templates have changed: list them again."""


@dataclass(frozen=True)
class ResourceUpdated:
    """A resource that you subscribed to has changed: read it again.

    Attributes:
        uri: The one that you subscribed to, or a part of that resource.
    """

    uri: str


@dataclass(frozen=True)
class EventsMissed:
    """The stream was down for a while, or you fell far behind: read again whatever you are watching."""


Event = ToolsListChanged | PromptsListChanged | ResourcesListChanged | ResourceUpdated | EventsMissed | Notification
_LIST_EVENTS: dict[str, Event] = {
    methods.TOOLS_CHANGED: ToolsListChanged(),
    methods.PROMPTS_CHANGED: PromptsListChanged(),
    methods.RESOURCES_CHANGED: ResourcesListChanged(),
}


def listen_filter(tools: bool, prompts: bool, resources: bool, uris: Sequence[object]) -> JSON:
    if isinstance(uris, str):
        raise TypeError("resource_subscriptions is a list of URIs")
    wanted = types.SubscriptionFilter(
        tools_list_changed=tools or None,
        prompts_list_changed=prompts or None,
        resources_list_changed=resources or None,
        resource_subscriptions=[str(uri) for uri in uris] or None,
    )
    return wanted.to_json()


class Subscription:
    """The events that `listen` asked for. Enter it with `async with`, then iterate.

    Equal events that you have not read yet count as one. A stream that breaks is opened again, and then yields
    `EventsMissed`. Iteration ends when the client is closed, and raises `MCPError` when the server refuses for good.

    Attributes:
        honored: The part of the filter that the server has agreed to, once it is entered.
    """

    honored: types.SubscriptionFilter

    def __init__(self, listen: Callable[[Notify], Awaitable[Result]], is_open: Callable[[], bool]) -> None:
        self._listen = listen
        self._is_open = is_open
        self._acknowledgements = 0
        self._reading = asyncio.Lock()  # the queue has room for one waiting reader

    async def __aenter__(self) -> Self:
        memory = Claim(Budget(_MAX_UNREAD_BYTES, "bytes of unread events", ""), "")
        unread = self._unread = EventQueue[Event](memory, most=math.inf)
        self._batch = unread.take()
        self._task = asyncio.create_task(self._keep_open())
        self._task.add_done_callback(lambda _: unread.end())
        try:
            while not (self._acknowledgements or unread.ended):
                await unread.changed()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if not self._acknowledgements:
            self._task.result()
            raise ConnectionClosedError("the server ended the subscription without acknowledging it")
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            self._task.exception()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        async with self._reading:
            while (event := next(self._batch, None)) is None:
                if not await self._unread.wait():
                    if not self._task.cancelled():
                        self._task.result()
                    raise StopAsyncIteration
                self._batch = self._unread.take()
            return event

    async def _keep_open(self) -> None:
        backoff = Backoff(shortest=0.1)
        while self._is_open():
            earlier_acknowledgements = self._acknowledgements
            try:
                await self._listen(self._receive)
            except MCPError as error:
                token_ran_out = error.code == UNAUTHORIZED and self._acknowledgements > earlier_acknowledgements
                if self._is_open() and not (self._acknowledgements and (is_temporary(error) or token_ran_out)):
                    raise
                logger.info("The subscription broke, and will be opened again: %s", error)
            if not self._acknowledgements or not self._is_open():
                return
            await backoff.pause()

    async def _receive(self, method: str, params: JSON) -> None:
        if method == methods.ACKNOWLEDGED:
            try:
                self.honored = types.SubscriptionFilter.model_validate(params.get("notifications"))
            except ValueError:
                self.honored = types.SubscriptionFilter()
            self._acknowledgements += 1
            if self._acknowledgements > 1:
                self._add_missed()
            self._unread.wake()
        elif method == methods.RESOURCE_UPDATED:
            self._add(ResourceUpdated(str(params.get("uri"))))
        elif method != methods.CANCELLED:
            self._add(_LIST_EVENTS.get(method) or Notification(method, params))

    def _add(self, event: Event) -> None:
        topic = object() if isinstance(event, Notification) else event
        # However large it is, an event fits while no other is unread.
        weight = min(max(weight_of(event), _LEAST_WEIGHT), _MAX_UNREAD_BYTES)
        if not self._unread.put(topic, event, weight):
            self._add_missed()

    def _add_missed(self) -> None:
        self._unread.put(EventsMissed(), EventsMissed())  # it weighs nothing, so it always fits
