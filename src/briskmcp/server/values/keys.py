"""No key of a dict may get lost: neither by turning into text, nor to a declared class that has no such field."""

import dataclasses
import enum
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from briskmcp.server.signature.core_schemas import Node, alias_paths, layers_of
from briskmcp.server.signature.type_hints import is_pydantic_class, is_root_model, per_class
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
    """Whether its author has said that unknown keys are kept or dropped. pydantic's default says nothing."""
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    return config.get("extra") in ("allow", "ignore")


def _dropped(value: Any, valid: Any) -> list[Any] | None:
    """The place of a key that `value` has and `valid`, which was made of it, has not."""
    if value is valid:
        return None
    members: Iterable[tuple[Any, Any, Any]] = ()
    if isinstance(value, list | tuple) and isinstance(valid, list | tuple) and len(value) == len(valid):
        members = zip(range(len(value)), value, valid, strict=True)
    elif is_root_model(type(valid)):
        return _dropped(value, valid.root)
    elif isinstance(value, Mapping) and isinstance(valid, Mapping):
        if len(valid) < len(value):
            return [next(key for key in value if key not in valid)]
        members = ((key, item, valid[key]) for key, item in value.items() if key in valid)
    elif isinstance(value, Mapping) and (fields := _fields_by_key(type(valid))) is not None:
        if not is_set_to_take_extra(type(valid)) and (unknown := [key for key in value if key not in fields]):
            return unknown[:1]
        members = ((key, item, getattr(valid, name, item)) for key, item in value.items() if (name := fields.get(key)))
    for key, item, made in members:
        if (place := _dropped(item, made)) is not None:
            return [key, *place]
    return None


@per_class
def _fields_by_key(kind: type) -> dict[str, str | None] | None:
    """Each key that a model or dataclass takes, with the field that then holds its value, if one does.

    None for any other class, and where a validator sees the dict first and may use any key.
    """
    if any(map(is_pydantic_class, kind.__mro__)):
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        adapter.rebuild()  # in case the class put it off
        for node in layers_of(adapter.core_schema):
            if node["type"] in ("function-before", "function-wrap"):
                return None
            if node["type"] in ("model-fields", "dataclass-args"):
                return _keys_of(node)
    elif dataclasses.is_dataclass(kind):
        init_variables = inspect.signature(kind).parameters
        return dict.fromkeys(init_variables) | {field.name: field.name for field in dataclasses.fields(kind)}
    return None


def _keys_of(record: Node) -> dict[str, str | None]:
    keys: dict[str, str | None] = {}
    for computed in record.get("computed_fields", ()):  # model_dump() gives these too. They are computed again
        keys[computed["property_name"]] = keys[computed.get("alias") or computed["property_name"]] = None
    fields = record["fields"]
    for name, field in fields.items() if isinstance(fields, dict) else ((field["name"], field) for field in fields):
        for first, *rest in alias_paths(field.get("validation_alias", name)):
            keys[str(first)] = None if rest else name
        keys[name] = name
    return keys
