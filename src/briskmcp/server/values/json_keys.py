"""A dict's keys as the text that JSON needs."""

import enum
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from briskmcp.server.signature.faults import UnwritableError

COLLISION = "has two keys that are the same as text, so one value would be lost: give it distinct string keys"


def key_text(key: Any) -> str:
    """A number, date or the like as pydantic writes it; the members of a tuple are joined by commas."""
    if type(key) in (str, int):
        return str(key)
    if isinstance(key, enum.Enum):
        return key_text(key.value)
    try:
        (text,) = to_jsonable_python({_hashable(key): None}, bytes_mode="base64")
    except (PydanticSerializationError, TypeError):
        raise UnwritableError(f"has a {type(key).__name__} for a key, which JSON cannot carry: use a string") from None
    return str(text)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if type(key) is list else key
