"""The deprecated HTTP+SSE transport: a channel made of one GET stream and many POSTs."""

import asyncio
from functools import partial
from urllib.parse import urljoin

from briskmcp.legacy.client.link import ChannelLink, SessionForgottenError, status_of
from briskmcp.legacy.client.streamable_http import GET_HEADERS, means_unknown_session, post
from briskmcp.protocol.errors import ConnectionClosedError, MCPError, TransportError, printable
from briskmcp.protocol.handler import NO_PAUSE, Exchange, TimeoutPause
from briskmcp.protocol.jsonrpc import guess_id
from briskmcp.protocol.sse import EventParser
from briskmcp.runtime.background import Background
from briskmcp.transport.connection import ConnectOptions
from briskmcp.transport.http.client import HttpClient, HttpResponse, origin_of, send_following, shown, status_error
from briskmcp.transport.http.reply import POST_HEADERS, holds_messages, is_event_stream
from briskmcp.transport.multiplexer import Multiplexer, Send

_ENDPOINT_SECONDS = 10


class SseLink(ChannelLink):
    def __init__(self, url: str, http: HttpClient, options: ConnectOptions) -> None:
        super().__init__(Multiplexer(self._send_soon, options, shown(url)))
        self._url = url
        self._http = http
        self._limits = options.limits
        self._endpoint = ""
        self._opened = asyncio.Event()
        self._reader = Background()
        self._posts = Background()

    async def open(self, pause: TimeoutPause) -> "SseLink":
        response = await send_following(self._http, "GET", self._url, GET_HEADERS, pause=pause)
        if not is_event_stream(response):
            await response.close()
            raise status_error(self._url, response, b"", "no event stream")
        self._reader.spawn(self._read(response))
        try:
            await asyncio.wait_for(self._opened.wait(), _ENDPOINT_SECONDS)
        except TimeoutError:
            self.channel.fail(TransportError("its event stream names no endpoint", address=self.address))
        except asyncio.CancelledError:
            self._reader.cancel()
            raise
        if self.failure is not None:
            await self.close()
            raise self.failure
        return self

    async def _read(self, response: HttpResponse) -> None:
        parser = EventParser(self._limits.max_message_size)
        try:
            while chunk := await response.read_chunk():
                for event in parser.feed(chunk):
                    if event.name == "endpoint" and not self._endpoint:
                        self._endpoint = self._checked(event.data.decode(errors="replace").strip())
                        self._opened.set()
                    elif holds_messages(event):
                        self.channel.receive(event.data)
            raise ConnectionClosedError("the server closed its event stream", address=self.address)
        except TransportError as error:
            self.channel.fail(error)
        except (MCPError, ValueError) as error:
            self.channel.fail(TransportError(str(error), address=self.address))
        finally:
            self._opened.set()
            await response.close()

    def _checked(self, reference: str) -> str:
        endpoint = urljoin(self._url, reference)
        if origin_of(endpoint) != origin_of(self._url):
            # Our credentials would go with every POST.
            raise ValueError(f"refused an endpoint at another origin, {printable(shown(endpoint))}")
        return endpoint

    async def send(self, message: bytes, pause: TimeoutPause = NO_PAUSE) -> None:
        await post(self._http, self._endpoint, POST_HEADERS, message, self._limits, pause)

    def _send_for(self, caller: Exchange) -> Send:
        return partial(self._send_soon, pause=caller.pause_timeout)

    def _send_soon(self, message: bytes, pause: TimeoutPause = NO_PAUSE) -> None:
        self._posts.spawn(self._send_or_fail(message, pause))

    async def _send_or_fail(self, message: bytes, pause: TimeoutPause) -> None:
        try:
            await self.send(message, pause)
        except MCPError as error:
            if not means_unknown_session(status_of(error), error):
                self.channel.end(guess_id(message), error)
                return
            self.channel.end(guess_id(message), SessionForgottenError(self.address))
            self.channel.fail(ConnectionClosedError("the server has forgotten the session", address=self.address))

    async def close(self) -> None:
        self.channel.close()
        await self._posts.close(grace=1)
        await self._reader.close()
