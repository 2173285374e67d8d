"""From the bytes of a wiretap to rows: a request with all that answers it, or a message that stands alone.

Each `wire` event is a part of a row. The part with a `title` opens the row, and one with an `outcome` ends it.
A later outcome replaces an earlier one, and that of a failure has a `cause`.
"""

import asyncio
import itertools
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from briskmcp.extensions.tasks.names import FINAL
from briskmcp.inspector.feed import Feed
from briskmcp.inspector.rows import Outcome, Row, latest_request, note_sent, outcome_of, sent_last
from briskmcp.protocol import methods
from briskmcp.protocol.codec import encode, parse
from briskmcp.protocol.errors import MCPError, RemoteError
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.protocol.sse import EventParser
from briskmcp.transport.connection import WireEvent
from briskmcp.transport.reading.messages import read_messages
from briskmcp.transport.reading.oddities import Oddities

MAX_SHOWN = 256 * 1024
_MAX_FAULTS = 100  # of one row
_STRAY = "Text that is not JSON-RPC was ignored. On stdio, write it to stderr"
_ROWS = itertools.count(1)


class _RequestKey(NamedTuple):
    direction: str
    id: bytes  # as JSON, since a malformed one may be any value


@dataclass
class _Response:
    row: Row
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
    """The `trace` of one client. `on_stray` gets the fault of output that is no message."""

    def __init__(self, feed: Feed, on_stray: Callable[[str], None] = lambda fault: None) -> None:
        self._feed = feed
        self._on_stray = on_stray
        self._responses: dict[int, _Response] = {}
        self._unanswered: dict[_RequestKey, Row] = {}
        self._task_starters: dict[str, int] = {}
        self._last_heard: Row | None = None

    def __call__(self, event: WireEvent) -> None:
        if not event.number:
            self._message(event.direction, event.data)
        elif event.direction == "sent":
            curl = curl_command(event) if len(event.data) <= MAX_SHOWN else None
            row = self._message("sent", event.data, head=event.head, headers=dict(event.headers), curl=curl)
            self._responses[event.number] = _Response(row)
        elif response := self._responses.get(event.number):
            self._respond(response, event)

    async def mark_failures(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        """Middleware. The wire does not show why a reply never came, or why the client refused one."""
        with latest_request() as latest:
            try:
                return await call_next(request, exchange)
            except asyncio.CancelledError:
                if latest.row is not None and not latest.row.reply:
                    self._end(latest.row, Outcome("cancelled"))
                raise
            except MCPError as error:
                if not isinstance(error, RemoteError):
                    self._fail(request, latest.row, error)
                raise

    def mark_fault(self, method: str, fault: str) -> None:
        """A result is read in the task that asked for it, and any other message as soon as it comes."""
        row = own if (own := sent_last()) is not None and own.method == method else self._last_heard
        if row is not None and len(row.faults) < _MAX_FAULTS and fault not in row.faults:
            row.faults.append(fault)
            self._feed.record("wire", row=row.number, fault=fault)

    def close(self, cause: str | None = None) -> None:
        for row in list(self._unanswered.values()):
            self._end(row, Outcome("failed" if cause else "closed", cause))

    def _fail(self, request: Request, row: Row | None, error: MCPError) -> None:
        if row is None or (row.reply and row.method != request.method):  # it failed before it could be sent
            row, subject = Row(next(_ROWS)), methods.name_of(request.method, request.params) or ""
            self._feed.record("wire", row=row.number, direction="sent", title=request.method, subject=subject[:200])
        self._end(row, Outcome(row.outcome if row.outcome.startswith("HTTP") else "failed", error.message))

    def _respond(self, response: _Response, event: WireEvent) -> None:
        row = response.row
        if event.ended:
            del self._responses[event.number]
            if response.body:
                self._message("received", bytes(response.body), row)
            # After a 202 the answer, if one is due, comes on another stream.
            if response.status != "202" and row in self._unanswered.values():
                failed = response.status[:1] not in ("", "2")
                self._end(row, Outcome(f"HTTP {response.status}" if failed else "closed"))
        elif event.head:
            response.status = event.head
            if any(k.lower() == "content-type" and "text/event-stream" in v.lower() for k, v in event.headers.items()):
                response.events = EventParser(DEFAULT_LIMITS.max_message_size)
            head = f"HTTP {event.head}"
            self._feed.record("wire", row=row.number, direction="received", head=head, headers=dict(event.headers))
        elif response.events is None:
            response.body += event.data
        else:
            for message in response.events.feed(event.data):
                if message.data:
                    self._message("received", message.data, row)

    def _message(self, direction: str, data: bytes, within: Row | None = None, **part: Any) -> Row:
        message = (direction == "received" and _as_read(data)) or _object_in(data)
        is_request = isinstance(message.get("method"), str) and "id" in message
        key = _ended_by(direction, message)
        ended = None if key is None else self._unanswered.pop(key, None)
        row = ended or (None if is_request else within)
        if row is None:
            row = self._open(direction, message, is_request, part)
        if direction == "received":
            self._last_heard = row
        if len(data) > MAX_SHOWN:
            part["size"] = len(data)
        text = data[:MAX_SHOWN].decode(errors="replace")
        self._feed.record("wire", row=row.number, direction=direction, text=text, **part)
        if ended is not None and message.get("method"):
            self._end(row, Outcome("cancelled"))
        elif ended is not None:
            row.reply = data
            self._end(row, outcome := outcome_of(message, row.method))
            self._follow_task(row, message.get("result"), outcome)
        return row

    def _open(self, direction: str, message: JSON, is_request: bool, part: JSON) -> Row:
        """A new row, whose title goes into its first `part`."""
        method, params = message.get("method"), _params_of(message)
        row = Row(next(_ROWS), method if isinstance(method, str) else "", str(params.get("taskId", "")))
        part["title"] = row.method[:200] or part.get("head", "a reply to no request" if message else "not JSON-RPC")
        part["subject"] = (methods.name_of(part["title"], params) or "")[:200]
        if direction == "received" and not message:
            part["fault"] = _STRAY
            self._on_stray(_STRAY)
        if is_request:
            key = _RequestKey(direction, encode(message["id"]))
            if key in self._unanswered:  # a child that was started again counts from the beginning
                self._end(self._unanswered[key], Outcome("closed"))
            self._unanswered[key] = row
            part["awaits"] = True
            if direction == "sent":
                note_sent(row)
        return row

    def _follow_task(self, row: Row, result: object, outcome: Outcome) -> None:
        """A task's failure is also that of the call that started it."""
        if not isinstance(result, dict):
            return
        if outcome.label == "task":
            self._task_starters[str(result.get("taskId"))] = row.number
        elif str(result.get("status")) in FINAL:
            starter = self._task_starters.pop(row.task_id, None)
            if starter is not None and outcome.cause:
                self._feed.record("wire", row=starter, outcome=outcome.label, cause=outcome.cause)

    def _end(self, row: Row, outcome: Outcome) -> None:
        for key in [key for key, waiting in self._unanswered.items() if waiting is row]:
            del self._unanswered[key]
        row.outcome = outcome.label
        self._feed.record("wire", row=row.number, outcome=outcome.label, cause=outcome.cause)


def _params_of(message: JSON) -> JSON:
    params = message.get("params")
    return params if isinstance(params, dict) else {}


def _ended_by(direction: str, message: JSON) -> _RequestKey | None:
    """The request that a message cancels or answers."""
    if message.get("method") == methods.CANCELLED:
        return _RequestKey(direction, encode(_params_of(message).get("requestId")))
    if "result" in message or "error" in message:
        return _RequestKey("sent" if direction == "received" else "received", encode(message.get("id")))
    return None


def _as_read(data: bytes) -> JSON:
    """As the client takes it, so that a reply which it accepts ends its row. The client itself tells of the faults."""
    try:
        return next(iter(read_messages(data, DEFAULT_LIMITS, Oddities("", lambda method, oddity: None))), {})
    except MCPError:
        return {}


def _object_in(data: bytes) -> JSON:
    try:
        message = parse(data, DEFAULT_LIMITS)
    except MCPError:
        return {}
    return message if isinstance(message, dict) else {}
