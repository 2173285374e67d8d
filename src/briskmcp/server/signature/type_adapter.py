"""pydantic, set up for the type hints that users write. Importing this module is what loads pydantic."""

import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import typing_extensions
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo


def adapter_for(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(portable(hint))


def portable(hint: Any, seen: dict[Any, Any] | None = None) -> Any:
    """`hint` with each `typing.TypedDict`, which pydantic refuses before Python 3.12, rebuilt as one that it takes."""
    if sys.version_info >= (3, 12):
        return hint
    seen = {} if seen is None else seen
    if typing.is_typeddict(hint):
        if hint not in seen:
            twin: Any = seen.setdefault(hint, typed_dict(hint.__name__, {}))
            fields = typing.get_type_hints(hint, include_extras=True)
            twin.__annotations__.update({name: portable(field, seen) for name, field in fields.items()})
            for name in ("__doc__", "__module__", "__required_keys__", "__optional_keys__", "__pydantic_config__"):
                if hasattr(hint, name):
                    setattr(twin, name, getattr(hint, name))
        return seen[hint]
    return rebuilt(hint, lambda argument: portable(argument, seen))


def rebuilt(hint: Any, change: Callable[[Any], Any]) -> Any:
    """`hint` with each of its members changed."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    changed = tuple(map(change, arguments))
    if all(new is old for new, old in zip(changed, arguments, strict=True)):
        return hint
    origin = typing.Union if origin is types.UnionType else origin
    return origin[changed if len(changed) > 1 else changed[0]]


def is_plain(hint: Any) -> bool:
    """Whether a type is made of JSON's own scalars and lists alone."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return is_plain(members[0]) and all(isinstance(note, FieldInfo) for note in members[1:])
    if origin in (list, typing.Union, types.UnionType):
        return bool(members) and all(map(is_plain, members))
    return hint in (str, int, float, bool, types.NoneType)


def typed_dict(name: str, fields: dict[str, Any]) -> Any:
    return typing_extensions.TypedDict(name, fields)  # type: ignore[operator]
