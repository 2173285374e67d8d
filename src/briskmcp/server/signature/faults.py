"""Faults in a value, in words that name their place in it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from briskmcp.protocol.errors import clip
from briskmcp.server.signature.type_hints import class_names

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_MAX_FAULTS = 10


class InvalidArgumentsError(ValueError):
    """Its text is written for the caller."""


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
    if "pydantic.BaseModel" in class_names(type(value)):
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
