"""Which addresses credentials may go to, and which ones a server may send its client to."""

import asyncio
import ipaddress
import re
from urllib.parse import unquote, urlsplit

from briskmcp.auth.errors import AuthorizationError
from briskmcp.protocol.errors import clip
from briskmcp.transport.http.client import is_loopback, origin_of, shown

# From the most guarded to the least. Link-local addresses are where clouds serve a machine's credentials.
_LINK_LOCAL, _LOOPBACK, _PRIVATE, _PUBLIC = range(4)
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_ZONE_NAMES = ("link-local", "loopback", "private")


def is_web_address(url: str) -> bool:
    # A browser and urlsplit disagree about the host of an address with a backslash or a user name.
    if not re.fullmatch(r"(?i:https?)://[^/?#@]+(?:[/?][^#]*)?", url) or not re.fullmatch(r"[!#-\[\]-~]+", url):
        return False
    try:
        return bool(origin_of(url)[1])
    except ValueError:
        return False


def is_secure(url: str) -> bool:
    return is_web_address(url) and (urlsplit(url).scheme == "https" or is_loopback(url))


def secure_setting(value: object, setting: str) -> str:
    """The address exactly as it was written."""
    if not is_secure(str(value)):
        raise ValueError(f"{setting} must be an https:// address (or http:// on loopback), not {clip(str(value))}")
    return str(value)


def origin_text(url: str) -> str:
    return shown(url).removesuffix(urlsplit(url).path)


def covers(resource: str, url: str) -> bool:
    """Whether `resource` identifies the server at `url`: it is that address, or one above it."""
    if not is_web_address(resource) or origin_of(resource) != origin_of(url):
        return False
    outer, inner = urlsplit(resource), urlsplit(url)
    if ".." in unquote(inner.path).split("/"):
        return False  # it is resolved on the way, to a path that may lie outside
    return (inner.path + "/").startswith(outer.path.rstrip("/") + "/") and outer.query in ("", inner.query)


def _zone(address: str) -> int:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        through_nat64 = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or through_nat64 or ip
    if ip.is_link_local:
        return _LINK_LOCAL
    if ip.is_loopback or ip.is_unspecified:
        return _LOOPBACK
    return _PUBLIC if ip.is_global else _PRIVATE


def is_public(address: str) -> bool:
    return _zone(address) == _PUBLIC


async def addresses_of(url: str) -> list[str]:
    """With none, only a proxy can reach it, if anything can."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(urlsplit(url).hostname, None)
    except (OSError, UnicodeError):
        return []
    return [str(entry[4][0]) for entry in found]


async def _zones(url: str) -> list[int]:
    return list(map(_zone, await addresses_of(url))) or [_PUBLIC]


async def check_referral(url: str, referrer: str, trusted: str | None = None) -> None:
    """Refuse an address that `referrer` named, if it is unencrypted or lies in a more private network.

    `trusted` is an address that the user gave. A name could resolve elsewhere after this check, but TLS then fails.
    """
    problem = None
    if not is_web_address(url):
        problem = "it is not an http(s) address"
    elif urlsplit(url).scheme != "https" and not (is_loopback(url) and is_loopback(referrer)):
        problem = "plain HTTP is allowed only when the server and its issuer are both on loopback"
    elif origin_of(url) not in (origin_of(referrer), origin_of(trusted or referrer)):
        zone = min(await _zones(url))
        if zone < max(await _zones(referrer)):
            problem = f"it is a {_ZONE_NAMES[zone]} address; if it is your issuer's, name that in issuer= or --issuer"
    if problem:
        raise AuthorizationError(f"refused to use {clip(url, 300)}: {problem}", address=shown(referrer))
