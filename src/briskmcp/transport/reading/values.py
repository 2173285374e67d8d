"""Reading JSON's own types as other languages write them.

A reader gives a value that fits, notes each change, and raises UnfitError where the meaning is in doubt. It may change
the value in place.
"""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON
from briskmcp.transport.reading.oddities import Notes

Reader = Callable[[Any, Notes], Any]

_KINDS = {dict: "an object", list: "an array", str: "text", bool: "a boolean", int: "a number", float: "a number"}
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_LONGEST_NUMBER = 30


class UnfitError(Exception):
    """`why` ends a sentence whose subject is the part at `path`."""

    def __init__(self, why: str, *path: str) -> None:
        self.why = why
        self.path = path

    def within(self, step: str) -> "UnfitError":
        return UnfitError(self.why, step, *self.path)

    def __str__(self) -> str:
        return f"its {''.join(self.path).removeprefix('.')} {self.why}" if self.path else f"it {self.why}"


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "null")


def _unfit(value: Any, wanted: str) -> UnfitError:
    return UnfitError(f"is {kind_of(value)}, not {wanted}")


def _taken_as(wanted: str, value: Any, notes: Notes) -> None:
    notes.repaired(f"is {kind_of(value)}, and was taken as {wanted}")


def read_anything(value: Any, notes: Notes) -> Any:
    return value


def read_text(value: Any, notes: Notes) -> str:
    if type(value) is str:
        return value
    if type(value) not in (int, float):
        raise _unfit(value, "text")
    _taken_as("text", value, notes)
    return str(value)


def read_boolean(value: Any, notes: Notes) -> bool:
    if type(value) is bool:
        return value
    if type(value) not in (str, int) or (truth := _TRUTHS.get(str(value).lower())) is None:
        raise _unfit(value, "a boolean")
    _taken_as("a boolean", value, notes)
    return truth


def read_number(value: Any, notes: Notes) -> int | float:
    if type(value) is int or type(value) is float:
        return value
    if type(value) is str and len(value) <= _LONGEST_NUMBER:
        with suppress(ValueError):
            number = int(value) if value.lstrip("-").isdecimal() else float(value)
            if math.isfinite(number):
                _taken_as("a number", value, notes)
                return number
    raise _unfit(value, "a number")


def read_integer(value: Any, notes: Notes) -> int:
    number = read_number(value, notes)
    if number != int(number):
        raise UnfitError("is not a whole number")
    return int(number)


def read_object(value: Any, notes: Notes) -> JSON:
    if type(value) is dict:
        return value
    if value != []:  # PHP has one empty thing for both
        raise _unfit(value, "an object")
    _taken_as("an empty object", value, notes)
    return {}


def one_of(words: Collection[str], other_words: dict[str, str] | None = None) -> Reader:
    """In any letter case. `other_words` has more that mean one of them."""
    meanings = {word.lower(): word for word in words} | (other_words or {})

    def read(value: Any, notes: Notes) -> str:
        if type(value) is not str or (word := meanings.get(value.lower())) is None:
            raise UnfitError(f"is not one of {', '.join(words)}")
        if word != value:
            notes.repaired(f"is {clip(value)}, and was taken as {word!r}")
        return word

    return read


def within(least: float, most: float, read_value: Reader) -> Reader:
    def read(value: Any, notes: Notes) -> Any:
        if not least <= (number := read_value(value, notes)) <= most:
            raise UnfitError(f"is not from {least:g} to {most:g}")
        return number

    return read


def array_of(read_item: Reader, *, may_lose_all: bool = True) -> Reader:
    """An item that does not fit is left out. Without `may_lose_all`, an empty array would be a wrong answer."""

    def read(value: Any, notes: Notes) -> list[Any]:
        if type(value) is not list:
            # Lua has one empty thing for both, and PHP writes a filtered array with its indexes.
            if type(value) is not dict or not all(map(str.isdecimal, value)):
                return [_only_item(value, read_item, notes)]
            _taken_as("an array", value, notes)
            value = list(value.values())
        kept, noted = [], len(notes)
        for index, item in enumerate(value):
            try:
                kept.append(read_item(item, notes))
            except UnfitError as error:
                if not (may_lose_all or kept or index + 1 < len(value)):
                    raise error.within(step_to(item, index)) from None
                del notes[noted:]
                notes.lost(f"was left out: {error}")
            if len(notes) != noted:
                noted = notes.place(noted, step_to(item, index))
        return kept

    return read


def _only_item(value: Any, read_item: Reader, notes: Notes) -> Any:
    try:
        item = read_item(value, notes)
    except UnfitError:
        raise _unfit(value, "an array") from None
    _taken_as("an array's only item", value, notes)
    return item


def step_to(item: Any, index: int) -> str:
    """A listed thing goes by its name."""
    name = item.get("name") if type(item) is dict else None
    return f"[{clip(name, 80)}]" if type(name) is str else f"[{index}]"


def object_of(read_member: Reader, *, may_leave_out: bool = True) -> Reader:
    """For an object whose keys are the server's choice."""

    def read(value: Any, notes: Notes) -> JSON:
        kept, members = {}, read_object(value, notes)
        noted = len(notes)
        for key, member in members.items():
            try:
                kept[key] = read_member(member, notes)
            except UnfitError as error:
                if not may_leave_out:
                    raise error.within(f"[{clip(key, 80)}]") from None
                del notes[noted:]
                notes.lost(f"was left out: {error}")
            if len(notes) != noted:
                noted = notes.place(noted, f"[{clip(key, 80)}]")
        return kept

    return read
