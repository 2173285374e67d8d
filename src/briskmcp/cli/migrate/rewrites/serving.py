"""`run` and its relatives, and the ASGI apps."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.hosts import any_host, security_for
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
        _rename_keys(project, source, mapping, transport, library)
    _move_path(source, call, transport)
    if name in _APPS:
        _make_app(project, source, call, method, transport)
    elif {"middleware", "uvicorn_config"} & {*arguments.keywords} and text_of(transport) not in (None, "stdio"):
        _run_on_uvicorn(source, call, method, transport)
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
        arguments.pop("host_origin_protection")
        keywords = ", ".join(f"{name}={name.upper()} or ()" for name in lists)
        parts = {name.upper(): value for name, value in lists.items()}
        arguments.set("transport_security", expression(f"use.briskmcp.TransportSecuritySettings({keywords})", **parts))
    if {"transport_security", "host_origin_protection"} & {*arguments.keywords} or arguments.starred("**"):
        return
    if library is Library.FASTMCP and last_name(call.func) in _APPS:
        arguments.set("transport_security", any_host(source, call))
    elif security := security_for(source, library, arguments.get("host")):
        arguments.set("transport_security", security)


def _rename_keys(
    project: Project, source: Source, mapping: cst.BaseExpression, transport: cst.BaseExpression, library: Library
) -> None:
    """`run(**options)`, where the keys of `options` can be seen."""
    keys = project.keys_of(source, mapping)
    names = [*dict.fromkeys(map(key_of, keys or ()))]
    if keys is None and library is Library.FASTMCP:
        source.advise(mapping, "Check these keywords: path is now streamable_http_path, and show_banner is gone")
    if "host" in names and "transport_security" not in names:
        source.advise(mapping, "Clients that use another name than the host's need transport_security= to allow it")
    dropped = repr([name for name in names if name in _DROPPED]).replace("'", '"')
    if "path" not in names and dropped == "[]":
        return
    new = '"sse_path"' if text_of(transport) == "sse" else '"streamable_http_path"'
    if text_of(transport) is None or "transport" in names:
        chosen = 'ALL.get("transport")' if "transport" in names else "TRANSPORT"
        new = f'"sse_path" if {chosen} == "sse" else "streamable_http_path"'
    key = f'{{"path": {new}}}.get(key, key)' if "path" in names else "key"
    kept = "value is not None" + ("" if dropped == "[]" else f" and key not in {dropped}")
    renamed = expression(f"{{{key}: value for key, value in ALL.items() if {kept}}}", ALL=mapping, TRANSPORT=transport)
    source.arguments(cst.ensure_type(source.around(mapping, cst.Call), cst.Call)).replace_value(mapping, renamed)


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


def _run_on_uvicorn(source: Source, call: cst.Call, method: cst.Attribute, transport: cst.BaseExpression) -> None:
    """For ASGI middleware and uvicorn's own options, which `run` does not take."""
    arguments = source.arguments(call)
    arguments.pop("transport", 0)
    host, port = arguments.get("host") or expression('"127.0.0.1"'), arguments.pop("port") or cst.Integer("8000")
    more, middleware = arguments.pop("uvicorn_config"), arguments.pop("middleware")
    maker = "sse_app" if text_of(transport) == "sse" else "streamable_http_app"
    arguments.calling(expression(f"SERVER.{maker}", SERVER=method.value))
    routes = expression("APP.routes", APP=call)
    options = "APP, host=HOST, port=PORT" + ", **MORE or {}" * bool(more)
    serve = "run" if method.attr.value == "run" else "serve"
    parts = {"APP": _in_starlette(routes, method.value, middleware), "HOST": host, "PORT": port, "MORE": more or call}
    source.replace(call, expression(f"use.uvicorn.Server(use.uvicorn.Config({options})).{serve}()", **parts))
