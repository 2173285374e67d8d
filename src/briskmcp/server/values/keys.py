"""No key of a dict may get lost: neither by turning into text, nor to a declared class that has no such field."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from briskmcp.server.signature.type_hints import per_class
from briskmcp.server.values.errors import UnwritableError

NOT_DECLARED = "is not a field of the declared type, and would be lost: declare it or leave it out"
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


def validate_keeping_keys(validate: Callable[..., Any], value: Any, name: str) -> Any:
    """What `validate` makes of `value`. Raises UnwritableError if a key is dropped by a class that is not set to."""
    valid = validate()
    if (place := _dropped(value, valid)) is None:
        return valid
    try:
        valid = validate(extra="forbid")  # another member of a union may take it all
        place = _dropped(value, valid)
    except ValidationError:
        pass
    if place is not None:
        raise UnwritableError(NOT_DECLARED, name, *place)
    return valid


def is_set_to_take_extra(kind: Any) -> bool:
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    return config.get("extra") in ("allow", "ignore")


def _dropped(value: Any, valid: Any) -> list[Any] | None:
    """The place of a key that `value` has and `valid`, which was made of it, has not."""
    if value is valid:
        return None
    members: Iterable[tuple[Any, Any, Any]] = ()
    if isinstance(value, list | tuple) and isinstance(valid, list | tuple) and len(value) == len(valid):
        members = zip(range(len(value)), value, valid, strict=True)
    elif isinstance(valid, BaseModel) and valid.__pydantic_root_model__:
        return _dropped(value, vars(valid)["root"])
    elif isinstance(value, Mapping) and isinstance(valid, Mapping):
        if len(valid) < len(value):
            return [next(key for key in value if key not in valid)]
        members = ((key, item, valid[key]) for key, item in value.items() if key in valid)
    elif isinstance(value, Mapping) and (fields := _fields_by_key(type(valid))) is not None:
        if not is_set_to_take_extra(type(valid)) and (unknown := [key for key in value if key not in fields]):
            return unknown[:1]
        members = ((key, item, getattr(valid, fields[key], item)) for key, item in value.items() if fields.get(key))
    for key, item, made in members:
        if (place := _dropped(item, made)) is not None:
            return [key, *place]
    return None


@per_class
def _fields_by_key(kind: Any) -> dict[str, str] | None:
    """The field that each key fills, or "" if a path goes on from it. None if a validator may use any key."""
    if not issubclass(kind, BaseModel) and not dataclasses.is_dataclass(kind):
        return None
    if not hasattr(kind, "__pydantic_fields__"):
        return {name: name for name in kind.__dataclass_fields__}
    if any(found.info.mode != "after" for found in kind.__pydantic_decorators__.model_validators.values()):
        return None
    # What model_dump() gives has the computed fields too. They are computed again.
    computed = kind.__pydantic_decorators__.computed_fields
    fields = {key: "" for name, found in computed.items() for key in (name, found.info.alias or name)}
    for name, field in kind.__pydantic_fields__.items():
        alias = field.validation_alias
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias or name]:
            fields |= {str(choice.path[0]): ""} if isinstance(choice, AliasPath) else {choice: name}
        fields[name] = name
    return fields
