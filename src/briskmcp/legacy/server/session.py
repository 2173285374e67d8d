"""What an older client told us once, and what is under way for it in this process."""

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from briskmcp.legacy.revisions import LAST, REVISIONS, without_tasks
from briskmcp.legacy.server.pages import NO_URIS, Pages
from briskmcp.protocol import meta, methods
from briskmcp.protocol.budget import Budget
from briskmcp.protocol.handler import JSON, Request, RequestId
from briskmcp.protocol.jsonrpc import id_of
from briskmcp.protocol.listen_filter import URIS

if TYPE_CHECKING:
    from briskmcp.legacy.server.events import SessionEvents

QUESTION_FEATURES = {"elicitation": ("form", "url"), "sampling": ("tools", "context"), "roots": ()}


class Greeting(msgspec.Struct, array_like=True):
    """The outcome of `initialize`, which never changes."""

    version: str
    capabilities: JSON = {}
    info: JSON | None = None


def read_greeting(params: JSON) -> Greeting:
    """Whatever is odd in the client's `initialize` is left out, not refused."""
    version, info = params.get("protocolVersion"), params.get("clientInfo")
    capabilities = without_tasks(params.get("capabilities"))
    for name in QUESTION_FEATURES.keys() & capabilities.keys():
        capabilities[name] = {key: {} for key in QUESTION_FEATURES[name] if type(capabilities[name].get(key)) is dict}
    named = type(info) is dict and type(info.get("name")) is str
    return Greeting(
        version if version in REVISIONS else LAST,
        capabilities,
        {**info, "version": str(info.get("version") or "")} if info and named else None,
    )


class SessionSettings(msgspec.Struct):
    """What a client changes during its session."""

    level: str = "info"
    pages: Pages = NO_URIS
    streams: list[str] = []  # the open GET streams; events go to the last
    streamed: bool = False  # whether one has ever been open
    ended: bool = False
    edition: int = 0
    counted: int = 0  # the KiB of its owner's quota that the record has taken in `period`
    period: int = 0


Change = Callable[[SessionSettings], SessionSettings]


def new_question_id() -> str:
    """Unique among replicas."""
    return os.urandom(12).hex()


def may_be_question_id(value: object) -> bool:
    return type(value) is str and len(value) == 24


class RunningRequest:
    """A request that is being served, by a task that may have more to do afterwards."""

    __slots__ = ("cancelled", "request_id", "task")

    def __init__(self, request_id: RequestId) -> None:
        task = asyncio.current_task()
        assert task is not None
        self.request_id = request_id
        self.task = task
        self.cancelled = False

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            self.task.cancel()


class ServedSession:
    """A session whose messages all reach this process."""

    def __init__(self, greeting: Greeting) -> None:
        self._memory: Budget | None = None
        self._account = ""
        self._counted = self._own_weight = 0
        self.settings = SessionSettings()
        self.running: set[RunningRequest] = set()
        self.questions: dict[RequestId | None, asyncio.Future[JSON]] = {}
        self.events: dict[str, SessionEvents] = {}
        self.greet(greeting)

    def greet(self, greeting: Greeting) -> None:
        self.version = greeting.version
        self.meta: JSON = {
            meta.VERSION: greeting.version,
            meta.CLIENT_CAPABILITIES: greeting.capabilities,
            meta.LOG_LEVEL: self.settings.level,
            **({meta.CLIENT_INFO: greeting.info} if greeting.info else {}),
        }

    def count_in(self, memory: Budget, account: str, weight: int) -> None:
        """Count `weight` bytes and its subscriptions until `release`. Raises MCPError if there is no room."""
        memory.take(account, weight)
        self._memory, self._account = memory, account
        self._counted = self._own_weight = weight

    def release(self) -> None:
        if self._memory is not None:
            self._memory.give_back(self._account, self._counted)
            self._memory = None

    def _recount(self) -> None:
        if self._memory is not None:
            self._memory.give_back(self._account, self._counted)
            self._counted = self._own_weight + sum([page.weight for page in self.settings.pages])
            self._memory.take(self._account, self._counted, anyway=True)

    def listen_request(self, uris: list[str], *, with_lists: bool) -> Request:
        wanted = {**dict.fromkeys(methods.LIST_FILTERS if with_lists else (), True), URIS: uris}
        return Request(methods.LISTEN, {"notifications": wanted}, dict(self.meta), "events")

    def adopt(self, settings: SessionSettings) -> None:
        self.settings = settings
        self.meta[meta.LOG_LEVEL] = settings.level
        self._recount()
        for events in self.events.values():
            events.wake()
        if settings.ended:
            for running in self.running:
                running.cancel()

    async def change(self, change: Change) -> None:
        self.adopt(change(self.settings))

    async def settled(self, uri: str | None = None) -> None:
        """Wait until a subscription is in force, or all are, so that no event of the client's next call is missed."""
        for events in list(self.events.values()):
            await events.settled(uri)

    def take(self, message: JSON) -> bool:
        """Act on an answer or a cancellation, and tell whether what it is about was here."""
        if message.get("method") == methods.CANCELLED:
            found = [running for running in self.running if running.request_id == message["params"]["requestId"]]
            for running in found:
                running.cancel()
            return bool(found)
        answer = self.questions.get(id_of(message))
        if answer is not None and not answer.done():
            answer.set_result(message)
        return answer is not None

    async def deliver(self, message: JSON) -> None:
        """`take` it, wherever what it is about may be."""
        self.take(message)

    async def expect_answers(self) -> None:
        """Make sure that an answer finds its way here."""
