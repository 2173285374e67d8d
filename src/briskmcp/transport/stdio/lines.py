"""Newline framing, with bounded memory."""

import io
from collections.abc import Callable

from briskmcp.protocol.jsonrpc import ends_of


class LineSplitter:
    """Calls `on_line` for each line. Of a line past `max_size`, `on_oversize` gets only the two ends."""

    def __init__(self, max_size: int, on_line: Callable[[bytes], None], on_oversize: Callable[[bytes], None]) -> None:
        self._max_size = max_size
        self._on_line = on_line
        self._on_oversize = on_oversize
        self._partial: io.BytesIO | None = None  # unlike a bytearray, it becomes bytes with no copy
        self._oversize = False

    def feed(self, chunk: bytes) -> None:
        start = 0
        # Through long lines, `find` is ten times as quick as `split`.
        while (end := chunk.find(b"\n", start)) >= 0:
            line, start = chunk[start:end], end + 1
            if self._partial is not None:
                self._partial.write(line)
                line, self._partial = self._partial.getvalue(), None
            if self._oversize or len(line) - line.endswith(b"\r") > self._max_size:
                self._oversize = False
                self._on_oversize(ends_of(line))
            elif line and not line.isspace():
                self._on_line(line.removeprefix(b"\xef\xbb\xbf"))
        if start < len(chunk):
            self._hold(chunk[start:])

    def _hold(self, part: bytes) -> None:
        self._partial = self._partial or io.BytesIO()
        self._partial.write(part)
        if self._oversize or self._partial.tell() > self._max_size + 1:
            self._oversize = True
            held, self._partial = self._partial.getvalue(), io.BytesIO()
            self._partial.write(ends_of(held))

    def finish(self) -> None:
        """The stream ended: a last line needs no newline."""
        self.feed(b"\n")
