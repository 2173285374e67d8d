"""A Streamable HTTP session as one replica sees it: kept in step with its record, and with the other replicas' news."""

import asyncio
import math
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from briskmcp.legacy.server.news import AnswerParcel, Changed, Confirm, Confirmed, Ended, FromClient, LargeAnswer, News
from briskmcp.legacy.server.pages import count_of
from briskmcp.legacy.server.record import SessionRecord
from briskmcp.legacy.server.session import Change, Greeting, ServedSession, SessionSettings, may_be_question_id
from briskmcp.protocol.budget import Claim
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import MCPError, unavailable
from briskmcp.protocol.handler import JSON, Exchange
from briskmcp.store import StoreError
from briskmcp.store.mail import SMALL, Parcel

if TYPE_CHECKING:
    from briskmcp.legacy.server.sessions import Sessions

# The share of Limits.session_timeout after which a session that is in use renews its record.
RENEWAL = 0.05
_CONFIRMATION_SECONDS = 3
_COLLECTION_SECONDS = 30
# Time for news to reach the other replicas before the client's next request does.
_SPREADING_SECONDS = 0.05


class SharedSession(ServedSession):
    """A request that got it from the table uses it in a `with` block.

    `issued` is by the store's clock. The other times are this process's own, and monotonic.
    """

    def __init__(
        self, table: "Sessions", name: str, key: str, caller: Exchange, issued: float, greeting: Greeting
    ) -> None:
        super().__init__(greeting)
        self.entry = name, caller.owner
        self.key = key
        self.account = caller.account
        self.users = 0
        self.used_at = self.renewed_at = -math.inf
        self.synced = -1  # the table's `epoch` in which the record was last read
        self.loading: asyncio.Task[None] | None = None
        self._table = table
        self._issued = issued
        self._record = SessionRecord(table.worker.store, key, table.timeout * (1 + RENEWAL))
        self._owner, self._address = caller.owner, caller.address
        self._writing = asyncio.Lock()
        self._confirmations: dict[int, asyncio.Event] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._table.leave(self)

    def touch(self) -> None:
        self.used_at = now = time.monotonic()
        if now - self.renewed_at > self._table.timeout * RENEWAL:
            self.renewed_at = now
            self._table.background.spawn(self._write(lambda settings: settings))

    def adopt(self, settings: SessionSettings) -> None:
        if not self.settings.ended:
            super().adopt(settings)

    async def load(self) -> None:
        table = self._table
        await table.listen()
        if self.used_at == -math.inf:
            age = max(0, await table.worker.store.now() - self._issued)
            self.renewed_at = max(self.renewed_at, time.monotonic() - age)
            self.used_at = max(self.used_at, self.renewed_at)
        epoch, known = table.epoch, self.settings
        found = await self._record.read()
        self.synced = epoch
        if found is not None:
            if self.settings is known or found.settings.edition > self.settings.edition:
                self.adopt(found.settings)
        elif time.monotonic() - self.used_at > table.timeout and not (self.running or self.events):
            self.adopt(replace(self.settings, ended=True))

    async def _write(self, change: Change) -> SessionSettings:
        async with self._writing:
            while True:
                found = await self._record.read()
                old = replace(self.settings, counted=0) if found is None else found.settings
                new = replace(change(old), edition=max(old.edition, self.settings.edition) + 1)
                if found is None or not new.ended:
                    new = await self._table.count(new, self._owner, self._address)
                if await self._record.replace(found, new):
                    return new

    async def change(self, change: Change) -> None:
        """What cannot be recorded holds on this replica only, but a new subscription is then refused."""
        level = self.settings.level
        try:
            settings = await self._write(change)
        except MCPError as error:
            settings = change(self.settings)
            if count_of(settings.pages) > count_of(self.settings.pages):
                raise
            self.adopt(settings)
            if isinstance(error, StoreError) or not settings.ended:
                return
        if settings.edition > self.settings.edition or settings.ended:
            self.adopt(settings)
        with suppress(StoreError):
            await self._table.publish(self.key, Ended() if settings.ended else Changed())
            if settings.ended or settings.level != level:
                await asyncio.sleep(_SPREADING_SECONDS)

    async def settled(self, uri: str | None = None) -> None:
        await self.expect_answers()
        await super().settled(uri)
        if self.settings.streams and self.settings.streams[-1] not in self.events:
            edition = self.settings.edition
            confirmed = self._confirmations.setdefault(edition, asyncio.Event())
            try:
                await self._table.publish(self.key, Confirm(edition))
                with suppress(TimeoutError):  # the stream's replica is gone, and the next stream reads the record
                    await asyncio.wait_for(confirmed.wait(), _CONFIRMATION_SECONDS)
            finally:
                self._confirmations.pop(edition, None)

    async def _confirm(self, edition: int) -> None:
        await self.load()
        await super().settled()
        await self._table.publish(self.key, Confirmed(edition))

    async def deliver(self, message: JSON) -> None:
        if self.take(message) or not ("method" in message or may_be_question_id(message.get("id"))):
            return
        if len(data := encode(message)) <= SMALL:
            await self._table.publish(self.key, FromClient(message))
        elif "method" not in message:
            await self._mail_answer(message["id"], data)

    async def _mail_answer(self, question_id: str, data: bytes) -> None:
        async def announce(parcel: Parcel) -> None:
            await self._table.publish(self.key, LargeAnswer(AnswerParcel(question_id, parcel)))

        if not await self._table.mail.send(data, announce, _COLLECTION_SECONDS):
            # Release 0.1.0 collects no parcels, and its call would wait for all of Limits.input_timeout.
            error = unavailable("The answer is large, and the replica that asked did not collect it")
            await self._table.publish(self.key, FromClient({"id": question_id, "error": error.to_json()}))

    async def _collect(self, question_id: str, parcel: Parcel) -> None:
        try:
            with Claim(self._table.worker.memory, self.account) as claim:
                async with self._table.mail.collect(parcel, claim) as answer:
                    self.take(answer)
        except MCPError as error:
            self.take({"id": question_id, "error": error.to_json()})

    async def expect_answers(self) -> None:
        await self._table.listen()

    def hear(self, news: News) -> None:
        """Act on another replica's news."""
        match news:
            case FromClient(message):
                self.take(message)
            case LargeAnswer(AnswerParcel(question_id, parcel)) if question_id in self.questions:
                self._table.background.spawn(self._collect(question_id, parcel))
            case Ended():
                self.adopt(replace(self.settings, ended=True))
            case Changed():
                self.synced = -1
                self.loading = self._table.background.spawn(self.load())
            case Confirm(edition) if self.events:
                self._table.background.spawn(self._confirm(edition))
            case Confirmed(edition) if edition in self._confirmations:
                self._confirmations[edition].set()
