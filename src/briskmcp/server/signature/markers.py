"""Marks that say of a parameter that the caller does not give it. One that went unseen would make it an argument."""

from typing import Any

from briskmcp.server.signature.resolve import Resolve
from briskmcp.server.signature.type_hints import class_names, fields_of, parts_of

_USE_DEPENDS = "use `briskmcp.Depends(function)`"
_USE_HEADERS = "read `ctx.headers`, from a `briskmcp.Context`"
_USE_CONTEXT = "annotate it with `briskmcp.Context`"
# By the name of the marker's class. Two names are private: a class's name is all that we can go by, with no import.
# FastAPI's Query, Path, Body and Form are not here: they describe what a caller does give.
_ADVICE = {
    "dependency_injector._Marker": _USE_DEPENDS,
    "dishka._FromComponent": _USE_DEPENDS,
    "docket.Dependency": _USE_DEPENDS,
    "fast_depends.CustomField": _USE_DEPENDS,
    "fast_depends.Dependant": _USE_DEPENDS,
    "fastapi.Cookie": _USE_HEADERS,
    "fastapi.Header": _USE_HEADERS,
    "fastmcp.Context": _USE_CONTEXT,
    "fastmcp.Dependency": _USE_DEPENDS,
    "langchain_core.InjectedToolArg": _USE_DEPENDS,
    "litestar.CookieParameter": _USE_HEADERS,
    "litestar.Dependency": _USE_DEPENDS,
    "litestar.DependencyKwarg": _USE_DEPENDS,
    "litestar.HeaderParameter": _USE_HEADERS,
    "mcp.Context": _USE_CONTEXT,
    "mcp.Resolve": "use `Annotated[T, briskmcp.Resolve(function)]`",
    "starlette.HTTPConnection": _USE_HEADERS,
    "taskiq_dependencies.Dependency": _USE_DEPENDS,
    "uncalled_for.Dependency": _USE_DEPENDS,
    "wireup.InjectableType": _USE_DEPENDS,
}
# In whatever package: nobody calls a class of data by a verb.
_VERBS = frozenset(["Depends", "Inject", "Provide"])


def resolver_in(hint: Any, default: Any) -> Resolve | None:
    """Of several, the default or else the outermost."""
    return next((part for part in parts_of(hint, default) if isinstance(part, Resolve)), None)


def refuse_markers(parameter: str, hint: Any, default: Any) -> None:
    """Raise TypeError if an argument, or a field within it, is marked as something that the server fills in."""
    waiting, seen = [(parameter, hint, default)], set()
    while waiting:
        place, *written = waiting.pop()
        for part in parts_of(*written):
            kind = part if isinstance(part, type) else type(part)
            if advice := _advice(part, kind):
                marker = f"{kind.__module__.partition('.')[0]}'s {kind.__name__.lstrip('_')}"
                raise TypeError(f"{place} has {marker}, which is not filled in, so a caller could set it: {advice}")
            if part is kind and kind not in seen:
                seen.add(kind)
                waiting += [(f"The field {kind.__name__}.{name}", h, d) for name, h, d in fields_of(kind)]


def _advice(part: Any, kind: type) -> str | None:
    if issubclass(kind, Resolve):
        return f"write `{kind.__name__}(function)`, on a named parameter of the function itself"
    names = class_names(kind)
    if "litestar.ParameterKwarg" in names and any(getattr(part, source, None) for source in ("header", "cookie")):
        return _USE_HEADERS
    if known := names & _ADVICE.keys():
        return _ADVICE[min(known)]
    return _USE_DEPENDS if any(name.partition(".")[2].lstrip("_") in _VERBS for name in names) else None
