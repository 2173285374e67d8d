"""What the client mends or leaves out of a server's messages, shown to the one person who can put it right."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from briskmcp.inspector.feed import Feed
from briskmcp.inspector.timeline import Timeline
from briskmcp.protocol.methods import CATALOGUES
from briskmcp.transport.reading.oddities import Oddities, Oddity

_MAX_LISTED = 500


class Faults:
    """Those of one client. Each is listed once on the page, and marks its row of the timeline."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._found: dict[tuple[str, Oddity], None] = {}
        self._is_due = False

    def watch(self, oddities: Oddities, timeline: Timeline) -> None:
        log = oddities.watcher

        def note(method: str, oddity: Oddity) -> None:
            log(method, oddity)
            timeline.mark_fault(method, str(oddity))
            self._add(method, oddity)

        oddities.watcher = note

    def add_stray(self, fault: str) -> None:
        """Output that is no message never reaches the client's readers."""
        self._add("output", Oddity((), fault, is_loss=True))

    @contextmanager
    def listing(self) -> Iterator[None]:
        """The faults of the earlier lists stay on the page until the new ones are known."""
        self._found = {(method, oddity): None for method, oddity in self._found if method not in CATALOGUES}
        yield
        self._show_soon()

    def _add(self, method: str, oddity: Oddity) -> None:
        if len(self._found) < _MAX_LISTED and (method, oddity) not in self._found:
            self._found[method, oddity] = None
            self._show_soon()

    def _show_soon(self) -> None:
        """Once for all that one message has."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._show)

    def _show(self) -> None:
        self._is_due = False
        found = [{"method": method, "text": str(oddity), "isLoss": oddity.is_loss} for method, oddity in self._found]
        self._feed.stand("faults", "faults", found=found)
