"""ASGI's types, and the few things that every route needs."""

import itertools
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any

from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.jsonrpc import encode_error

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
RawHeaders = list[tuple[bytes, bytes]]

# A key of the lifespan's state: the endpoint's OpenCalls, through which our uvicorn protocol learns its limits.
OPEN_CALLS = "briskmcp.calls"

JSON_TYPE = (b"content-type", b"application/json")
_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")
_REPEATING = frozenset(
    "accept accept-encoding connection content-length content-type host mcp-method mcp-name mcp-protocol-version "
    "origin user-agent x-forwarded-for x-forwarded-proto".split()
)


class _DecodedHeaders(dict[tuple[bytes, ...], tuple[str, str]]):
    """Most requests repeat the same few headers, so they share the strings. Nothing that may be a secret is kept."""

    def __missing__(self, raw: tuple[bytes, ...]) -> tuple[str, str]:
        pair = raw[0].lower().decode("latin-1"), raw[1].decode("latin-1").strip(" \t")
        if pair[0] in _REPEATING and len(raw[1]) < 256:
            if len(self) >= 4096:
                self.clear()
            self[raw] = pair
        return pair


_decode_header = _DecodedHeaders().__getitem__


def parse_headers(raw: RawHeaders) -> dict[str, str]:
    """Names are in lower case. A repeated header is joined, so it never passes a check as one of its values."""
    headers = dict(map(_decode_header, raw))
    if len(headers) < len(raw):
        values: dict[str, list[str]] = {}
        for name, value in map(_decode_header, raw):
            values.setdefault(name, []).append(value)
        headers |= {name: ", ".join(items) for name, items in values.items() if len(items) > 1}
    return headers


def size_of(raw: RawHeaders) -> int:
    return sum(map(len, itertools.chain.from_iterable(raw)))


def raw_headers(headers: Mapping[str, str]) -> RawHeaders:
    """An error's headers, which may hold users' text. None can break out of its line, or change the framing."""
    return [
        (name.lower().encode(), _CONTROLS.sub(" ", value).strip().encode("latin-1", "replace"))
        for name, value in headers.items()
        if _NAME.fullmatch(name) and name.lower() not in ("content-length", "transfer-encoding")
    ]


def route_path(scope: Scope) -> str:
    """The path below the place where the app is mounted."""
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and (path + "/").startswith(root + "/") else path


def json_headers(size: int, others: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    """Of a response of `size` bytes of JSON."""
    fields = [JSON_TYPE, (b"content-length", b"%d" % size), *others]
    return fields if size else fields[1:]


async def respond(send: Send, status: int, body: bytes = b"", headers: Iterable[tuple[bytes, bytes]] = ()) -> None:
    """A whole response; a body is JSON."""
    await send({"type": "http.response.start", "status": status, "headers": json_headers(len(body), headers)})
    await send({"type": "http.response.body", "body": body})


async def refuse(send: Send, error: MCPError) -> None:
    """Answer a request whose body was not read."""
    await respond(send, error.http_status, encode_error(None, error), raw_headers(error.http_headers))


def adding_headers(send: Send, headers: Iterable[tuple[bytes, bytes]]) -> Send:
    def send_with_headers(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *headers]}
        return send(message)

    return send_with_headers
