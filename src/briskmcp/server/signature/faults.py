"""Faults in a value, in words that name their place in it."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from briskmcp.protocol.errors import clip
from briskmcp.server.signature.type_hints import class_names

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

# pydantic's error types for a key that a model or a dataclass does not have.
UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")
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


def members_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """What a container, a model or a dataclass holds, each with its key, position or field name."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        return enumerate(value)
    if "pydantic.BaseModel" in class_names(type(value)):
        return {**vars(value), **(value.model_extra or {})}.items()
    if dataclasses.is_dataclass(type(value)):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return ()


def find_place(value: Any, is_wanted: Callable[[Any], bool], entered: set[int] | None = None) -> list[Any] | None:
    """The keys and fields that lead to the first part that is wanted. `value` may hold itself."""
    if is_wanted(value):
        return []
    entered = set() if entered is None else entered
    if id(value) in entered or not (members := members_of(value)):
        return None
    entered.add(id(value))
    for key, member in members:
        if (place := find_place(member, is_wanted, entered)) is not None:
            return [key, *place]
    return None


def place_text(place: Iterable[Any]) -> str:
    """Such as `rows.3.price`. A key may be the caller's, and of any length."""
    return ".".join(str(key)[:80] for key in place)


def describe(faults: list["ErrorDetails"], value: Any, root: str = "", *, show_input: bool = True) -> str:
    """The first few faults in `value`, each with its place under the name `root`."""
    lines = []
    for fault in faults[:_MAX_FAULTS]:
        place = place_text(([root] if root else []) + place_of(fault, value))
        got = clip(fault["input"], 60) if show_input else type(fault["input"]).__name__
        is_about_key = fault["type"] == "missing" or fault["type"] in UNKNOWN_FIELD
        said = fault["msg"] if is_about_key else f"{fault['msg']} (got {got})"
        lines.append(f"{place}: {said}" if place else said)
    more = [f"and {len(faults) - _MAX_FAULTS} more"] if len(faults) > _MAX_FAULTS else []
    return "; ".join(lines + more)
