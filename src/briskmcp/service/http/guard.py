"""`Host` and `Origin` checks, which stop web pages from reaching a local server, and the CORS that follows them."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from briskmcp.protocol.errors import FORBIDDEN, MISDIRECTED, MCPError, clip

logger = logging.getLogger("briskmcp.service")


_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_EXPOSED = b"Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After, DPoP-Nonce"


@dataclass(frozen=True, kw_only=True)
class TransportSecuritySettings:
    """Hosts and origins to accept besides loopback. `name:*` takes any port, `*.name` any subdomain, `*` anything."""

    allowed_hosts: Sequence[str] = ()
    allowed_origins: Sequence[str] = ()
    enable_dns_rebinding_protection: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.allowed_hosts, str) or isinstance(self.allowed_origins, str):
            raise TypeError("allowed_hosts and allowed_origins are lists of strings")
        for host in self.allowed_hosts:
            if "/" in host:
                raise ValueError(f"allowed_hosts takes names such as 'mcp.example.com', not {host!r}")
        for origin in self.allowed_origins:
            if not re.fullmatch(r"\*|null|[A-Za-z][\w+.-]*://[^/]+/?", origin):
                raise ValueError(f"allowed_origins takes origins such as 'https://app.example.com', not {origin!r}")


def _matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    choices = []
    for pattern in patterns:
        text = re.escape(pattern.rstrip("/")).replace(r"\*\.", r"(?:[a-z0-9_-]+\.)+").replace(r":\*", "(?::[0-9]+)?")
        choices.append(".*" if pattern == "*" else text)
    return re.compile("|".join(choices), re.IGNORECASE | re.ASCII)


class Guard:
    def __init__(self, settings: TransportSecuritySettings | None, own_hosts: Iterable[str] = ()) -> None:
        settings = settings or TransportSecuritySettings()
        local = [f"{name}:*" for name in _LOOPBACK]
        self._enforced = settings.enable_dns_rebinding_protection
        self._hosts = _matcher([*local, *own_hosts, *settings.allowed_hosts])
        self._origins = _matcher([*(f"{s}://{h}" for s in ("http", "https") for h in local), *settings.allowed_origins])
        # The last that were accepted, since they are nearly always the same.
        self._last_host: str | None = None
        self._last_origin: str | None = None

    def check(self, verb: str, headers: Mapping[str, str]) -> tuple[tuple[bytes, bytes], ...]:
        """Raises MCPError for a stranger; else the CORS headers for the reply, if a browser is asking."""
        if (host := headers.get("host", "")) != self._last_host:
            if self._enforced and not self._hosts.fullmatch(host):
                raise _refusal(MISDIRECTED, "Host", host, "allowed_hosts", "--allow-host")
            self._last_host = host
        if (origin := headers.get("origin")) is None:
            return ()
        if origin != self._last_origin and not self._origins.fullmatch(origin):
            if self._enforced:
                raise _refusal(FORBIDDEN, "Origin", origin, "allowed_origins", "--allow-origin")
            return ()
        self._last_origin = origin
        allow = (b"access-control-allow-origin", origin.encode("latin-1"))
        cors = (allow, (b"vary", b"Origin"), (b"access-control-expose-headers", _EXPOSED))
        return _preflight_headers(headers) + cors if verb == "OPTIONS" else cors


def _preflight_headers(headers: Mapping[str, str]) -> tuple[tuple[bytes, bytes], ...]:
    # Mcp-Param-* names depend on the tool, so the browser's own list is the one to allow.
    return (
        (b"access-control-allow-methods", b"GET, POST, DELETE"),
        (b"access-control-allow-headers", headers.get("access-control-request-headers", "").encode("latin-1")),
        (b"access-control-max-age", b"600"),
    )


def _refusal(code: int, header: str, value: str, setting: str, option: str) -> MCPError:
    message = (
        f"{header} {clip(value)} is not allowed. If it is yours, add it to "
        f"TransportSecuritySettings({setting}=[...]), or pass {option} on the command line"
    )
    logger.warning("%s", message)
    return MCPError(code, message)
