"""Whole lists from paged ones."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from briskmcp.protocol.budget import UNCOUNTED, Claim
from briskmcp.protocol.codec import weight_of
from briskmcp.protocol.errors import INVALID_PARAMS, InvalidResultError, RemoteError, clip, is_temporary
from briskmcp.protocol.handler import JSON, Result
from briskmcp.protocol.limits import DEFAULT_LIMITS, Limits

logger = logging.getLogger("briskmcp.protocol")


T = TypeVar("T")
MAX_PAGES = 10_000
MAX_ITEMS = 1_000_000


async def all_pages(
    fetch: Callable[[JSON], Awaitable[Result]],
    member: str,
    params: JSON | None = None,
    *,
    limits: Limits = DEFAULT_LIMITS,
    claim: Claim = UNCOUNTED,
) -> Result:
    """One result with every page's `member`. `fetch` takes a request's params, and `claim` is the caller's."""

    async def read() -> Result:
        with claim.another() as pages:
            return await _read_pages(fetch, member, params or {}, limits, pages)

    try:
        return await read()
    except _CursorRefusedError:
        pass  # not in here, where the traceback would keep the first reading alive
    return await read()


class _CursorRefusedError(RemoteError):
    """The list may have changed between two pages, so it is worth one more reading from its start."""


async def _read_pages(
    fetch: Callable[[JSON], Awaitable[Result]], member: str, params: JSON, limits: Limits, claim: Claim
) -> Result:
    result = await fetch(params)
    items, cursors = list(_items(result, member)), set()
    page, weight, first_count = result, 0, len(items)
    while (cursor := page.get("nextCursor")) is not None:
        if not isinstance(cursor, str) or cursor in cursors:
            raise InvalidResultError(f"the list of {member} has a malformed or repeated cursor, {clip(cursor)}")
        cursors.add(cursor)
        if len(cursors) >= MAX_PAGES or len(items) > MAX_ITEMS:
            raise InvalidResultError(f"the list of {member} has more than {MAX_PAGES} pages or {MAX_ITEMS} items")
        claim.add(added := weight_of(page))
        if (weight := weight + added) > limits.memory // 4:
            raise InvalidResultError(f"the list of {member} takes more than a quarter of Limits.max_buffered_bytes")
        try:
            page = await fetch({**params, "cursor": cursor})
        except RemoteError as error:
            if cursor == "" and not is_temporary(error):
                break
            if error.code != INVALID_PARAMS:
                raise
            raise _CursorRefusedError(error.code, error.message, error.data) from None
        if cursor == "" and _starts_over(_items(page, member), items[:first_count]):
            break
        items += _items(page, member)
        if "ttlMs" in result:  # the whole is fresh only while each of its pages is
            ttls = (part.get("ttlMs") for part in (result, page))
            result = {**result, "ttlMs": min(ttl if isinstance(ttl, int | float) else 0 for ttl in ttls)}
    return {key: value for key, value in result.items() if key != "nextCursor"} | {member: items}


def _starts_over(items: list[Any], first_page: list[Any]) -> bool:
    """An empty cursor must be followed like any other. But many servers mean "no more" by it, and read it as none."""

    def names(page: list[Any]) -> set[str]:
        return {str(item.get("uri") or item.get("name") if isinstance(item, dict) else item) for item in page}

    return names(items) == names(first_page)


def _items(page: Result, member: str) -> list[Any]:
    items = page.get(member)
    if not isinstance(items, list):
        raise InvalidResultError(f"the result has no list of {member}", excerpt=clip(page))
    return items


def well_formed(items: list[Any], kind: type[T]) -> list[T]:
    """The items that fit `kind`, as such: one bad definition must not cost the others."""
    kept = []
    for item in items:
        try:
            kept.append(msgspec.convert(item, kind))
        except msgspec.ValidationError as error:
            logger.warning("Left out a malformed %s, %s: %s", kind.__name__, clip(item), clip(str(error)))
    return kept
