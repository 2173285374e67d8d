"""The client's Streamable HTTP edge."""

import itertools
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from briskmcp.client.connect import ConnectOptions
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.headers import derive
from briskmcp.transport.http.client import HttpClient, HttpResponse, send_following, shown
from briskmcp.transport.http.reply import POST_HEADERS, read_result
from briskmcp.transport.http.wiretap import TappedHttp
from briskmcp.transport.outgoing import encode_outgoing, not_sent, restore

if TYPE_CHECKING:
    import httpx2

    from briskmcp.legacy.client.connection import OlderConnection


@dataclass(frozen=True)
class HttpTarget:
    url: str
    http_client: "httpx2.AsyncClient | None" = None
    verify: ssl.SSLContext | bool = True


def streamable_http_client(
    url: str, *, http_client: "httpx2.AsyncClient | None" = None, verify: ssl.SSLContext | bool = True
) -> HttpTarget:
    """A target that is reached with your own httpx2 client, or with your own TLS settings."""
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

    async def send(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None) -> HttpResponse:
        taken = {name.lower() for name in headers}
        added = {name: value for name, value in self._headers.items() if name.lower() not in taken}
        return await self._http.send(method, url, {**added, **headers}, body)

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
        if not hasattr(options.auth, "wrap"):
            raise TypeError("auth= takes a token or a briskmcp login; give an httpx2.Auth to your own http_client=")
        http = options.auth.wrap(http, target.url)
    # Outside the login, so that the user's headers never reach an authorization server.
    http = _WithHeaders(http, headers) if headers else http
    return http if options.trace is None else TappedHttp(http, options.trace)


class HttpConnection:
    def __init__(self, url: str, http: HttpClient, options: ConnectOptions) -> None:
        self.address = shown(url)
        self._url = url
        self._http = http
        self._options = options
        self._ids = itertools.count(1)

    @property
    def identity(self) -> str | None:
        return self._http.identity

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        async def on_message(message: JSON) -> None:
            if "id" not in message:
                await exchange.notify(message["method"], restore(request, message["params"], message["method"]))

        wire_id, limits = next(self._ids), self._options.limits
        body = encode_outgoing(request, wire_id, limits.max_message_size)
        try:
            headers = derive(request.method, request.params, self._options.header_parameters(request))
        except ValueError as error:
            raise not_sent(error) from None
        response = await send_following(self._http, "POST", self._url, POST_HEADERS | headers, body)
        del body  # it may be large, and the reply may take long
        return restore(
            request, await read_result(response, self._url, wire_id, limits, on_message, claim=exchange.claim)
        )

    def older(self) -> "OlderConnection":
        from briskmcp.legacy.client.connection import OlderConnection
        from briskmcp.legacy.client.http_sse import SseLink
        from briskmcp.legacy.client.streamable_http import HttpLink

        way = self._url, self._http, self._options.limits

        async def streamable_http() -> HttpLink:
            return HttpLink(*way)

        return OlderConnection([streamable_http, lambda: SseLink(*way).open()], self._options)

    async def close(self) -> None:
        await self._http.close()
