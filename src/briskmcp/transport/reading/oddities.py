"""What was wrong with a server's messages, and what was done about it."""

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from briskmcp.protocol.errors import InvalidResultError

logger = logging.getLogger("briskmcp.client")

_MAX_NOTED = 1000  # repairs in one message; losses are all noted
_MAX_LOSSES = 10_000
_MAX_KEPT = 100  # losses for each method
_MAX_METHODS = 100
_MAX_LOGGED = 50_000


class Oddity(NamedTuple):
    """It quotes names but no values, since those may be one caller's, and it is shown to the operator."""

    path: tuple[str, ...]  # such as (".tools", "['search']", ".description")
    what: str
    is_loss: bool = False

    @property
    def kind(self) -> object:
        """The same for a repair that is made to each of many items. Every loss is one of a kind."""
        member = next((step for step in reversed(self.path) if step.startswith(".")), "")
        return self if self.is_loss else (member, self.what)

    def __str__(self) -> str:
        return f"{''.join(self.path).removeprefix('.')} {self.what}".lstrip()


class Notes(list[Oddity]):
    """The oddities of one message. A path is put together on the way back up, so a fit message pays for none."""

    _losses = 0

    def repaired(self, what: str, *path: str) -> None:
        if len(self) < _MAX_NOTED:
            self.append(Oddity(path, what))

    def lost(self, what: str, *path: str) -> None:
        self._losses += 1
        if self._losses > _MAX_LOSSES:
            raise InvalidResultError(f"more than {_MAX_LOSSES} parts of the message cannot be read")
        self.append(Oddity(path, what, is_loss=True))

    def place(self, since: int, step: str) -> int:
        """Put `step` before the paths of those that were noted after the first `since`. Gives how many there are."""
        self[since:] = [oddity._replace(path=(step, *oddity.path)) for oddity in self[since:]]
        return len(self)


class Oddities:
    """One server's oddities. Each loss is logged once, and so is each kind of repair.

    Attributes:
        watcher: Gets each of them with its method, in place of the log.
    """

    def __init__(self, name: str, watcher: Callable[[str, Oddity], None] | None = None) -> None:
        self.watcher = watcher or self._log
        self._name = name
        self._losses: dict[str, dict[str, None]] = {}
        self._logged: set[int] = set()

    @property
    def left_out(self) -> tuple[str, ...]:
        """Of a list, what its latest listing lacks; of other messages, the latest losses."""
        return tuple(words for losses in self._losses.values() for words in losses)

    def add(self, method: str, found: Iterable[Oddity]) -> None:
        for oddity in found:
            self.watcher(method, oddity)
            if oddity.is_loss and (method in self._losses or len(self._losses) < _MAX_METHODS):
                losses = self._losses.setdefault(method, {})
                losses[f"{method}: {oddity}"] = None
                if len(losses) > _MAX_KEPT:
                    del losses[next(iter(losses))]

    def _log(self, method: str, oddity: Oddity) -> None:
        if (kind := hash((method, oddity.kind))) not in self._logged:
            if len(self._logged) >= _MAX_LOGGED:
                self._logged.clear()
            self._logged.add(kind)
            logger.log(logging.WARNING if oddity.is_loss else logging.INFO, "%s: %s: %s", self._name, method, oddity)

    def forget(self, method: str) -> None:
        """A list is being read anew."""
        self._losses.pop(method, None)
