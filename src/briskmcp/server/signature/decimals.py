"""A JSON number arrives as a float, which has fewer digits than a `Decimal` parameter promises to keep."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec

from briskmcp.server.signature.core_schemas import nodes_in
from briskmcp.server.signature.faults import InvalidArgumentsError, find_place, place_text

# A number of up to this many digits comes back from a float as it was written.
_EXACT_DIGITS = 15


def takes_decimals(core_schema: Any) -> bool:
    """Whether a type has a Decimal, or a validator that says it is given one."""
    return any(
        node.get("type") == "decimal"
        or ("json_schema_input_schema" in node and takes_decimals(node["json_schema_input_schema"]))
        for node in nodes_in(core_schema)
    )


def refuse_rounded(values: dict[str, Any], messages: Iterable[bytes]) -> None:
    """Raise InvalidArgumentsError for a Decimal that was made from a number in `messages` too long for a float."""
    rounded: set[Decimal] = set()

    def note(number: str) -> None:
        digits = number.lower().partition("e")[0].replace(".", "").strip("-0")
        if len(digits) > _EXACT_DIGITS:
            rounded.add(Decimal(repr(float(number))))

    for message in filter(None, messages):
        msgspec.json.Decoder(float_hook=note).decode(message)
    if rounded and (place := find_place(values, lambda part: isinstance(part, Decimal) and part in rounded)):
        raise InvalidArgumentsError(f"{place_text(place)}: A JSON number keeps only 15 digits, so send it as a string")
