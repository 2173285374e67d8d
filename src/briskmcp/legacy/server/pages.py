"""A session's subscribed URIs, in small pages. A change touches one page, so its cost does not grow with their number.

Each page has its own listen and its own key in the store. It keeps its place among the pages, even when it is empty.
"""

from collections.abc import Iterable

_URIS_PER_PAGE = 64
_LENGTH_PER_PAGE = 16 * 1024
_BYTES_PER_URI = 100


class Page:
    """Never changed. `uris` is a set that keeps its order, the oldest first."""

    __slots__ = ("count", "has_room", "length", "uris", "weight")

    def __init__(self, uris: Iterable[str] = ()) -> None:
        self.uris = dict.fromkeys(uris)
        self.count = len(self.uris)
        self.length = sum(map(len, self.uris))
        self.has_room = self.count < _URIS_PER_PAGE and self.length < _LENGTH_PER_PAGE
        self.weight = sum(map(str.__sizeof__, self.uris)) + _BYTES_PER_URI * self.count


Pages = tuple[Page, ...]
NO_URIS: Pages = (Page(),)


def place_of(uri: str, pages: Pages) -> int | None:
    """The number of the page that has `uri`."""
    for number, page in enumerate(pages):
        if uri in page.uris:
            return number
    return None


def count_of(pages: Pages) -> int:
    return sum([page.count for page in pages])


def length_of(pages: Pages) -> int:
    return sum([page.length for page in pages])


def with_uri(uri: str, pages: Pages) -> Pages:
    """`uri` is not yet in `pages`."""
    for number, page in enumerate(pages):
        if page.has_room:
            return (*pages[:number], Page([*page.uris, uri]), *pages[number + 1 :])
    return (*pages, Page([uri]))


def without_uri(uri: str, pages: Pages) -> Pages:
    if (number := place_of(uri, pages)) is None:
        return pages
    return (*pages[:number], Page(other for other in pages[number].uris if other != uri), *pages[number + 1 :])
