"""`SseServerTransport` in a Starlette app of the project's own. The server's `sse_app()` takes over its two routes."""

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from briskmcp.cli.migrate.libraries import is_old
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.hosts import any_host
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, last_name


class Wiring(NamedTuple):
    """The usual recipe, with nothing of the project's own in it."""

    transports: list[cst.Call]  # `sse = SseServerTransport("/messages/")`
    handler: cst.FunctionDef  # `async def handle_sse(request)`
    run: cst.Call  # `server.run(...)`, in the handler
    route: cst.Call  # `Route("/sse", endpoint=handle_sse)`
    mount: cst.Call  # `Mount("/messages/", app=sse.handle_post_message)`
    variable: cst.Name


def wirings(project: Project, source: Source) -> Iterator[Wiring]:
    for run, _, _ in project.old_calls(source, "lowlevel.run", "server._mcp_server.run"):
        block, handler = source.around(run, cst.With), source.around(run, cst.FunctionDef)
        connect = getattr(block.items[0].item, "func", None) if block else None
        if not (block and handler and isinstance(connect, cst.Attribute) and isinstance(connect.value, cst.Name)):
            continue
        variable, scope = connect.value, source.parents[handler]
        made = [
            side
            for value in project.values_of(source, variable)
            for side in ((value.body, value.orelse) if isinstance(value, cst.IfExp) else (value,))
        ]
        transports = [call for call in made if isinstance(call, cst.Call) and _is_transport(project, source, call)]
        routes = [source.around(use, cst.Call) for use in source.uses(handler.name.value, scope)]
        uses = [use for use in source.uses(variable.value, scope) if use is not variable]
        mounts = [source.around(use, cst.Call) for use in uses if not source.is_assigned(use)]
        if transports and transports == made and _only_serves(handler, block):
            match routes, mounts:
                case [cst.Call() as route], [cst.Call() as mount]:
                    if (last_name(route.func), last_name(mount.func)) == ("Route", "Mount"):
                        yield Wiring(transports, handler, run, route, mount, variable)


def _is_transport(project: Project, source: Source, call: cst.Call) -> bool:
    path = project.path(source, call.func)
    return is_old(path) and path.endswith(".SseServerTransport")


def _only_serves(handler: cst.FunctionDef, block: cst.With) -> bool:
    """A handler that does more may be checking who calls."""
    others = [line for line in handler.body.body if line is not block][handler.get_docstring() is not None :]
    only_returns = all(
        isinstance(line, cst.SimpleStatementLine) and type(line.body[0]) is cst.Return for line in others
    )
    return only_returns and len(block.body.body) == 1 and not handler.decorators


def rewrite(project: Project, source: Source) -> None:
    for wiring in wirings(project, source):
        route, mount = source.arguments(wiring.route), source.arguments(wiring.mount)
        server = cst.ensure_type(wiring.run.func, cst.Attribute).value
        for transport in wiring.transports:
            arguments = source.arguments(transport)
            arguments.name_positions(("endpoint", "security_settings"))
            arguments.rename({"endpoint": "message_path", "security_settings": "transport_security"})
            arguments.set("sse_path", route.get("path", 0) or expression('"/sse"'))
            arguments.calling(expression("SERVER.sse_app", SERVER=server))
            if "transport_security" not in arguments.keywords:
                arguments.set("transport_security", any_host(source, transport))
        route.set("endpoint" if "endpoint" in route.keywords else 1, wiring.variable)
        template = "use.starlette__routing.Route(PATH, endpoint=APP)"
        source.replace(wiring.mount, expression(template, PATH=mount.get("path", 0) or "", APP=wiring.variable))
        source.removed.add(wiring.handler)
        _leave_out_the_inner_server(project, source, server)


def _leave_out_the_inner_server(project: Project, source: Source, server: cst.BaseExpression) -> None:
    """`mcp._mcp_server` is often passed to the function that makes the app."""
    for node, _, path in project.old_members(source):
        is_whole = node is server or source.member_of(node) is None
        if path == "server._mcp_server" and is_whole:
            source.replace(node, node.value)
