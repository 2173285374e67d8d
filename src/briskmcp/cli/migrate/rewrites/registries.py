"""Private members of a server, where there is a public way to the same end."""

import libcst as cst

from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, last_name, statements

_ALL = "SERVER.worker.registry.all_tools()"
_NAMES = f"[tool.key for tool in {_ALL}]"
_SAME = {
    "server._tool_manager.remove_tool": "SERVER.remove_tool",
    "server.local_provider.remove_tool": "SERVER.remove_tool",
    "server._tool_manager.add_tool": "SERVER.add_tool",
    "server._mcp_server.name": "SERVER.name",
    "server._mcp_server.instructions": "SERVER.instructions",
}


def rewrite(project: Project, source: Source) -> None:
    for node, _, path in project.old_members(source):
        if not isinstance(node.value, cst.Attribute):
            continue
        server, call = node.value.value, source.call_of(node)
        if path in _SAME:
            source.replace(node, expression(_SAME[path], SERVER=server))
        elif path == "server._mcp_server.version":
            _version(project, source, node, server)
        elif path == "server._tool_manager._tools":
            _tools_by_name(source, node, server)
        elif path == "server._tool_manager.list_tools" and call and _is_given_to(source, call, "len"):
            source.replace(call, expression(_ALL, SERVER=server))


def _is_given_to(source: Source, node: cst.CSTNode, *functions: str) -> bool:
    call = source.parents[source.parents[node]]
    return isinstance(call, cst.Call) and is_name(call.func, *functions)


def _version(project: Project, source: Source, node: cst.Attribute, server: cst.BaseExpression) -> None:
    """The SDK 1.x has no other way to give one. It moves to the constructor if nothing stands in between."""
    assignment, made = source.assignment_to(node), project.part(source, server)
    if assignment is None:
        source.replace(node, expression("SERVER.version", SERVER=server))
    elif made and made.made_by in source.parents and made.made_by is not None:
        line, making = source.statement_of(assignment), source.statement_of(made.made_by)
        block = list(getattr(source.parents[line], "body", ()))
        between = block[block.index(making) + 1 : block.index(line)] if making in block else None
        if between == [] or isinstance(assignment.value, cst.SimpleString):
            source.arguments(made.made_by).set("version", assignment.value)
            source.remove(assignment)


def _tools_by_name(source: Source, node: cst.Attribute, server: cst.BaseExpression) -> None:
    parent, method = source.parents[node], source.member_of(node)
    call = method and source.call_of(method)
    is_iterated = isinstance(parent, cst.For | cst.CompFor | cst.ComparisonTarget)
    if is_iterated or _is_given_to(source, node, "len", "list", "sorted"):
        source.replace(node, expression(_NAMES, SERVER=server))
    elif call and last_name(method) == "keys":
        source.replace(call, expression(_NAMES, SERVER=server))
    elif call and last_name(method) == "pop" and isinstance(source.parents[call], cst.Expr) and call.args:
        template = f"if NAME in {_NAMES}:\n    SERVER.remove_tool(NAME)"
        source.after[source.statement_of(call)] += statements(template, SERVER=server, NAME=call.args[0].value)
        source.remove(call)
    elif isinstance(parent, cst.Subscript) and isinstance(deletion := source.parents[parent], cst.Del):
        name = getattr(parent.slice[0].slice, "value", parent)
        source.replace(deletion, cst.Expr(expression("SERVER.remove_tool(NAME)", SERVER=server, NAME=name)))
