"""The signature and type hints of any callable, through partials, decorators and strings."""

import builtins
import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

from briskmcp.server.signature.type_hints import UnresolvedError


def layers_of(function: Any) -> list[Any]:
    """`function` and all that it wraps, down to what was declared."""
    layers = [function]
    while True:
        inner = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
        if inner is None or any(inner is layer for layer in layers):
            return layers
        layers.append(function := inner)


def routine_of(function: Any) -> Any:
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__


def typed_signature(function: Callable[..., Any], name: str) -> inspect.Signature:
    """With every hint evaluated, and Any where there is none. Raises UnresolvedError."""
    declared = routine_of(layers_of(function)[-1])
    try:
        signature = inspect.signature(_with_bare_partials(function))
        _refuse_unbound(signature, declared, name)
        written = {key: p.annotation for key, p in signature.parameters.items() if p.annotation is not p.empty}
        if signature.return_annotation is not signature.empty and not inspect.isclass(declared):
            written["return"] = signature.return_annotation
        namespace = getattr(declared, "__globals__", None) or vars(inspect.getmodule(declared) or builtins)
        hints = written
        if not all(type(hint) is type for hint in written.values()):  # a plain class needs no evaluating
            holder, names = types.SimpleNamespace(__annotations__=written), _local_names(function, declared, namespace)
            hints = typing.get_type_hints(holder, namespace, names, include_extras=True)
    except NameError as error:
        raise UnresolvedError(f"The type hints of {name}", error) from None
    parameters = [p.replace(annotation=hints.get(key, Any)) for key, p in signature.parameters.items()]
    return signature.replace(parameters=parameters, return_annotation=hints.get("return", Any))


def _with_bare_partials(function: Any) -> Any:
    """After `update_wrapper`, a partial would show the signature of what it wraps, with nothing bound."""

    def has_own_signature(layer: Any) -> bool:
        return isinstance(layer, functools.partial | types.MethodType) or hasattr(layer, "__signature__")

    inner = inspect.unwrap(function, stop=has_own_signature)
    if not isinstance(inner, functools.partial) or hasattr(inner, "__signature__"):
        return function
    return functools.partial(_with_bare_partials(inner.func), *inner.args, **inner.keywords)


def _refuse_unbound(signature: inspect.Signature, declared: Any, name: str) -> None:
    owner = getattr(declared, "__qualname__", "").rpartition(".")[0].rpartition(".")[2]
    first = next(iter(signature.parameters), None)
    if first in ("self", "cls") and owner not in ("", "<locals>"):
        holder = f"{owner}()" if first == "self" else owner
        raise TypeError(
            f"{name} is a method with nothing to fill in `{first}`. Take the decorator off, and add the bound method "
            f"once the class is there, as in mcp.add_tool({holder}.{name})"
        )


def _local_names(function: Any, declared: Any, namespace: dict[str, Any]) -> dict[str, Any]:
    """What a hint that is a string could see besides its module: the function and class around it."""
    names: dict[str, Any] = {}
    around = getattr(declared, "__qualname__", "").rpartition(".<locals>.")[0]
    frame = inspect.currentframe() if around else None
    while frame is not None and not (frame.f_code.co_qualname == around and frame.f_globals is namespace):
        frame = frame.f_back
    if frame is not None:
        names.update(frame.f_locals)
    for layer in layers_of(function):
        holder = layer.__self__ if inspect.ismethod(layer) else layer
        for kind in reversed((holder if isinstance(holder, type) else type(holder)).__mro__):
            names |= {key: member for key, member in vars(kind).items() if isinstance(member, type)}
    return names | {found.__name__: found for found in getattr(declared, "__type_params__", ())}
