"""What is remembered of a server's lists. The server chooses how much that is, so it is counted in bytes."""

import sys
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from briskmcp.host.names import may_be_shortened, public_name
from briskmcp.protocol.budget import Claim
from briskmcp.protocol.codec import decode, encode, weight_of
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.headers import HeaderParameter, header_parameters
from briskmcp.protocol.limits import MiB

_MAX_NAME_BYTES = 16 * MiB
_ENTRY_BYTES = 250


class KnownTools:
    """One server's tools by name. `claim` is that server's, and callers' lists add to it up to `max_size`."""

    def __init__(self, claim: Claim, max_size: int) -> None:
        self.by_name: dict[str, JSON] = {}
        self.claim = claim
        self._max_size = max_size
        self._mirrored: dict[str, Sequence[HeaderParameter]] = {}

    def replace(self, tools: list[JSON]) -> bool:
        """Whether they differ from before. Raises MCPError, having changed nothing, if there is no room."""
        by_name = {tool["name"]: tool for tool in tools}
        if by_name == self.by_name:
            return False
        claim = self.claim.another()
        claim.add(weight_of(tools))
        self.claim.release()
        self.by_name, self.claim, self._mirrored = by_name, claim, {}
        return True

    def add(self, tools: list[JSON]) -> None:
        """Those that a caller was shown, if there is room. They are copied, since the caller may change its own."""
        news = [tool for tool in tools if self.by_name.get(tool["name"]) != tool]
        if news and self.claim.size + (weight := weight_of(news)) <= self._max_size:
            with suppress(MCPError):
                self.claim.add(weight)
                self.by_name.update((tool["name"], tool) for tool in decode(encode(news)))
                self._mirrored = {}

    def header_parameters(self, name: str) -> Sequence[HeaderParameter]:
        if name not in self._mirrored and name in self.by_name:
            self._mirrored[name] = ()
            with suppress(ValueError):  # no client can mirror by a forbidden annotation
                self._mirrored[name] = header_parameters(self.by_name[name]["inputSchema"])
        return self._mirrored.get(name, ())


class ShortenedNames:
    """Servers' own names by their shortened ones. A name that is forgotten is found again by listing its server."""

    def __init__(self) -> None:
        self._own: OrderedDict[str, str] = OrderedDict()
        self._size = 0

    def own_name(self, public: str) -> str:
        """Empty if it is not known."""
        return self._own.get(public, "")

    def learn(self, label: str, names: Iterable[str]) -> None:
        for name in names:
            if may_be_shortened(public := public_name(label, name)) and public not in self._own:
                self._own[public] = name
                self._size += _ENTRY_BYTES + sys.getsizeof(name)
        while self._size > _MAX_NAME_BYTES:
            self._size -= _ENTRY_BYTES + sys.getsizeof(self._own.popitem(last=False)[1])
