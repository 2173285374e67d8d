"""A server's own list, followed by those of its mounts."""

import asyncio
import logging
from collections.abc import Awaitable, Sequence

from briskmcp.protocol.errors import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    MCPError,
    RemoteError,
    clip,
    method_not_found,
    printable,
)
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.joined_lists import cache_hints
from briskmcp.protocol.methods import CATALOGUES
from briskmcp.protocol.pages import all_pages
from briskmcp.protocol.shared_result import derived, shared_behind
from briskmcp.server.items.catalog import position_in
from briskmcp.server.mounts.mount import Mount
from briskmcp.server.registry import Items

logger = logging.getLogger("briskmcp.server")

_LONGEST_WAIT_SECONDS = 10
_NOTHING: Result = {"ttlMs": None, "cacheScope": "public"}


async def joined_list(
    items: Items, own: Handler, mounts: Sequence[Mount], request: Request, exchange: Exchange
) -> Result:
    start, member = position_in(request), CATALOGUES[request.method].items
    mounts = [mount for mount in mounts if CATALOGUES[request.method].kind in mount.kinds]
    ours = await _whole(own, request, exchange) if request.method in items.catalogs else dict(_NOTHING)
    lists = [list_of(mount, request, exchange) for mount in mounts]
    parts = dict(zip(mounts, await (asyncio.gather(*lists) if len(lists) != 1 else _alone(lists[0])), strict=True))
    if request.method not in items.catalogs and all(part is _NOTHING for part in parts.values()):
        raise method_not_found(request.method)

    def page(ours: Result) -> Result:
        listed = [*ours.get(member, ()), *_public_items(items, parts, request.method)]
        end = len(listed) if items.page_size is None else start + items.page_size
        hints = cache_hints([ours, *parts.values()])
        if any(mount.access.depends_on_caller or mount.access.scopes for mount in mounts):
            hints["cacheScope"] = "private"
        return {**ours, member: listed[start:end], **hints, **({"nextCursor": str(end)} if end < len(listed) else {})}

    # Where every part is encoded once, so is the whole.
    made_of = tuple(part is _NOTHING or shared_behind(part) for part in parts.values())
    return page(ours) if None in made_of else derived(ours, (start, made_of), page)


async def _alone(work: Awaitable[Result]) -> list[Result]:
    return [await work]


async def _whole(handler: Handler, request: Request, exchange: Exchange) -> Result:
    def fetch(params: JSON) -> Awaitable[Result]:
        return handler(request.replace(params=params), exchange)

    async def later(params: JSON) -> Result:
        return await fetch(params) if params else first

    first = await fetch({})
    if "nextCursor" not in first:
        return first
    return await all_pages(later, CATALOGUES[request.method].items, claim=exchange.claim)


async def list_of(mount: Mount, request: Request, exchange: Exchange) -> Result:
    """In its own names. One that is down or refuses this caller has none; a crash of the author's code is raised."""
    if not mount.access.visible_to(exchange):
        return _NOTHING
    try:
        async with asyncio.timeout(None if mount.inner is not None or mount.is_computed else _LONGEST_WAIT_SECONDS):
            return await _whole(mount.handler, request, exchange.redirect(None))
    except TimeoutError:
        if mount.is_computed:
            raise
        why = "it does not answer"
    except MCPError as error:
        if mount.is_computed or (error.code == INTERNAL_ERROR and not isinstance(error, RemoteError)):
            raise
        if error.code == METHOD_NOT_FOUND:
            return _NOTHING
        why = "" if error.http_status == 403 else printable(error.message)
    if why:
        logger.warning("%s lacks what %s has: %s", request.method, mount, why)
    return {}


def _public_items(items: Items, parts: dict[Mount, Result], method: str) -> list[JSON]:
    member, key, kind = CATALOGUES[method]
    listed: dict[str, JSON] = {}
    for mount, part in parts.items():
        for item in part.get(member, ()):
            if not isinstance(item, dict) or type(own := item.get(key)) is not str:
                continue
            public, entry = mount.names.public(kind, own), mount.entry(kind, own)
            is_known = method in items.catalogs and mount.has(method, public)
            if (
                public in listed
                or mount.names.own(kind, public) != own
                or (not is_known and _is_taken(items, method, public))
            ):
                logger.error("%s of %s is left out, since another has that name: use a namespace", clip(public), mount)
            elif all(items.switches.allows(public, tags) for tags in (entry.tags if entry else [mount.access.tags])):
                listed[public] = mount.names.item(method, item)
    return list(listed.values())


def _is_taken(items: Items, method: str, key: str) -> bool:
    if method not in items.catalogs:
        return False
    return key in items.catalogs[method].items or any(mount.has(method, key) for mount in items.mounts or ())
