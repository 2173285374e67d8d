"""The tools, prompts or resources of a server: in a stable order, in pages that are encoded once."""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from briskmcp.protocol.errors import FORBIDDEN, MCPError, clip, invalid_params
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.methods import METHODS
from briskmcp.protocol.shared_result import SharedResult
from briskmcp.worker.registry import ItemOptions, TaskMode

if TYPE_CHECKING:
    from briskmcp.server.base_context import BaseContext

_CACHED_PAGES = 64
_ITEMS_A_TURN = 16


@dataclass(frozen=True)
class CacheHint:
    """How long clients may keep a result, and whether they may share it between users.

    Attributes:
        ttl_ms: For how many milliseconds it stays fresh.
        scope: "private" for one user's cache, or "public" for a shared one.
    """

    ttl_ms: int = 0
    scope: str = "private"

    def __post_init__(self) -> None:
        if self.ttl_ms < 0 or self.scope not in ("public", "private"):
            raise ValueError("A cache hint needs a ttl of 0 or more, and a scope of 'public' or 'private'")

    def members(self, *, varies: bool = False) -> JSON:
        """As the members of a result. One that `varies` by caller is always private."""
        return {"ttlMs": int(self.ttl_ms), "cacheScope": "private" if varies else self.scope}


class Item:
    """Something with a name that a caller can list and use."""

    def __init__(self, key: str, definition: JSON, options: ItemOptions) -> None:
        scopes, hidden = options.get("scopes"), options.get("hidden", False)
        self.key = key
        self.takes_context = False
        self.task: TaskMode = False
        self.replay = options.get("replay") is not False
        self.definition: JSON = msgspec.to_builtins({k: v for k, v in definition.items() if v is not None})
        self.scopes = tuple(scopes.split() if isinstance(scopes, str) else scopes or ())
        self.hidden = hidden
        self.position = 0
        if hidden and not self.scopes:
            raise ValueError(f"hidden=True hides {key!r} from callers that lack its scopes=, but it has none")
        if not all(s.isascii() and s.isprintable() and not set(s) & set(' "\\') for s in self.scopes):
            raise ValueError(f"A scope of {key!r} holds a space, a quote or a character outside ASCII")

    def describe(self) -> JSON:
        return self.definition

    async def run(self, request: Request, context: "BaseContext | None") -> Result:
        raise NotImplementedError

    def permits(self, exchange: Exchange) -> bool:
        if not self.scopes:
            return True
        if exchange.principal is None:
            # Whoever starts the process (stdio, in process) already has all of its rights.
            return exchange.headers is None
        return all(scope in exchange.principal.scopes for scope in self.scopes)

    def visible_to(self, exchange: Exchange) -> bool:
        return not self.hidden or self.permits(exchange)

    def authorize(self, exchange: Exchange) -> None:
        if self.permits(exchange):
            return
        if exchange.principal is None:
            raise MCPError(FORBIDDEN, f"{self.key} needs scopes, and this server has no token_verifier= to check them")
        wanted = " ".join(self.scopes)
        challenge = {"www-authenticate": f'Bearer error="insufficient_scope", scope="{wanted}"'}
        raise MCPError(FORBIDDEN, f"{self.key} needs the scopes: {wanted}", http_headers=challenge)


T = TypeVar("T", bound=Item)


class Catalog(Generic[T]):
    """Items stay in the order of their adding. A cursor is a position, so it survives additions and removals."""

    def __init__(
        self,
        method: str,
        hint: CacheHint,
        page_size: int | None,
        stamp: Callable[[Result], Result],
        on_change: Callable[[str], None],
    ) -> None:
        self.items: dict[str, T] = {}
        self._method = METHODS[method]
        self._hint = hint
        self._page_size = page_size
        self._stamp = stamp
        self._on_change = on_change
        self._positions = itertools.count(1)
        self._pages: dict[Any, SharedResult] = {}
        self._hidden: dict[str, T] = {}

    def __iter__(self) -> Iterator[T]:
        return iter(list(self.items.values()))

    def visible_to(self, exchange: Exchange) -> list[T]:
        return [item for item in self if item.visible_to(exchange)]

    def reserve(self) -> int:
        """A position for an item that will be added later."""
        return next(self._positions)

    def add(self, item: T, position: int | None = None) -> None:
        if item.key in self.items:
            raise ValueError(f"{item.key!r} is already among the {self._method.items}: rename it, or remove that one")
        item.position = position or self.reserve()
        if item.hidden:
            self._hidden = {**self._hidden, item.key: item}
        self.items[item.key] = item
        if position is not None:
            self.items = dict(sorted(self.items.items(), key=lambda entry: entry[1].position))
        self.changed()

    def remove(self, key: str) -> T:
        if key not in self.items:
            raise ValueError(f"{key!r} is not among the {self._method.items}")
        item = self.items.pop(key)
        if item.hidden:
            self._hidden = {name: other for name, other in self._hidden.items() if name != key}
        self.changed()
        return item

    def changed(self) -> None:
        self._pages = {}
        self._on_change(str(self._method.changed_by))

    def find(self, key: Any, exchange: Exchange, kind: str) -> T:
        item = self.items.get(key) if type(key) is str else None
        if item is None or (item.hidden and not item.permits(exchange)):
            raise invalid_params(f"Unknown {kind}: {clip(key)}")
        if item.scopes:
            item.authorize(exchange)
        return item

    async def page(self, request: Request, exchange: Exchange) -> Result:
        cursor = request.params.get("cursor")
        if cursor is not None and not (type(cursor) is str and cursor.isdecimal() and len(cursor) < 19):
            raise invalid_params(f"Invalid cursor {clip(cursor)}: send a nextCursor as received, or none")
        if not self._pages:
            await self._prepare(int(cursor or 0))
        pages = self._pages
        withheld = frozenset(key for key, item in self._hidden.items() if not item.permits(exchange))
        page = pages.get((cursor, withheld))
        if page is None:
            if len(pages) >= _CACHED_PAGES:
                del pages[next(iter(pages))]
            page = pages[cursor, withheld] = self._build(int(cursor or 0), withheld)
        return page.lend()

    async def _prepare(self, after: int) -> None:
        """A tool's schemas are made on first need, at a millisecond each. Other calls go on meanwhile."""
        for number, item in enumerate([item for item in self if item.position > after][: self._page_size], 1):
            item.describe()
            if number % _ITEMS_A_TURN == 0:
                await asyncio.sleep(0)

    def _build(self, after: int, withheld: frozenset[str]) -> SharedResult:
        rest = [item for item in self if item.position > after and item.key not in withheld]
        shown = rest[: self._page_size]
        page = {str(self._method.items): [item.describe() for item in shown]}
        more = {"nextCursor": str(shown[-1].position)} if len(shown) < len(rest) else {}
        return SharedResult(self._stamp({**page, **more, **self._hint.members(varies=bool(self._hidden))}))
