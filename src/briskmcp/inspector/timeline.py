"""From the bytes of a wiretap to rows: a request with all that answers it, or a message that stands alone.

Each `wire` event is a part of a row. The part with a `title` opens the row, and the one with an `outcome` ends it.
"""

import itertools
import shlex
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from briskmcp.inspector.feed import Feed
from briskmcp.protocol import methods
from briskmcp.protocol.codec import encode, parse
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.protocol.sse import EventParser
from briskmcp.transport.connection import WireEvent

MAX_SHOWN = 256 * 1024
_ROWS = itertools.count(1)


class _RequestKey(NamedTuple):
    direction: str
    id: bytes  # as JSON, since a malformed one may be any value


@dataclass
class _Response:
    row: int
    status: str = ""
    events: EventParser | None = None
    body: bytearray = field(default_factory=bytearray)


def curl_command(event: WireEvent) -> str:
    """For a POSIX shell. Names and addresses can come from the server, so every word is quoted."""
    method, _, url = event.head.partition(" ")
    lines = [["curl", "--no-buffer", "--globoff", "-X", method, "--url", url]]
    # curl takes "Name:" to mean that the header is left out, and "Name;" for an empty one.
    lines += [["-H", f"{name}: {value}" if value else f"{name};"] for name, value in event.headers.items()]
    lines += [["--data-raw", event.data.decode(errors="replace")]] if event.data else []
    return " \\\n  ".join(map(shlex.join, lines))


class Timeline:
    """The `trace` of one client."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._responses: dict[int, _Response] = {}
        self._unanswered: dict[_RequestKey, int] = {}

    def __call__(self, event: WireEvent) -> None:
        if not event.number:
            self._message(event.direction, event.data)
        elif event.direction == "sent":
            curl = curl_command(event) if len(event.data) <= MAX_SHOWN else None
            row = self._message("sent", event.data, head=event.head, headers=dict(event.headers), curl=curl)
            self._responses[event.number] = _Response(row)
        elif response := self._responses.get(event.number):
            self._respond(response, event)

    def close(self) -> None:
        for row in list(self._unanswered.values()):
            self._end(row, "closed")

    def _respond(self, response: _Response, event: WireEvent) -> None:
        if event.ended:
            del self._responses[event.number]
            if response.body:
                self._message("received", bytes(response.body), response.row)
            # After a 202 the answer, if one is due, comes on another stream.
            if response.status != "202":
                failed = response.status[:1] not in ("", "2")
                self._end(response.row, f"HTTP {response.status}" if failed else "closed")
        elif event.head:
            response.status = event.head
            if any(k.lower() == "content-type" and "text/event-stream" in v.lower() for k, v in event.headers.items()):
                response.events = EventParser(DEFAULT_LIMITS.max_message_size)
            head = f"HTTP {event.head}"
            self._feed.record("wire", row=response.row, direction="received", head=head, headers=dict(event.headers))
        elif response.events is None:
            response.body += event.data
        else:
            for message in response.events.feed(event.data):
                if message.data:
                    self._message("received", message.data, response.row)

    def _message(self, direction: str, data: bytes, within: int | None = None, **part: Any) -> int:
        message = _object_in(data)
        method, params = message.get("method"), message.get("params")
        params = params if isinstance(params, dict) else {}
        is_request = isinstance(method, str) and "id" in message
        row = None if is_request else within
        ended = _ended_by(direction, message, params)
        if ended is not None and ended in self._unanswered:
            row = self._unanswered.pop(ended)
            part["outcome"] = "cancelled" if method else _outcome(message)
        if row is None:
            row = next(_ROWS)
            unnamed = "a reply to no request" if message else "not JSON-RPC"
            part["title"] = method[:200] if isinstance(method, str) else part.get("head", unnamed)
            part["subject"] = (methods.name_of(part["title"], params) or "")[:200]
            if is_request:
                key = _RequestKey(direction, encode(message["id"]))
                if key in self._unanswered:  # a child that was started again counts from the beginning
                    self._end(self._unanswered[key], "closed")
                self._unanswered[key] = row
                part["awaits"] = True
        if len(data) > MAX_SHOWN:
            part["size"] = len(data)
        self._feed.record("wire", row=row, direction=direction, text=data[:MAX_SHOWN].decode(errors="replace"), **part)
        return row

    def _end(self, row: int, outcome: str) -> None:
        for key in [key for key, waiting in self._unanswered.items() if waiting == row]:
            del self._unanswered[key]
            self._feed.record("wire", row=row, outcome=outcome)


def _ended_by(direction: str, message: JSON, params: JSON) -> _RequestKey | None:
    """The request that a message cancels or answers."""
    if message.get("method") == methods.CANCELLED:
        return _RequestKey(direction, encode(params.get("requestId")))
    if "result" in message or "error" in message:
        return _RequestKey("sent" if direction == "received" else "received", encode(message.get("id")))
    return None


def _object_in(data: bytes) -> JSON:
    try:
        message = parse(data, DEFAULT_LIMITS)
    except MCPError:
        return {}
    return message if isinstance(message, dict) else {}


def _outcome(reply: JSON) -> str:
    result = reply.get("result")
    if not isinstance(result, dict):
        return "error"
    kind = result.get("resultType")
    return "tool error" if result.get("isError") else kind if kind in ("input_required", "task") else "ok"
