"""`client.listen`: a stream of change events that outlives its connections."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Self

from briskmcp import types
from briskmcp.client.callbacks import Notification
from briskmcp.protocol import methods
from briskmcp.protocol.codec import weight_of
from briskmcp.protocol.errors import UNAUTHORIZED, ConnectionClosedError, MCPError, is_temporary
from briskmcp.protocol.handler import JSON, Notify, Result
from briskmcp.protocol.limits import MiB

logger = logging.getLogger("briskmcp.client")


_BACKOFF_SECONDS = (0.05, 5)
_MAX_UNREAD = 10_000
_MAX_UNREAD_BYTES = 64 * MiB


@dataclass(frozen=True)
class ToolsListChanged:
    pass


@dataclass(frozen=True)
class PromptsListChanged:
    pass


@dataclass(frozen=True)
class ResourcesListChanged:
    pass


@dataclass(frozen=True)
class ResourceUpdated:
    uri: str


@dataclass(frozen=True)
class EventsMissed:
    """The stream was down for a while and is back: read again whatever you are watching."""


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
    """Enter it, then iterate. Equal events that you have not read yet count as one."""

    honored: types.SubscriptionFilter

    def __init__(self, listen: Callable[[Notify], Awaitable[Result]], is_open: Callable[[], bool]) -> None:
        self._listen = listen
        self._is_open = is_open
        self._unread: dict[object, tuple[Event, int]] = {}
        self._unread_bytes = 0
        self._changed = asyncio.Event()
        self._acknowledgements = 0

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._keep_open())
        self._task.add_done_callback(lambda _: self._changed.set())
        try:
            await self._changed.wait()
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
        while not self._unread:
            if self._task.done():
                if not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        event, weight = self._unread.pop(next(iter(self._unread)))
        self._unread_bytes -= weight
        return event

    async def _keep_open(self) -> None:
        loop, pause = asyncio.get_running_loop(), _BACKOFF_SECONDS[0]
        while self._is_open():
            began, acknowledged = loop.time(), self._acknowledgements
            try:
                await self._listen(self._receive)
            except MCPError as error:
                token_ran_out = error.code == UNAUTHORIZED and self._acknowledgements > acknowledged
                if self._is_open() and not (self._acknowledgements and (is_temporary(error) or token_ran_out)):
                    raise
                logger.info("The subscription broke, and will be opened again: %s", error)
            if not self._acknowledgements or not self._is_open():
                return
            pause = (
                _BACKOFF_SECONDS[0]
                if loop.time() - began > _BACKOFF_SECONDS[1]
                else min(pause * 2, _BACKOFF_SECONDS[1])
            )
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _receive(self, method: str, params: JSON) -> None:
        if method == methods.ACKNOWLEDGED:
            try:
                self.honored = types.SubscriptionFilter.model_validate(params.get("notifications"))
            except ValueError:
                self.honored = types.SubscriptionFilter()
            self._acknowledgements += 1
            if self._acknowledgements > 1:
                self._add(EventsMissed())
        elif method == methods.RESOURCE_UPDATED:
            self._add(ResourceUpdated(str(params.get("uri"))))
        elif method != methods.CANCELLED:
            self._add(_LIST_EVENTS.get(method) or Notification(method, params))
        self._changed.set()

    def _add(self, event: Event) -> None:
        key = object() if isinstance(event, Notification) else event
        if key in self._unread:
            return
        weight = weight_of(event)
        if self._unread and (len(self._unread) >= _MAX_UNREAD or self._unread_bytes + weight > _MAX_UNREAD_BYTES):
            self._unread.setdefault(EventsMissed(), (EventsMissed(), 0))
        else:
            self._unread[key] = event, weight
            self._unread_bytes += weight
