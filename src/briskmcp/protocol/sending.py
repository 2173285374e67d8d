"""The work before a request is sent, such as a handshake, and after it has begun to run."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from briskmcp.protocol.errors import UNAVAILABLE, MCPError, RefusedError, TransportError, interrupted


@contextmanager
def before_sending() -> Iterator[None]:
    """Whatever fails in here, the caller's own request has not run."""
    try:
        yield
    except TransportError as error:
        unsent = copy.copy(error)  # a link may keep its failure, and give it to calls that were sent
        unsent.may_have_run = False
        raise unsent from error.__cause__


class _Begun:
    """A class, since a generator would cost a call with a Context a twentieth of its time."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, MCPError) and error.code == UNAVAILABLE:
            is_its_own_word = error.http_status == 503 and not isinstance(error, RefusedError)
            if not is_its_own_word:
                raise interrupted(error.message[0].lower() + error.message[1:]) from None


def has_begun() -> _Begun:
    """Once a function has begun, no store or limit may be reported with the code for "did not run"."""
    return _Begun()
