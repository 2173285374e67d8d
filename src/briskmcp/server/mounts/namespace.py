"""A mounted server's names: `namespace_tool` and `scheme://namespace/rest`, as FastMCP has them."""

import re
from collections.abc import Callable, Mapping

from briskmcp.protocol.errors import clip
from briskmcp.protocol.methods import RESOURCE, TOOL
from briskmcp.protocol.renaming import WEB, Renaming

_FILE = "file://"
_NAMESPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


class Namespace(Renaming):
    """`serves` says whether a URI may be the server's own; None if only the server can tell."""

    def __init__(
        self, label: str, namespace: str | None, tool_names: Mapping[str, str], serves: Callable[[str], bool] | None
    ) -> None:
        if namespace and not (isinstance(namespace, str) and _NAMESPACE.fullmatch(namespace)):
            raise ValueError(f"A namespace is made of letters, digits, '_', '-' and '.', unlike {clip(namespace)}")
        self.label = label
        self._name_prefix, self._uri_prefix = (f"{namespace}_", f"{namespace}/") if namespace else ("", "")
        self._new_names = dict(tool_names)
        self._old_names = {new: old for old, new in tool_names.items()}
        self._serves = serves
        if len(self._old_names) < len(self._new_names):
            raise ValueError("tool_names= gives two tools the same name")

    def name(self, kind: str, own: str) -> str:
        return self._name_prefix + (self._new_names.get(own, own) if kind == TOOL else own)

    def uri(self, own: str) -> str:
        if not (start := _start_of(own)) or not self._uri_prefix:
            return own
        rest = own[len(start) :]
        if start.lower() == _FILE and self._serves is None:
            # URL parsers make `file://x//a` into `file://x/a`, and nothing here could tell which of the two was meant.
            return start + self._uri_prefix + rest[1:] if rest.startswith("/") else own
        return start + self._uri_prefix + rest

    def link(self, own: str) -> str:
        return self.uri(own) if self._serves is None or self._serves(own) else own

    def public(self, kind: str, own: str) -> str:
        return self.uri(own) if kind == RESOURCE else self.name(kind, own)

    def own(self, kind: str, public: str) -> str | None:
        """None for a name that cannot be this server's."""
        if kind == RESOURCE:
            return self._own_uri(public)
        if not public.startswith(self._name_prefix):
            return None
        name = public[len(self._name_prefix) :]
        if kind != TOOL:
            return name
        return self._old_names.get(name, None if name in self._new_names else name)

    def _own_uri(self, public: str) -> str | None:
        if not (start := _start_of(public)) or not self._uri_prefix:
            return public
        rest, is_file = public[len(start) :], start.lower() == _FILE
        # A client's URL parser may have put the host of some schemes in lower case.
        if not rest.startswith((self._uri_prefix, self._uri_prefix.lower())):
            return public if is_file and self.uri(public) == public else None
        rest = rest[len(self._uri_prefix) :]
        if is_file and not rest.startswith("/") and not (self._serves is not None and self._serves(start + rest)):
            return f"{start}/{rest}"
        return start + rest

    def fixed_length(self, uri: str) -> int:
        """How much of a URI that may be this server's says so."""
        return (
            len(start + self._uri_prefix)
            if (start := _start_of(uri)) and uri.startswith(self._uri_prefix, len(start)) and self._uri_prefix
            else 0
        )


def _start_of(uri: str) -> str:
    """Up to where a namespace goes; empty if none does."""
    scheme, separator, _ = uri.partition("://")
    return scheme + separator if separator and scheme and (scheme + separator).lower() not in WEB else ""
