"""Refusals inside a session. Clients of that era end the whole session at an error status, so these come under 200."""

from briskmcp.legacy.revisions import SESSION_NOT_FOUND
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import RequestId
from briskmcp.protocol.jsonrpc import END_BYTES, ends_of, guess_id
from briskmcp.protocol.limits import Limits
from briskmcp.transport.asgi.call import HttpCall

# In multiples of Limits.max_message_size: how much of a refused body is read to find its id.
_MOST_SKIPPED = 4


def is_for_the_transport(error: MCPError) -> bool:
    """Whether the client acts on the status: by logging in, or by starting a new session."""
    is_challenge = error.http_status == 401 or "www-authenticate" in error.http_headers
    return is_challenge or (error.code, error.http_status) == (SESSION_NOT_FOUND, 404)


def under_200(error: MCPError) -> MCPError:
    if is_for_the_transport(error):
        return error
    return MCPError(error.code, error.message, error.data, http_status=200, http_headers=error.http_headers)


class BodyEnds:
    """Watches a POST's body as it is read, so that a message that is refused unread can be answered under its id."""

    __slots__ = ("_ends", "_room")

    def __init__(self, call: HttpCall, limits: Limits) -> None:
        self._room = _MOST_SKIPPED * limits.max_message_size
        self._ends = b""
        call.on_part = self._note

    def _note(self, part: bytes) -> None:
        self._ends = ends_of(self._ends + ends_of(part)) if self._ends else ends_of(part)
        self._room -= len(part)

    async def find_id(self, call: HttpCall) -> RequestId | None:
        """The official SDKs write it last, so this skips the rest of the body."""
        while call.more_body and self._room > 0:
            await call.next_part()
        # The last bytes of a body that was cut off are not its end, so they are blanked.
        return guess_id(self._ends[:END_BYTES] + b" " * END_BYTES if call.more_body else self._ends)
