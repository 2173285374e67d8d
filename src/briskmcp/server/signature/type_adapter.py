"""pydantic, set up for the type hints that users write. Importing this module is what loads pydantic."""

import sys
import types
import typing
from typing import Any, cast

import typing_extensions
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from briskmcp.server.signature.type_hints import with_members

NOT_FULLY_DEFINED = "class-not-fully-defined"  # the code of pydantic's error for a field that names an unknown type


def adapter_for(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(acceptable_hint(hint))


def acceptable_hint(hint: Any, seen: dict[Any, Any] | None = None) -> Any:
    """`hint` with each `typing.TypedDict`, which pydantic refuses before Python 3.12, rebuilt as one that it takes."""
    if sys.version_info >= (3, 12):
        return hint
    seen = {} if seen is None else seen
    if typing.is_typeddict(origin := typing.get_origin(hint)):
        return acceptable_hint(origin, seen)[tuple(acceptable_hint(member, seen) for member in typing.get_args(hint))]
    if typing.is_typeddict(hint):
        if hint not in seen:
            variables, generic = getattr(hint, "__parameters__", ()), cast(Any, typing.Generic)
            bases = (typing_extensions.TypedDict, *([generic[variables]] if variables else []))
            twin: Any = seen.setdefault(hint, types.new_class(hint.__name__, bases))
            fields = typing.get_type_hints(hint, include_extras=True)
            twin.__annotations__.update({name: acceptable_hint(field, seen) for name, field in fields.items()})
            for name in ("__doc__", "__module__", "__required_keys__", "__optional_keys__", "__pydantic_config__"):
                if hasattr(hint, name):
                    setattr(twin, name, getattr(hint, name))
        return seen[hint]
    return with_members(hint, lambda argument: acceptable_hint(argument, seen))


def is_plain(hint: Any) -> bool:
    """Whether a type is made of JSON's own scalars and lists alone."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return is_plain(members[0]) and all(isinstance(note, FieldInfo | str) for note in members[1:])
    if origin in (list, typing.Union, types.UnionType):
        return bool(members) and all(map(is_plain, members))
    return hint in (str, int, float, bool, types.NoneType)


def typed_dict(name: str, fields: dict[str, Any]) -> Any:
    return typing_extensions.TypedDict(name, fields)  # type: ignore[operator]
