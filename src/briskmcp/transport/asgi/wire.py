"""A connection's transport, with fewer writes, and an end that a stalled peer cannot put off.

uvicorn writes a reply's head and its body apart, and a stream is written event by event. Each write is a system call
and a packet that wakes the peer, which cost more than a quick call does.
"""

import asyncio
from typing import Any

# Larger writes leave at once, so that the transport's flow control sees them.
_MAX_GATHERED = 16 * 1024


class Wire:
    """What is written in one turn of the event loop leaves together."""

    __slots__ = ("_gathered", "_loop", "_patience", "_stall_timer", "_transport")

    def __init__(self, transport: asyncio.Transport, patience: float) -> None:
        self._transport = transport
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._gathered = b""
        self._stall_timer: asyncio.TimerHandle | None = None

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def write(self, data: bytes) -> None:
        if len(self._gathered) + len(data) > _MAX_GATHERED:
            self.write_now(data)
        elif self._gathered:
            self._gathered += data
        else:
            self._gathered = bytes(data)
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        data, self._gathered = self._gathered, b""
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def write_now(self, data: bytes) -> None:
        if self._gathered:
            self._flush()
        if not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        self._flush()
        if not self._transport.is_closing():
            self.watch_unread()  # closing waits for what is buffered to be read
        self._transport.close()

    def watch_unread(self) -> None:
        """Drop the connection if the peer reads nothing of what is buffered for `patience` seconds."""
        self.stop_watching()
        if unread := self._transport.get_write_buffer_size():
            self._stall_timer = self._loop.call_later(self._patience, self._abort_if_stalled, unread)

    def stop_watching(self) -> None:
        if self._stall_timer is not None:
            self._stall_timer.cancel()
            self._stall_timer = None

    def _abort_if_stalled(self, earlier: int) -> None:
        if self._transport.get_write_buffer_size() >= earlier:
            self._transport.abort()
        else:
            self.watch_unread()


class WireAsTransport:
    """For uvicorn's own code. It is a class apart, since `__getattr__` slows every attribute down."""

    __slots__ = ("_wire",)

    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def write(self, data: bytes) -> None:
        self._wire.write(data)

    def close(self) -> None:
        self._wire.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wire._transport, name)
