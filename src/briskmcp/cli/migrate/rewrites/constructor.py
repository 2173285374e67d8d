"""Making a server: positional arguments, options that are gone or have moved, and which errors the model reads."""

import inspect
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from briskmcp.cli.migrate.arguments import Arguments
from briskmcp.cli.migrate.libraries import Library, library_of
from briskmcp.cli.migrate.meanings import Defined, Part
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.recipes import recipe_for
from briskmcp.cli.migrate.rewrites.hosts import OTHER_NAMES_ADVICE, security_for
from briskmcp.cli.migrate.rewrites.settings import HTTP_DEFAULTS
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import dictionary, expression, is_name, key_of, last_name, parameters_of
from briskmcp.server.mcpserver import MCPServer

_POSITIONS = {
    Library.SDK1: ("name", "instructions", "website_url", "icons", "auth_server_provider", "token_verifier"),
    Library.FASTMCP: ("name", "instructions"),
}
_RENAMED = {"list_page_size": "page_size"}
_LIMITS = ("max_request_body_size", "session_idle_timeout", "max_sessions")
# They change nothing that a client sees.
_DROPPED = """
    debug dependencies dereference_schemas include_fastmcp_meta mount_path on_duplicate on_duplicate_prompts
    on_duplicate_resources on_duplicate_tools retry_interval stateless_http strict_input_validation subscriptions
    warn_on_duplicate_prompts warn_on_duplicate_resources warn_on_duplicate_tools
""".split()
_DROPPED_IF_NONE = ("auth", "auth_server_provider", "event_store", "tools", "resources", "tasks")
# Its early versions took any keyword.
_KNOWN_TO_SDK1 = {*inspect.signature(MCPServer).parameters, *HTTP_DEFAULTS, *_LIMITS, *_DROPPED_IF_NONE}
_SERVER_OPTIONS = '''
def _server_options(options: dict, http_options: dict | None = None) -> dict:
    """The old library's keywords for a server, as briskmcp takes them."""
    moved = ("host", "port", "streamable_http_path", "sse_path", "message_path", "json_response", "transport_security")
    unused = ("debug", "dependencies", "mount_path", "retry_interval", "stateless_http")
    new = {key: value for key, value in options.items() if key not in moved + unused and "on_duplicate" not in key}
    http = {key: options[key] for key in moved if options.get(key) is not None} | (http_options or {})
    return new | ({"http_options": http} if http else {})
'''


class Construction(NamedTuple):
    """A call whose arguments reach the library's constructor, apart from those that a subclass takes for itself."""

    call: cst.Call
    library: Library
    taken: list[str]
    passes_positions: bool = True


def rewrite(project: Project, source: Source) -> None:
    for made in _constructions(project, source):
        arguments = source.arguments(made.call)
        if made.passes_positions:
            arguments.name_positions(_POSITIONS.get(made.library, ()), keep=1)
        given = [name for name in arguments.keywords if name not in made.taken]
        for name in given:
            if name in _DROPPED or (name in _DROPPED_IF_NONE and is_name(arguments.get(name), "None")):
                arguments.pop(name)
            elif made.library is Library.SDK1 and name not in _KNOWN_TO_SDK1:
                source.advise(made.call, f"{name}= is left out: no version of the SDK does anything with it")
                arguments.pop(name)
        arguments.rename({old: new for old, new in _RENAMED.items() if old in given})
        if limits := [name for name in _LIMITS if name in given]:
            values = {name.upper(): arguments.pop(name) or "" for name in limits}
            keywords = ", ".join(f"{name}={name.upper()}" for name in limits)
            arguments.set("limits", expression(f"use.briskmcp.Limits({keywords})", **values))
        _move_http_options(source, made, given)
        _sort_unpacked(project, source, made)
        _expose_errors(project, source, made)
        if made.library is Library.FASTMCP and "auth" in given and arguments.get("auth") is not None:
            _move_auth(project, source, made.call)


def _move_auth(project: Project, source: Source, call: cst.Call) -> None:
    """Of FastMCP's providers, only the one for fixed tokens has a twin."""
    paths = {path for each in project.sources for path in project.imports(each).values()}
    providers = {path.rpartition(".")[2] for path in paths if path.startswith("fastmcp.server.auth")}
    if providers == {"StaticTokenVerifier"}:
        source.arguments(call).rename({"auth": "token_verifier"})
    else:
        source.to_do(call, f"auth= holds a provider of FastMCP: {recipe_for('auth')}")


def _constructions(project: Project, source: Source) -> Iterator[Construction]:
    for call in source.all(cst.Call):
        is_inherited = isinstance(call.func, cst.Attribute) and call.func.attr.value == "__init__"
        server = project.part(source, getattr(call.func, "value", None) if is_inherited else call)
        if server is None or server.path != "server" or server.library is Library.BRISKMCP:
            continue
        if (is_inherited or server.made_by is call) and (made := _through_subclass(project, call, server)):
            yield made


def _through_subclass(project: Project, call: cst.Call, server: Part) -> Construction | None:
    taken: list[str] = []
    passes_positions = True
    for own in project.lineage(server.subclass) if server.subclass else ():
        if (initializer := _initializer(project, own)) is not None:
            if initializer.params.star_kwarg is None:
                return None
            taken += [parameter.name.value for parameter in parameters_of(initializer)]
            takes_only_the_name = len(initializer.params.params) <= 2
            passes_positions &= takes_only_the_name and isinstance(initializer.params.star_arg, cst.Param)
    return Construction(call, server.library, taken, passes_positions)


def _initializer(project: Project, own: Defined) -> cst.FunctionDef | None:
    bindings = project.scopes[own.source].bound[own.node].get("__init__", ())
    return next((node for node in bindings if isinstance(node, cst.FunctionDef)), None)


def _move_http_options(source: Source, made: Construction, given: list[str]) -> None:
    arguments = source.arguments(made.call)
    values = {name: arguments.pop(name) for name in given if name in HTTP_DEFAULTS}
    options = {name: value for name, value in values.items() if value is not None and not is_name(value, "None")}
    if "transport_security" not in options and (security := security_for(source, made.library, options.get("host"))):
        options["transport_security"] = security
    if options:
        arguments.set("http_options", dictionary(options))


def _sort_unpacked(project: Project, source: Source, made: Construction) -> None:
    """`FastMCP(**settings)`."""
    arguments = source.arguments(made.call)
    for mapping in arguments.starred("**"):
        if (keys := project.keys_of(source, mapping)) is None:
            if not _passes_on_its_keywords(source, made.call):
                _sort_when_run(source, arguments, mapping)
            continue
        names = [name for name in dict.fromkeys(map(key_of, keys)) if name not in made.taken]
        moved = [name for name in names if name in HTTP_DEFAULTS and "http_options" not in arguments.keywords]
        if gone := [*moved, *(name for name in names if name in _DROPPED)]:
            others = f"{{key: value for key, value in ALL.items() if key not in {_literal(gone)}}}"
            arguments.replace_value(mapping, expression(others, ALL=mapping))
        if moved:
            chosen = f"{{key: ALL[key] for key in {_literal(moved)} if key in ALL}}"
            arguments.set("http_options", expression(chosen, ALL=mapping))


def _sort_when_run(source: Source, arguments: Arguments, mapping: cst.BaseExpression) -> None:
    """Its keys cannot be seen. It takes in the call's own `http_options`, which could not be given twice."""
    source.define(_SERVER_OPTIONS)
    own = arguments.pop("http_options")
    template = "_server_options(ALL, OWN)" if own else "_server_options(ALL)"
    arguments.replace_value(mapping, expression(template, ALL=mapping, OWN=own or ""))
    source.advise(mapping, OTHER_NAMES_ADVICE)


def _literal(names: list[str]) -> str:
    return repr(names).replace("'", '"')


def _passes_on_its_keywords(source: Source, call: cst.Call) -> bool:
    """`super().__init__(**kwargs)`, whose keywords are rewritten where the subclass is called."""
    function = source.around(call, cst.FunctionDef)
    own = function.params.star_kwarg if function and last_name(call.func) == "__init__" else None
    return own is not None and any(is_name(value, own.name.value) for value in source.arguments(call).starred("**"))


def _expose_errors(project: Project, source: Source, made: Construction) -> None:
    """From 2.1 the SDK hides the text of unexpected errors, as briskmcp does. The others show it."""
    arguments = source.arguments(made.call)
    if _passes_on_its_keywords(source, made.call):
        return
    if made.library is not Library.FASTMCP and not project.is_pinned_below("mcp", "2.1"):
        if made.library is Library.SDK2:
            return
        if any(library_of(path) is Library.SDK2 for path in project.imports(source).values()):
            source.advise(made.call, "An exception's text stays hidden, as on the SDK 2.1: expose_errors=True shows it")
            return
    mask = None if "mask_error_details" in made.taken else arguments.pop("mask_error_details")
    if mask is None or is_name(mask, "False", "None"):
        arguments.set("expose_errors", cst.Name("True"))
    elif not is_name(mask, "True"):
        arguments.set("expose_errors", expression("not MASK", MASK=mask))
