"""One caller's `subscriptions/listen` stream, made of a stream of that caller's own to each of several servers."""

import asyncio
from collections.abc import Collection

from briskmcp.protocol import meta, methods
from briskmcp.protocol.errors import METHOD_NOT_FOUND, MISSING_REQUIRED_CLIENT_CAPABILITY, MCPError, is_temporary
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.listen_filter import TASK_IDS, URIS, lists_in
from briskmcp.protocol.renaming import Renaming
from briskmcp.protocol.uris import Spellings
from briskmcp.runtime.backoff import Backoff
from briskmcp.runtime.event_queue import NotificationQueue

_ACKNOWLEDGE_SECONDS = 10


class Events(NotificationQueue):
    """What one caller has yet to be sent. With no room for more it ends, so the caller learns that it missed some."""

    __slots__ = ()

    def report(self, method: str, params: JSON) -> None:
        about = params.get("uri") or params.get("taskId")
        can_coalesce = type(about) is str or method in methods.LIST_FILTERS.values()
        if not self.ended and not self.add((method, str(about)) if can_coalesce else object(), method, params):
            self.end()


class ServerStream:
    """One caller's stream to one server. With `once`, its end is the end of the whole."""

    def __init__(self, server: Handler, wanted: JSON, renaming: Renaming | None = None, *, once: bool = False) -> None:
        self.wanted = wanted
        self._server = server
        self._renaming = renaming
        self._once = once
        self._spelling: dict[str, str] = {}  # the caller's names, by the server's
        self.honoured: asyncio.Future[JSON] = asyncio.get_running_loop().create_future()
        self.refusal: MCPError | None = None

    def want(self, member: str, own: str, public: str) -> None:
        self.wanted.setdefault(member, []).append(own)
        self._spelling[own] = public

    async def follow(self, events: Events, request: Request, exchange: Exchange) -> None:
        """It outlives the server's restarts, and reports every honoured list and resource as changed after one."""
        subscribed = Spellings(self.wanted.get(URIS, ()))

        async def receive(method: str, params: JSON) -> None:
            if method != methods.ACKNOWLEDGED:
                for event in self._public(method, params, subscribed):
                    events.report(method, event)
            elif not self.honoured.done():
                agreed = params.get("notifications")
                self.honoured.set_result(agreed if type(agreed) is dict else {})
            else:
                for uri in self._honoured_names(URIS):
                    events.report(methods.RESOURCE_UPDATED, {"uri": uri})
                for member in lists_in(self._answer()):
                    events.report(methods.LIST_FILTERS[member], {})

        request, backoff = request.replace(params={"notifications": self.wanted}), Backoff()
        while True:
            try:
                await self._server(request, exchange.redirect(receive))
            except MCPError as error:
                if self._once or not is_temporary(error):
                    self._refused(events, error)
                    return
            if not self.honoured.done():
                self.honoured.set_result(self.wanted)
            if self._once:
                events.end()
                return
            await backoff.pause()

    def _refused(self, events: Events, error: MCPError) -> None:
        if self.honoured.done():
            events.end()  # the caller listens anew, and learns what is honoured now
            return
        # Among many servers, one's refusal must not cost the caller the others' events.
        if error.code == MISSING_REQUIRED_CLIENT_CAPABILITY or (
            self._renaming is None and error.code != METHOD_NOT_FOUND
        ):
            self.refusal = error
        self.honoured.set_result({})

    def _public(self, method: str, params: JSON, subscribed: Spellings) -> list[JSON]:
        if method == methods.RESOURCE_UPDATED and type(uri := params.get("uri")) is str:
            return [{**params, "uri": self._public_uri(own)} for own in subscribed.of(uri) or [uri]]
        if self._renaming is None or any(methods.LIST_FILTERS[member] == method for member in lists_in(self.wanted)):
            return [params]
        return [self._renaming.task(params)] if "taskId" in params else []

    def _public_uri(self, uri: str) -> str:
        return uri if self._renaming is None else self._spelling.get(uri) or self._renaming.uri(uri)

    def _answer(self) -> JSON:
        return self.honoured.result() if self.honoured.done() else self.wanted

    def _honoured_names(self, member: str) -> list[str]:
        given = self._answer().get(member)
        honoured = {name for name in given if type(name) is str} if type(given) is list else set()
        if member == URIS:
            honoured.update(*map(Spellings(self.wanted.get(URIS, ())).of, honoured))
        return [self._spelling.get(name, name) for name in self.wanted.get(member, ()) if name in honoured]

    def agreed(self) -> JSON:
        """What the caller is told is honoured."""
        given = {member: value for member, value in self._answer().items() if member in self.wanted}
        if self._renaming is None:
            return given
        return lists_in(given) | {member: self._honoured_names(member) for member in given.keys() & {URIS, TASK_IDS}}


async def serve_joined(
    parts: Collection[ServerStream], events: Events, honoured: JSON, request: Request, exchange: Exchange
) -> Result:
    """`honoured` is the part of the filter that the caller of this sees to, by reporting to `events`."""
    following = [asyncio.create_task(part.follow(events, request, exchange)) for part in parts]
    try:
        if parts:
            await asyncio.wait([part.honoured for part in parts], timeout=_ACKNOWLEDGE_SECONDS)
        for part in parts:
            if part.refusal is not None:
                raise part.refusal
            for member, value in part.agreed().items():
                honoured[member] = (
                    list(dict.fromkeys(honoured[member] + value))
                    if member in honoured.keys() & {URIS, TASK_IDS}
                    else value
                )
        return await _deliver(events, honoured, request, exchange)
    finally:
        events.close()
        for task in following:
            task.cancel()


async def _deliver(events: Events, honoured: JSON, request: Request, exchange: Exchange) -> Result:
    tag = {meta.SUBSCRIPTION_ID: request.id}

    async def notify(method: str, params: JSON) -> None:
        fields = params.get("_meta")
        await exchange.notify(method, {**params, "_meta": {**fields, **tag} if type(fields) is dict else tag})

    await notify(methods.ACKNOWLEDGED, {"notifications": honoured})
    while await events.wait():
        await events.send(notify)
    return {"_meta": tag}
