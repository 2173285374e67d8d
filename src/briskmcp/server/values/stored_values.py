"""What waits in a store or a seal, such as a step's result or a handle's state: to JSON and back with nothing lost."""

import copy
import dataclasses
import functools
import types
import typing
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter

from briskmcp.protocol.codec import decode, encode
from briskmcp.server.signature.bounded_validation import BoundedValidator
from briskmcp.server.signature.type_adapter import acceptable_hint
from briskmcp.server.values.arrays import converter_for, native, native_list, without_arrays
from briskmcp.server.values.errors import UnwritableError
from briskmcp.server.values.keys import COLLISION, validate_keeping_keys


@functools.lru_cache(maxsize=256)
def _adapter(hint: Any) -> TypeAdapter[Any]:
    # In a list, since pydantic takes no config for a bare model.
    listed: Any = types.GenericAlias(list, acceptable_hint(hint))
    return TypeAdapter(listed, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


@functools.lru_cache(maxsize=256)
def _validator(hint: Any) -> BoundedValidator:
    return BoundedValidator(_adapter(hint), {"val_json_bytes": "base64"})


def dump_value(value: Any, hint: Any = Any) -> Any:
    """`value` as plain JSON data, numpy's and the like included. Raises ValueError if that would alter it."""
    if hint is Any and isinstance(value, dict):
        return _with_text_keys({native(key): dump_value(item) for key, item in value.items()}, len(value))
    if hint is Any and isinstance(value, list | tuple):
        return [dump_value(item) for item in value]
    if hint is Any and converter_for(type(value)) is not None:
        return dump_value(native(value))
    if (typing.get_origin(hint) or hint) is list:
        value = native_list(value)
    return dump_exactly(without_arrays(value, _in_instances_too), hint)


def dump_exactly(value: Any, hint: Any = Any) -> Any:
    """Only what can be read back as `hint`, or else as its own class. Raises ValueError."""
    if hint is Any and (value is None or type(value) in (str, int, bool)):
        return value
    kind: Any = type(value) if hint is Any else hint
    try:
        validate = functools.partial(_validator(kind).quick.validate_python, [value], by_name=True)
        (valid,) = validate_keeping_keys(validate, [value], "value")
        data = _adapter(kind).dump_json([valid], round_trip=True, by_alias=False)[1:-1]
        if [load_value(data, kind)] == [valid]:
            return decode(data)
    except UnwritableError as error:
        del error.place[1:2]  # the list that the value was put in
        raise
    except PydanticUserError as error:
        raise ValueError(f"A {getattr(kind, '__name__', kind)} cannot be kept as JSON: use plain data") from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"A {type(value).__name__} cannot be kept as JSON") from error
    raise ValueError(
        f"This {type(value).__name__} would not come back from JSON as it is: a secret, an excluded field or NaN?"
    )


def _with_text_keys(value: dict[Any, Any], count: int) -> dict[str, Any]:
    """`count` is how many keys there were at first. They are written as on the wire, which is how they are stored."""
    if len(value) == count and all(type(key) is str for key in value):
        return value
    try:
        keys = decode(encode(dict.fromkeys(value)))
    except TypeError as error:
        raise ValueError("A dict with such keys cannot be kept as JSON: use strings") from error
    if len(keys) < count:
        raise ValueError(f"The dict {COLLISION}")
    return dict(zip(keys, value.values(), strict=True))


def _in_instances_too(value: Any) -> Any:
    """As `native`, and in a copy of a model or dataclass for its fields."""
    if isinstance(value, BaseModel):
        value = copy.copy(value)  # model_copy(update=...) would count every field as set
        for fields in (vars(value), value.model_extra or {}):
            fields.update(without_arrays(fields, _in_instances_too))
        return value
    if dataclasses.is_dataclass(type(value)):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, without_arrays(getattr(value, field.name), _in_instances_too))
        return value
    return native(value)


def load_value(data: bytes, hint: Any, *, to_change: bool = False) -> Any:
    """A type may show a part of what is kept, but not `to_change` it: writing that back would lose the rest."""
    listed = b"[%b]" % data
    if hint in (Any, dict, list):
        return _adapter(hint).validate_json(listed)[0]
    value = decode(listed)
    validator = _validator(hint).for_json(listed, value)
    validate = functools.partial(validator.validate_json, listed, by_name=True, by_alias=False)
    try:
        return validate_keeping_keys(validate, value, "value")[0]
    except UnwritableError as error:
        if not to_change:
            return validate()[0]
        del error.place[1:2]
        raise
