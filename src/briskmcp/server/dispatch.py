"""Answering a request from the catalogs of a server."""

import contextvars
from collections.abc import Awaitable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from briskmcp import types
from briskmcp.protocol import meta, methods
from briskmcp.protocol.errors import MCPError, invalid_params, method_not_found
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.runtime.background import Background
from briskmcp.server.asking.questions import Questions
from briskmcp.server.items.catalog import Catalog, Item
from briskmcp.server.items.completions import Completer, read_params
from briskmcp.server.items.resources import Resource, TemplateIndex, not_found

if TYPE_CHECKING:
    from briskmcp.server.items.prompts import Prompt
    from briskmcp.server.items.tools import Tool
    from briskmcp.server.mcpserver import MCPServer


class Dispatcher:
    """Its methods hand back awaitables without awaiting them, so none stays on the stack of a running call."""

    def __init__(self, server: "MCPServer") -> None:
        self._server = server
        self._handlers: dict[str, Handler] = {
            "server/discover": self._discover,
            "tools/call": self._run_item,
            "prompts/get": self._run_item,
            "resources/read": self._run_item,
            "completion/complete": self._complete,
            methods.LISTEN: self._listen,
        }
        self.tools: Catalog[Tool] = self._catalog("tools/list")
        self.prompts: Catalog[Prompt] = self._catalog("prompts/list")
        self.resources: Catalog[Resource] = self._catalog("resources/list")
        self.templates: Catalog[Resource] = self._catalog("resources/templates/list")
        self.completer: Completer | None = None
        self._template_index: TemplateIndex | None = None
        self._unannounced: set[str] = set()
        self._announcing = Background()

    def _catalog(self, method: str) -> Catalog[Any]:
        server = self._server
        catalog: Catalog[Any] = Catalog(
            method, server.cache_hints[method], server.page_size, server.stamp, self._list_changed
        )
        self._handlers[method] = catalog.page
        return catalog

    @cached_property
    def questions(self) -> Questions:
        return Questions(self._server)

    def dispatch(self, request: Request, exchange: Exchange) -> Awaitable[Result]:
        handler = self._handlers.get(request.method)
        if handler is None:
            raise method_not_found(request.method)
        return handler(request, exchange)

    async def _discover(self, request: Request, exchange: Exchange) -> Result:
        server = self._server
        capabilities: JSON = {
            "tools": {"listChanged": True},
            "prompts": {"listChanged": True},
            "resources": {"listChanged": True, "subscribe": True},
            "logging": {},
        }
        if self.completer is not None:
            capabilities["completions"] = {}
        if server.extensions:
            capabilities["extensions"] = {name: dict(found.settings) for name, found in server.extensions.items()}
        result = {"supportedVersions": [meta.PROTOCOL_VERSION], "capabilities": capabilities}
        instructions = {"instructions": server.instructions} if server.instructions else {}
        return {**result, **instructions, **server.cache_hints["server/discover"].members()}

    def _run_item(self, request: Request, exchange: Exchange) -> Awaitable[Result]:
        return self.questions.serve(self.item_for(request, exchange), request, exchange)

    def item_for(self, request: Request, exchange: Exchange) -> Item:
        """The tool, prompt or resource that a request names, if its caller may use it."""
        if request.method == "tools/call":
            return self.tools.find(request.params.get("name"), exchange, "tool")
        if request.method == "prompts/get":
            return self.prompts.find(request.params.get("name"), exchange, "prompt")
        return self._readable(request.params.get("uri"), exchange)

    def _listen(self, request: Request, exchange: Exchange) -> Awaitable[Result]:
        return self._server.subscriptions.listen(request, exchange)

    def resource_at(self, uri: str) -> Resource | None:
        if uri in self.resources.items:
            return self.resources.items[uri]
        index = self._template_index = self._template_index or TemplateIndex(self.templates)
        return index.find(uri)

    def _readable(self, uri: Any, exchange: Exchange) -> Resource:
        if type(uri) is not str:
            raise invalid_params("resources/read needs a `uri` string")
        resource = self.resource_at(uri)
        if resource is None or not resource.visible_to(exchange):
            raise not_found(uri)
        resource.authorize(exchange)
        return resource

    def may_read(self, uri: str, exchange: Exchange) -> bool:
        resource = self.resource_at(uri)
        return resource is None or resource.permits(exchange)

    async def _complete(self, request: Request, exchange: Exchange) -> Result:
        if self.completer is None:
            raise method_not_found(request.method)
        params = read_params(request)
        if isinstance(params.ref, types.PromptReference):
            self.prompts.find(params.ref.name, exchange, "prompt")
        elif params.ref.uri in self.templates.items:
            self.templates.find(params.ref.uri, exchange, "resource template")
        else:
            self._readable(params.ref.uri, exchange)
        return await self.completer.complete(params)

    def _list_changed(self, method: str) -> None:
        self._template_index = None
        if self._server.lifespan.running:
            self._server.lifespan.loop.call_soon_threadsafe(self._announce_soon, method, context=contextvars.Context())

    def _announce_soon(self, method: str) -> None:
        async def announce() -> None:
            self._unannounced.discard(method)
            with suppress(MCPError):  # the store has logged it, and this process's listeners have been told
                await self._server.subscriptions.publish(method, {})

        if method not in self._unannounced:
            self._unannounced.add(method)
            self._announcing.spawn(announce())
