"""Looking into type hints and classes. Other libraries' classes are known by their names, and never imported."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import typing_extensions

T = TypeVar("T")
_ALIASES = frozenset(["typing.TypeAliasType", "typing_extensions.TypeAliasType"])
_DOCS = frozenset(["annotated_doc.Doc", "typing_extensions.Doc"])


class UnresolvedError(TypeError):
    """A hint names what is not defined. It may be by the time that the server starts."""

    def __init__(self, subject: str, reason: object) -> None:
        advice = "A type has to exist when the server starts, so import it outside `if TYPE_CHECKING:`"
        super().__init__(f"{subject} cannot be resolved: {reason}. {advice}")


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
            raise UnresolvedError(f"The type alias {named.__name__}", error) from None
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


def fields_of(kind: Any) -> list[tuple[str, Any, Any]]:
    """The name, hint and default of each. A model's field stands in place of its default, and holds its hint."""
    if "pydantic.BaseModel" in class_names(kind):
        if kind.model_fields:
            kind.model_rebuild(raise_errors=False)  # a field may name a class that came later
        return [(name, None, field) for name, field in kind.model_fields.items()]
    if not (dataclasses.is_dataclass(kind) or typing_extensions.is_typeddict(kind) or issubclass(kind, tuple)):
        return []
    try:
        hints = typing.get_type_hints(kind, include_extras=True)
    except (NameError, TypeError):  # the class is refused later, unless pydantic can find more
        hints = _as_written(kind)
    defaults = getattr(kind, "_field_defaults", {})
    return [(name, hint, defaults.get(name, getattr(kind, name, None))) for name, hint in hints.items()]


def _as_written(kind: type) -> dict[str, Any]:
    try:
        return dict(getattr(kind, "__annotations__", {}))
    except NameError as error:  # from Python 3.14 they are evaluated only now
        raise UnresolvedError(f"The type hints of {kind.__name__}", error) from None


def description_in(hint: Any) -> str | None:
    """The text of `Annotated[T, "text"]` or of its `Doc("text")`, also behind an alias or beside None."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return description_among(members[1:]) or description_in(members[0])
    if origin in (typing.Union, types.UnionType):
        others = [member for member in members if member is not types.NoneType]
        return description_in(others[0]) if len(others) == 1 else None
    meaning = meaning_of(hint)
    return None if meaning is None else description_in(meaning)


def description_among(notes: Sequence[Any]) -> str | None:
    texts = (note.documentation if class_names(type(note)) & _DOCS else note for note in reversed(notes))
    return next((text for text in texts if type(text) is str), None)


def with_members(hint: Any, change: Callable[[Any], Any]) -> Any:
    """`hint` with each of its members changed."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    changed = tuple(map(change, arguments))
    if all(new is old for new, old in zip(changed, arguments, strict=True)):
        return hint
    origin = typing.Union if origin is types.UnionType else origin
    return origin[changed if len(changed) > 1 else changed[0]]
