"""The way to another worker, for the messages of one relayed retry. `messages.py` has their meaning."""

import asyncio
from contextlib import suppress
from functools import partial

import msgspec

from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import interrupted
from briskmcp.protocol.handler import JSON
from briskmcp.runtime.backoff import Backoff
from briskmcp.service.relay.messages import (
    RELAY,
    Failure,
    InParcel,
    Notify,
    NotifyBody,
    ParcelBody,
    RelayMessage,
    Retry,
    Success,
    name_of,
)
from briskmcp.store import StoreError
from briskmcp.store.mail import MOST_WITHOUT_PARCELS, SMALL, Mail, Parcel
from briskmcp.worker.worker import Worker

# How long a holder tries to be heard, besides the time that the caller may take to read.
_PATIENCE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 1
# The bytes of notifications after which a holder waits for the caller to have read them.
_UNREAD = 8 * 1024


class Route:
    """`account` is the caller's, against which the other worker counts a parcel."""

    def __init__(self, worker: Worker, mail: Mail, peer: str, number: int, account: str) -> None:
        self.takes_parcels = True
        self._worker = worker
        self._mail = mail
        self._channel = RELAY.to(peer)
        self._number = number
        self._account = account
        self._patience = _PATIENCE_SECONDS + worker.limits.write_timeout
        self._unread = 0
        self._in_order = asyncio.Lock()

    async def signal(self, kind: type[RelayMessage]) -> None:
        """A message with no body, which may be lost."""
        with suppress(StoreError):
            await self._publish(kind, None)

    async def send_retry(self, data: bytes, seconds: float) -> None:
        """Raises StoreError only if the holder will never get it."""
        try:
            await self._send(Retry, data, seconds)
        except StoreError as error:
            if not error.may_have_written:
                raise

    async def notify(self, method: str, params: JSON) -> bool:
        """False if the caller no longer reads."""
        data = encode(NotifyBody(method, params))
        with suppress(StoreError):
            if self.takes_parcels or len(data) <= MOST_WITHOUT_PARCELS:
                return await self._send(Notify, data, self._patience)
        return True

    async def reply(self, kind: type[Success | Failure], data: bytes) -> None:
        """Through a short outage of the store too. The forwarder takes the first that arrives."""
        if not self.takes_parcels and len(data) > MOST_WITHOUT_PARCELS:
            raise interrupted("its result is too large for the replica of an earlier release that took the retry")
        backoff = Backoff(_LONGEST_PAUSE_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience):
                while True:
                    with suppress(StoreError):
                        await self._send(kind, data, self._patience)
                        return
                    await backoff.pause(worked=False)

    async def _send(self, kind: type[RelayMessage], data: bytes, seconds: float) -> bool:
        """False if the other worker had to be waited for, and did not take it within `seconds`."""
        async with self._in_order:
            self._unread += len(data) if kind is Notify else 0
            if self.takes_parcels and (len(data) > SMALL or self._unread > _UNREAD):
                self._unread = 0
                return await self._mail.send(data, partial(self._announce, kind), seconds)
            await self._publish(kind, msgspec.Raw(data))
            return True

    async def _announce(self, kind: type[RelayMessage], parcel: Parcel) -> None:
        await self._publish(InParcel, ParcelBody(name_of(kind), parcel, self._account))

    async def _publish(self, kind: type[RelayMessage], body: msgspec.Raw | ParcelBody | None) -> None:
        await self._channel.publish(self._worker.store, kind(self._worker.id, self._number, body))
