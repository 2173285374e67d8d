"""Showing what crosses the wire, for `--trace` and the inspector."""

import itertools
from collections.abc import Mapping

from briskmcp.protocol.handler import NO_PAUSE, TimeoutPause
from briskmcp.transport.connection import Trace, WireEvent
from briskmcp.transport.http.client import HttpClient, HttpResponse, shown


class TappedHttp:
    """It stands outside whatever adds credentials, so it never sees them."""

    def __init__(self, http: HttpClient, trace: Trace) -> None:
        self._http = http
        self._trace = trace
        self._numbers = itertools.count(1)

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
        number = next(self._numbers)
        self._trace(WireEvent("sent", body or b"", f"{method} {shown(url)}", headers, number))
        try:
            response = await self._http.send(method, url, headers, body, pause)
        except BaseException:
            self._trace(WireEvent("received", number=number, ended=True))
            raise
        visible = {name: value for name, value in response.headers.items() if name.lower() != "set-cookie"}
        self._trace(WireEvent("received", b"", str(response.status), visible, number))
        return _TappedResponse(response, self._trace, number)

    async def close(self) -> None:
        await self._http.close()


class _TappedResponse:
    def __init__(self, response: HttpResponse, trace: Trace, number: int) -> None:
        self._response = response
        self._trace = trace
        self._number = number
        self._closed = False
        self.status = response.status
        self.headers = response.headers

    async def read_chunk(self) -> bytes:
        if chunk := await self._response.read_chunk():
            self._trace(WireEvent("received", chunk, number=self._number))
        return chunk

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._trace(WireEvent("received", number=self._number, ended=True))
        await self._response.close()
