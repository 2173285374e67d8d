"""Knowing another library's classes without importing that library."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def per_class(find: Callable[[Any], T]) -> Callable[[Any], T]:
    """Remember what is found out about a class. A program may make classes without end."""
    return functools.lru_cache(maxsize=1024)(find)


@per_class
def lineage(kind: type) -> frozenset[str]:
    """The class and its bases, each as `package.Name`. Libraries move classes between their own modules."""
    return frozenset(f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__)
