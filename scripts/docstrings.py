"""Lists each public name that has no docstring, and each public function that takes untyped keywords.

Public is what the manual's import paths export, with every member of those classes that has no leading underscore.
"""

import ast
import functools
import importlib
import inspect
import pkgutil
import sys
import textwrap
from collections.abc import Iterator
from typing import Any, get_overloads

PATHS = ["briskmcp", "briskmcp.types", "briskmcp.extensions.apps", "briskmcp.extensions.skills"]
# Not exported, but handed out by what is.
HANDED_OUT = [
    "briskmcp.server.context:ReadResourceContents",
    "briskmcp.server.context:RequestContext",
    "briskmcp.server.session:Session",
    "briskmcp.service.http.app:HttpApp",
    "briskmcp.store:Channel",
    "briskmcp.store:Store",
    "briskmcp.worker.seal:Seal",
]


def is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("briskmcp.")


def faults_of_class(kind: type) -> Iterator[str]:
    # From the source, since a dataclass or a named tuple makes up a docstring.
    if ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]) is None:
        yield f"{kind.__module__}.{kind.__qualname__} has no docstring"
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, functools.cached_property):
            member = member.func
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function) and is_ours(function) and (name[0] != "_" or name == "__init__"):
            yield from faults_of_function(function, needs_docstring=name != "__init__")


def faults_of_function(function: Any, needs_docstring: bool = True) -> Iterator[str]:
    name = f"{function.__module__}.{function.__qualname__}"
    if needs_docstring and not function.__doc__:
        yield f"{name} has no docstring"
    for variant in get_overloads(function) or [function]:
        for parameter in inspect.signature(variant).parameters.values():
            # `options` are ours to declare; `kwargs` go on to a user's function, and `fields` to a model.
            is_open = parameter.kind is parameter.VAR_KEYWORD and parameter.annotation is Any
            if is_open and parameter.name not in ("kwargs", "fields"):
                yield f"{name} takes **{parameter.name}: Any"


def public_values() -> Iterator[Any]:
    for module in map(importlib.import_module, PATHS):
        for name in getattr(module, "__all__", None) or [name for name in vars(module) if name[0] != "_"]:
            yield getattr(module, name)
    yield from map(pkgutil.resolve_name, HANDED_OUT)


def faults() -> Iterator[str]:
    for value in filter(is_ours, public_values()):
        if inspect.isclass(value):
            yield from faults_of_class(value)
        elif inspect.isfunction(value):
            yield from faults_of_function(value)


if __name__ == "__main__":
    sys.exit("\n".join(sorted(set(faults()))) or 0)
