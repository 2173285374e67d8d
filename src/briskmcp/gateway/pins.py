"""Pins: the tools that a server offers when it is first seen are approved; any other definition is held back.

The record is in the store, so every replica goes by it and an approval reaches them all. A replica also remembers
it, and writes it back to a store that has lost it.
"""

import asyncio
import copy
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from briskmcp.host.roster import Roster, Send
from briskmcp.host.upstream import Upstream, seeing_apps
from briskmcp.protocol import meta, methods
from briskmcp.protocol.errors import FORBIDDEN, MCPError, clip, invalid_params, logger
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.pages import all_pages
from briskmcp.protocol.rounds import digest
from briskmcp.store import Store

_CHANNEL = "pins"
_KEPT_SECONDS = 20 * 365 * 24 * 3600
# A server may change a tool and not announce it.
_RECHECK_SECONDS = 30


class Record(msgspec.Struct):
    """By tool. A tool may have several approved definitions, since a server may vary one with the client."""

    seen: bool = False
    since: float = 0  # when the server was first seen
    digests: dict[str, list[str]] = {}
    approved: dict[str, JSON] = {}
    held: dict[str, JSON] = {}

    def approve(self, tool: JSON) -> None:
        if not self.permits(tool):
            self.digests.setdefault(tool["name"], []).append(digest(tool))
        self.approved[tool["name"]] = tool
        self.held.pop(tool["name"], None)

    def begin(self, tools: list[JSON]) -> None:
        if not self.seen:
            self.seen, self.since = True, time.time()
            for tool in tools:
                self.approve(tool)

    def hold_back(self, server: str, tools: list[JSON]) -> None:
        self.begin(tools)
        for tool in tools:
            if self.permits(tool):
                self.held.pop(tool["name"], None)  # it was changed back
            elif self.held.get(tool["name"]) != tool:
                self.held[tool["name"]] = tool
                logger.warning("The tool %s of %s is held back until it is approved", clip(tool["name"]), clip(server))

    def permits(self, tool: JSON) -> bool:
        return digest(tool) in self.digests.get(tool["name"], ())


def _key(server: str) -> str:
    return f"pins:v1:{server}"


def _decode(stored: bytes | None) -> Record:
    return msgspec.json.decode(stored or b"{}", type=Record)


async def read_record(store: Store, server: str) -> Record:
    return _decode(await store.get(_key(server)))


async def _change(store: Store, server: str, change: Callable[[Record], None], known: Record | None = None) -> Record:
    """`known` takes the place of a record that is gone, or that a replica which knew none has begun anew."""
    while True:
        old = await store.get(_key(server))
        record, is_lost = _decode(old), False
        if known is not None and (not record.seen or record.since > known.since):
            record, is_lost = copy.deepcopy(known), True
        change(record)
        new = msgspec.json.encode(record)
        if new == old or await store.swap(_key(server), old, new, _KEPT_SECONDS):
            break
    if is_lost:
        logger.warning("The store had lost the pins of %s, and they were written back", clip(server))
        await store.publish(_CHANNEL, server.encode())
    return record


async def approve(store: Store, server: str, tool: JSON) -> None:
    """Exactly this definition, which is the one that was reviewed."""
    await _change(store, server, lambda record: record.approve(tool))
    await store.publish(_CHANNEL, server.encode())


class _Verdicts(NamedTuple):
    callable: dict[str, bool]
    version: tuple[Upstream, int]
    until: float


class Pins:
    def __init__(self, store: Store, roster: Roster, send: Send) -> None:
        self._store = store
        self._roster = roster
        self._send = send
        self._records: dict[str, Record] = {}
        self._verdicts: dict[str, _Verdicts] = {}
        self._caught_up: dict[str, tuple[Upstream, int]] = {}

    def _on_news(self, message: bytes | None) -> None:
        """A server's record has changed; or, with None, any may have, as when the store has restarted."""
        for server in list(self._records) if message is None else [message.decode()]:
            self._verdicts.pop(server, None)
            self._caught_up.pop(server, None)
            self._roster.announce(server, methods.TOOLS_CHANGED, {})

    async def _list(self, server: str, fields: JSON) -> list[JSON]:
        # A server's own `ttlMs` must not decide when its tools are looked at again.
        uncached = Exchange(cache_mode="refresh")
        page = await all_pages(lambda p: self._send(server, Request("tools/list", p, fields), uncached), "tools")
        return list(page["tools"])

    async def _review(self, server: str, capabilities: JSON) -> dict[str, bool]:
        """List every tool as a client with these capabilities sees it, and record those that are not approved."""
        await self._store.subscribe(_CHANNEL, self._on_news)
        upstream, fields = self._roster.get(server), {meta.CLIENT_CAPABILITIES: capabilities}
        await upstream.settle_in_time()
        version, tools = (upstream, upstream.changes), await self._list(server, fields)
        if server not in self._records and not (await read_record(self._store, server)).seen:
            first = [*tools, *await self._list(server, seeing_apps(fields))]
            await _change(self._store, server, lambda record: record.begin(first))
        record = await _change(self._store, server, lambda r: r.hold_back(server, tools), self._records.get(server))
        self._records[server] = record
        verdicts = {tool["name"]: True for tool in tools} | {t["name"]: False for t in tools if not record.permits(t)}
        self._verdicts[server] = _Verdicts(verdicts, version, time.monotonic() + _RECHECK_SECONDS)
        return verdicts

    async def catch_up(self) -> None:
        """Review each server that has started or announced a change, so that pins do not wait for a caller."""

        async def review(upstream: Upstream) -> None:
            self._caught_up[upstream.name] = upstream, upstream.changes
            with suppress(MCPError, TimeoutError):  # the next listing or call tries again, and fails aloud
                await asyncio.wait_for(self._review(upstream.name, {}), self._roster.wait)

        ready = [u for u in self._roster.upstreams.values() if u.state == "ready" and "tools" in u.capabilities]
        await asyncio.gather(*(review(u) for u in ready if self._caught_up.get(u.name) != (u, u.changes)))

    async def approved_part(self, server: str, request: Request, page: Result) -> Result:
        tools = page["tools"] if type(page.get("tools")) is list else []
        if server in self._records and all(map(self._records[server].permits, tools)):
            return page
        await self._review(server, request.capabilities)
        # An approval may come at any moment.
        return {**page, "tools": list(filter(self._records[server].permits, tools)), "ttlMs": 0}

    async def require_approved(self, server: str, request: Request) -> None:
        name, known = request.params["name"], self._verdicts.get(server)
        upstream = self._roster.route(server, request)
        if upstream is not self._roster.upstreams.get(server):
            return  # a reload has replaced it, and it only finishes the calls that have passed here
        fresh = known and known.version == (upstream, upstream.changes) and time.monotonic() < known.until
        # A server that is starting again may come back with other tools.
        if known and fresh and upstream.state == "ready" and known.callable.get(name):
            return
        verdict = (await self._review(server, request.capabilities)).get(name)
        if verdict is None:
            raise invalid_params(f"Unknown tool: {clip(name)}")
        if not verdict:
            raise MCPError(
                FORBIDDEN, f"The tool {clip(name)} is new or has changed, and is held back until it is approved"
            )
