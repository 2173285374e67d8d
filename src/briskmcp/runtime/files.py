"""Files that other processes use too."""

import io
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
def draft_of(path: Path, content: bytes, *, private: bool = False) -> Iterator[Path]:
    """A file to put in the place of `path` with `os.replace`, so that a crash or a full disk never leaves half of it.

    It has the owner and mode of `path`. If there is none, or with `private`, only the user may read it.
    """
    descriptor, draft = tempfile.mkstemp(".draft", f".{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if not private and path.exists():
            if sys.platform != "win32":
                with suppress(PermissionError):  # under sudo, the owner must still be able to read and save the file
                    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, draft)
        yield Path(draft)
    finally:
        Path(draft).unlink(missing_ok=True)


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
