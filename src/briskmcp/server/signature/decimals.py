"""A JSON number arrives as a float, which has fewer digits than a `Decimal` parameter promises to keep."""

import dataclasses
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import msgspec
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

# A number of up to this many digits comes back from a float as it was written.
_EXACT_DIGITS = 15


def takes_decimals(adapter: TypeAdapter[Any]) -> bool:
    found = []

    class Finder(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

        def decimal_schema(self, schema: Any) -> JsonSchemaValue:
            found.append(schema)
            return {}

    adapter.json_schema(schema_generator=Finder)
    return bool(found)


def rounded_place(values: dict[str, Any], messages: Iterable[bytes]) -> str | None:
    """Where `values` has a Decimal that was made from a number in `messages` that is too long for a float."""
    rounded: set[Decimal] = set()

    def note(text: str) -> None:
        if len(text.lower().partition("e")[0].replace(".", "").strip("-0")) > _EXACT_DIGITS:
            rounded.add(Decimal(repr(float(text))))

    for message in filter(None, messages):
        msgspec.json.Decoder(float_hook=note).decode(message)
    return (
        next((".".join(place) for place, number in _decimals(values) if number in rounded), None) if rounded else None
    )


def _decimals(value: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Decimal]]:
    members: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, Decimal):
        yield place, value
    elif isinstance(value, dict):
        members = value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        members = enumerate(value)
    elif isinstance(value, BaseModel):
        members = value
    elif dataclasses.is_dataclass(value):
        members = ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    for key, member in members:
        yield from _decimals(member, (*place, str(key)[:80]))
