"""Telling a request's timeouts that it waits for a person, such as one who logs in, and not for the server."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

# Set by whatever times the current request.
hold_timeouts: ContextVar[AbstractContextManager[None]] = ContextVar("briskmcp.hold")


def user_is_busy() -> AbstractContextManager[None]:
    return hold_timeouts.get(nullcontext())
