"""Asking an endpoint that is compatible with OpenAI's Chat Completions for one reply."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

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
from briskmcp.protocol.sse import EventParser
from briskmcp.transport.http.client import HttpClient, HttpResponse, read_body, send_following, shown, status_error
from briskmcp.transport.http.reply import POST_HEADERS, is_event_stream

_MAX_REPLY_SIZE = 128 * 1024 * 1024  # with the framing, which a stream repeats for each token


class _StreamedMessage:
    """A message, put together from a stream's deltas."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.calls: list[JSON] = []
        self.finish_reason: str | None = None
        self._by_index: dict[Any, JSON] = {}

    def add_call(self, delta: JSON) -> None:
        call = self._by_index.get(delta.get("index"))
        function = delta.get("function") or {}
        # Some endpoints give every call the same index, or none; then a new id with a name begins the next.
        if call is None or (function.get("name") and delta.get("id") not in (None, "", call["id"])):
            call = {"id": f"call_{os.urandom(8).hex()}", "type": "function", "function": {"name": "", "arguments": ""}}
            self.calls.append(call)
            self._by_index[delta.get("index")] = call
        # Members that we do not know go back as they came: Gemini signs its calls in one.
        call |= {key: value for key, value in delta.items() if value and key not in ("index", "function")}
        arguments = function.get("arguments") or ""
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += arguments if isinstance(arguments, str) else encode(arguments).decode()

    def as_choice(self) -> JSON:
        message: JSON = {"role": "assistant", "content": "".join(self.text)}
        for call in self.calls:  # an endpoint's chat template parses these when they come back
            call["function"]["arguments"] = call["function"]["arguments"] or "{}"
        if self.calls:
            message |= {"content": message["content"] or None, "tool_calls": self.calls}
        return {"message": message, "finish_reason": self.finish_reason}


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
        """The completion's one choice. Raises TransportError."""
        body = {"model": self.model, "messages": messages, "stream": True} | ({"tools": tools} if tools else {})
        headers = POST_HEADERS | ({"Authorization": f"Bearer {self.api_key}"} if self.api_key else {})
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                response = await send_following(self.http, "POST", self.url, headers, encode(body))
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
                    yield None if event.data.strip() == b"[DONE]" else parse(event.data, DEFAULT_LIMITS)

    async def _read(self, chunks: AsyncIterator[Any], on_text: Callable[[str], None]) -> JSON:
        reply = _StreamedMessage()
        async for chunk in chunks:
            if chunk is None:
                return reply.as_choice()
            if chunk.get("error"):
                raise TransportError("the model failed", address=shown(self.url), excerpt=clip(chunk["error"], 400))
            if "usage" in chunk and not chunk.get("choices"):
                continue
            for choice in chunk["choices"][:1]:
                delta = choice.get("delta") or choice.get("message") or {}
                if text := delta.get("content") or delta.get("refusal"):
                    reply.text.append(text)
                    on_text(text)
                for position, call in enumerate(delta.get("tool_calls") or ()):
                    reply.add_call({"index": position, **call})
                reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
        if reply.finish_reason is None:
            raise ConnectionClosedError("the reply broke off", address=shown(self.url))
        return reply.as_choice()
