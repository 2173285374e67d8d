"""Files that other processes use too."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
_TRIES, _PAUSE_SECONDS = 100, 0.02
_LOCKED_BYTE = 2**40  # beyond any file's end, since a lock on Windows keeps out readers too


def when_free(use: Callable[[], T]) -> T:
    """Windows refuses to replace or delete a file while it is open, or to open it meanwhile, so try for a while."""
    for _ in range(_TRIES if sys.platform == "win32" else 0):
        try:
            return use()
        except PermissionError:
            time.sleep(_PAUSE_SECONDS)
    return use()


@contextmanager
def appending(path: Path) -> Iterator[io.FileIO]:
    """A private file, unbuffered, of which each write goes to the end and over no other process's."""
    with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if sys.platform == "win32":  # where appending is two steps: a seek, and a write
            import msvcrt

            def lock(mode: int) -> None:
                file.seek(_LOCKED_BYTE)
                msvcrt.locking(file.fileno(), mode, 1)

            when_free(lambda: lock(msvcrt.LK_NBLCK))
            try:
                yield file
            finally:
                lock(msvcrt.LK_UNLCK)
        else:
            yield file
