"""The default HttpClient, on aiohttp."""

import socket
import ssl
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from briskmcp.protocol.errors import ConnectionClosedError, TransportError
from briskmcp.protocol.handler import NO_PAUSE, TimeoutPause
from briskmcp.transport.http.client import USER_AGENT, is_loopback, shown

_CONNECT_SECONDS = 10
# Below the 5 s after which uvicorn and Node close an idle connection, so that no call is sent into a closing one.
_IDLE_SECONDS = 4


def _probing_socket(address: Any) -> socket.socket:
    """A quiet stream cannot tell a peer that vanished from one with nothing to say; the kernel's probes can."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
        with suppress(AttributeError, OSError):  # not every system has each, and the probes then keep its own pace
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock


def _why_not_connected(error: Exception) -> object:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return error.certificate_error
    if isinstance(error, aiohttp.ClientConnectorError):
        return error.os_error
    return f"no answer within {_CONNECT_SECONDS} s"


def _why_no_reply(error: Exception) -> object:
    # The whole text of a ClientResponseError has the URL, which may hold secrets.
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.ServerDisconnectedError):
        return error.message or type(error).__name__
    return error


class _Route(NamedTuple):
    url: URL
    proxy: str | None


class AiohttpResponse:
    __slots__ = ("_response", "_url", "headers", "status")

    def __init__(self, response: aiohttp.ClientResponse, url: str) -> None:
        self._response = response
        self._url = url
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        if self.status in (401, 403) and (challenges := response.headers.getall("www-authenticate", [])):
            # Each scheme may have a line of its own, and a look-up would give only the first.
            self.headers = joined = response.headers.copy()
            joined["WWW-Authenticate"] = ", ".join(challenges)

    async def read_chunk(self) -> bytes:
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, OSError) as error:
            raise ConnectionClosedError(f"the reply broke off ({error})", address=shown(self._url)) from None

    async def close(self) -> None:
        # A response that was read to its end has already given its connection back.
        self._response.close()


class AiohttpClient:
    identity: str | None = ""

    def __init__(self, verify: ssl.SSLContext | bool = True) -> None:
        self._verify = verify
        self._session: aiohttp.ClientSession | None = None
        self._routes: dict[str, _Route] = {}

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=self._verify, socket_factory=_probing_socket
            ),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=USER_AGENT,
            read_bufsize=2**18,
        )
        return self._session

    def _route(self, url: str) -> _Route:
        # aiohttp's own trust_env looks the proxy up in a thread, on every request.
        parsed = URL(url)
        direct = is_loopback(url) or urllib.request.proxy_bypass(parsed.host or "")
        if len(self._routes) > 64:
            self._routes.clear()
        route = self._routes[url] = _Route(parsed, None if direct else urllib.request.getproxies().get(parsed.scheme))
        return route

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        pause: TimeoutPause = NO_PAUSE,
    ) -> AiohttpResponse:
        try:
            target, proxy = self._routes.get(url) or self._route(url)
            session = self._session or self._open()
            response = await session.request(
                method, target, headers=headers, data=body, allow_redirects=False, proxy=proxy
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = _why_not_connected(error)
            raise TransportError(f"could not connect ({cause})", address=shown(url), may_have_run=False) from None
        except ValueError as error:
            raise TransportError(
                f"not a valid request ({type(error).__name__})", address=shown(url), may_have_run=False
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            cause = _why_no_reply(error)
            raise ConnectionClosedError(f"no reply came ({cause})", address=shown(url)) from None
        return AiohttpResponse(response, url)

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    aclose = close  # for contextlib.aclosing
