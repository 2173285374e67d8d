"""One difference between two definitions, and the words for it. A server's text is always escaped to ASCII."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

# From the gravest. A note is about words or hints, which no call depends on.
Verdict = Literal["breaks", "unknown", "safe", "note"]
VERDICTS: tuple[Verdict, ...] = ("breaks", "unknown", "safe", "note")

_MAX_QUOTED = 60


class Change(NamedTuple):
    verdict: Verdict
    place: str  # such as "input.tags[]"; empty for the item itself
    what: str

    @property
    def may_break(self) -> bool:
        return self.verdict in ("breaks", "unknown")

    def __str__(self) -> str:
        return f"{self.verdict:<8} {self.place}{': ' if self.place else ''}{self.what}"


def gravest_first(changes: Iterable[Change]) -> list[Change]:
    """Each once, with its gravest verdict."""
    kept: dict[tuple[str, str], Change] = {}
    for change in sorted(changes, key=lambda change: (VERDICTS.index(change.verdict), change[1:])):
        kept.setdefault(change[1:], change)
    return list(kept.values())


def canonical(value: Any) -> str:
    """The same text for values that JSON holds equal: 1.0 is 1, and true is not."""
    return json.dumps(_with_integers(value), sort_keys=True)


def _with_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_integers(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def quoted(value: Any) -> str:
    text = canonical(value)
    return text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "..."


def named(name: str) -> str:
    """A name or URI as it is if that is plain, and otherwise as a JSON string."""
    return name if re.fullmatch(r"[!#-~]+", name) else json.dumps(name)


def went(name: str, old: Any, new: Any) -> str:
    """The words for a member that differs. None stands for absent."""
    if old is None or new is None:
        return f"{named(name)} {quoted(new)} was added" if old is None else f"{named(name)} {quoted(old)} was removed"
    if quoted(old) == quoted(new):
        return f"{named(name)} changed"
    return f"{named(name)} changed from {quoted(old)} to {quoted(new)}"


def remarks(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The words for each member that differs by more than its white space."""

    def plain(value: Any) -> Any:
        return " ".join(value.split()) or None if isinstance(value, str) else value

    pairs = ((name, plain(old.get(name)), plain(new.get(name))) for name in old.keys() | new.keys())
    return [went(name, before, after) for name, before, after in pairs if canonical(before) != canonical(after)]
