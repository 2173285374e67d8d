"""An HttpClient on the user's own `httpx2.AsyncClient`, which stays theirs to close."""

from collections.abc import Mapping

import httpx2

from briskmcp.protocol.errors import ConnectionClosedError, TransportError
from briskmcp.protocol.handler import NO_PAUSE, TimeoutPause
from briskmcp.transport.http.client import USER_AGENT, may_get_credentials, shown


class HttpxResponse:
    def __init__(self, response: httpx2.Response, url: str) -> None:
        self._response = response
        self._url = url
        self._chunks = response.aiter_bytes()
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers

    async def read_chunk(self) -> bytes:
        try:
            return await anext(self._chunks, b"")
        except httpx2.HTTPError as error:
            raise ConnectionClosedError(f"the reply broke off ({error!r})", address=shown(self._url)) from None

    async def close(self) -> None:
        await self._response.aclose()


class HttpxClient:
    # Its owner can change its credentials at any time.
    identity: str | None = None

    def __init__(self, client: httpx2.AsyncClient, server_url: str) -> None:
        self._client = client
        self._server_url = server_url

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        pause: TimeoutPause = NO_PAUSE,
    ) -> HttpxResponse:
        # The Client's own timeouts govern waiting for a reply: httpx2's default of 5 s would end slow tools.
        timeout = httpx2.Timeout(**{**self._client.timeout.as_dict(), "read": None})
        if may_get_credentials(url, self._server_url):
            request = self._client.build_request(method, url, headers=headers, content=body, timeout=timeout)
            auth = self._client.auth
        else:
            # The client's headers, cookies, query and auth are for the server, and not for an issuer that it names.
            fields, extensions = {**USER_AGENT, **headers}, {"timeout": timeout.as_dict()}
            request, auth = httpx2.Request(method, url, headers=fields, content=body, extensions=extensions), None
        try:
            return HttpxResponse(await self._client.send(request, stream=True, auth=auth, follow_redirects=False), url)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout) as error:
            raise TransportError(f"could not connect ({error!r})", address=shown(url), may_have_run=False) from None
        except httpx2.HTTPError as error:
            raise ConnectionClosedError(f"no reply came ({error!r})", address=shown(url)) from None

    async def close(self) -> None:
        pass
