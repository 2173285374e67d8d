"""Serving apps: their pages as resources, and each client's view of the tools."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, cast

from briskmcp import types
from briskmcp.extensions.apps.metadata import (
    APP_MIME_TYPE,
    EXTENSION_ID,
    ORIGIN,
    ResourceCsp,
    ResourcePermissions,
    app_uri,
    object_at,
    require_ui_scheme,
    visible_to_model,
)
from briskmcp.extensions.base import Extension
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.options import check_options
from briskmcp.protocol.shared_result import derived
from briskmcp.worker.registry import ListedResourceOptions, Registry, ToolOptions
from briskmcp.worker.worker import get_registry

F = TypeVar("F", bound=Callable[..., Any])


class AppOptions(TypedDict, total=False):
    """The keywords of `MCPServer.add_app`."""

    name: str | None
    title: str | None
    description: str | None
    csp: ResourceCsp | None
    permissions: ResourcePermissions | None
    domain: str | None
    prefers_border: bool | None
    ttl: float | None
    cache_scope: types.CacheScope | None
    scopes: list[str] | None


def _shows_apps(extensions: JSON) -> bool:
    kinds = object_at(extensions, EXTENSION_ID).get("mimeTypes")
    return isinstance(kinds, list) and APP_MIME_TYPE in kinds


class _Declares(Protocol):
    @property
    def client_capabilities(self) -> types.ClientCapabilities: ...


def client_supports_apps(ctx: _Declares) -> bool:
    """Whether the caller behind a `Context` can show an app."""
    return _shows_apps(ctx.client_capabilities.extensions or {})


def tool_meta(meta: JSON | None, uri: str | None, visibility: Iterable[str] | None) -> JSON:
    """A tool's `_meta` with its link to an app and its visibility."""
    ui = dict(object_at(meta or {}, "ui"))
    if uri is not None:
        require_ui_scheme(uri)
        ui["resourceUri"] = uri
    if visibility is not None:
        ui["visibility"] = list(visibility)
        if not ui["visibility"] or not set(ui["visibility"]) <= {"model", "app"}:
            raise ValueError(f'visibility is a list of "model", "app" or both, unlike {clip(visibility)}')
    return {**(meta or {}), "ui": ui}


def _resource_meta(options: JSON) -> JSON | None:
    """Takes the options that are the app's own out of `options`."""
    ui = {}
    for name, kind in (("csp", ResourceCsp), ("permissions", ResourcePermissions)):
        if (value := options.pop(name, None)) is not None:
            if not isinstance(value, kind | dict):
                raise ValueError(f"{name} takes a {kind.__name__}, from {__package__}, unlike {clip(value)}")
            ui[name] = (kind(**value) if isinstance(value, dict) else value).to_json()
    for name, origins in ui.get("csp", {}).items():
        if isinstance(origins, str) or not all(map(ORIGIN.fullmatch, origins)):
            raise ValueError(f"{name} is a list of origins such as https://*.example.com, unlike {clip(origins)}")
    if not all(isinstance(value, dict) for value in ui.get("permissions", {}).values()):
        raise ValueError("Ask for a permission with an empty dict, as in ResourcePermissions(camera={})")
    ui |= {"domain": options.pop("domain", None), "prefersBorder": options.pop("prefers_border", None)}
    ui = {name: value for name, value in ui.items() if value is not None}
    return {"ui": ui} if ui else None


def _page_reader(html: str | os.PathLike[str]) -> Callable[[], Any]:
    if isinstance(html, str):
        if "<" not in html:
            raise ValueError(f"{clip(html)} is not HTML. For a file, pass a pathlib.Path")

        async def constant() -> str:
            return html

        return constant
    path = Path(html).absolute()
    try:
        path.read_text("utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8: save it with that encoding") from None
    return lambda: path.read_text("utf-8-sig")


class Apps(Extension):
    """The server's side. `mcp.add_app` and a tool's `app=` add it by themselves."""

    identifier = EXTENSION_ID

    def __init__(self) -> None:
        self._registry: Registry | None = None
        self._waiting: list[Callable[[Registry], None]] = []

    def attach(self, owner: object) -> None:
        """Add the pages and tools that it has been given so far."""
        self._registry = get_registry("Apps")
        for register in self._waiting:
            register(self._registry)

    def _when_attached(self, register: Callable[[Registry], None]) -> None:
        if self._registry is None:
            self._waiting.append(register)
        else:
            register(self._registry)

    def add_html_resource(self, uri: str, html: str | os.PathLike[str], **options: Unpack[AppOptions]) -> None:
        """Serve a page as an app. A file is read at each request, so an edit shows at once."""
        require_ui_scheme(uri)
        check_options(options, AppOptions)
        rest: JSON = {**options, "name": options.get("name") or uri}
        meta, read = _resource_meta(rest), _page_reader(html)
        resource = cast(ListedResourceOptions, {**rest, "mime_type": APP_MIME_TYPE, "meta": meta})
        self._when_attached(lambda registry: registry.add_resource(read, uri, resource))

    def tool(self, *, resource_uri: str, name: str | None = None, **options: Unpack[ToolOptions]) -> Callable[[F], F]:
        """The official SDK's spelling of `@mcp.tool(app=...)`."""
        require_ui_scheme(resource_uri)

        def register(fn: F) -> F:
            self._when_attached(lambda registry: registry.add_tool(fn, name, {**options, "app": resource_uri}))
            return fn

        return register

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Check that each tool's app is there. Only now, so that the two can be registered in either order."""
        registry = get_registry("Apps")
        for tool in registry.all_tools():
            if (uri := app_uri(tool.definition)) is not None and registry.mime_type_at(uri) != APP_MIME_TYPE:
                raise ValueError(
                    f"Tool {tool.key} names the app {uri}, but no resource of type {APP_MIME_TYPE} "
                    "has that URI: register it with add_app()"
                )
        yield

    def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Awaitable[Result]:
        """Leave the tools that only an app may call out of the list for clients that show no apps."""
        if request.method == "tools/list":
            return self._list_tools(request, exchange, call_next)
        return call_next(request, exchange)

    async def _list_tools(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        shows_apps = _shows_apps(object_at(request.capabilities, "extensions"))
        return derived(await call_next(request, exchange), (EXTENSION_ID, shows_apps), partial(_for_client, shows_apps))


def _for_client(shows_apps: bool, page: Result) -> Result:
    """A host that knows nothing of apps would offer every listed tool to its model."""
    if all(visible_to_model(tool.definition) for tool in get_registry("Apps").all_tools()):
        return page
    tools = page["tools"] if shows_apps else list(filter(visible_to_model, page["tools"]))
    return {**page, "tools": tools, "cacheScope": "private"}
