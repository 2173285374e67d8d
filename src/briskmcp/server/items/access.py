"""Who may see and use something: an item, a mounted server, or a set of computed tools."""

import inspect
import logging
from collections.abc import Iterable

from briskmcp.protocol.errors import FORBIDDEN, MCPError, clip
from briskmcp.protocol.handler import Exchange
from briskmcp.worker.registry import AccessOptions

logger = logging.getLogger("briskmcp.server")


def names_from(given: Iterable[str] | None, option: str) -> frozenset[str]:
    """One string is one name, and not its letters."""
    names = frozenset([given] if isinstance(given, str) else given or ())
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{option}= takes strings, not {clip(given)}")
    return names


class Access:
    def __init__(self, key: str, options: AccessOptions) -> None:
        scopes = options.get("scopes")
        self.key = key
        self.scopes = tuple(scopes.split() if isinstance(scopes, str) else scopes or ())
        self.tags = names_from(options.get("tags"), "tags")
        self.disabled = False
        self._hidden = options.get("hidden", False)
        self._visible = options.get("visible")
        self.depends_on_caller = self._hidden or self._visible is not None
        if self._hidden and not self.scopes:
            raise ValueError(f"hidden=True hides {key!r} from callers that lack its scopes=, but it has none")
        if not all(s.isascii() and s.isprintable() and not set(s) & set(' "\\') for s in self.scopes):
            raise ValueError(f"A scope of {key!r} holds a space, a quote or a character outside ASCII")
        if self._visible is not None and (not callable(self._visible) or inspect.iscoroutinefunction(self._visible)):
            raise TypeError(f"visible= of {key!r} must be a plain function, from a principal or None to a bool")

    def permits(self, exchange: Exchange) -> bool:
        if not self.scopes:
            return True
        if exchange.principal is None:
            # Whoever starts the process (stdio, in process) already has all of its rights.
            return exchange.headers is None
        return all(scope in exchange.principal.scopes for scope in self.scopes)

    def visible_to(self, exchange: Exchange) -> bool:
        if self.disabled or (self._hidden and not self.permits(exchange)):
            return False
        if self._visible is None:
            return True
        try:
            answer = self._visible(exchange.principal)
            if inspect.isawaitable(answer):
                raise TypeError("It returned an awaitable, and must return a bool")
            return bool(answer)
        except Exception:
            logger.exception(
                "visible= of %r failed for the principal %r, so it is hidden", self.key, exchange.principal
            )
            return False

    def authorize(self, exchange: Exchange) -> None:
        if self.permits(exchange):
            return
        if exchange.principal is None:
            raise MCPError(FORBIDDEN, f"{self.key} needs scopes, and this server has no token_verifier= to check them")
        wanted = " ".join(self.scopes)
        challenge = {"www-authenticate": f'Bearer error="insufficient_scope", scope="{wanted}"'}
        raise MCPError(FORBIDDEN, f"{self.key} needs the scopes: {wanted}", http_headers=challenge)
