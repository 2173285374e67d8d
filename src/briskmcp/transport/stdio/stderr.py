"""Writing to a stderr that nobody may be reading, without ever waiting for it.

What the descriptor does not take at once is left to a thread. Past a bound it is dropped, and the next line says so.
"""

import atexit
import functools
import os
import queue
import select
import stat
import sys
import threading
import time
from contextlib import suppress
from typing import TextIO

_MAX_WAITING = 8 * 2**20
_AT_ONCE = 4096  # what a pipe that polls as writable takes without blocking
_EXIT_SECONDS = 1


class Unblocked:
    """A text stream around `stream`, or around whatever `sys.stderr` is at the time."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        stream = self._stream or sys.stderr
        with suppress(OSError, ValueError, AttributeError):  # nowhere to write is no reason to stop
            if (descriptor := _descriptor_that_may_block(stream)) is None:
                stream.write(text)
                stream.flush()
            else:
                _writer(descriptor, os.fstat(descriptor).st_ino, os.getpid()).write(
                    text.encode(stream.encoding, "backslashreplace")
                )

    def flush(self) -> None:
        pass


STDERR = Unblocked()


def _descriptor_that_may_block(stream: TextIO) -> int | None:
    try:
        descriptor = stream.fileno()
    except (OSError, AttributeError):
        return None
    mode = os.fstat(descriptor).st_mode
    return descriptor if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) else None


class _Writer:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._counting = threading.RLock()  # a signal handler may log
        self._size = self._dropped = 0
        self._thread: threading.Thread | None = None

    def write(self, data: bytes) -> None:
        with self._counting:
            if self._size > _MAX_WAITING:
                self._dropped += len(data)
                return
            if self._dropped:
                data, self._dropped = b"\n[%d bytes were dropped: stderr was not read]\n%b" % (self._dropped, data), 0
            while data and not self._size and self._is_writable():
                data = data[os.write(self._descriptor, data[:_AT_ONCE]) :]
            if data:
                self._hand_over(data)

    def _is_writable(self) -> bool:
        if sys.platform == "win32":
            return False
        poll = select.poll()
        poll.register(self._descriptor, select.POLLOUT)
        return bool(poll.poll(0))

    def _hand_over(self, data: bytes) -> None:
        if not self._size:  # the program may close its own while data waits, and another file get that number
            self._copy = os.dup(self._descriptor)
        self._size += len(data)
        self._waiting.put(data)
        if self._thread is None:
            self._thread = threading.Thread(target=self._keep_writing, name="briskmcp-stderr", daemon=True)
            self._thread.start()
            atexit.register(self._finish, os.getpid())

    def _keep_writing(self) -> None:
        while True:
            data = rest = self._waiting.get()
            while rest:
                try:
                    rest = rest[os.write(self._copy, rest) :]
                except BlockingIOError:  # another process that shares the descriptor has made it so
                    time.sleep(0.01)
                except OSError:
                    break
            with self._counting:
                self._size -= len(data)
                if not self._size:
                    os.close(self._copy)

    def _finish(self, process: int) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._size and process == os.getpid() and time.monotonic() < deadline:
            time.sleep(0.01)


@functools.cache
def _writer(descriptor: int, inode: int, process: int) -> _Writer:
    """By inode too, since a number is used again; and by process, since a fork leaves the thread behind."""
    return _Writer(descriptor)
