"""A URL as a target, and the HTTP client that reaches it with the user's headers and login."""

import ssl
from collections.abc import Mapping
from typing import TYPE_CHECKING

from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import NO_PAUSE, TimeoutPause
from briskmcp.transport.connection import ConnectOptions, HttpTarget
from briskmcp.transport.http.client import Auth, HttpClient, HttpResponse, shown
from briskmcp.transport.http.wiretap import TappedHttp

if TYPE_CHECKING:
    import httpx2


def streamable_http_client(
    url: str, *, http_client: "httpx2.AsyncClient | None" = None, verify: ssl.SSLContext | bool = True
) -> HttpTarget:
    """Make a target for `Client` that is reached in your own way.

    Args:
        url: The server's endpoint.
        http_client: Used in place of the default, aiohttp. It stays yours to close.
        verify: For the default client: your own TLS settings, or False to check no certificate.
    """
    return HttpTarget(url, http_client, verify)


class _WithHeaders:
    def __init__(self, http: HttpClient, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            if not (name.isascii() and name.isprintable() and value.replace("\t", " ").isprintable()):
                raise ValueError(f"The header {clip(name)} holds a line break or another control character")
        self._http = http
        self._headers = headers

    @property
    def identity(self) -> str | None:
        return self._http.identity

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        pause: TimeoutPause = NO_PAUSE,
    ) -> HttpResponse:
        taken = {name.lower() for name in headers}
        added = {name: value for name, value in self._headers.items() if name.lower() not in taken}
        return await self._http.send(method, url, {**added, **headers}, body, pause)

    async def close(self) -> None:
        await self._http.close()


def _bearer(token: str, url: str) -> str:
    from briskmcp.auth.addresses import is_secure

    if not is_secure(url):
        raise ValueError(
            f"auth= would send the token unencrypted to {shown(url)}. Use https://, or on a private network that "
            "you trust, give the Authorization header in headers="
        )
    return f"Bearer {token.strip()}"


def http_client_for(target: HttpTarget, options: ConnectOptions) -> HttpClient:
    http: HttpClient
    if target.http_client is None:
        from briskmcp.transport.http.on_aiohttp import AiohttpClient

        http = AiohttpClient(target.verify)
    else:
        from briskmcp.transport.http.on_httpx import HttpxClient

        http = HttpxClient(target.http_client, target.url)
    headers = dict(options.headers or {})
    if isinstance(options.auth, str):
        headers["Authorization"] = _bearer(options.auth, target.url)
    elif options.auth is not None:
        if not isinstance(options.auth, Auth):
            raise TypeError("auth= takes a token or a briskmcp login; give an httpx2.Auth to your own http_client=")
        http = options.auth.wrap(http, target.url)
    # Outside the login, so that the user's headers never reach an authorization server.
    http = _WithHeaders(http, headers) if headers else http
    return http if options.trace is None else TappedHttp(http, options.trace)
