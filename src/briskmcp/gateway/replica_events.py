"""Change events of servers that each replica has its own copy of: a child process, or an older revision's session.

A call may change any copy, and a copy reports only what it was asked to. So every replica opens each caller's stream
on its own copy too, and passes on what it hears through the store. Whenever news may have been lost, all start over.

Where a principal has their own session with an older server, the copies are that principal's sessions.
"""

import asyncio
import os
import time
from contextlib import suppress

import msgspec

from briskmcp.host.host import Host
from briskmcp.host.listen import TASK_IDS
from briskmcp.host.upstream import ListChange
from briskmcp.protocol import methods
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import JSON, AccessToken, Exchange, Request, Result, current_caller
from briskmcp.runtime.backoff import Backoff
from briskmcp.worker.worker import Worker

_CHANNEL = "replicas:v1"
_HEARTBEAT_SECONDS = 2
_SILENCE_SECONDS = 7
_ACKNOWLEDGE_SECONDS = 2


class _News(msgspec.Struct):
    """One replica's message to all. A stream goes by a random key; a list change has none, since it is everybody's."""

    start_over: bool = False
    opened: dict[str, tuple[str, Request]] = {}  # the server, and the listen request
    closed: list[str] = []
    events: list[tuple[str | None, str, str, JSON]] = []  # the key, the server, the method and its params
    # Release 0.1.0 skips the members below. It has one session for all, and would take these for everybody's.
    opened_own: dict[str, tuple[str, Request]] = {}  # as `opened`, to the caller's own session
    callers: dict[str, AccessToken] = {}  # by key, without the token itself
    own_changes: list[tuple[str, str, str]] = []  # the server, the method and the owner


class _Listener:
    """A caller of this replica. To it, any acknowledgement after the first says that events may have been missed."""

    def __init__(self, server: str, request: Request, exchange: Exchange, awaited: set[str], is_own: bool) -> None:
        self.stream = server, request
        self._is_own = is_own
        self.awaited = awaited
        self.all_listen = asyncio.Event()
        self._exchange = exchange
        self._is_acknowledged = False
        self._task_ids: list[str] = []  # only the copy that runs a task may know it

    def ask_for_copies(self, key: str, news: _News) -> None:
        (news.opened_own if self._is_own else news.opened)[key] = self.stream
        if (principal := self._exchange.principal) is not None:
            news.callers[key] = msgspec.structs.replace(principal, token="", claims=_issuer_of(principal))

    async def from_own_copy(self, method: str, params: JSON) -> None:
        if method == methods.ACKNOWLEDGED:
            self._is_acknowledged = True
            if self._task_ids and type(agreed := params.get("notifications")) is dict:
                params = {**params, "notifications": {**agreed, TASK_IDS: self._task_ids + _task_ids(params)}}
        await self._exchange.notify(method, params)

    async def from_replica(self, sender: str, method: str, params: JSON) -> None:
        if method != methods.ACKNOWLEDGED or self._is_acknowledged:
            await self._exchange.notify(method, params)
            return
        self._task_ids += _task_ids(params)
        self.awaited.discard(sender)
        if not self.awaited:
            self.all_listen.set()


def _issuer_of(principal: AccessToken) -> JSON:
    """The one claim that is part of who a principal is."""
    return {"iss": (principal.claims or {}).get("iss")}


def _task_ids(acknowledgement: JSON) -> list[str]:
    ids = acknowledgement.get("notifications", {}).get(TASK_IDS)
    return ids if type(ids) is list else []


class ReplicaEvents:
    def __init__(self, worker: Worker, host: Host) -> None:
        self._worker = worker
        self._roster = host.roster
        self._streams = host.streams
        self._heard: dict[str, float] = {}  # when each other replica last spoke
        self._listeners: dict[str, _Listener] = {}
        self._held: dict[str, asyncio.Task[None]] = {}  # the streams of the other replicas' callers
        self._unsent = _News()
        self._has_news = asyncio.Event()

    def _has_own_copy(self, server: str) -> bool:
        upstream = self._roster.upstreams.get(server)
        return upstream is not None and upstream.state == "ready" and not upstream.is_stateless

    def _news(self) -> _News:
        """What is added to it now goes out next."""
        self._has_news.set()
        return self._unsent

    async def listen(self, server: str, request: Request, exchange: Exchange) -> Result:
        """To this replica's copy of a server, and to every other one's."""
        await self._roster.get(server).require_ready()
        if not self._has_own_copy(server):
            return await self._roster.send(server, request, exchange)
        key = os.urandom(8).hex()
        is_own = self._roster.get(server).own_sessions_for(exchange) is not None
        listener = self._listeners[key] = _Listener(server, request, exchange, set(self._heard), is_own)
        listener.ask_for_copies(key, self._news())
        try:
            if listener.awaited:  # the caller's next call may go to any of them
                with suppress(TimeoutError):
                    await asyncio.wait_for(listener.all_listen.wait(), _ACKNOWLEDGE_SECONDS)
            return await self._roster.send(server, request, exchange.redirect(listener.from_own_copy))
        finally:
            del self._listeners[key]
            self._news().closed.append(key)

    async def run(self) -> None:
        inbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._unsent, self._has_news = _News(start_over=True), asyncio.Event()
        self._roster.watchers.add(self._share_list_change)
        speaking = asyncio.create_task(self._keep_speaking(inbox))
        try:
            while True:
                if (message := await inbox.get()) is None:
                    self._news().start_over = True
                else:
                    await self._hear(*msgspec.json.decode(message, type=tuple[str, _News]))
        finally:
            self._roster.watchers.discard(self._share_list_change)
            for task in (speaking, *self._held.values()):
                task.cancel()

    async def _keep_speaking(self, inbox: asyncio.Queue[bytes | None]) -> None:
        store = self._worker.store
        while True:
            news, self._unsent = self._unsent, _News()
            self._has_news.clear()
            for silent in [name for name, at in self._heard.items() if time.monotonic() - at > _SILENCE_SECONDS]:
                del self._heard[silent]
                news.start_over = True
            try:
                await store.subscribe(_CHANNEL, inbox.put_nowait)
                await store.publish(_CHANNEL, encode([self._worker.id, news]))
            except MCPError:  # the store has logged it
                self._unsent.start_over = True
                await asyncio.sleep(_HEARTBEAT_SECONDS)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_HEARTBEAT_SECONDS):
                        await self._has_news.wait()

    async def _hear(self, sender: str, news: _News) -> None:
        if news.start_over:
            await self._start_over()
        if sender == self._worker.id:
            return
        self._heard[sender] = time.monotonic()
        for key, (server, request) in (news.opened | news.opened_own).items():
            if key not in self._held:
                self._held[key] = asyncio.create_task(self._hold(key, server, request, news.callers.get(key)))
        for key in self._held.keys() & news.closed:
            self._held.pop(key).cancel()
        for event in news.events:
            await self._deliver(sender, *event)
        for server, method, owner in news.own_changes:
            self._tell_watchers(ListChange(server, method, {}, owner))

    async def _start_over(self) -> None:
        while self._held:
            self._held.popitem()[1].cancel()
        for key, listener in list(self._listeners.items()):
            listener.ask_for_copies(key, self._news())
            await self._deliver("", key, listener.stream[0], methods.ACKNOWLEDGED, {})
        for server in self._roster.upstreams:
            for method in methods.LIST_FILTERS.values():
                await self._deliver("", None, server, method, {})

    async def _deliver(self, sender: str, key: str | None, server: str, method: str, params: JSON) -> None:
        if not self._has_own_copy(server):
            return  # it is down here, and its return is reported as a change of everything
        if (cache := self._roster.get(server).client.pipeline.cache) is not None:
            cache.notice(method, params)
        if key is None:
            self._tell_watchers(ListChange(server, method, params))
        elif key in self._listeners:
            await self._listeners[key].from_replica(sender, method, params)

    def _tell_watchers(self, change: ListChange) -> None:
        for watcher in self._roster.watchers - {self._share_list_change}:
            watcher(change)

    def _share_list_change(self, change: ListChange) -> None:
        server, method, params, owner = change
        if owner:
            self._news().own_changes.append((server, method, owner))
        elif self._has_own_copy(server):
            self._news().events.append((None, server, method, params))

    async def _hold(self, key: str, server: str, request: Request, caller: AccessToken | None) -> None:
        async def notify(method: str, params: JSON) -> None:
            if method != methods.LOG_MESSAGE:  # it may stem from any caller's work
                self._news().events.append((key, server, method, params))

        exchange, backoff = Exchange(notify, caller), Backoff()
        current_caller.set(exchange)  # this task serves that caller's stream
        while not self._worker.draining:
            with suppress(MCPError):
                await self._streams.listen_to_one(server, request, exchange, self._roster.send)
            await asyncio.sleep(backoff.next_pause())
