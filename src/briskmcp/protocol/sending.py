"""The work that comes before a request is sent, such as a handshake."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from briskmcp.protocol.errors import TransportError


@contextmanager
def before_sending() -> Iterator[None]:
    """Whatever fails in here, the caller's own request has not run."""
    try:
        yield
    except TransportError as error:
        unsent = copy.copy(error)  # a link may keep its failure, and give it to calls that were sent
        unsent.may_have_run = False
        raise unsent from error.__cause__
