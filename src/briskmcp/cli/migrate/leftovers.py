"""What would still fail in the rewritten project. It is checked against briskmcp's own classes, on every run."""

import functools
import importlib
import inspect
from collections.abc import Callable, Collection
from typing import Any

import libcst as cst

from briskmcp import types
from briskmcp.cli.migrate.libraries import CLIENT_NAMES, Library, is_old, is_staying_client
from briskmcp.cli.migrate.meanings import Defined, Part
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.recipes import recipe_for
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import dotted, last_name, text_of
from briskmcp.server.base_context import SamplingOptions
from briskmcp.server.context import Context, RequestContext
from briskmcp.server.items.options import ComputedOptions, ResourceOptions
from briskmcp.server.mcpserver import MCPServer
from briskmcp.server.session import Session
from briskmcp.service.http.app import HttpApp
from briskmcp.service.options import HttpOptions, RunOptions
from briskmcp.worker.registry import AccessOptions, ItemOptions, ToolOptions

_CLASSES: dict[str, type] = {
    "server": MCPServer,
    "context": Context,
    "context.session": Session,
    "context.request_context": RequestContext,
    "context.request_context.meta": dict,
    "context.sample()": types.CreateMessageResult,
    "app": HttpApp,
}
# By method: what its `**options` may hold.
_OPTIONS = {
    name: options
    for options, names in {
        ToolOptions: "tool add_tool",
        ItemOptions: "prompt add_prompt",
        AccessOptions: "mount",
        ComputedOptions: "add_computed_tools",
        ResourceOptions: "resource add_resource",
        RunOptions: "run run_async run_streamable_http_async",
        HttpOptions: "streamable_http_app sse_app",
        SamplingOptions: "sample create_message",
    }.items()
    for name in names.split()
}
# The old libraries answer requests through these, so that a subclass could step in. briskmcp does not call them.
_NO_LONGER_CALLED = """
    list_tools call_tool list_prompts get_prompt list_resources list_resource_templates read_resource get_tools
    _list_tools _call_tool _list_tools_mcp _call_tool_mcp _mcp_list_tools _mcp_call_tool _setup_handlers http_app
""".split()
# Members that mean the same in the old libraries, so that a subclass may have meant to replace them.
_SHARED = {
    *_NO_LONGER_CALLED,
    *_OPTIONS,
    *"name title description instructions version icons website_url custom_route remove_tool run_stdio_async".split(),
}


def check(project: Project, source: Source) -> None:
    _old_imports(project, source)
    for node, owner, path in project.members(source):
        if owner.library is Library.BRISKMCP and owner.path in _CLASSES:
            _member(project, source, node, owner, path)
    for node in source.all(cst.Attribute):
        path = project.path(source, node)
        if path.startswith("briskmcp.") and _find(path) is None and _find(path.rpartition(".")[0]) is not None:
            source.to_do(node, f"There is no {path}: {recipe_for(node.attr.value)}")
    for call in source.all(cst.Call):
        made, path = project.part(source, call), project.path(source, call.func)
        if made and made.subclass and made.made_by is call and not project.definition(made.subclass, "__init__"):
            path = next((base for base in project.outside_bases(made.subclass) if base.startswith("briskmcp.")), "")
        if path.startswith("briskmcp.") and isinstance(kind := _find(path), type):
            _keywords(source, call, kind, ("type", "_meta", *getattr(kind, "__struct_encode_fields__", ())))
        elif last_name(call.func) in ("getattr", "hasattr") and len(call.args) > 1:
            _probed(project, source, call)
    for definition in source.all(cst.ClassDef):
        _subclass(project, Defined(source, definition))


def _old_imports(project: Project, source: Source) -> None:
    for line in source.all(cst.ImportFrom):
        if isinstance(line.names, cst.ImportStar) and not line.relative and is_old(dotted(line.module)):
            source.to_do(line, "Import the names that are used one by one, and run this again")
    for alias, path in project.imports(source).items():
        if is_staying_client(path) or (is_old(path) and last_name(alias.name) in CLIENT_NAMES):
            source.advise(alias, f"{path} stays as it is; briskmcp.Client could take its place")
        elif is_old(path):
            source.to_do(alias, f"{path} has no equivalent: {recipe_for(path)}")


def check_clients(project: Project, source: Source) -> None:
    """Also for a file that keeps its library."""
    for call, _ in project.made(source, "client"):
        server = project.part(source, source.arguments(call).get(0, "transport"))
        if server is not None and server.library is Library.BRISKMCP:
            source.to_do(call, f"This Client cannot call an MCPServer in process: {recipe_for('Client')}")


def _member(project: Project, source: Source, node: cst.Attribute, owner: Part, path: str) -> None:
    name, kind = node.attr.value, _CLASSES[owner.path]
    if source.is_assigned(node):
        if owner.path == "server" and isinstance(getattr(kind, name, None), property):
            source.to_do(node, f"MCPServer has a {name} of its own: rename yours")
        elif owner.path == "server" and name in _NO_LONGER_CALLED:
            source.to_do(node, f"Requests no longer pass through {name}: {recipe_for('middleware')}")
        elif owner.path == "context.session" and name not in _members_of(kind):
            source.to_do(node, f"ctx.session keeps nothing: {recipe_for('set_state')}")
    elif name not in _members_of(kind):
        if path not in _added_members(project) and not name.startswith("assert_"):
            source.to_do(node, f"{kind.__name__} has no {name}: {recipe_for(name)}")
    elif (call := source.call_of(node)) and inspect.isfunction(method := getattr(kind, name, None)):
        _keywords(source, call, method, _OPTIONS[name].__annotations__ if name in _OPTIONS else ())


def _probed(project: Project, source: Source, call: cst.Call) -> None:
    owner, name = project.part(source, call.args[0].value), text_of(call.args[1].value)
    if not (owner and name and owner.path in _CLASSES) or name in _members_of(_CLASSES[owner.path]):
        return
    is_own = owner.subclass is not None and project.definition(owner.subclass, name) is not None
    if owner.library is Library.BRISKMCP and not is_own and f"{owner.path}.{name}" not in _added_members(project):
        source.advise(call, f"{_CLASSES[owner.path].__name__} has no {name}, so this never finds it")


@functools.cache
def _members_of(kind: type) -> set[str]:
    initializers = [vars(base).get("__init__") for base in kind.__mro__]
    assigned = [name for each in initializers if inspect.isfunction(each) for name in each.__code__.co_names]
    return {*dir(kind), *assigned}


@functools.lru_cache(maxsize=1)
def _added_members(project: Project) -> set[str]:
    """Those that the project sets on the library's objects for its own use, or gives to a subclass of the server."""
    added = {path for each in project.sources for node, _, path in project.members(each) if each.is_assigned(node)}
    for source in project.sources:
        for node in source.all(cst.ClassDef):
            if "briskmcp.MCPServer" in project.outside_bases(Defined(source, node)):
                added |= {f"server.{name.lstrip('.')}" for name in project.scopes[source].bound[node]}
    return added


def _keywords(source: Source, call: cst.Call, function: Callable[..., Any], options: Collection[str]) -> None:
    fields = getattr(function, "__struct_fields__", None)
    try:
        parameters = {} if fields else inspect.signature(function).parameters
    except ValueError:
        return
    if not options and any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    for arg in call.args:
        if arg.keyword and arg.keyword.value not in (*parameters, *(fields or ()), *options, "name"):
            source.to_do(arg, f"{last_name(call.func)} takes no {arg.keyword.value}=: {recipe_for(arg.keyword.value)}")


def _subclass(project: Project, own: Defined) -> None:
    source, bases = own.source, [project.path(own.source, base.value) for base in getattr(own.node, "bases", ())]
    if any(base.startswith("briskmcp.types.") for base in bases):
        source.to_do(own.node, "Protocol objects take no fields of your own: put them in structured_content")
    if "briskmcp.MCPServer" in project.outside_bases(own):
        bound = project.scopes[source].bound[own.node]
        for name, (binding, *_) in [(name.lstrip("."), found) for name, found in bound.items() if found]:
            if name in _members_of(MCPServer) and name not in _SHARED and not name.startswith("__"):
                source.to_do(binding, f"MCPServer has a {name} of its own: rename yours")
        for line in own.node.body.body:
            if isinstance(line, cst.FunctionDef) and line.name.value in _NO_LONGER_CALLED:
                source.to_do(line, f"Requests no longer pass through {line.name.value}: {recipe_for('middleware')}")


@functools.cache
def _find(path: str) -> object:
    """Only briskmcp's own modules are imported."""
    owner, _, name = path.rpartition(".")
    if path in ("briskmcp", "briskmcp.types"):
        return importlib.import_module(path)
    return getattr(_find(owner), name, None) if owner else None
