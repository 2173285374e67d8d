"""What all the functions of one server share."""

import asyncio
import logging
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

from briskmcp.protocol.errors import clip
from briskmcp.protocol.limits import Limits
from briskmcp.runtime.round_end import CLEAN_UP_SECONDS
from briskmcp.runtime.threads import ThreadPool

logger = logging.getLogger("briskmcp.server")

Overrides = MutableMapping[Callable[..., Any], Callable[..., Any]]
ExposedErrors = bool | type[Exception] | Sequence[type[Exception]]


class CrashError(Exception):
    """Stands in for what must not leave a function as it is; `__cause__` holds that."""


class Setting:
    def __init__(self, threads: ThreadPool, limits: Limits, exposed: ExposedErrors) -> None:
        self.threads = threads
        self.limits = limits
        self.overrides: Overrides = {}
        self.outer: Setting | None = None  # of the server that this one is mounted in
        self.open_calls: dict[object, asyncio.Task[Any]] = {}  # those that have resolvers or dependencies
        self._exposes_all = exposed is True
        self.expected = (
            () if isinstance(exposed, bool) else (*exposed,) if isinstance(exposed, list | tuple | set) else (exposed,)
        )
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in self.expected):
            raise TypeError(f"expose_errors= takes True or classes of exceptions, not {clip(exposed)}")

    async def wait_for_teardowns(self) -> None:
        """They may need what the lifespan opened, and the process may end with it."""
        if self.open_calls:
            await asyncio.wait(self.open_calls.values(), timeout=CLEAN_UP_SECONDS)
            self.open_calls.clear()

    def override_of(self, function: Callable[..., Any]) -> Callable[..., Any] | None:
        outer = None if self.outer is None else self.outer.override_of(function)
        # Not by hash, which a callable object may lack.
        return outer or next((other for original, other in self.overrides.items() if original == function), None)

    def exposed_text(self, error: Exception, what: str) -> str | None:
        """The text of an exception that the author lets callers read. It is logged too."""
        cause = original(error)
        if not (isinstance(cause, self.expected) or (self._exposes_all and isinstance(cause, Exception))):
            return None
        logger.warning("%s failed, and its caller was told why", what, exc_info=cause)
        return str(cause) or type(cause).__name__


def original(error: Exception) -> BaseException:
    return error.__cause__ if isinstance(error, CrashError) and error.__cause__ is not None else error
