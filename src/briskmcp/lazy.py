"""Names and attributes that are made when first used, so that a program pays only for the parts that it needs."""

import importlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def lazy_names(namespace: dict[str, Any], modules: dict[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`; `modules` maps a module below `briskmcp` to the names that it gives."""
    homes = {name: module for module, names in modules.items() for name in names.split()}
    namespace["__all__"] = sorted(homes)
    namespace["__dir__"] = lambda: sorted({*namespace, *homes})

    def resolve(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        value = namespace[name] = getattr(importlib.import_module(f"briskmcp.{homes[name]}"), name)
        return value

    return resolve


class computed_once(Generic[T]):
    """As `functools.cached_property`, which makes every attribute of its object slower by asking for `__dict__`."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self._compute(instance)
        setattr(instance, self._compute.__name__, value)
        return value
