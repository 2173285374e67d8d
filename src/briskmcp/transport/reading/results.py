"""The layer that reads each result, next to a client's connection."""

import copy
from collections import Counter
from typing import cast

from briskmcp.protocol import methods
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import InvalidResultError, clip
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.transport.reading.oddities import Notes, Oddities
from briskmcp.transport.reading.shapes import read_result
from briskmcp.transport.reading.values import UnfitError

REPEATED = "stands in the list"
_MAX_FIT_PAGES = 1000


class ResultReader:
    """Middleware. A result that cannot be read at all is an InvalidResultError."""

    def __init__(self, oddities: Oddities, address: str) -> None:
        self._oddities = oddities
        self._address = address
        # A list seldom changes, and its schemas take ten times as long to read as to recognise.
        self._fit_pages: set[int] = set()

    async def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        return self.read(request, await call_next(request, exchange))

    def read(self, request: Request, result: Result) -> Result:
        facts, notes = methods.facts_of(request.method), Notes()
        try:
            if facts.items:
                self._read_page(request, result, facts, notes)
            else:
                if request.method == methods.RESOURCE:
                    _supply_uri(request, result, notes)
                read_result(request.method, result, notes)
        except UnfitError as error:
            words = f"the result of {clip(request.method)[1:-1]} is malformed: {error}"
            raise InvalidResultError(words, address=self._address) from None
        if notes:
            self._oddities.add(request.method, notes)
        if facts.cacheable and result.get("resultType", "complete") == "complete":
            result.setdefault("ttlMs", 0)
            result.setdefault("cacheScope", "private")
        return result

    def _read_page(self, request: Request, page: Result, facts: methods.Method, notes: Notes) -> None:
        if "cursor" not in request.params:
            self._oddities.forget(request.method)
        if (mark := hash((request.method, encode(page)))) in self._fit_pages:
            return
        if facts.items in page and page.get("resultType") not in (None, "complete"):
            raise UnfitError(f"is a list with the resultType {clip(page['resultType'])}")
        # Anything but a string here would be left out, and the rest of the list with it.
        if type(page.get("nextCursor")) in (dict, list, bool) and page["nextCursor"]:
            raise UnfitError("is not text", ".nextCursor")
        read_result(request.method, page, notes)
        if facts.item_key == "name" and type(items := page.get(str(facts.items))) is list:
            page[str(facts.items)] = _each_name_once(items, f".{facts.items}", notes)
        if not notes and hash((request.method, encode(page))) == mark:
            if len(self._fit_pages) >= _MAX_FIT_PAGES:
                self._fit_pages.clear()
            self._fit_pages.add(mark)


def read_capabilities(declared: object, oddities: Oddities) -> JSON:
    """Those of an older server's handshake, which its session needs before any result passes the layer."""
    notes, discovered = Notes(), {"supportedVersions": [], "capabilities": declared}
    try:
        read_result("server/discover", discovered, notes)
    except UnfitError as error:
        raise InvalidResultError(f"the result of initialize is malformed: {error}") from None
    oddities.add("initialize", notes)
    return cast(JSON, discovered["capabilities"])


def tool_as_read(definition: JSON) -> JSON | None:
    """A copy of it as a listing would give it; None if it would be left out."""
    page = {"tools": [copy.deepcopy(definition)]}
    read_result("tools/list", page, Notes())
    return next(iter(page["tools"]), None)


def _each_name_once(items: list[JSON], step: str, notes: Notes) -> list[JSON]:
    """A call reaches only one of them, and model APIs refuse two. As in most servers, the last counts."""
    by_name = {item["name"]: item for item in items}
    if len(by_name) == len(items):
        return items
    for name, count in Counter(item["name"] for item in items).items():
        if count > 1:
            notes.lost(f"{REPEATED} {count} times, and only the last was kept", step, f"[{clip(name, 80)}]")
    return list(by_name.values())


def _supply_uri(request: Request, result: Result, notes: Notes) -> None:
    contents = result.get("contents")
    for part in contents if type(contents) is list else (contents,):
        if type(part) is dict and part.get("uri") in (None, ""):
            part["uri"] = request.params.get("uri")
            notes.repaired("has no uri, and was taken to have the one that was asked for", ".contents")
