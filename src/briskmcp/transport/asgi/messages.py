"""ASGI's types, and the few things that every route needs."""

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

# Scope keys: the parsed headers, what the path names below the endpoint, and the verified caller.
HEADERS = "briskmcp.headers"
ROUTE = "briskmcp.route"
PRINCIPAL = "briskmcp.principal"
# Set by our own uvicorn protocol, which starts each request in a context of its own: its `reply_at_once`.
DIRECT = "briskmcp.direct"
# A key of the lifespan's state: the endpoint's OpenCalls, through which our uvicorn protocol learns its limits.
OPEN_CALLS = "briskmcp.calls"

JSON_TYPE = (b"content-type", b"application/json")
_REPEATING = frozenset(
    "accept accept-encoding connection content-length content-type host mcp-method mcp-name mcp-protocol-version "
    "user-agent".split()
)


class _DecodedHeaders(dict[tuple[bytes, ...], tuple[str, str]]):
    """Most requests repeat the same few headers, so they share the strings. Nothing that may be a secret is kept."""

    def __missing__(self, raw: tuple[bytes, ...]) -> tuple[str, str]:
        pair = raw[0].decode("latin-1"), raw[1].decode("latin-1").strip(" \t")
        if pair[0] in _REPEATING and len(pair[1]) < 256:
            if len(self) >= 4096:
                self.clear()
            self[raw] = pair
        return pair


_decode_header = _DecodedHeaders().__getitem__


def parse_headers(raw: RawHeaders) -> dict[str, str]:
    """Names are in lower case. A repeated header is joined, so it never passes a check as one of its values."""
    headers = dict(map(_decode_header, map(tuple, raw)))
    if len(headers) < len(raw):
        values: dict[str, list[str]] = {}
        for name, value in raw:
            values.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))
        headers |= {name: ", ".join(items) for name, items in values.items() if len(items) > 1}
    return headers


def raw_headers(headers: Mapping[str, str]) -> RawHeaders:
    return [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]


def route_path(scope: Scope) -> str:
    """The path below the place where the app is mounted."""
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and (path + "/").startswith(root + "/") else path


def reply_head(status: int, size: int, headers: Iterable[tuple[bytes, bytes]]) -> Message:
    """What begins a response of `size` bytes of JSON."""
    fields = [JSON_TYPE, (b"content-length", b"%d" % size), *headers]
    return {"type": "http.response.start", "status": status, "headers": fields if size else fields[1:]}


async def respond(send: Send, status: int, body: bytes = b"", headers: Iterable[tuple[bytes, bytes]] = ()) -> None:
    """A whole response; a body is JSON."""
    await send(reply_head(status, len(body), headers))
    await send({"type": "http.response.body", "body": body})


async def refuse(send: Send, error: MCPError) -> None:
    """Answer a request whose body was not read."""
    await respond(send, error.http_status, encode_error(None, error), raw_headers(error.http_headers))


def adding_headers(send: Send, headers: RawHeaders) -> Send:
    def send_with_headers(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *headers]}
        return send(message)

    return send_with_headers
