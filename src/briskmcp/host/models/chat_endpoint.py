"""Asking an endpoint that is compatible with OpenAI's Chat Completions for one reply."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urlsplit

from briskmcp.host.models.streamed_message import StreamedMessage
from briskmcp.protocol.codec import encode, parse
from briskmcp.protocol.errors import (
    ConnectionClosedError,
    MCPError,
    RequestTimeoutError,
    TransportError,
    clip,
    too_large,
)
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.protocol.sse import Event, EventParser
from briskmcp.runtime.backoff import Backoff
from briskmcp.transport.http.client import HttpClient, HttpResponse, read_body, send_following, shown, status_error
from briskmcp.transport.http.reply import POST_HEADERS, is_event_stream

logger = logging.getLogger("briskmcp.host")

_MAX_REPLY_SIZE = 128 * 1024 * 1024  # with the framing, which a stream repeats for each token
_BUSY = (429, 502, 503, 529)
_MAX_RETRIES = 5
_MAX_WAIT_SECONDS = 120  # for all retries of one request


def _asked_wait(error: TransportError) -> float:
    """The seconds of its Retry-After, which may be a date; 0 without one that can be read."""
    text = error.headers.get("retry-after", "").strip()
    try:
        return max(0, mktime_tz(date) - time.time() if (date := parsedate_tz(text)) else float(text))
    except (ValueError, OverflowError):
        return 0


def _chunk_in(event: Event) -> Any:
    return None if event.data.strip() == b"[DONE]" else parse(event.data, DEFAULT_LIMITS)


@dataclass
class ChatEndpoint:
    """One model at one address. `timeout` is the longest silence, in seconds."""

    http: HttpClient
    base_url: str
    model: str
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 300

    @property
    def url(self) -> str:
        parts = urlsplit(self.base_url)
        return parts._replace(
            path=parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        ).geturl()

    async def reply(self, messages: list[JSON], tools: list[JSON], on_text: Callable[[str], None]) -> JSON:
        """The completion's one choice, after a few retries if the endpoint is busy. Raises TransportError."""
        body = {"model": self.model, "messages": messages, "stream": True} | ({"tools": tools} if tools else {})
        backoff, waited = Backoff(longest=16, shortest=1), 0.0
        while True:
            try:
                return await self._ask(encode(body), on_text)
            except TransportError as error:
                if error.status not in _BUSY or backoff.failures == _MAX_RETRIES:
                    raise
                pause = max(backoff.next_pause(worked=False), _asked_wait(error))
                if (waited := waited + pause) > _MAX_WAIT_SECONDS:
                    logger.warning("The model's endpoint needs another %.0f s, which is too long to wait", pause)
                    raise
                logger.warning("The model's endpoint answered HTTP %s; trying again in %.0f s", error.status, pause)
            await asyncio.sleep(pause)

    async def _ask(self, body: bytes, on_text: Callable[[str], None]) -> JSON:
        headers = POST_HEADERS | ({"Authorization": f"Bearer {self.api_key}"} if self.api_key else {})
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                response = await send_following(self.http, "POST", self.url, headers, body)
                try:
                    return await self._read(self._chunks(response, deadline), on_text)
                finally:
                    await response.close()
        except TimeoutError:
            raise RequestTimeoutError(f"silent for {self.timeout:g} s", address=shown(self.url)) from None
        except TransportError:
            raise
        except (MCPError, AttributeError, LookupError, TypeError) as error:
            raise TransportError("not a chat completion", address=shown(self.url), excerpt=clip(str(error))) from None

    async def _chunks(self, response: HttpResponse, deadline: asyncio.Timeout) -> AsyncIterator[Any]:
        """Each parsed chunk of a stream and then None, or the one completion of an endpoint that does not stream."""
        if not is_event_stream(response):
            body = await read_body(response, _MAX_REPLY_SIZE)
            if response.status != 200:
                hint = {401: "check the API key", 404: "check the model's name, and that the URL ends like /v1"}
                raise status_error(self.url, response, body, hint.get(response.status, ""))
            yield parse(body, DEFAULT_LIMITS)
            yield None
            return
        parser, size = EventParser(_MAX_REPLY_SIZE), 0
        while data := await response.read_chunk():
            deadline.reschedule(asyncio.get_running_loop().time() + self.timeout)
            if (size := size + len(data)) > _MAX_REPLY_SIZE:
                raise too_large(_MAX_REPLY_SIZE)
            for event in parser.feed(data):
                if event.data:
                    yield _chunk_in(event)
        with suppress(MCPError):  # the last event may lack its empty line, and one that was cut short is no JSON
            for event in parser.finish():
                yield _chunk_in(event)

    async def _read(self, chunks: AsyncIterator[Any], on_text: Callable[[str], None]) -> JSON:
        reply = StreamedMessage()
        async for chunk in chunks:
            if chunk is None:
                return reply.as_choice()
            if chunk.get("error"):
                raise TransportError("the model failed", address=shown(self.url), excerpt=clip(chunk["error"], 400))
            if "usage" in chunk and not chunk.get("choices"):
                continue
            for choice in chunk["choices"][:1]:
                if text := reply.add(choice.get("delta") or choice.get("message") or {}):
                    on_text(text)
                reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
        if reply.finish_reason is None:
            raise ConnectionClosedError("the reply broke off", address=shown(self.url))
        return reply.as_choice()
