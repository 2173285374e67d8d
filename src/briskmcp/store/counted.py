"""Reading JSON from the store for a caller, whose claim counts it before it arrives."""

from collections.abc import Awaitable, Callable

from briskmcp.protocol.budget import SMALL, Claim
from briskmcp.protocol.weight import weigh

# Given a number of bytes: the value, or only its size if it is larger than that.
ReadWithin = Callable[[int], Awaitable[bytes | int | None]]


async def read_counted(read: ReadWithin, claim: Claim) -> bytes | None:
    """A small value takes one round trip and is never refused. For a large one, raises MCPError if there is no room.

    A request may read many values and drop each, so its claim grows to the largest, and not to their sum.
    """
    found = await read(SMALL)
    if not isinstance(found, int):
        return found
    most = claim.most // 2  # what was stored can be read, if only by one request at a time
    while isinstance(found, int):
        with claim.another() as arriving:
            arriving.add(min(2 * found, most))  # the engine's buffer, and the value
            found = await read(found)
    if found is not None and (more := min(weigh(found)[0], most) - claim.size) > 0:
        claim.add(more)
    return found
