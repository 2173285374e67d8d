"""Which workers of a SQLite store are alive, as the kernel knows: each locks one byte of a file beside the store.

The lock goes with its process, however that ends, and a forked child does not get it. A process loses all its locks
on a file when it closes any descriptor of it, so it has one for each file, and keeps track of its own bytes.
"""

import errno
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from briskmcp.store.sqlite.file import identity_of

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, byte: int, wanted: bool) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if wanted else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, byte: int, wanted: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if wanted else fcntl.LOCK_UN, 1, byte)


class _Locks:
    """This process's. `store` is the store's file, or None for one in memory, which no other process can reach."""

    def __init__(self) -> None:
        self._descriptors: dict[tuple[int, int] | None, int] = {}
        self.forget()

    def forget(self) -> None:
        self._guard = threading.Lock()
        self._held: dict[str, int | None] = {}  # the descriptor by worker

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._guard:
            try:
                yield
            finally:
                for identity in [key for key, value in self._descriptors.items() if value not in self._held.values()]:
                    os.close(self._descriptors.pop(identity))

    def _descriptor(self, store: Path) -> int:
        path = store.with_name(store.name + "-workers")
        identity = identity_of(path)
        if identity not in self._descriptors:
            descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
            if identity is None:
                with suppress(OSError):  # for all who may use the store, as SQLite's own files are
                    path.chmod(store.stat().st_mode & 0o666)
            status = os.fstat(descriptor)
            self._descriptors[identity := (status.st_dev, status.st_ino)] = descriptor
        return self._descriptors[identity]

    def hold(self, store: Path | None, worker: str) -> None:
        """Again and again, in case the file was deleted."""
        with self._using():
            descriptor = None if store is None else self._descriptor(store)
            if descriptor is not None and descriptor != self._held.get(worker):
                _lock(descriptor, _byte_of(worker), True)
            self._held[worker] = descriptor

    def release(self, worker: str) -> None:
        with self._using():
            if (descriptor := self._held.pop(worker, None)) is not None:
                _lock(descriptor, _byte_of(worker), False)

    def is_held(self, store: Path | None, worker: str) -> bool | None:
        """None if there is no telling."""
        with self._using():
            if worker in self._held or store is None:
                return worker in self._held
            try:
                descriptor = self._descriptor(store)
            except OSError:
                return None
            try:
                _lock(descriptor, _byte_of(worker), True)
            except OSError as error:
                return True if error.errno in (errno.EACCES, errno.EAGAIN) else None
            _lock(descriptor, _byte_of(worker), False)
            return False


def _byte_of(worker: str) -> int:
    return int(worker[:10], 16)  # far beyond the end of the file, which stays empty


locks = _Locks()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=locks.forget)
