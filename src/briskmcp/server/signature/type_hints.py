"""Looking into type hints and classes. Other libraries' classes are known by their names, and never imported."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
_ALIASES = frozenset(["typing.TypeAliasType", "typing_extensions.TypeAliasType"])


def per_class(find: Callable[[Any], T]) -> Callable[[Any], T]:
    """Remember what is found out about a class. A program may make classes without end."""
    return functools.lru_cache(maxsize=1024)(find)


@per_class
def class_names(kind: type) -> frozenset[str]:
    """The class and its bases, each as `package.Name`. Libraries move classes between their own modules."""
    return frozenset(f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__)


@per_class
def is_pydantic_class(kind: type) -> bool:
    """Whether it is a model or one of pydantic's dataclasses, which bring their own validator and serializer."""
    if "pydantic.BaseModel" in class_names(kind):
        return True
    if not dataclasses.is_dataclass(kind):
        return False
    from pydantic.dataclasses import is_pydantic_dataclass

    return is_pydantic_dataclass(kind)


def is_root_model(kind: type) -> bool:
    """By name, since importing RootModel builds a model."""
    return "pydantic.RootModel" in class_names(kind)


def meaning_of(hint: Any) -> Any:
    """What a `type` statement's alias or a NewType stands for; None for any other hint."""
    named = typing.get_origin(hint) or hint
    if class_names(type(named)) & _ALIASES:
        try:
            return named.__value__
        except NameError as error:  # what cannot be looked into may hold a marker
            raise TypeError(f"The type alias {named.__name__} cannot be resolved: {error}") from None
    return named.__supertype__ if isinstance(named, typing.NewType) else None


def parts_of(*hints: Any) -> Iterator[Any]:
    """Hints and defaults, with every member, note and alias in them."""
    waiting = list(hints)
    seen: dict[int, Any] = {}
    while waiting:
        part = waiting.pop()
        if part is None or id(part) in seen:  # an alias may be recursive
            continue
        seen[id(part)] = part
        yield part
        waiting += [*typing.get_args(part), typing.get_origin(part), meaning_of(part)]
        if "pydantic.FieldInfo" in class_names(type(part)):
            waiting += [part.default, part.annotation, *part.metadata]


def with_members(hint: Any, change: Callable[[Any], Any]) -> Any:
    """`hint` with each of its members changed."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    changed = tuple(map(change, arguments))
    if all(new is old for new, old in zip(changed, arguments, strict=True)):
        return hint
    origin = typing.Union if origin is types.UnionType else origin
    return origin[changed if len(changed) > 1 else changed[0]]
