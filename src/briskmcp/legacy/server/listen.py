"""`subscriptions/listen` on the service, kept open for one page of a session's URIs.

A filter cannot be changed, so a change opens a new listen. Events from before its start may still be on their way
through the old one, and would be lost with it. So the old one stays for a while, and an event may come from both.
"""

import asyncio
from collections.abc import Callable, Iterator

from briskmcp.legacy.server.pages import Page
from briskmcp.legacy.server.refusals import refused_among
from briskmcp.legacy.server.session import ServedSession
from briskmcp.protocol import methods
from briskmcp.protocol.errors import METHOD_NOT_FOUND, MCPError, is_temporary
from briskmcp.protocol.handler import JSON, Exchange
from briskmcp.protocol.listen_filter import URIS
from briskmcp.protocol.uris import Spellings
from briskmcp.runtime.background import Background
from briskmcp.runtime.backoff import Backoff
from briskmcp.worker.worker import Worker

_SHORTEST_PAUSE_SECONDS = 0.1
# A replaced listen ends after this time, or once so many later ones have been acknowledged along the same way.
_OVERLAP_SECONDS = 5
_OVERLAP_LISTENS = 8
_LISTEN_BYTES = 4096


class PageListen:
    """`on_event` gets each event. `on_gap` is called with this object after events may have been missed."""

    def __init__(
        self,
        worker: Worker,
        session: ServedSession,
        caller: Exchange,
        tasks: Background,
        *,
        with_lists: bool,
        missed: bool,
        on_event: Callable[["PageListen", str, JSON], None],
        on_gap: Callable[["PageListen"], None],
    ) -> None:
        self.page: Page | None = None
        self.settled = asyncio.Event()  # the page is in force, or has been refused
        self._worker = worker
        self._session = session
        self._caller = caller
        self._tasks = tasks
        self._with_lists = with_lists
        self._missed = missed
        self._on_event = on_event
        self._on_gap = on_gap
        self._honoured: JSON = {}
        self._failure: MCPError | None = None
        self._refused: dict[str, MCPError] = {}
        self._newest: asyncio.Task[None] | None = None
        self._in_force: asyncio.Task[None] | None = None
        self._replaced: list[tuple[asyncio.Task[None], asyncio.TimerHandle]] = []

    def follow(self, page: Page) -> None:
        """Listen for these URIs from now on."""
        known, self.page = self.page, page
        if known is not None and known.uris == page.uris:
            return
        if self._newest is not None and self._newest is not self._in_force:
            self._newest.cancel()
        if page.uris or self._with_lists:
            self.settled.clear()
            self._newest = self._tasks.spawn(self._keep_open(page))
        else:
            self._newest = None
            self._put_in_force(None)
            self.settled.set()

    def refusal_of(self, uri: str) -> MCPError | None:
        return self._failure or self._refused.get(uri)

    def everything(self) -> Iterator[tuple[str, JSON]]:
        """An event for each thing that is listened to."""
        for member, method in methods.LIST_FILTERS.items():
            if self._honoured.get(member):
                yield method, {}
        for uri in self._honoured.get(URIS) or ():
            if self.page is not None and uri in self.page.uris:
                yield methods.RESOURCE_UPDATED, {"uri": uri}

    async def _keep_open(self, page: Page) -> None:
        task, backoff = asyncio.current_task(), Backoff(shortest=_SHORTEST_PAUSE_SECONDS)
        while True:
            try:
                await self._open(page)
            except MCPError as error:
                if task is self._newest and task is not self._in_force and self._replaced and is_temporary(error):
                    self._end_oldest()  # it may be these that take the room
                    await asyncio.sleep(0)
                    continue
                if task is self._newest:
                    self._failure = error
                    self.settled.set()
                if error.code == METHOD_NOT_FOUND:
                    return
            if self._worker.draining:
                return
            if self._in_force in (task, None):
                self._in_force, self._missed = None, True
            elif task is not self._newest:  # it may have ended over a gap that came before its successor
                self._on_gap(self)
            if task is not self._newest:
                return
            await backoff.pause()

    async def _open(self, page: Page) -> None:
        """If it is refused, it goes on without the URIs that are the cause."""
        task, began = asyncio.current_task(), False
        refused: dict[str, MCPError] = {}
        spellings = Spellings(page.uris)

        async def notify(method: str, params: JSON) -> None:
            nonlocal began
            if method != methods.ACKNOWLEDGED:
                self._pass_on(method, params, page, spellings)
            elif task is self._newest and not began:
                began = True
                self._put_in_force(task)
                self._settle(params.get("notifications") or {}, refused)

        worker, session, uris = self._worker, self._session, list(page.uris)
        caller = self._caller.redirect(notify)
        with caller.claim.another() as caller.claim:
            caller.claim.add(_LISTEN_BYTES)
            try:
                await worker(session.listen_request(uris, with_lists=self._with_lists), caller)
            except MCPError as error:
                if began or not uris or is_temporary(error):
                    raise
                refused |= await refused_among(worker, session, caller, uris)
                allowed = [uri for uri in uris if uri not in refused]
                await worker(session.listen_request(allowed, with_lists=self._with_lists), caller)

    def _pass_on(self, method: str, params: JSON, page: Page, spellings: Spellings) -> None:
        """An event of the listen for `page`, which may have been replaced since."""
        uri = str(params.get("uri"))
        subscribed = [uri] if uri in page.uris else spellings.of(uri)
        if not subscribed:
            self._on_event(self, method, params)
        for own in subscribed:
            if self.page is not None and own in self.page.uris:
                self._on_event(self, method, {**params, "uri": own})

    def _put_in_force(self, task: asyncio.Task[None] | None) -> None:
        old, self._in_force = self._in_force, task
        if old is not None:
            self._replaced.append((old, asyncio.get_running_loop().call_later(_OVERLAP_SECONDS, self._end_oldest)))
        if len(self._replaced) > _OVERLAP_LISTENS:
            self._end_oldest()

    def _end_oldest(self) -> None:
        task, timer = self._replaced.pop(0)
        task.cancel()
        timer.cancel()

    def _settle(self, honoured: JSON, refused: dict[str, MCPError]) -> None:
        self._honoured, self._refused, self._failure = honoured, refused, None
        self.settled.set()
        if self._missed:
            self._missed = False
            self._on_gap(self)

    def close(self) -> None:
        """For when its tasks have been cancelled."""
        while self._replaced:
            self._end_oldest()
        self.settled.set()
