"""What has been disabled, on every replica.

A replica trusts what it last read from the store for a moment, and whoever changes it waits that moment out. So a
change holds everywhere once it has been awaited, and a server that gets no requests reads nothing.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection, Generator, Iterable
from contextlib import suppress
from typing import Any, Literal

import msgspec

from briskmcp.protocol import methods
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.uri_template import UriTemplate
from briskmcp.protocol.uris import normal_form
from briskmcp.runtime.background import Background
from briskmcp.runtime.threads import running_loop
from briskmcp.worker.worker import Worker

logger = logging.getLogger("briskmcp.server")

_TRUSTED_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 2
_RETRY_SECONDS = 5
_KEPT_SECONDS = 20 * 365 * 86400
_ALL = "*"

# By selector, oldest first. False disables. A list enables, and has what the program that did it starts with
# disabled: it must not undo what only a later release or another setting disables.
_Rules = dict[str, Literal[False] | list[str]]


class _Stored(msgspec.Struct):
    rules: dict[str, bool | list[str]]


class _Optional:
    """An awaitable that need not be awaited."""

    def __init__(self, work: Callable[[], Awaitable[Any]] | None = None) -> None:
        self._work = work

    def __await__(self) -> Generator[Any, None, None]:
        if self._work is not None:
            yield from self._work().__await__()


class Switches:
    """`on_change` is called whenever `allows` may answer differently."""

    def __init__(self, worker: Worker, on_change: Callable[[], None]) -> None:
        self.any_off = False
        self._worker = worker
        self._on_change = on_change
        self._at_start: _Rules = {}
        self._stored: _Rules = {}
        self._unwritten: list[_Rules] = []
        self._layers: list[dict[str, tuple[int, Literal[False] | list[str]]]] = [{}, {}]
        self._writes = 0
        self._trusted_until = -math.inf
        self._has_failed = False
        self._is_unknown = False  # the store has never answered
        self._reading: asyncio.Task[None] | None = None
        self._background = Background()
        worker.refresh, worker.refresh_at = self._refresh, -math.inf

    def allows(self, name: str, tags: Collection[str]) -> bool:
        """The latest word on an item counts, whether it was by name or by tag."""
        if not self.any_off:
            return True
        if tags and self._is_unknown:
            return False
        selectors = [_ALL, *_selectors([name], tags)]
        at_start, later = (
            max(((*rules[s], s) for s in selectors if s in rules), default=None) for rules in self._layers
        )
        if later is not None and later[1] is False:
            return False
        return at_start is None or at_start[1] is not False or (later is not None and at_start[2] in (later[1] or ()))

    def template_for(self, uri: str) -> str:
        """For a URI of a Handler whose templates are not known: a switched one that it fits, a disabled one first."""
        fitting = []
        for selector in (selector for rules in self._layers for selector in rules if "{" in selector):
            with suppress(ValueError):
                if UriTemplate(template := selector.removeprefix("name:")).match(uri) is not None:
                    fitting.append(template)
        is_named = any(selector in rules for rules in self._layers for selector in _selectors([uri], ()))
        return uri if is_named else min(fitting, key=lambda template: self.allows(template, ()), default=uri)

    def _apply(self) -> None:
        later = self._stored
        for change in self._unwritten:
            later = _with(later, change)
        self._layers = [
            {selector: (rank, rule) for rank, (selector, rule) in enumerate(rules.items())}
            for rules in (self._at_start, later)
        ]
        self.any_off = self._is_unknown or any(rule is False for rule in (*self._at_start.values(), *later.values()))
        self._on_change()

    # Changing

    def turn(self, on: bool, names: Iterable[str], tags: Iterable[str], only: bool = False) -> Awaitable[None]:
        if not (selectors := _selectors(names, tags)) and not only:
            return _Optional()
        off_at_start = [selector for selector, rule in self._at_start.items() if rule is False]
        change: _Rules = {_ALL: False} if only else {}
        for selector in selectors:
            change[selector] = off_at_start if on else False
        lifespan = self._worker.lifespan
        if not lifespan.running:
            self._at_start = _with(self._at_start, change)
            self._apply()
            # Awaited outside any server, it comes from a script that means the replicas.
            return _Optional(None if self._is_starting() else lambda: self._write(change))
        if running_loop() is not lifespan.loop:
            asyncio.run_coroutine_threadsafe(self._turn_from_thread(change), lifespan.loop).result()
            return _Optional()
        return self._turn_now(change)

    def _is_starting(self) -> bool:
        worker: Worker | None = self._worker
        while worker is not None and not worker.lifespan.starting:
            worker = worker.outer
        return worker is not None

    async def _turn_from_thread(self, change: _Rules) -> None:
        await self._turn_now(change)

    def _turn_now(self, change: _Rules) -> Awaitable[None]:
        async def write() -> None:
            try:
                await self._write(change)
            finally:
                self._unwritten.remove(change)
                self._apply()

        self._unwritten.append(change)
        self._apply()
        writing = self._background.spawn(write())
        return _Optional(lambda: asyncio.shield(writing))

    @property
    def _key(self) -> str:
        return f"switches:1:{self._worker.store_name}"

    async def _write(self, change: _Rules) -> None:
        worker = self._worker
        rules = _with(self._stored, change)
        if worker.shared:
            store = worker.store_owner.store
            while True:
                old = await store.get(self._key)
                rules = _with(_read(old), change)
                if await store.swap(self._key, old, encode({"rules": rules}), _KEPT_SECONDS):
                    break
        self._stored, self._writes = rules, self._writes + 1
        if worker.shared and worker.store_owner.store.may_hold_others_data():
            await asyncio.sleep(_TRUSTED_SECONDS)
        for notification in methods.LIST_FILTERS.values():
            with suppress(MCPError):  # the gap is reported
                await worker.subscriptions.publish(notification, {})

    # Following the store

    async def _refresh(self) -> None:
        worker, now = self._worker, time.monotonic()
        worker.refresh_at = now + _TRUSTED_SECONDS / 2
        if not (worker.shared and worker.store_owner.store.may_hold_others_data()):
            return
        if self._reading is None or self._reading.done():
            self._reading = self._background.spawn(self._read())
        if self._has_failed:  # it may have been back for long, but if not, one request loses only a moment
            worker.refresh_at = now + _RETRY_SECONDS
            await asyncio.wait([self._reading], timeout=_TRUSTED_SECONDS / 2)
            return
        worker.refresh_at = self._trusted_until
        if now > self._trusted_until and not (await asyncio.wait([self._reading], timeout=_LONGEST_WAIT_SECONDS))[0]:
            self._note_failure()

    async def _read(self) -> None:
        began, writes = time.monotonic(), self._writes
        try:
            rules = _read(await self._worker.store_owner.store.get(self._key))
        except MCPError:
            self._note_failure()
            return
        self._has_failed, self._trusted_until = False, began + _TRUSTED_SECONDS
        self._worker.refresh_at = began + _TRUSTED_SECONDS / 2
        was_unknown, self._is_unknown = self._is_unknown, False
        if was_unknown or (writes == self._writes and list(rules.items()) != list(self._stored.items())):
            self._stored = rules if writes == self._writes else self._stored
            self._apply()
        if was_unknown:
            for notification in methods.LIST_FILTERS.values():
                self._worker.subscriptions.deliver(notification, {})

    def _note_failure(self) -> None:
        self._has_failed = True
        if self._trusted_until == -math.inf and not self._is_unknown:
            logger.warning("Until the store says what is disabled, no tool, prompt or resource with tags= is served")
            self._is_unknown = True
            self._apply()

    async def close(self) -> None:
        if self._reading is not None:
            self._reading.cancel()
        await self._background.close(grace=2 * _TRUSTED_SECONDS)
        self._reading = None


def _selectors(names: Iterable[str], tags: Iterable[str]) -> list[str]:
    return [
        *(f"name:{normal_form(name) if ':' in name and '{' not in name else name}" for name in names),
        *(f"tag:{tag}" for tag in tags),
    ]


def _with(rules: _Rules, change: _Rules) -> _Rules:
    kept = {} if _ALL in change else {selector: rule for selector, rule in rules.items() if selector not in change}
    return kept | change


def _read(data: bytes | None) -> _Rules:
    stored = {} if data is None else msgspec.json.decode(data, type=_Stored).rules
    return {selector: rule if isinstance(rule, list) else False for selector, rule in stored.items()}
