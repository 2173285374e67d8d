"""`subscriptions/listen` over many servers.

List changes come from the one stream that each Upstream holds. What a caller asks for by name (resources, tasks, an
extension's own filter) gets a stream of that caller's own to the server, so no event is ever handed to a guess.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from briskmcp.host import names
from briskmcp.host.roster import Roster, Send
from briskmcp.host.subject import Subject
from briskmcp.host.upstream import ListChange
from briskmcp.protocol import meta, methods
from briskmcp.protocol.budget import Budget
from briskmcp.protocol.errors import (
    METHOD_NOT_FOUND,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    MCPError,
    is_temporary,
)
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.listen_filter import TASK_IDS, URIS, filter_of, lists_in, names_in
from briskmcp.protocol.methods import RESOURCE, TASK
from briskmcp.protocol.uris import Spellings
from briskmcp.runtime.backoff import Backoff
from briskmcp.runtime.event_queue import NotificationQueue

_ACKNOWLEDGE_SECONDS = 10


class _Events(NotificationQueue):
    """What one caller has yet to be sent. With no room for more it ends, so the caller learns that it missed some."""

    __slots__ = ()

    def report(self, method: str, params: JSON) -> None:
        about = params.get("uri") or params.get("taskId")
        can_coalesce = type(about) is str or method in methods.LIST_FILTERS.values()
        if not self.ended and not self.add((method, str(about)) if can_coalesce else object(), method, params):
            self.end()


class _ServerStream:
    """One caller's stream to one server. With a label, `spelling` has the caller's names by the server's."""

    def __init__(self, server: str, wanted: JSON, label: str | None = None) -> None:
        self.server = server
        self.wanted = wanted
        self.label = label
        self.spelling: dict[str, str] = {}
        self.honoured: asyncio.Future[JSON] = asyncio.get_running_loop().create_future()
        self.refusal: MCPError | None = None

    async def follow(self, events: _Events, request: Request, exchange: Exchange, send: Send) -> None:
        """It outlives the server's restarts, and reports every honoured resource as changed after one."""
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

        request, backoff = request.replace(params={"notifications": self.wanted}), Backoff()
        while True:
            try:
                await send(self.server, request, exchange.redirect(receive))
            except MCPError as error:
                if not is_temporary(error):
                    self._refused(events, error)
                    return
            if not self.honoured.done():
                self.honoured.set_result(self.wanted)
            await backoff.pause()

    def _refused(self, events: _Events, error: MCPError) -> None:
        if self.honoured.done():
            events.end()  # the caller listens anew, and learns what is honoured now
            return
        # Among many servers, one's refusal must not cost the caller the others' events.
        if error.code == MISSING_REQUIRED_CLIENT_CAPABILITY or (self.label is None and error.code != METHOD_NOT_FOUND):
            self.refusal = error
        self.honoured.set_result({})

    def _public(self, method: str, params: JSON, subscribed: Spellings) -> list[JSON]:
        if method == methods.RESOURCE_UPDATED and type(uri := params.get("uri")) is str:
            return [{**params, "uri": self._public_uri(own)} for own in subscribed.of(uri) or [uri]]
        if self.label is None:
            return [params]
        return [names.public_task(self.label, params)] if "taskId" in params else []

    def _public_uri(self, uri: str) -> str:
        return uri if self.label is None else self.spelling.get(uri) or names.public_uri(self.label, uri)

    def _answer(self) -> JSON:
        return self.honoured.result() if self.honoured.done() else self.wanted

    def _honoured_names(self, member: str) -> list[str]:
        given = self._answer().get(member)
        honoured = {name for name in given if type(name) is str} if type(given) is list else set()
        if member == URIS:
            honoured.update(*map(Spellings(self.wanted.get(URIS, ())).of, honoured))
        return [self.spelling.get(name, name) for name in self.wanted.get(member, ()) if name in honoured]

    def agreed(self) -> JSON:
        """What the caller is told is honoured."""
        given = {member: value for member, value in self._answer().items() if member in self.wanted}
        return given if self.label is None else {member: self._honoured_names(member) for member in given}


class ListenStreams:
    """`may_hear(server, exchange)` says whether a caller may hear that a server's lists have changed."""

    def __init__(self, roster: Roster, may_hear: Callable[[str, Exchange], bool] = lambda *_: True) -> None:
        self._may_hear = may_hear
        self.open: set[_Events] = set()
        self._roster = roster
        self._places = Budget(roster.limits.max_streams, "streams open", "Limits.max_streams")

    def end_all(self) -> None:
        for events in self.open:
            events.end()

    async def listen_to_one(self, server: str, request: Request, exchange: Exchange, send: Send) -> Result:
        """In the server's own names."""
        requested = self._checked_filter(request)
        rest = {member: value for member, value in requested.items() if member not in methods.LIST_FILTERS and value}
        return await self._serve(server, [_ServerStream(server, rest)] if rest else [], request, exchange, send)

    async def listen_to_all(
        self, request: Request, exchange: Exchange, send: Send, locate: Callable[[Subject], Awaitable[tuple[str, str]]]
    ) -> Result:
        """In the public names. `locate` gives a name's server, and that server's own name for the thing."""
        requested = self._checked_filter(request)
        parts: dict[str, _ServerStream] = {}
        for member, kind in ((URIS, RESOURCE), (TASK_IDS, TASK)):
            for name in dict.fromkeys(requested.get(member) or ()):
                with suppress(MCPError):  # a name that points nowhere is just not honoured
                    server, own = await locate(Subject(kind, name))
                    if server not in parts:
                        parts[server] = _ServerStream(server, {}, self._roster.labels[server])
                    parts[server].wanted.setdefault(member, []).append(own)
                    parts[server].spelling[own] = name
        return await self._serve(None, list(parts.values()), request, exchange, send)

    def _checked_filter(self, request: Request) -> JSON:
        requested = filter_of(request)
        for member in (URIS, TASK_IDS):
            names_in(requested, member, self._roster.limits)
        return requested

    async def _serve(
        self, only: str | None, parts: list[_ServerStream], request: Request, exchange: Exchange, send: Send
    ) -> Result:
        honoured = lists_in(filter_of(request))
        changes = {methods.LIST_FILTERS[member] for member in honoured}
        events = _Events(self._roster.claim_of(exchange))
        watched = {part.server: self._roster.upstreams.get(part.server) for part in parts if URIS in part.wanted}

        def watch(change: ListChange) -> None:
            server, method, params, owner = change
            if owner and owner != exchange.owner:
                return
            if server in watched and watched[server] is not self._roster.upstreams.get(server):
                events.end()  # the replaced process may linger, and the caller must listen to its successor
            if method in changes and only in (None, server) and self._may_hear(server, exchange):
                events.report(method, params)

        self._places.take(exchange.account)
        self.open.add(events)
        self._roster.watchers.add(watch)
        following = [asyncio.create_task(part.follow(events, request, exchange, send)) for part in parts]
        try:
            if parts:
                await asyncio.wait([part.honoured for part in parts], timeout=_ACKNOWLEDGE_SECONDS)
            for part in parts:
                if part.refusal is not None:
                    raise part.refusal
                for member, value in part.agreed().items():
                    honoured[member] = honoured[member] + value if member in honoured else value
            return await _deliver(events, honoured, request, exchange)
        finally:
            self._places.give_back(exchange.account)
            events.close()
            self.open.discard(events)
            self._roster.watchers.discard(watch)
            for task in following:
                task.cancel()


async def _deliver(events: _Events, honoured: JSON, request: Request, exchange: Exchange) -> Result:
    tag = {meta.SUBSCRIPTION_ID: request.id}

    async def notify(method: str, params: JSON) -> None:
        fields = params.get("_meta")
        await exchange.notify(method, {**params, "_meta": {**fields, **tag} if type(fields) is dict else tag})

    await notify(methods.ACKNOWLEDGED, {"notifications": honoured})
    while await events.wait():
        await events.send(notify)
    return {"_meta": tag}
