"""Noticing that a file was saved. It polls, since mounted files and swapped links send no event."""

import asyncio
from collections.abc import Callable
from pathlib import Path

_POLL_SECONDS = 0.5


class FileWatcher:
    """Counted from when this is made."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = self._stamp()

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_mtime_ns, found.st_size, found.st_ino

    async def watch(self, on_save: Callable[[], object]) -> None:
        last = self._seen
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, last = last, await asyncio.to_thread(self._stamp)
            # Only a file that has come to rest: half of one may be valid, and lack the rules.
            if last == before != self._seen:
                self._seen = last
                on_save()
