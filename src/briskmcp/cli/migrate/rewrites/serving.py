"""`run` and its relatives, and the ASGI apps."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.recipes import recipe_for
from briskmcp.cli.migrate.rewrites.hosts import ANY_HOST, ANY_HOST_ADVICE, OTHER_NAMES_ADVICE, any_host, security_for
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import dictionary, expression, is_name, key_of, last_name, statements, text_of

# By method: the transport that it serves unless it is told another.
_RUNNERS = {
    "run": "stdio",
    "run_async": "stdio",
    "run_stdio_async": "stdio",
    "run_http_async": "http",
    "run_streamable_http_async": "http",
    "run_sse_async": "sse",
}
_APPS = {"http_app": "http", "streamable_http_app": "http", "sse_app": "sse"}
_POSITIONS = {
    (Library.FASTMCP, "run"): ("transport", "show_banner"),
    (Library.FASTMCP, "run_async"): ("transport", "show_banner"),
    (Library.FASTMCP, "http_app"): ("path", "middleware"),
    (Library.FASTMCP, "sse_app"): ("path", "message_path"),
    (Library.FASTMCP, "streamable_http_app"): ("path", "middleware"),
    (Library.SDK1, "run"): ("transport", "mount_path"),
    (Library.SDK1, "run_sse_async"): ("mount_path",),
    (Library.SDK1, "sse_app"): ("mount_path",),
}
_DROPPED = ("show_banner", "log_level", "mount_path", "stateless", "retry_interval", "json_cancel_on_disconnect")
_SECURITY = ("allowed_hosts", "allowed_origins")
_SERVING_OPTIONS = f'''
def _serving_options(options: dict, transport: str) -> dict:
    """FastMCP's keywords for serving, as briskmcp takes them."""
    path = "sse_path" if options.get("transport", transport) == "sse" else "streamable_http_path"
    names = {{"path": path, "middleware": "asgi_middleware"}}
    unused = ("show_banner", "log_level", "stateless")
    new = {{names.get(key, key): value for key, value in options.items() if value is not None and key not in unused}}
    if new.get("host", "localhost") not in ("127.0.0.1", "localhost", "::1"):
        new.setdefault("transport_security", {ANY_HOST})
    return new
'''


def rewrite(project: Project, source: Source) -> None:
    for node, library, path in project.old_members(source):
        name, call = node.attr.value, source.call_of(node)
        if path == "app.lifespan":
            source.replace(node, expression("APP.router.lifespan_context", APP=node.value))
        elif path == "server.run_sse_async" and call is None:
            source.replace(node, expression('use.functools.partial(SERVER.run_async, "sse")', SERVER=node.value))
        elif path == "server.run_http_async" and call is None:
            source.rename(node, "run_streamable_http_async")
        elif call is not None and path == f"server.{name}" and name in _RUNNERS | _APPS:
            _serve(project, source, call, node, library)


def _serve(project: Project, source: Source, call: cst.Call, method: cst.Attribute, library: Library) -> None:
    name, arguments = method.attr.value, source.arguments(call)
    takes_transport = name in ("run", "run_async")
    arguments.name_positions(_POSITIONS.get((library, name), ()), keep=int(takes_transport))
    given = arguments.get("transport", 0) if takes_transport else arguments.get("transport")
    transport = given or expression(f'"{(_RUNNERS | _APPS)[name]}"')
    for dropped in _DROPPED:
        arguments.pop(dropped)
    _keep_hosts(source, call, library)
    for mapping in arguments.starred("**"):
        _rename_keys(project, source, call, mapping, transport, library)
    _move_path(source, call, transport)
    if name in _RUNNERS:
        arguments.rename({"middleware": "asgi_middleware"})
    if name in _APPS:
        _make_app(project, source, call, method, transport)
    elif name in ("run_http_async", "run_sse_async"):
        source.rename(method, "run_async")
        if given is None:
            arguments.set(0, transport)
    elif name == "run" and library is Library.SDK2 and text_of(transport) in ("stdio", None):
        _leave_out_on_stdio(source, call, transport)


def _move_path(source: Source, call: cst.Call, transport: cst.BaseExpression) -> None:
    arguments = source.arguments(call)
    if (path := arguments.get("path")) is None:
        return
    if text_of(transport) is None:
        template = '{"sse_path" if TRANSPORT == "sse" else "streamable_http_path": PATH}'
        template += "" if text_of(path) else " if PATH else {}"
        arguments.pop("path")
        arguments.unpack(expression(f"({template})", TRANSPORT=transport, PATH=path))
        return
    name, default = ("sse_path", "/sse") if text_of(transport) == "sse" else ("streamable_http_path", "/mcp")
    if not isinstance(path, cst.BaseString):
        arguments.set("path", expression(f'PATH or "{default}"', PATH=path))
    arguments.rename({"path": name})


def _keep_hosts(source: Source, call: cst.Call, library: Library) -> None:
    arguments = source.arguments(call)
    if lists := {name: value for name in _SECURITY if (value := arguments.pop(name)) is not None}:
        keywords = ", ".join(f"{name}={name.upper()} or ()" for name in lists)
        parts = {name.upper(): value for name, value in lists.items()}
        arguments.set("transport_security", expression(f"use.briskmcp.TransportSecuritySettings({keywords})", **parts))
    protection = arguments.pop("host_origin_protection")
    is_protected = protection is not None and not is_name(protection, "False", "None")
    if is_protected or "transport_security" in arguments.keywords or arguments.starred("**"):
        return
    if library is Library.FASTMCP and last_name(call.func) in _APPS:
        arguments.set("transport_security", any_host(source, call))
    elif security := security_for(source, library, arguments.get("host")):
        arguments.set("transport_security", security)


def _rename_keys(
    project: Project,
    source: Source,
    call: cst.Call,
    mapping: cst.BaseExpression,
    transport: cst.BaseExpression,
    library: Library,
) -> None:
    """`run(**options)`."""
    keys = project.keys_of(source, mapping)
    for key in keys or ():
        if key_of(key) in ("uvicorn_config", "event_store", "max_request_body_size", *_SECURITY):
            source.to_do(key, f"There is no option {key_of(key)}: {recipe_for(key_of(key))}")
    names = set(map(key_of, keys or ()))
    if library is Library.FASTMCP and (keys is None or names & {"host", "path", "middleware", *_DROPPED}):
        source.define(_SERVING_OPTIONS)
        renamed = expression("_serving_options(ALL, TRANSPORT)", ALL=mapping, TRANSPORT=transport)
        source.arguments(call).replace_value(mapping, renamed)
        source.advise(mapping, ANY_HOST_ADVICE)
    elif "host" in names and "transport_security" not in names:
        source.advise(mapping, OTHER_NAMES_ADVICE)


def _leave_out_on_stdio(source: Source, call: cst.Call, transport: cst.BaseExpression) -> None:
    """The SDK 2.x ignores HTTP's options on stdio, where briskmcp refuses them."""
    arguments = source.arguments(call)
    values = {name: arguments.pop(name) for name in arguments.keywords if name != "transport"}
    options = dictionary({name: value for name, value in values.items() if value is not None})
    if values and text_of(transport) is None:
        arguments.unpack(expression('({} if TRANSPORT == "stdio" else ALL)', TRANSPORT=transport, ALL=options))


def _make_app(
    project: Project, source: Source, call: cst.Call, method: cst.Attribute, transport: cst.BaseExpression
) -> None:
    arguments, server = source.arguments(call), method.value
    arguments.pop("transport")
    if text_of(transport) is None:
        template = '(SERVER.sse_app if TRANSPORT == "sse" else SERVER.streamable_http_app)'
        source.replace(method, expression(template, SERVER=server, TRANSPORT=transport))
    elif method.attr.value == "http_app":
        source.rename(method, "sse_app" if text_of(transport) == "sse" else "streamable_http_app")
    # The old apps are Starlette's, and ours is plain ASGI.
    paths = (path for each in project.sources for _, _, path in project.old_members(each))
    if arguments.get("middleware") is None and not any(path.startswith("app.") for path in paths):
        return
    assignment = source.parents[call]
    if isinstance(assignment, cst.Assign) and isinstance(variable := assignment.targets[0].target, cst.Name):
        routes = cst.Name(f"{variable.value}_routes")
        source.replace(call, expression("APP.routes", APP=call))
        source.change(assignment.targets[0], target=routes)
        wrapped = _in_starlette(routes, server, arguments.pop("middleware"))
        source.after[source.statement_of(call)] += statements("APP = NEW", APP=variable, NEW=wrapped)
    else:
        source.replace(call, _in_starlette(expression("APP.routes", APP=call), server, arguments.pop("middleware")))


def _in_starlette(
    routes: cst.BaseExpression, server: cst.BaseExpression, middleware: cst.BaseExpression | None
) -> cst.BaseExpression:
    options = "routes=ROUTES, lifespan=lambda _: SERVER.running()" + ", middleware=LAYERS" * bool(middleware)
    server = cst.Name("self") if isinstance(server, cst.Call) and is_name(server.func, "super") else server
    template = f"use.starlette__applications.Starlette({options})"
    return expression(template, ROUTES=routes, SERVER=server, LAYERS=middleware or "")
