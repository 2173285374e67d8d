"""A session's settings in the store.

In format 1 the record holds all its URIs. A session with more than one page of them has format 2: its pages lie
under keys of their own, which are written once. Release 0.1.0 has the client of such a session start again.
"""

import os
from contextlib import suppress
from typing import NamedTuple

import msgspec

from briskmcp.legacy.server.pages import Page, count_of, length_of
from briskmcp.legacy.server.session import SessionSettings
from briskmcp.protocol.codec import decode, encode
from briskmcp.store import Store, StoreError

_NO_PAGE = Page()


class _Head(msgspec.Struct):
    level: str = "info"
    uris: list[str] = []
    streams: list[str] = []
    ended: bool = False
    edition: int = 0
    counted: int = 0
    period: int = 0
    format: int = 1
    streamed: bool = False
    pages: list[str] = []  # their names, in format 2; an empty page has an empty name


class Found(NamedTuple):
    """What the store held at one moment."""

    data: bytes
    settings: SessionSettings
    names: dict[Page, str]


def kib_of(settings: SessionSettings) -> int:
    """About how much of the store the record takes."""
    return 1 + (256 + length_of(settings.pages) + 4 * count_of(settings.pages)) // 1024


class SessionRecord:
    """It lasts for `ttl` seconds after each write."""

    def __init__(self, store: Store, key: str, ttl: float) -> None:
        self._store = store
        self._key = f"session:{key}"
        self._ttl = ttl
        self._pages: dict[str, Page] = {}  # as last seen

    async def read(self) -> Found | None:
        data = await self._store.get(self._key)
        while data is not None:
            if (found := await self._decode(data)) is not None:
                return found
            # Either a page was replaced just now, or the store has lost it.
            earlier, data = data, await self._store.get(self._key)
            if data == earlier:
                return Found(earlier, SessionSettings(ended=True), {})
        return None

    async def _decode(self, data: bytes) -> Found | None:
        try:
            head = msgspec.json.decode(data, type=_Head)
        except msgspec.DecodeError:
            head = _Head(format=0)
        if head.format not in (1, 2):  # another release's, so the client had better start again
            return Found(data, SessionSettings(ended=True), {})
        known, pages = self._pages, {"": _NO_PAGE}
        for name in filter(None, head.pages):
            if name in known:
                pages[name] = known[name]
            elif (uris := await self._store.get(f"{self._key}:{name}")) is not None:
                pages[name] = Page(decode(uris))
            else:
                return None
        self._pages = pages
        settings = SessionSettings(
            level=head.level,
            pages=tuple([pages[name] for name in head.pages]) or (Page(head.uris),),
            streams=head.streams,
            streamed=head.streamed or bool(head.streams),
            ended=head.ended,
            edition=head.edition,
            counted=head.counted,
            period=head.period,
        )
        return Found(data, settings, {page: name for name, page in pages.items() if name})

    async def replace(self, found: Found | None, new: SessionSettings) -> bool:
        """False if the record is no longer what was found."""
        before = found.names if found else {}
        # A page outlasts every head that is written in its period, and is written again in the next.
        kept = before if found and found.settings.period == new.period else {}
        apart = new.pages if len(new.pages) > 1 else ()
        names = {page: kept.get(page) or os.urandom(6).hex() for page in apart if page.uris}
        for page, name in names.items():
            if page not in kept:
                await self._store.set(f"{self._key}:{name}", encode(list(page.uris)), 2 * self._ttl)
        head = _Head(
            level=new.level,
            uris=[] if apart else list(new.pages[0].uris),
            streams=new.streams,
            ended=new.ended,
            edition=new.edition,
            counted=new.counted,
            period=new.period,
            format=2 if apart else 1,
            streamed=new.streamed,
            pages=[names.get(page, "") for page in apart],
        )
        if done := await self._store.swap(self._key, found.data if found else None, encode(head), self._ttl):
            self._pages = {name: page for page, name in names.items()}
        used, unused = (names, before) if done else (before, names)
        with suppress(StoreError):  # they expire
            for name in set(unused.values()).difference(used.values()):
                await self._store.delete(f"{self._key}:{name}")
        return done
