"""The server that users build with: decorated functions behind a Handler."""

import base64
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from briskmcp import types
from briskmcp.extensions.base import Extension
from briskmcp.protocol import methods
from briskmcp.protocol.errors import MCPError, ResourceError, ResourceNotFoundError
from briskmcp.protocol.handler import JSON, Exchange, Middleware, Request, Result, for_current_caller
from briskmcp.protocol.headers import HeaderParameter
from briskmcp.protocol.limits import DEFAULT_LIMITS, Limits
from briskmcp.protocol.uri_template import UriTemplate
from briskmcp.runtime.threads import ThreadPool
from briskmcp.server.context import Context, ReadResourceContents
from briskmcp.server.dispatch import Dispatcher
from briskmcp.server.items.catalog import CacheHint, Catalog
from briskmcp.server.items.completions import Completer
from briskmcp.server.items.options import PromptOptions, ResourceOptions, ToolOptions, access, checked, definition
from briskmcp.server.items.paths import ResourceSecurity
from briskmcp.server.items.resources import Resource
from briskmcp.server.signature.function import Function
from briskmcp.service.lifespan import in_every_worker
from briskmcp.service.service import Service, caller_source

if TYPE_CHECKING:
    from briskmcp.extensions.apps import AppOptions
    from briskmcp.service.seal import RequestStateSecurity

F = TypeVar("F", bound=Callable[..., Any])


class MCPServer(Service):
    def __init__(
        self,
        name: str | None = None,
        title: str | None = None,
        description: str | None = None,
        instructions: str | None = None,
        website_url: str | None = None,
        icons: list[types.Icon] | None = None,
        version: str = "",
        *,
        lifespan: Callable[["MCPServer"], AbstractAsyncContextManager[Any]] | None = None,
        middleware: Sequence[Middleware] | None = None,
        extensions: Sequence[Extension] | None = None,
        store: str | None = None,
        limits: Limits = DEFAULT_LIMITS,
        page_size: int | None = None,
        cache_hints: Mapping[str, CacheHint] | None = None,
        token_verifier: Any = None,
        auth: Any = None,
        resource_security: ResourceSecurity | None = None,
        request_state_security: "RequestStateSecurity | None" = None,
        log_level: str | None = "INFO",
    ) -> None:
        info = types.Implementation(
            name=name or "briskmcp",
            version=version,
            title=title,
            description=description,
            website_url=website_url,
            icons=icons,
        )
        if page_size is not None and page_size < 1:
            raise ValueError("page_size must be 1 or more, or None for one page")
        self.page_size = page_size
        self.cache_hints = _with_defaults(cache_hints or {})
        dispatcher = self._dispatcher = Dispatcher(self)
        super().__init__(
            dispatcher.dispatch,
            info.to_json(),
            lifespan=lifespan,
            middleware=middleware,
            store=store,
            source=caller_source(),
            limits=limits,
            token_verifier=token_verifier,
            auth=auth,
            request_state_security=request_state_security,
            log_level=log_level,
        )
        self.title, self.description, self.instructions = title, description, instructions
        self.website_url, self.icons, self.version = website_url, icons, version
        self.threads = ThreadPool(limits.threads)
        self.tools, self.prompts = dispatcher.tools, dispatcher.prompts
        self.resources, self.templates = dispatcher.resources, dispatcher.templates
        self.resource_at = dispatcher.resource_at
        self.subscriptions.may_read = dispatcher.may_read
        self._resource_security = resource_security or ResourceSecurity()
        for extension in extensions or ():
            self.add_extension(extension)

    def __class_getitem__(cls, lifespan_type: Any) -> type["MCPServer"]:
        """`MCPServer[AppState]` is accepted, as in the official SDK."""
        return cls

    # Registering

    @overload
    def tool(self, name: F, /) -> F: ...
    @overload
    def tool(self, name: str | None = None, *args: Any, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, name: Any = None, *args: Any, **options: Any) -> Any:
        """Decorate a function as a tool, with or without options."""
        return _decorator(self.add_tool, name, args, options)

    def add_tool(
        self, fn: Callable[..., Any], name: str | None = None, *args: Any, **options: Unpack[ToolOptions]
    ) -> None:
        from briskmcp.server.items.tools import Tool

        self._check_change("add_tool")
        given, function = checked(ToolOptions, args, options), Function(fn, self.threads, self.limits)
        if given.get("app") is not None or given.get("visibility") is not None:
            from briskmcp.extensions.apps import Apps, tool_meta

            given["meta"] = tool_meta(given.get("meta"), given.get("app"), given.get("visibility"))
            self.extension(Apps)
        hints = given.get("annotations")
        members = {
            "annotations": types.ToolAnnotations(**hints) if isinstance(hints, dict) else hints,
            "inputSchema": given.get("input_schema"),
            "outputSchema": given.get("output_schema"),
        }
        tool = Tool(
            function,
            definition(function, name, given) | members,
            structured_output=given.get("structured_output"),
            timeout=given.get("timeout"),
            replay=given.get("replay"),
            **access(given),
        )
        if given.get("task"):
            from briskmcp.extensions.tasks import Tasks

            self.extension(Tasks).enable(tool, given["task"])
        self.tools.add(tool)

    def remove_tool(self, name: str) -> None:
        self._check_change("remove_tool")
        self.tools.remove(name)

    @overload
    def prompt(self, name: F, /) -> F: ...
    @overload
    def prompt(self, name: str | None = None, *args: Any, **options: Unpack[PromptOptions]) -> Callable[[F], F]: ...
    def prompt(self, name: Any = None, *args: Any, **options: Any) -> Any:
        """Decorate a function as a prompt, with or without options."""
        return _decorator(self.add_prompt, name, args, options)

    def add_prompt(
        self, fn: Callable[..., Any], name: str | None = None, *args: Any, **options: Unpack[PromptOptions]
    ) -> None:
        from briskmcp.server.items.prompts import Prompt

        self._check_change("add_prompt")
        given, function = checked(PromptOptions, args, options), Function(fn, self.threads, self.limits)
        replay = given.get("replay") is not False
        self.prompts.add(Prompt(function, definition(function, name, given), replay, **access(given)))

    def remove_prompt(self, name: str) -> None:
        self._check_change("remove_prompt")
        self.prompts.remove(name)

    def resource(self, uri: str, **options: Unpack[ResourceOptions]) -> Callable[[F], F]:
        """Decorate a function as a resource. `uri` may be an RFC 6570 template."""
        if not isinstance(uri, str):
            raise TypeError('A resource needs its URI: @mcp.resource("scheme://path")')
        decorator: Callable[[F], F] = _decorator(self.add_resource, uri, (), options)
        return decorator

    def add_resource(self, fn: Callable[..., Any], uri: str, **options: Unpack[ResourceOptions]) -> None:
        self._check_change("add_resource")
        given, function = checked(ResourceOptions, (), options), Function(fn, self.threads, self.limits)
        template, default, ttl = UriTemplate(uri), self.cache_hints["resources/read"], given.get("ttl")
        ttl_ms = default.ttl_ms if ttl is None else round(ttl * 1000)
        mime_type = given.get("mime_type") or ("text/plain" if function.returns is str else None)
        members = {"mimeType": mime_type, "annotations": given.get("annotations")}
        resource = Resource(
            function,
            template,
            definition(function, given.get("name"), given) | members,
            hint=CacheHint(ttl_ms, given.get("cache_scope") or default.scope),
            security=given.get("security") or self._resource_security,
            replay=given.get("replay") is not False,
            **access(given),
        )
        (self.templates if template.variables else self.resources).add(resource)

    def remove_resource(self, uri: str) -> None:
        self._check_change("remove_resource")
        (self.templates if uri in self.templates.items else self.resources).remove(uri)

    def add_app(self, uri: str, html: str | os.PathLike[str], **options: Unpack["AppOptions"]) -> None:
        """Serve HTML text, or the file at a path, as the app that tools name with `app=uri`."""
        from briskmcp.extensions.apps import Apps

        self._check_change("add_app")
        self.extension(Apps).add_html_resource(uri, html, **options)

    def add_skills(self, folder: str | os.PathLike[str], *, prefix: str = "") -> None:
        """Serve the skills in a folder, as `skill://PREFIX/NAME/SKILL.md`."""
        from briskmcp.extensions.skills import Skills

        self._check_change("add_skills")
        self.extension(Skills).add_folder(folder, prefix=prefix)

    def add_extension(self, extension: Extension) -> None:
        self._check_change("add_extension")
        super().add_extension(extension)

    @overload
    def completion(self, fn: F, /) -> F: ...
    @overload
    def completion(self, /) -> Callable[[F], F]: ...
    def completion(self, fn: Any = None, /) -> Any:
        """Decorate the one function `(ref, argument, context)` that suggests values."""
        if fn is None:
            return self.completion
        self._check_change("completion")
        self._dispatcher.completer = Completer(fn, self.threads)
        return fn

    def in_every_worker(self) -> AbstractContextManager[None]:
        """Around code that each worker runs by itself, such as a thread that watches a folder.

        In it, items may be added and removed although other workers serve the same address.
        """
        return in_every_worker()

    def _check_change(self, method: str) -> None:
        if self.lifespan.would_differ():
            raise RuntimeError(
                f"{method}() would change only this process, and other workers answer on the same address. Call it "
                "at import, in the lifespan or in a task that the lifespan starts, which every worker runs; or serve "
                "with one worker. If every worker does run this code, put it in `with mcp.in_every_worker():`"
            )

    # Announcing changes

    async def notify_resource_updated(self, uri: object) -> None:
        await self.subscriptions.announce(methods.RESOURCE_UPDATED, str(uri))

    async def notify_tools_changed(self) -> None:
        await self.subscriptions.announce(methods.TOOLS_CHANGED)

    async def notify_prompts_changed(self) -> None:
        await self.subscriptions.announce(methods.PROMPTS_CHANGED)

    async def notify_resources_changed(self) -> None:
        await self.subscriptions.announce(methods.RESOURCES_CHANGED)

    # What a Service asks of its Handler

    def header_parameters(self, request: Request, exchange: Exchange) -> Sequence[HeaderParameter]:
        name = request.params.get("name")
        tool = self.tools.items.get(name) if type(name) is str else None
        return tool.header_parameters if tool is not None and tool.visible_to(exchange) else ()

    async def stop_work(self) -> None:
        await super().stop_work()
        await self._dispatcher.questions.close()

    # Using the server from your own code, with no middleware in between. Within a request, it acts for that caller

    async def list_tools(self) -> list[types.Tool]:
        return [types.Tool.model_validate(tool) for tool in _listed(self.tools)]

    async def list_prompts(self) -> list[types.Prompt]:
        return [types.Prompt.model_validate(prompt) for prompt in _listed(self.prompts)]

    async def list_resources(self) -> list[types.Resource]:
        return [types.Resource.model_validate(resource) for resource in _listed(self.resources)]

    async def list_resource_templates(self) -> list[types.ResourceTemplate]:
        return [types.ResourceTemplate.model_validate(template) for template in _listed(self.templates)]

    async def call_tool(self, name: str, arguments: JSON, context: Context | None = None) -> types.CallToolResult:
        result = await self._call_directly("tools/call", {"name": name, "arguments": arguments}, context)
        return types.CallToolResult.model_validate(result)

    async def get_prompt(
        self, name: str, arguments: JSON | None = None, context: Context | None = None
    ) -> types.GetPromptResult:
        result = await self._call_directly("prompts/get", {"name": name, "arguments": arguments}, context)
        return types.GetPromptResult.model_validate(result)

    async def read_resource(self, uri: object, context: Context | None = None) -> list[ReadResourceContents]:
        try:
            result = await self._call_directly("resources/read", {"uri": str(uri)}, context)
        except MCPError as error:
            if error.http_status != 200:
                raise
            raise (ResourceNotFoundError if error.code == types.INVALID_PARAMS else ResourceError)(
                error.message
            ) from None
        return [
            ReadResourceContents(
                c["text"] if "text" in c else base64.b64decode(c["blob"]), c.get("mimeType"), c.get("_meta")
            )
            for c in result["contents"]
        ]

    async def _call_directly(self, method: str, params: JSON, context: Context | None) -> Result:
        request = Request(method, params)
        if context is None:
            # It declares no capability, so a function that asks fails instead of waiting for ever.
            result = await self._dispatcher.dispatch(request, for_current_caller())
        else:
            # As a part of the outer call, whose rights, questions and progress it shares.
            item = self._dispatcher.item_for(request, context._run.exchange)
            result = await item.run(request, Context(self, context._run))
        if result.get("resultType") == "input_required":
            raise TypeError("A function that returns an InputRequiredResult can only be called by a client")
        return result

    @property
    def session_manager(self) -> SimpleNamespace:
        """The official SDK's spelling of `running()` is `session_manager.run()`."""
        return SimpleNamespace(run=self.running)


def _listed(catalog: Catalog[Any]) -> list[JSON]:
    return [item.describe() for item in catalog.visible_to(for_current_caller())]


def _decorator(add: Callable[..., None], first: Any, args: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    if callable(first):
        add(first, *args, **options)
        return first

    def register(function: F) -> F:
        add(function, first, *args, **options)
        return function

    return register


def _with_defaults(given: Mapping[str, CacheHint]) -> Mapping[str, CacheHint]:
    hints = {method: CacheHint() for method, facts in methods.METHODS.items() if facts.cacheable}
    if unknown := given.keys() - hints.keys():
        raise ValueError(f"cache_hints names {sorted(unknown)}; the cacheable methods are {list(hints)}")
    if not all(isinstance(hint, CacheHint) for hint in given.values()):
        raise TypeError("cache_hints maps a method to a CacheHint, such as CacheHint(ttl_ms=60_000)")
    return {**hints, **given}
