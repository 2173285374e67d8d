"""Which proxy a URL is reached through, by the variables that curl reads or else by the system's settings."""

import ipaddress
import re
import urllib.request

from yarl import URL

from briskmcp.transport.http.client import is_loopback_host

_SOCKS_PORT = 1080
_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")


class BadProxyError(ValueError):
    """A proxy is set that cannot be used. The text never holds its address, which may have a password."""


class TunnelError(Exception):
    """No connection was made through a proxy, so no request was sent. Its argument is the cause."""


def proxy_for(url: URL) -> URL | None:
    """None to go direct.

    Raises:
        BadProxyError: To go direct instead would get round the proxy.
    """
    host = url.raw_host or ""
    if is_loopback_host(host):
        return None
    settings = urllib.request.getproxies()
    kind = url.scheme if url.scheme in settings else "all"
    if not settings.get(kind, "").strip():
        return None
    if "no" in settings:
        is_exempt = any(_covers(item, url) for item in settings["no"].lower().replace(",", " ").split())
    else:
        is_exempt = bool(urllib.request.proxy_bypass(host))  # by the list of macOS or Windows
    return None if is_exempt else _address(settings[kind].strip(), f"{kind.upper()}_PROXY")


def _covers(item: str, url: URL) -> bool:
    """Whether one item of NO_PROXY does. urllib knows neither networks nor `*.x`."""
    name, _, port = item.rpartition(":")
    if not (port.isascii() and port.isdecimal() and (":" not in name or name.endswith("]"))):
        name = item
    elif port != str(url.port):
        return False
    if name == "*":
        return True
    host = (url.raw_host or "").rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = name.removeprefix("*.").strip(".")
        return host == domain or host.endswith(f".{domain}")
    try:
        return address in ipaddress.ip_network(name.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        return False


def _address(text: str, variable: str) -> URL:
    try:
        # A Windows domain's user is written CORP\name, which curl takes and yarl does not.
        text = re.sub(r"\\(?=.*@)", "%5C", text)
        proxy = URL(text if "://" in text else f"http://{text}")
        if proxy.scheme == "socks":  # as GNOME and many VPN programs write it
            proxy = proxy.with_scheme("socks5h")
        if proxy.scheme in _SCHEMES and proxy.host and not (proxy.path.strip("/") or proxy.query or proxy.fragment):
            return proxy if proxy.port else proxy.with_port(_SOCKS_PORT)
    except ValueError:
        pass
    raise BadProxyError(
        f"{variable} is no proxy's address: write [SCHEME://][USER:PASSWORD@]HOST:PORT, with the password "
        f"percent-encoded and a scheme of {', '.join(_SCHEMES)}"
    )


def with_utf8_login(proxy: URL) -> URL:
    """aiohttp sends a user and a password as Latin-1, and curl the bytes that were written."""
    user, password = (part and part.encode().decode("latin-1") for part in (proxy.user, proxy.password))
    return proxy.with_user(user).with_password(password)


def is_socks(proxy: URL) -> bool:
    return proxy.scheme.startswith("socks")
