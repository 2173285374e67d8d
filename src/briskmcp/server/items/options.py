"""The options of tools, prompts and resources: written once, for the decorators and the `add_` methods alike."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict

from briskmcp import types
from briskmcp.protocol.handler import JSON
from briskmcp.server.items.paths import ResourceSecurity
from briskmcp.server.signature.function import Function


class _ItemOptions(TypedDict, total=False):
    title: str | None
    description: str | None
    icons: list[types.Icon] | None
    meta: JSON | None
    replay: bool | None
    scopes: list[str] | None
    hidden: bool


class PromptOptions(_ItemOptions, total=False):
    pass


class ToolOptions(_ItemOptions, total=False):
    annotations: types.ToolAnnotations | JSON | None
    structured_output: bool | None
    input_schema: JSON | None
    output_schema: JSON | None
    timeout: float | None
    task: bool | str
    app: str | None
    visibility: Sequence[Literal["model", "app"]] | None


class ResourceOptions(_ItemOptions, total=False):
    name: str | None
    mime_type: str | None
    annotations: types.Annotations | None
    security: ResourceSecurity | None
    ttl: float | None
    cache_scope: types.CacheScope | None


# What the official SDK also takes by position, after the name.
_POSITIONAL: dict[type, list[str]] = {
    ToolOptions: ["title", "description", "annotations", "icons", "meta", "structured_output"],
    PromptOptions: ["title", "description", "icons", "meta"],
}


def checked(kind: type, positional: Sequence[Any], options: Any) -> JSON:
    """All options by name. Python does not check the keys of a TypedDict, and a misspelt `scopes` must not pass."""
    if unknown := sorted(options.keys() - kind.__annotations__.keys()):
        raise TypeError(f"Unknown option {unknown[0]!r}. The options are: {', '.join(kind.__annotations__)}")
    names = _POSITIONAL.get(kind, [])
    if len(positional) > len(names):
        raise TypeError(f"Only name, {', '.join(names)} can be given by position")
    return dict(**dict(zip(names, positional, strict=False)), **options)


def definition(function: Function, name: str | None, options: JSON) -> JSON:
    """The members that the definitions of tools, prompts and resources share."""
    description = options.get("description")
    return {
        "name": name or function.name,
        "title": options.get("title"),
        "description": function.doc if description is None else description,
        "icons": options.get("icons"),
        "_meta": options.get("meta"),
    }


def access(options: JSON) -> JSON:
    return {"scopes": options.get("scopes"), "hidden": options.get("hidden", False)}
