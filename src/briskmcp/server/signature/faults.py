"""Faults in a value, in words that name their place in it."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from briskmcp.protocol.errors import INTERNAL_ERROR, MCPError, clip
from briskmcp.server.signature.lineage import lineage

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

logger = logging.getLogger("briskmcp.server")


_MAX_FAULTS = 10


class InvalidArgumentsError(ValueError):
    """Its text is written for the caller."""


class InvalidOutputError(ValueError):
    """A function returned what cannot be sent. Its text names the place and holds no value."""


class UnwritableError(InvalidOutputError):
    """A value has no JSON form. Each container that it passes on its way out puts its key in front of `place`."""

    def __init__(self, reason: str, *place: object) -> None:
        super().__init__(reason)
        self.reason = reason
        self.place = list(place)

    def __str__(self) -> str:
        return ".".join(str(key)[:80] for key in self.place) + f" {self.reason}"


def invalid_result(source: str, error: InvalidOutputError) -> MCPError:
    """The error to send, which is logged too: the fault is the author's."""
    text = f"{source} returned an invalid result: {error}"
    logger.error("%s", text, exc_info=error.__cause__)
    return MCPError(INTERNAL_ERROR, text)


def place_of(fault: "ErrorDetails", value: Any) -> list[str | int]:
    """The keys that lead to a fault in `value`; pydantic's own path also names the members of unions."""
    place: list[str | int] = []
    for position, key in enumerate(fault["loc"], 1):
        is_index = isinstance(value, list | tuple) and isinstance(key, int) and key < len(value)
        if is_index or (isinstance(value, dict) and key in value):
            value = value[key]
        elif position < len(fault["loc"]) or fault["type"] != "missing":
            continue
        place.append(key)
    return place


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if "pydantic.BaseModel" in lineage(type(value)):
        return {**vars(value), **(value.model_extra or {})}.items()
    if dataclasses.is_dataclass(type(value)):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return ()


def place_within(whole: Any, part: Any, seen: set[int] | None = None) -> list[Any] | None:
    """The keys and fields that lead to the very object `part`."""
    seen = set() if seen is None else seen
    if part is whole:
        return []
    if id(whole) not in seen:
        seen.add(id(whole))
        for key, member in _members(whole):
            if (place := place_within(member, part, seen)) is not None:
                return [key, *place]
    return None


def start_of(value: Any, depth: int = 3) -> Any:
    """The part of a large value that is worth showing."""
    if type(value) not in (list, dict):
        return value[:61] if type(value) is str else value
    if not depth:
        return ...
    if type(value) is list:
        return [start_of(item, depth - 1) for item in value[:21]]
    return {key: start_of(item, depth - 1) for key, item in itertools.islice(value.items(), 21)}


def describe(faults: list["ErrorDetails"], value: Any, root: str = "", *, show_input: bool = True) -> str:
    lines = []
    for fault in faults[:_MAX_FAULTS]:
        place = ".".join(str(key)[:80] for key in ([root] if root else []) + place_of(fault, value))
        got = clip(fault["input"], 60) if show_input else type(fault["input"]).__name__
        plain = fault["type"] in ("missing", "extra_forbidden", "unexpected_keyword_argument")
        said = fault["msg"] if plain else f"{fault['msg']} (got {got})"
        lines.append(f"{place}: {said}" if place else said)
    more = [f"and {len(faults) - _MAX_FAULTS} more"] if len(faults) > _MAX_FAULTS else []
    return "; ".join(lines + more)
