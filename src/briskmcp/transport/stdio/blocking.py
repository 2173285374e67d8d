"""asyncio transports on descriptors that no event loop can poll: files, terminals, and every pipe on Windows.

Each has a thread, which alone uses the file and closes it. On Windows, closing it elsewhere would wait for that thread.
"""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

_CHUNK = 64 * 1024
_HIGH_WATER = 64 * 1024


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object) -> bool:
    """From any thread. False if the loop has closed."""
    try:
        loop.call_soon_threadsafe(callback, *arguments)
    except RuntimeError:
        return False
    return True


class BlockingReader(asyncio.ReadTransport):
    """Reads one chunk at a time from an unbuffered file, the next when `protocol` has had the last."""

    def __init__(self, file: IO[bytes], protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._turn = threading.Semaphore(0)
        self._paused = self._held_back = self._closing = False
        threading.Thread(target=self._read, args=[file], name="briskmcp-read", daemon=True).start()

    def _read(self, file: IO[bytes]) -> None:
        with suppress(OSError), file:
            while not self._closing and (chunk := file.read(_CHUNK)) and call_on(self._loop, self._deliver, chunk):
                self._turn.acquire()
        call_on(self._loop, self.close)

    def _deliver(self, chunk: bytes) -> None:
        try:
            if not self._closing:
                self._protocol.data_received(chunk)
        finally:
            self._held_back = self._paused
            if not self._held_back:
                self._turn.release()

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        if self._held_back:
            self._turn.release()
        self._paused = self._held_back = False

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._turn.release()
            self._loop.call_soon(self._protocol.connection_lost, None)


class BlockingWriter(asyncio.WriteTransport):
    """Never waits for an unbuffered file. `protocol` is paused while much is unwritten, and resumed when nothing is."""

    def __init__(self, file: IO[bytes], protocol: asyncio.BaseProtocol) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._taken = self._written = 0  # one thread changes each
        self._paused = self._closing = False
        threading.Thread(target=self._write, args=[file], name="briskmcp-write", daemon=True).start()

    def write(self, data: "bytes | bytearray | memoryview[Any]") -> None:
        if self._closing:
            return
        self._taken += len(data)
        if not self._paused and self.get_write_buffer_size() > _HIGH_WATER:
            self._paused = True  # before the thread has the data, so that it cannot miss this
            self._protocol.pause_writing()
        self._waiting.put(bytes(data))

    def _write(self, file: IO[bytes]) -> None:
        with suppress(OSError), file:
            while (data := self._waiting.get()) is not None:
                rest = memoryview(data)
                while rest:
                    rest = rest[file.write(rest[:_CHUNK]) :]
                self._written += len(data)
                del data, rest  # an idle thread must not keep a large message
                if self._paused and not self.get_write_buffer_size():
                    call_on(self._loop, self._resume)
        self._closing = True
        call_on(self._loop, self._protocol.connection_lost, None)

    def _resume(self) -> None:
        if self._paused and not self.get_write_buffer_size():
            self._paused = False
            self._protocol.resume_writing()

    def get_write_buffer_size(self) -> int:
        return self._taken - self._written

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        self._closing = True
        self._waiting.put(None)
