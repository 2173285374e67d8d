"""The socket on which an ASGI server listens, as Linux shows it. Elsewhere none is found.

ASGI tells an app neither that its server has stopped listening, nor that other workers answer on the same address.
The socket tells both, under any server. It is only looked at: never used, held open or changed.
"""

import os
import socket
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Looking at every process takes milliseconds, and items are often added by the hundred.
_ANSWER_SECONDS = 1


class Listener:
    """`inodes` has one for each descriptor of the socket, or of the sockets for IPv4 and IPv6."""

    def __init__(self, inodes: dict[int, int]) -> None:
        self.inodes = inodes
        self._shared = False
        self._look_again_at = 0.0

    @classmethod
    def find(cls, place: int | str) -> "Listener | None":
        """This process's listener on a port, or on the path of a Unix socket."""
        found = {descriptor: inode for descriptor, inode in _sockets_of("self") if _listens_on(descriptor, place)}
        return cls(found) if found else None

    def is_open(self) -> bool:
        """A server may leave a descriptor open that it was handed and has copied, so one that has closed is enough."""
        try:
            return all(os.fstat(descriptor).st_ino == inode for descriptor, inode in self.inodes.items())
        except OSError:
            return False

    def is_shared(self) -> bool:
        """Whether another child of this process's parent takes connections to the same address."""
        if not self._shared and time.monotonic() >= self._look_again_at:
            self._shared = any(self._is_shared_with(pid) for pid in _siblings())
            self._look_again_at = time.monotonic() + _ANSWER_SECONDS
        return self._shared

    def _is_shared_with(self, pid: str) -> bool:
        if any(_files_of(pid)) and not self._reuses_port():
            return any(inode in self.inodes.values() for _, inode in _sockets_of(pid))
        # With SO_REUSEPORT each worker has its own socket, and one that has changed its user hides its descriptors.
        with suppress(OSError):
            return Path("/proc", pid, "cmdline").read_bytes() == Path("/proc/self/cmdline").read_bytes()
        return False

    def _reuses_port(self) -> bool:
        if sys.platform == "linux":
            with suppress(OSError), _borrowed(next(iter(self.inodes))) as sock:
                return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT))
        return False


def _sockets_of(pid: str) -> Iterator[tuple[int, int]]:
    """Descriptors and their inodes."""
    return ((descriptor, facts.st_ino) for descriptor, facts in _files_of(pid) if stat.S_ISSOCK(facts.st_mode))


def _files_of(pid: str) -> Iterator[tuple[int, os.stat_result]]:
    folder = f"/proc/{pid}/fd"
    for name in _names_in(folder):
        with suppress(OSError):  # closed meanwhile, or hidden
            yield int(name), os.stat(f"{folder}/{name}")


def _siblings() -> Iterator[str]:
    parent, me = str(os.getppid()).encode(), str(os.getpid())
    for pid in _names_in("/proc"):
        with suppress(OSError, IndexError):  # ended meanwhile
            if pid.isdecimal() and pid != me and _parent_of(pid) == parent:
                yield pid


def _parent_of(pid: str) -> bytes:
    return Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1]


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder) if sys.platform == "linux" else []
    except OSError:
        return []


def _listens_on(descriptor: int, place: int | str) -> bool:
    with suppress(OSError), _borrowed(descriptor) as sock:
        if sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            name = sock.getsockname()
            return bool(place == (name[1] if isinstance(name, tuple) else name))
    return False


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    if sys.platform != "linux":
        raise OSError("only Linux shows its sockets")
    # Without the flag, a default timeout would make Python change the blocking mode of somebody else's socket.
    sock = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=descriptor)
    try:
        yield sock
    finally:
        sock.detach()
