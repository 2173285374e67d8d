"""Equivalent URIs. Many peers pass a URI through a URL parser, so it comes back in another spelling than it was given.

Letter case counts, except in the scheme and a web address's host: in `users://Ann` the host is data. A gateway's rules
read a URI through the same parser, and then decoded, so they know every spelling that is equivalent here.
"""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote, unquote_to_bytes

MAX_URI_LENGTH = 8192
RESERVED = ":/?#[]@!$&'()*+,;="

_PATH = re.compile(r"[^?#]*")
# An escape that stands for a delimiter or for `%` itself, or a `%` that begins no escape.
_KEPT_IN_PATH = re.compile(r"%(?:(2[35F]|3F)|(?![0-9A-F]{2}))", re.IGNORECASE)
_KEPT_IN_QUERY = re.compile(r"%(?:(2[356]|3D)|(?![0-9A-F]{2}))", re.IGNORECASE)


def normal_form(uri: str) -> str:
    """What all spellings of a URI have in common. It is for comparing, and is never sent."""
    return uri if len(uri) > MAX_URI_LENGTH else normal_escapes(_parsed(uri) or uri)


def normal_escapes(text: str) -> str:
    """A URI, or a part of one, in which only what has to be is percent-encoded."""
    path = _PATH.match(text)
    assert path is not None
    return _escaped(path[0], _KEPT_IN_PATH) + _escaped(text[path.end() :], _KEPT_IN_QUERY)


def _escaped(text: str, kept: re.Pattern[str]) -> str:
    guarded = kept.sub(lambda escape: "%25" + (escape[1] or "25").upper(), text)
    return quote(unquote_to_bytes(guarded.encode(errors="surrogatepass")), RESERVED + "%")


def parsable_form(uri: str) -> str:
    """`uri`, percent-encoded if a client's URL parser would otherwise refuse it, and the whole list with it."""
    encoded = quote(uri, RESERVED + "%", errors="surrogatepass")
    return uri if encoded == uri or _parsed(uri) else encoded


def _parsed(uri: str) -> str | None:
    from pydantic_core import Url

    try:
        return str(Url(uri))
    except ValueError:
        return None


class Spellings:
    """The URIs of one subscriber, who may recognise an event by its text alone."""

    __slots__ = ("_by_normal_form",)

    def __init__(self, uris: Iterable[str] = ()) -> None:
        self._by_normal_form: dict[str, list[str]] = {}
        for uri in uris:
            self.add(uri)

    def add(self, uri: str) -> None:
        normal = normal_form(uri)
        self._by_normal_form.setdefault(uri if normal == uri else normal, []).append(uri)

    def of(self, uri: str) -> Sequence[str]:
        """Those that are equivalent to `uri`."""
        return self._by_normal_form.get(normal_form(uri), ()) if self._by_normal_form else ()
