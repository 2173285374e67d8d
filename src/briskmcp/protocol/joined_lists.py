"""What follows from the lists of several servers that are shown as one."""

from collections.abc import Collection
from contextlib import suppress

from briskmcp.protocol.handler import JSON, Result
from briskmcp.protocol.methods import CATALOGUES
from briskmcp.protocol.uri_template import UriTemplate


class ListedUris:
    """Which servers have a URI in one of their lists, as it stands or by a template."""

    def __init__(self, pages: dict[str, Result], method: str) -> None:
        member, key, _ = CATALOGUES[method]
        self._exact: dict[str, list[str]] = {}
        self._templates: list[tuple[str, UriTemplate]] = []
        for server, page in pages.items():
            for item in page.get(member, ()):
                self._exact.setdefault(item[key], []).append(server)
                if key == "uriTemplate":
                    with suppress(ValueError):
                        self._templates.append((server, UriTemplate(item[key])))

    def servers_of(self, uri: str) -> set[str]:
        fitting = (server for server, template in self._templates if _fits(template, uri))
        return {*self._exact.get(uri, ()), *fitting}


def _fits(template: UriTemplate, uri: str) -> bool:
    try:
        return template.match(uri) is not None
    except ValueError:
        return False


def cache_hints(pages: Collection[Result]) -> JSON:
    """The strictest of the parts' hints. A part that is missing makes the whole stale at once."""
    ttls = [ttl for page in pages if (ttl := page.get("ttlMs", 0)) is not None]
    ttl = min((max(0, int(ttl)) if type(ttl) in (int, float) else 0 for ttl in ttls), default=0)
    public = all(page.get("cacheScope") == "public" for page in pages)
    return {"ttlMs": ttl, "cacheScope": "public" if public else "private"}
