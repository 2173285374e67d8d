"""The interface that every extension stands on, ours and yours, on a server or a client."""

import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result

_LABEL = r"[a-z]([a-z0-9-]*[a-z0-9])?"
_IDENTIFIER = re.compile(rf"{_LABEL}(\.{_LABEL})*/([a-z0-9]([\w.-]*[a-z0-9])?)?", re.ASCII | re.IGNORECASE)


def identifier_of(extension: "Extension") -> str:
    if not _IDENTIFIER.fullmatch(extension.identifier):
        raise ValueError(f"An extension's identifier is like com.example/name, not {extension.identifier!r}")
    return extension.identifier


class Extension:
    """A middleware with an entry under `capabilities.extensions`, for a server or a client. Subclass it.

    On a server, `get_worker()` gives it the store and the seal in each of its methods, as in any middleware.

    Attributes:
        identifier: The key of its entry. Begin it with a domain of yours, reversed: `com.example/usage`.
        settings: The value of its entry.
    """

    identifier: str
    settings: JSON = {}

    def attach(self, owner: Any) -> None:
        """Called once with the `MCPServer`, `Service` or `Client` that it was given to."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Entered when the owner starts and left when it stops."""
        yield

    def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Awaitable[Result]:
        """Sees every request: answer it, raise `MCPError`, or pass it on. What `call_next` gives is yours to change."""
        return call_next(request, exchange)
