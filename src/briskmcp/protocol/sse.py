"""Server-sent events, as the HTML standard frames them."""

import io
from typing import NamedTuple

from briskmcp.protocol.errors import too_large

KEEP_ALIVE = b": keep-alive\n\n"
_FIELD_ALLOWANCE = 64  # so that a message of exactly the limit fits, as it does in every other framing


class Event(NamedTuple):
    name: str
    data: bytes


def encode_event(data: bytes, name: bytes = b"message") -> bytes:
    """`data` must be one line, as encoded JSON is."""
    return b"".join((b"event: ", name, b"\ndata: ", data, b"\n\n"))


class EventParser:
    """Turns chunks into events. `last_id` and `retry` (milliseconds) hold what the stream last set."""

    def __init__(self, max_size: int) -> None:
        self.last_id: str | None = None
        self.retry: int | None = None
        self._max_size = max_size
        self._partial = io.BytesIO()
        self._data = io.BytesIO()  # each part with a line break after it
        self._name = ""
        self._id: str | None = None
        self._first_line = True
        self._after_cr = False

    def resumed(self) -> "EventParser":
        """A parser for the stream's next connection: half an event is dropped, and the position is kept."""
        parser = EventParser(self._max_size)
        parser.last_id, parser._id, parser.retry = self.last_id, self.last_id, self.retry
        return parser

    @property
    def size(self) -> int:
        """The bytes of the event that is still arriving."""
        return self._partial.tell() + self._data.tell()

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return []
        lines = (chunk[1:] if self._after_cr and chunk[0] == 10 else chunk).splitlines()
        self._after_cr = chunk[-1] == 13
        unfinished = b"" if chunk[-1] in b"\r\n" else lines.pop()
        if lines and self._partial.tell():
            self._partial.write(lines[0])
            lines[0], self._partial = self._partial.getvalue(), io.BytesIO()
        self._partial.write(unfinished)
        events = [event for line in lines if (event := self._take(line)) is not None]
        if self.size > self._max_size + _FIELD_ALLOWANCE:
            raise too_large(self._max_size)
        return events

    def finish(self) -> list[Event]:
        """At the stream's end: the event that it has left unfinished. The position stays before that one."""
        last_id, events = self.last_id, self.feed(b"\n\n\n")
        self.last_id = self._id = last_id
        return events

    def _take(self, line: bytes) -> Event | None:
        if self._first_line:
            self._first_line, line = False, line.removeprefix(b"\xef\xbb\xbf")
        if not line:
            event = None
            if size := self._data.tell():
                self._data.truncate(size - 1)
                event, self._data = Event(self._name or "message", self._data.getvalue()), io.BytesIO()
            self._name, self.last_id = "", self._id
            return event
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            if self._data.tell() + len(value) > self._max_size:
                raise too_large(self._max_size)
            self._data.writelines((value, b"\n"))
        elif field == b"event":
            self._name = value.decode(errors="replace")
        elif field == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit() and len(value) < 10:
            self.retry = int(value)
        return None
